"""Dividing `memory_limit`. The state of each row and the histograms come first, and pages get what is left."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plboost.data.census import Census
from plboost.data.raw import RawData
from plboost.data.schema import Cuts
from plboost.errors import OptionError
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Objective
from plboost.options import Options
from plboost.storage.arrays import HISTOGRAM_SHARE, Storage
from plboost.training.data import BinnedData
from plboost.training.ids import Categories, category_bytes
from plboost.training.splitting import holds_out
from plboost.tree import cache

_SPARE_SHARE = 1 / 8  # for compiled kernels, and for what allocators keep
_ROWS_SHARE = 1 - HISTOGRAM_SHARE - _SPARE_SHARE
_HELD_OUT = 0.2  # about the share of rows that automatic training scores
_HISTOGRAM_CELL = 24
_NEGLIGIBLE = 1 << 21  # bytes of cuts and categories, beside what any fit takes
_FEATURE_BYTES, _BIN_BYTES, _STATISTIC_BYTES = 2500, 16, 80  # as measured; the last is for each category


def limit_and_folder(options: Options) -> tuple[Any, Any]:
    """What a Storage is made with. The options are checked, so the limit is in bytes."""
    return options.get("memory_limit"), options.get("temp_dir")


def unwatched(storage: Storage, options: Options) -> int:
    """The bytes that are not worth the time of counting. The default limit is only a guide."""
    return int(_SPARE_SHARE * storage.limit) if "memory_limit" in options else storage.limit


def set_aside(
    storage: Storage,
    parts: list[RawData],
    objective: Objective | None,
    options: Options,
    categories: Categories,
    cuts: Sequence[Cuts] = (),
) -> None:
    """Keep room for a fit on the first part that scores any other. Objective and cuts may not be known yet."""
    train, n_rows, n_outputs = parts[0], sum(map(len, parts)), objective.n_outputs if objective else 1
    if len(parts) > 1 or "n_estimators" not in options:
        scored = len(parts[-1]) / max(1, n_rows) if len(parts) > 1 else _HELD_OUT
    else:
        scored = "metric" in options or "callbacks" in options
    scratch = max(*_scratch(train, objective, options), math.ceil(scored * (32 + 20 * n_outputs)))

    def total(n_encoded: int) -> int:
        """If so many features have statistics of their categories."""
        statistics = n_encoded and 56 + 4 * n_encoded * (1 + min(n_outputs, 8))
        return n_rows * (_state(train, objective, options) + max(scratch, statistics))

    # Until the cuts are known, any categories may be many. That takes room from pages, but refuses no fit.
    of_rows = total(sum(each.has_many_categories for each in cuts) if cuts else len(categories.many))
    feared = of_rows if cuts else total(sum(column.kind == "category" for column in train.features))
    needs = [
        _Need(of_rows, f"the scores, targets and gradients of {n_rows:,} rows", "train on fewer rows"),
        _for_features(train, options, cuts),
        *(_for_categories(name, census, n_outputs, options) for name, census in categories.many.items()),
    ]

    def with_rows(others: int) -> int:
        return of_rows + others * (others > _NEGLIGIBLE)

    if not storage.could_ever_hold(needed := with_rows(others := sum(need.n_bytes for need in needs[1:]))):
        unsure = 0 if cuts else needs[1].n_bytes - _least_for_features(train, options)
        if not storage.could_ever_hold(with_rows(others - unsure)):
            raise _refusal(storage, options, needed, max(needs) if needed > of_rows else needs[0])
    shares = _for_histograms(storage.limit) + int(_SPARE_SHARE * storage.limit)
    storage.set_aside = needed + feared - of_rows + shares


class _Need(NamedTuple):
    n_bytes: int
    what: str
    fix: str


def _refusal(storage: Storage, options: Options, needed: int, largest: _Need) -> OptionError:
    return OptionError(
        f"`memory_limit` is {storage.limit:,} bytes{'' if 'memory_limit' in options else ' by default here'}, "
        f"but {largest.what} need {largest.n_bytes:,}, and the fit {needed:,} that cannot go to disk"
        f"\n\nSet it to {math.ceil(needed / _ROWS_SHARE / 1e6)}MB or more, or {largest.fix}."
    )


def _for_features(rows: RawData, options: Options, cuts: Sequence[Cuts]) -> _Need:
    """Until the cuts are known, a feature has as many bins as its dtype and the rows allow."""
    most = min(options["max_bin"], len(rows) + 1)
    n_bins = sum(each.n_bins for each in cuts) or sum(3 if each.dtype == bool else most for each in rows.features)
    n_bytes = _FEATURE_BYTES * len(rows.features) + _BIN_BYTES * n_bins
    return _Need(n_bytes, f"the cuts of {len(rows.features):,} features", "lower `max_bin`")


def _least_for_features(rows: RawData, options: Options) -> int:
    """The distinct values of the first rows will have bins."""
    first, mask = options["max_bin"], None if rows.rows is None else rows.rows[: options["max_bin"]]
    probes = (each.slice(0, first).view(mask) for each in rows.features if each.kind != "category")
    n_bins = sum(len(np.unique(values[present])) for values, present in probes)
    return _FEATURE_BYTES * len(rows.features) + _BIN_BYTES * n_bins


def _for_categories(name: str, census: Census, n_outputs: int, options: Options) -> _Need:
    n_statistics = (1 + min(n_outputs, 8)) * (1 if "n_estimators" in options else 2)  # a trial has its own
    n_bytes = category_bytes(census) + _STATISTIC_BYTES * n_statistics * census.n_categories
    return _Need(
        n_bytes, f"the {census.n_categories:,} categories of {name!r}", "leave that column out with `features=`"
    )


def _state(rows: RawData, objective: Objective | None, options: Options) -> int:
    """The bytes that a fit keeps for each row, apart from its bins."""
    known = len(rows.targets) + len(rows.roles) + ("class_weight" in options)
    copies = 1 if "n_estimators" in options else 2  # a trial has its own
    scores = 1 if objective is None else objective.n_outputs + (objective.loss == Loss.SOFTMAX)
    has_keys = options["subsample"] < 1 or (objective is not None and objective.orders_rows)
    return 8 * (known * copies + scores + has_keys) + 10  # the last: a packed gradient, and a place in the order


def _scratch(rows: RawData, objective: Objective | None, options: Options) -> Iterator[int]:
    """The bytes per row that each step needs for a while, as measured. A test holds these to the truth."""
    yield 32 if "weight" in rows.roles else 12  # sorting a column
    if n_dated := sum(column.kind in ("datetime", "instant") for column in rows.features):
        yield 34 + 12 * n_dated  # calendar parts
    yield 24 * (options["subsample"] < 1)
    yield 36 * holds_out(options)
    yield 56 * (options["tree_method"] == "approx")
    if objective is not None:
        yield 48 * (objective.loss in (Loss.PINBALL, Loss.HUBER) or objective.refit_quantile(0) is not None)
        if objective.loss == Loss.GIVEN:
            yield 56 * (objective.n_outputs + (objective.name != "custom"))


def bound_histograms(options: Options, rows: BinnedData) -> Options:
    """The options, with no more histograms than a low limit has room for. All machines keep the same number."""
    if "max_cached_hist_node" in options:
        return options
    room = min(rows.targets.comm.allgather(_for_histograms(rows.index.storage.limit)))
    most = max(1, room // (_HISTOGRAM_CELL * int(rows.index.offsets[-1])))
    return options if room == cache.DEFAULT_BYTES else options | {"max_cached_hist_node": most}


def _for_histograms(limit: int) -> int:
    return min(cache.DEFAULT_BYTES, int(HISTOGRAM_SHARE * limit))
