"""Finding numbers and dates that arrived as text. Nothing is parsed for the model: the user is told how to."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from plboost.data.column import Column
from plboost.data.raw import RawData
from plboost.errors import listing
from plboost.options.params import Params
from plboost.training.data import BinnedData
from plboost.training.task import Task

_RUNS, _RUN = 16, 64  # of rows, in a sample
_FEWEST_DISTINCT, _FEWEST_CLASSES = 20, 50  # fewer serve well enough as categories
_LEAST_SHARE = 0.8  # of the distinct values


class _Form(NamedTuple):
    kind: str
    pattern: str
    parser: str  # what follows `pl.col(name)`


_FLOAT, _CLOCK = ".cast(pl.Float64, strict=False)", r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_WHOLE = _Form("numbers", r"[-+]?(0|[1-9]\d*)", _FLOAT)  # leading zeros mark a code
_NUMBER = r"[-+]?(0|[1-9]\d*|\d*\.\d+|\d+\.)([eE][-+]?\d+)?"
_GROUPED = r"[-+]?(\d{1,3}(,\d{3})+|0|[1-9]\d*)(\.\d+)?"
_DATES = {
    r"\d{4}-\d\d-\d\d": "%Y-%m-%d",
    r"\d{4}/\d\d?/\d\d?": "%Y/%m/%d",
    r"(0?[1-9]|1[0-2])/\d\d?/\d{4}": "%m/%d/%Y",
    r"\d\d?/\d\d?/\d{4}": "%d/%m/%Y",
    r"\d\d?\.\d\d?\.\d{4}": "%d.%m.%Y",
    r"\d\d-\d\d-\d{4}": "%d-%m-%Y",
    r"\d\d? [A-Z][a-z]{2} \d{4}": "%d %b %Y",
    r"[A-Z][a-z]{2} \d\d?, \d{4}": "%b %d, %Y",
}
# Of those that match the most values, the first is taken.
_FORMS = [
    _WHOLE,
    _Form("numbers", _NUMBER, _FLOAT),
    _Form("numbers", rf"\s*{_NUMBER}\s*", f".str.strip_chars(){_FLOAT}"),
    _Form("numbers", _GROUPED, f'.str.replace_all(",", ""){_FLOAT}'),
    _Form(
        "numbers",
        r"[-+]?(\d{1,3}([. \xa0]\d{3})+|0|[1-9]\d*)(,\d+)?",
        rf'.str.replace_all(r"[.\s]", "").str.replace(",", "."){_FLOAT}',
    ),
    _Form("numbers", rf"-?[$€£¥]?\s*{_GROUPED}\s*[$€£¥%]?", rf'.str.replace_all(r"[$€£¥%,\s]", ""){_FLOAT}'),
    *(_Form("dates", pattern, f'.str.to_date("{form}", strict=False)') for pattern, form in _DATES.items()),
    _Form("times", rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}", ".str.to_datetime(strict=False)"),
    _Form(
        "times",
        rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(Z|[-+]\d\d:?\d\d)",
        '.str.to_datetime(time_zone="UTC", strict=False)',
    ),
    *(
        _Form("times", rf"{pattern} {clock}", f'.str.to_datetime("{form} {parts}", strict=False)')
        for pattern, form in list(_DATES.items())[1:5]
        for clock, parts in ((r"\d\d?:\d\d", "%H:%M"), (r"\d\d?:\d\d:\d\d", "%H:%M:%S"))
    ),
    _Form("times", r"\d\d:\d\d:\d\d", ".str.to_time(strict=False)"),
]
_ANY_FORM = re.compile("|".join(f"(?:{form.pattern})" for form in _FORMS))


def in_target(task: Task, raw: RawData, params: Params) -> str | None:
    classes, name = task.target.classes or [], raw.target.name
    if raw.target.kind != "category" or "objective" in params.given or not (form := _form(classes)):
        return None
    offending = [text for text in classes if not re.fullmatch(form.pattern, text)]
    are_codes = {str(code) for code in range(len(classes) + 1)}.issuperset(classes)
    if form == _WHOLE and not offending and (are_codes or len(classes) < _FEWEST_CLASSES):
        return None
    return (
        f"target {name!r} is text, so it is learned as {len(classes):,} classes, but it looks like "
        f"{_evidence(form, classes, offending)}\n\nParse it with `pl.col({name!r}){form.parser}`, and drop the "
        "rows that become null. If they are classes, set `objective='multiclass'`."
    )


def in_features(task: Task, rows: BinnedData) -> str | None:
    raw, findings, calls = rows.raw, [], []
    comm = raw.comm
    for column in [*raw.features, *raw.survey.unread] if not task.init else ():
        if column.kind != "category" or column.name in raw.categorical:
            continue
        sample = [pair for part in comm.allgather(_sample(column, rows)) for pair in part]
        if not (form := _form(texts := sorted({text for text, _ in sample}))):
            continue
        offending = sorted(set().union(*comm.allgather(_offending(column, form))))
        has_gaps = 0 < len(offending) <= 5 and not any(map(str.isdigit, "".join(offending)))  # such as 'NA'
        if form != _WHOLE or has_gaps or _order_matters(sample):
            findings.append(
                f"column {column.name!r} is text, but it looks like {_evidence(form, texts, offending)}"
            )
            calls.append(f"`{_selected(column)}{form.parser}`")
    if not findings:
        return None
    return (
        f"{'; '.join(findings[:8])}. As categories, such values have no order, and new ones mean nothing\n\n"
        f"Parse with {' and '.join(calls[:8])}. To keep a column as categories, name it in `categorical=`."
    )


def _form(distinct: list[str]) -> _Form | None:
    if len(distinct) < _FEWEST_DISTINCT:
        return None
    glance = distinct[:: len(distinct) // _FEWEST_DISTINCT]  # it spares most columns the rest
    if 2 * sum(bool(_ANY_FORM.fullmatch(text)) for text in glance) < len(glance):
        return None
    counts = {form: sum(map(bool, map(re.compile(form.pattern).fullmatch, distinct))) for form in _FORMS}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] >= _LEAST_SHARE * len(distinct) else None


def _evidence(form: _Form, texts: Iterable[str], offending: list[str]) -> str:
    raw = listing([text for text in texts if re.fullmatch(form.pattern, text)][:3])
    return f"{form.kind} ({raw})" + f", apart from {listing(offending, 5)}" * bool(offending)


def _selected(column: Column) -> str:
    steps = (
        f".struct.field({step[1:]!r})" if step[0] == "." else f".arr.get({step[1:-1]})" for step in column.place[1:]
    )
    return f"pl.col({column.source!r}){''.join(steps)}" + ".cast(pl.String)" * (column.dictionary is not None)


def _texts(column: Column, start: int, n_rows: int) -> list[str | None]:
    values = column.slice(start, n_rows).array.to_pylist()
    return values if column.dictionary is None else [column.dictionary.get(code) for code in values]


def _sample(column: Column, rows: BinnedData) -> list[tuple[str, float]]:
    """Short texts in runs that are spread over the rows, each with its row's target."""
    starts = np.arange(0, len(column), max(_RUN, len(column) // _RUNS))
    counted, targets, sample = rows.raw.rows, rows.targets.values[0], []
    for start in starts.tolist():
        at = start if counted is None else int(np.count_nonzero(counted[:start]))
        for row, text in enumerate(_texts(column, start, _RUN), start):
            if counted is None or counted[row]:
                sample += [] if text is None else [(text[:50], float(targets[at]))]
                at += 1
    return sample


def _offending(column: Column, form: _Form) -> set[str]:
    """A few of the values that are not of the form. One may be all that kept the column from being parsed."""
    matches, found = re.compile(form.pattern).fullmatch, set[str]()
    for texts in _distinct_in_blocks(column):
        found.update(text[:50] for text in texts if text is not None and not matches(text))
        if len(found) > 5:
            break
    return found


def _distinct_in_blocks(column: Column) -> Iterator[Iterable[str | None]]:
    if column.dictionary is not None:
        yield column.dictionary.values()
        return
    for start in range(0, len(column), 1 << 16):
        yield column.array.slice(start, 1 << 16).unique().to_pylist()


def _order_matters(sample: list[tuple[str, float]]) -> bool:
    """Whole numbers may be ids. They are not if ten ranges of them explain the target better than ids could."""
    numbers, targets = np.array(
        [(float(text), target) for text, target in sample if re.fullmatch(_WHOLE.pattern, text)]
    ).T
    distinct, ranks = np.unique(numbers, return_inverse=True)
    ranges, targets = ranks * 10 // len(distinct), targets - targets.global_mean()
    between = np.sum(np.square(np.bincount(ranges, targets)) / np.bincount(ranges))
    return bool(between > (0.05 + 30 / len(distinct)) * np.square(targets).sum())
