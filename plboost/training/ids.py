"""Setting aside large columns of ids before their labels are copied, and sizing up the labels of the others."""

from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from plboost.data.census import Census, starts_with_common, take_census
from plboost.data.column import Column, Place
from plboost.data.examples import Examples
from plboost.data.schema import FEW_LABELS, Feature
from plboost.model.ensemble import Ensemble

_MOST_REPEATS = 0.05  # of the rows, in a column that is set aside
_LABEL_BYTES, _TEXT_COPIES = 400, 4  # what a fit holds for each label, as measured
_SMALL = 1 << 22  # bytes; a column whose labels take no more stays, in case its few repeats are of use


class Labels(NamedTuple):
    """What is known of a fit's label columns before they are coded."""

    ids: dict[Place, Feature]  # those that are set aside
    unread: list[Column]  # and their columns
    many: dict[str, Census]  # those of the rest that were counted, and have more labels than bins


def survey_labels(
    train: Examples, categorical: Collection[str], init: Ensemble | None, max_bin: int, room: int
) -> Labels:
    """Labels that surely fit in `room` bytes need not be counted. That never decides which columns are ids."""
    cluster, rows, found = train.cluster, train.rows, Labels({}, [], {})
    columns = [each for each in train.features if each.kind == "label" or each.name in categorical]
    known = {feature.place for feature in init.features if feature.labels} if init else set()
    worst = sum(map(_most_bytes, columns))
    own = {each.place: starts_with_common(each, rows) for each in columns}
    reports = cluster.gather((worst > room, own))
    for column in train.features:
        are_common = [common[column.place] for _, common in reports if column.place in common]
        if not are_common or (any(are_common) and not any(is_tight for is_tight, _ in reports)):
            continue
        if (census := take_census(column, rows, cluster)).n_labels <= max(FEW_LABELS, max_bin - 1):
            continue
        is_nearly_unique = not census.has_common and census.n_labels >= (1 - _MOST_REPEATS) * census.n_rows
        if is_nearly_unique and label_bytes(census) > _SMALL and column.place not in known:
            takes_numbers = cluster.any(column.kind == "number")
            found.ids[column.place] = Feature(column.place, "label", True, takes_numbers=takes_numbers, is_id=True)
            found.unread.append(column)
        else:
            found.many[column.name] = census
    return found


def _most_bytes(column: Column) -> int:
    n_labels = len(column) if column.dictionary is None else len(column.dictionary)
    return _LABEL_BYTES * n_labels + _TEXT_COPIES * column.is_text * column.array.get_total_buffer_size()


def label_bytes(census: Census) -> int:
    return _LABEL_BYTES * census.n_labels + _TEXT_COPIES * census.text_bytes


def without_ids(features: list[Column], ids: Collection[Place]) -> list[Column]:
    """The columns of ids have no label in any row."""
    if not ids:
        return features
    nulls = pa.chunked_array([pa.nulls(len(features[0]), pa.int8())])
    return [Column(each.place, "label", nulls, dictionary={}) if each.place in ids else each for each in features]
