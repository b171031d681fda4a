"""Setting aside large columns of ids before their categories are copied, and sizing up the other columns."""

import pyarrow as pa

from plboost.data.census import Census, Survey, category_hashes, sample_texts, starts_with_common, take_census
from plboost.data.column import Column, Place
from plboost.data.raw import RawData
from plboost.data.schema import FEW_CATEGORIES, Feature
from plboost.data.text import SAMPLE, Terms, looks_like_text
from plboost.model.ensemble import Ensemble

_MOST_REPEATS = 0.05  # of the rows, in a column that is set aside
_CATEGORY_BYTES, _TEXT_COPIES = 400, 4  # what a fit holds for each category, as measured
_SMALL = 1 << 22  # bytes; a column whose categories take no more stays, in case its few repeats are of use


def survey_categories(train: RawData, earlier: list[Ensemble], max_bin: int, room: int) -> Survey:
    """A column is never set aside if an `earlier` model, which training goes on from, has its categories.

    Categories that surely fit in `room` bytes need not be counted. That never decides which columns are ids.
    """
    comm, rows, found = train.comm, train.rows, Survey({}, [], {})
    columns = [each for each in train.features if train.is_categorical(each) and not each.is_tags]
    known = {feature.place for model in earlier for feature in model.features if feature.categories}
    worst = sum(map(_most_bytes, columns))
    own = {each.place: starts_with_common(each, rows) for each in columns}
    reports = comm.allgather((worst > room, own))
    for column in train.features:
        if column.is_tags and comm.global_any(column.count_missing() < len(column)):  # nulls alone are of no kind
            found.ids[column.place] = _set_aside(column, train, "tags")
        are_common = [common[column.place] for _, common in reports if column.place in common]
        if not are_common or (any(are_common) and not any(is_tight for is_tight, _ in reports)):
            continue
        if (census := take_census(column, rows, comm)).n_categories <= max(FEW_CATEGORIES, max_bin - 1):
            continue
        is_nearly_unique = not census.has_common and census.n_categories >= (1 - _MOST_REPEATS) * census.n_rows
        if is_nearly_unique and category_bytes(census) > _SMALL and column.place not in known:
            if (is_text := train.text.get(column.name)) is None:
                is_text = looks_like_text(sample_texts(column, rows, SAMPLE / census.n_categories, comm))
            found.ids[column.place] = _set_aside(column, train, "words" if is_text else None)
            found.unread.extend([] if is_text else [column])
        else:
            found.many[column.name] = census
    return found


def _set_aside(column: Column, train: RawData, terms: Terms | None) -> Feature:
    if terms is None:
        takes_numbers = train.comm.global_any(column.kind == "number")
        return Feature(column.place, "category", True, takes_numbers=takes_numbers, is_id=True)
    present = category_hashes(column)[1]
    has_missing = train.comm.global_any(not (present if train.rows is None else present[train.rows]).all())
    return Feature(column.place, "category", has_missing, terms=terms, is_id=terms == "words")


def _most_bytes(column: Column) -> int:
    n_categories = len(column) if column.dictionary is None else len(column.dictionary)
    return _CATEGORY_BYTES * n_categories + _TEXT_COPIES * column.is_text * column.array.get_total_buffer_size()


def category_bytes(census: Census) -> int:
    return _CATEGORY_BYTES * census.n_categories + _TEXT_COPIES * census.text_bytes


def without_ids(features: list[Column], set_aside: dict[Place, Feature]) -> list[Column]:
    """The columns of ids have no category in any row."""
    if not (ids := {place for place, feature in set_aside.items() if not feature.terms}):
        return features
    nulls = pa.chunked_array([pa.nulls(len(features[0]), pa.int8())])
    return [
        Column(each.place, "category", nulls, dictionary={}) if each.place in ids else each for each in features
    ]
