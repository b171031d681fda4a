"""The sets of time features that trials choose between, under `split_time`.

Trees cannot carry the raw time past the training rows, so a forecast keeps whatever level the last rows had. That
is right after growth, and wrong after a passing spell. Calendar parts can likewise memorise single days.
"""

from collections.abc import Iterator

from plboost.encodings.calendar import Calendar
from plboost.training.data import BinnedData, Keys

_DOUBTED = {"day"}  # with the month it names a day, and it is seldom a season of its own
_SWITCHED = ({""}, {"day"}, {"month", "ordinal_day"})  # in turn; the first is the raw time


def first_excluded(data: BinnedData) -> Keys:
    """What trees may not split on, until a trial shows that they should."""
    return data.excluded | _keys(data, _DOUBTED)


def switches(data: BinnedData) -> Iterator[Keys]:
    """Features to try with, if they are excluded, and otherwise without. Some feature must remain.

    Parts that would take up a trend stay out: they look good to trials that end before the year turns.
    """
    usable = {cuts.feature.key for cuts in data.index.cuts} - first_excluded(data)
    for names in _SWITCHED:
        if (keys := _keys(data, names) - data.excluded) and usable - keys:
            yield keys


def _keys(data: BinnedData, names: set[str]) -> Keys:
    """Of the column of `split_time` if it is a feature, and else of all dates."""
    if (column := data.raw.roles.get("split_time")) is None:
        return frozenset()
    features = [cuts.feature for cuts in data.index.cuts]
    times = {each.name for each in features if each.name == column.name}
    times = times or {each.name for each in features if each.kind in Calendar.kinds}
    return frozenset(each.key for each in features if each.name in times and each.key[1] in names)
