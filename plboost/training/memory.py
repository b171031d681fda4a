"""Dividing `memory_limit`. The state of each row and the histograms come first, and pages get what is left."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plboost.backends.protocol import BUCKETS
from plboost.data.census import Census, text_bytes
from plboost.data.column import Column
from plboost.data.raw import RawData
from plboost.data.schema import Cuts
from plboost.encodings.pairs import MOST_PAIRS, MOST_PROPOSED
from plboost.encodings.text.learning import MOST_SCORES
from plboost.errors import OptionError
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Objective
from plboost.options.crosses import Formula
from plboost.options.params import Params
from plboost.storage.arrays import HISTOGRAM_SHARE
from plboost.training.context import RunContext
from plboost.training.data import BinnedData
from plboost.training.ids import category_bytes
from plboost.tree import cache

_SPARE_SHARE = 1 / 8  # for compiled kernels, and for what allocators keep
_ROWS_SHARE = 1 - HISTOGRAM_SHARE - _SPARE_SHARE
_HELD_OUT = 0.2  # about the share of rows that automatic training scores
_HISTOGRAM_CELL = 24
_NEGLIGIBLE = 1 << 21  # bytes of cuts and categories, beside what any fit takes
_FEATURE_BYTES, _BIN_BYTES, _STATISTIC_BYTES = 2500, 16, 80  # as measured; the last is for each category
_SHARED_BYTES = 8 * BUCKETS + 4  # of a row in a shared tree: its buckets, and its leaf
_CELL_BYTES = 30  # for each statistic of each pair of categories
_WORD_BYTES, _TAG_BYTES = 50, 5  # for each byte of text
_SPLITTING_BYTES, _MOST_TERM_BYTES = 8 << 20, 64 << 20


def unwatched(context: RunContext) -> int:
    """The bytes that are not worth the time of counting. The default limit is only a guide."""
    return int(_SPARE_SHARE * context.memory_limit) if context.memory_limit else context.storage.limit


def set_aside(
    train: RawData,
    objective: Objective | None,
    params: Params,
    context: RunContext,
    n_members: int,
    cuts: Sequence[Cuts] = (),
) -> None:
    """Keep room in the context's storage for a fit of up to so many members.

    Its objective and its cuts may not be known yet.
    """
    storage, many = context.storage, train.survey.many
    n_rows, n_outputs = sum(map(len, train.parts)), objective.n_outputs if objective else 1
    if train.valid is not None:
        scored = len(train.valid) / max(1, n_rows)
    else:
        scored = bool(params.metric or context.callbacks) if params.n_estimators else _HELD_OUT
    members = params.of_members()
    scratch = max(
        math.ceil(scored * (32 + 20 * n_outputs)), *(max(_scratch(train, objective, each)) for each in members)
    )
    of_member = max(_of_member(objective, each) for each in members)
    is_watched = train.valid is not None or params.metric or context.callbacks or context.checkpoint
    n_others = n_members - 1 if is_watched or context.n_at_once(params) > 1 else 0  # or they run one by one

    def total(n_encoded: int) -> int:
        """If so many features have statistics of their categories."""
        statistics = n_encoded and 56 + 4 * n_encoded * (1 + min(n_outputs, 8))
        return n_rows * (_state(train, params) + of_member + max(scratch, statistics))

    # Until the cuts are known, any categories may be many. That takes room from pages, but refuses no fit.
    of_rows = total(sum(each.has_many_categories for each in cuts) if cuts else len(many))
    feared = of_rows if cuts else total(sum(column.kind == "category" for column in train.features))
    # So does what trials may choose.
    kept, passing = _for_choices(train, n_outputs, params)
    n_given, kept = (n_others, kept) if params.members else (0, kept + n_others * of_member)
    possible = max(0, n_rows * (_state(train, params) + of_member + passing) - of_rows) + n_rows * kept
    split = {each.place for each in [*train.survey.ids.values(), *(own.feature for own in cuts)] if each.terms}
    needs = [
        _Need(of_rows, f"the scores, targets and gradients of {n_rows:,} rows", "train on fewer rows"),
        _for_features(train, params, cuts),
        _Need(n_rows * n_given * of_member, f"the scores of {n_given} more members", "pass `members=[{}]`"),
        _for_pairs(members, cuts, n_rows, n_outputs),
        *(_for_terms(column, train, n_outputs) for column in train.features if column.place in split),
        *(_for_categories(name, census, n_outputs, params) for name, census in many.items()),
    ]

    def with_rows(others: int) -> int:
        return of_rows + others * (others > _NEGLIGIBLE)

    if not storage.could_ever_hold(needed := with_rows(others := sum(need.n_bytes for need in needs[1:]))):
        unsure = 0 if cuts else needs[1].n_bytes - _least_for_features(train, params)
        if not storage.could_ever_hold(with_rows(others - unsure)):
            raise _refusal(context, needed, needed + possible, max(needs) if needed > of_rows else needs[0])
    shares = _for_histograms(storage.limit) + int(_SPARE_SHARE * storage.limit)
    storage.set_aside = needed + max(possible, feared - of_rows) + shares


class _Need(NamedTuple):
    n_bytes: int
    what: str
    fix: str


def _refusal(context: RunContext, needed: int, advised: int, largest: _Need) -> OptionError:
    return OptionError(
        f"`memory_limit` is {context.storage.limit:,} bytes{'' if context.memory_limit else ' by default here'}, "
        f"but {largest.what} need {largest.n_bytes:,}, and the fit {needed:,} that cannot go to disk"
        f"\n\nSet it to {math.ceil(advised / _ROWS_SHARE / 1e6)}MB or more, or {largest.fix}."
    )


def _for_features(rows: RawData, params: Params, cuts: Sequence[Cuts]) -> _Need:
    """Until the cuts are known, a feature has as many bins as its dtype and the rows allow."""
    most = min(params.max_bin, len(rows) + 1)
    n_bins = sum(each.n_bins for each in cuts) or sum(3 if each.dtype == bool else most for each in rows.features)
    n_bytes = _FEATURE_BYTES * len(rows.features) + _BIN_BYTES * n_bins
    return _Need(n_bytes, f"the cuts of {len(rows.features):,} features", "lower `max_bin`")


def _least_for_features(rows: RawData, params: Params) -> int:
    """The distinct values of the first rows will have bins."""
    first, mask = params.max_bin, None if rows.rows is None else rows.rows[: params.max_bin]
    probes = (each.slice(0, first).view(mask) for each in rows.features if each.kind != "category")
    n_bins = sum(len(np.unique(values[present])) for values, present in probes)
    return _FEATURE_BYTES * len(rows.features) + _BIN_BYTES * n_bins


def _for_categories(name: str, census: Census, n_outputs: int, params: Params) -> _Need:
    n_statistics = (1 + min(n_outputs, 8)) * (1 if params.n_estimators is not None else 2)  # a trial has its own
    n_bytes = category_bytes(census) + _STATISTIC_BYTES * n_statistics * census.n_categories
    return _Need(
        n_bytes, f"the {census.n_categories:,} categories of {name!r}", "leave that column out with `features=`"
    )


def _for_pairs(members: list[Params], cuts: Sequence[Cuts], n_rows: int, n_outputs: int) -> _Need:
    sizes = {each.feature.name: len(each.feature.categories) for each in cuts}
    pairs = [each for own in members for each in map(Formula.of, own.crosses or ()) if each.operator == "&"]
    n_cells = sum(min(math.prod(sizes.get(name, 0) for name in each.names), n_rows, MOST_PAIRS) for each in pairs)
    n_bytes = _CELL_BYTES * (1 + min(n_outputs, 8)) * n_cells
    return _Need(n_bytes, f"up to {n_cells:,} pairs of categories", "leave them out of `crosses`")


def _for_terms(column: Column, rows: RawData, n_outputs: int) -> _Need:
    """As measured. The first part is for learning the terms, from no more than a sample of a long column."""
    n_bytes = min(
        (_TAG_BYTES if column.is_tags else _WORD_BYTES) * text_bytes(column, rows.rows) + _SPLITTING_BYTES,
        _MOST_TERM_BYTES,
    )
    n_bytes += len(rows) * (100 + 8 * min(n_outputs, MOST_SCORES))
    return _Need(n_bytes, f"the words or tags of {column.name!r}", "leave that column out with `features=`")


def _state(rows: RawData, params: Params) -> int:
    """The bytes that a fit keeps for each row, apart from its bins and from what each member keeps."""
    known = len(rows.targets) + len(rows.roles) + (params.class_weight is not None)
    copies = 2 if params.interval or params.n_estimators is None else 1  # a trial or a fold has its own
    return 8 * known * copies


def _for_choices(rows: RawData, n_outputs: int, params: Params) -> tuple[int, int]:
    """The bytes per row that shared trees would keep, and that pairs of categories would need for a while."""
    if params.n_estimators:
        return 0, 0
    may_share = n_outputs > 1 and not params.multi_strategy
    may_pair = not {"crosses", "members"} & params.given and sum(map(rows.is_categorical, rows.features)) > 1
    return _SHARED_BYTES * may_share, _pairs_scratch(MOST_PROPOSED, n_outputs) * may_pair


def _pairs_scratch(n_pairs: int, n_outputs: int) -> int:
    return 88 + 4 * n_pairs * (1 + min(n_outputs, 8))


def _of_member(objective: Objective | None, params: Params) -> int:
    scores = 1 if objective is None else objective.n_outputs + (objective.loss == Loss.SOFTMAX)
    has_keys = params.subsample < 1 or (objective is not None and objective.orders_rows)
    buckets = _SHARED_BYTES * (params.multi_strategy == "multi_output_tree")
    return 8 * (scores + has_keys) + buckets + 10  # the last: a packed gradient, and a place in the order


def _scratch(rows: RawData, objective: Objective | None, params: Params) -> Iterator[int]:
    """The bytes per row that each step needs for a while, as measured. A test holds these to the truth."""
    yield 32 if "weight" in rows.roles else 12  # sorting a column
    if n_dated := sum(column.kind in ("datetime", "instant") for column in rows.features):
        yield 34 + 12 * n_dated  # calendar parts
    yield 24 * (params.subsample < 1)
    yield 36 * params.holds_out
    yield 56 * (params.tree_method == "approx")
    formulas = list(map(Formula.of, params.crosses or ()))
    yield 36 * bool(formulas) + 2 * len({name for each in formulas for name in each.names})
    if n_pairs := sum(each.operator == "&" for each in formulas):
        yield _pairs_scratch(n_pairs, objective.n_outputs if objective else 1)
    if objective is not None:
        yield 48 * (objective.refit_quantile(0) is not None)
        if objective.loss == Loss.GIVEN:
            yield 56 * (objective.n_outputs + 1)


def most_histograms(data: BinnedData, context: RunContext, n_buckets: int = 1) -> int | None:
    """No more than a low limit has room for, or None for the default. All machines keep the same number."""
    if context.max_cached_hist_node:
        return max(1, context.max_cached_hist_node // context.n_at_work)
    room = min(context.comm.allgather(_for_histograms(data.index.storage.limit))) // context.n_at_work
    if room == cache.DEFAULT_BYTES and n_buckets == 1:
        return None
    return max(1, room // (n_buckets * _HISTOGRAM_CELL * int(data.index.offsets[-1])))


def _for_histograms(limit: int) -> int:
    return min(cache.DEFAULT_BYTES, int(HISTOGRAM_SHARE * limit))
