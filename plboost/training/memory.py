"""Dividing `memory_limit`. The state of each row and the histograms come first, and pages get what is left."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from plboost.data.examples import Examples
from plboost.data.schema import Cuts
from plboost.errors import OptionError
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Objective
from plboost.options import Options
from plboost.runtime.storage import Storage
from plboost.training.binned import Binned
from plboost.training.holdout import holds_out
from plboost.tree import cache

_HISTOGRAM_SHARE = _SPARE_SHARE = 1 / 8  # the spare is for compiled kernels, and for what allocators keep
_ROWS_SHARE = 1 - _HISTOGRAM_SHARE - _SPARE_SHARE
_HELD_OUT = 0.2  # about the share of rows that automatic training scores
_HISTOGRAM_CELL = 24


def limit_and_folder(options: Options) -> tuple[Any, Any]:
    """What a Storage is made with. The options are checked, so the limit is in bytes."""
    return options.get("memory_limit"), options.get("temp_dir")


def set_aside(
    storage: Storage,
    parts: list[Examples],
    objective: Objective | None,
    options: Options,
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
        """If so many features have statistics of their labels."""
        statistics = n_encoded and 56 + 4 * n_encoded * (1 + min(n_outputs, 8))
        return n_rows * (_state(train, objective, options) + max(scratch, statistics))

    # Until the cuts are known, any labels may be many. That takes room from pages, but refuses no fit.
    needed = total(sum(each.has_many_labels for each in cuts))
    feared = needed if cuts else total(sum(column.kind == "label" for column in train.features))
    if not storage.could_ever_hold(needed):
        raise OptionError(
            f"`memory_limit` is {storage.limit:,} bytes{'' if 'memory_limit' in options else ' by default here'}, "
            f"but the scores, targets and gradients of {n_rows:,} rows need {needed:,}, and only bins can go to "
            f"disk\n\nSet it to {math.ceil(needed / _ROWS_SHARE / 1e6)}MB or more, or train on fewer rows."
        )
    storage.set_aside = feared + _for_histograms(storage.limit) + int(_SPARE_SHARE * storage.limit)


def _state(rows: Examples, objective: Objective | None, options: Options) -> int:
    """The bytes that a fit keeps for each row, apart from its bins."""
    known = len(rows.targets) + len(rows.roles) + ("class_weight" in options)
    copies = 1 if "n_estimators" in options else 2  # a trial has its own
    scores = 1 if objective is None else objective.n_outputs + (objective.loss == Loss.SOFTMAX)
    has_keys = options["subsample"] < 1 or (objective is not None and objective.orders_rows)
    return 8 * (known * copies + scores + has_keys) + 10  # the last: a packed gradient, and a place in the order


def _scratch(rows: Examples, objective: Objective | None, options: Options) -> Iterator[int]:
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


def bound_histograms(options: Options, rows: Binned) -> Options:
    """The options, with no more histograms than a low limit has room for. All machines keep the same number."""
    if "max_cached_hist_node" in options:
        return options
    room = min(rows.targets.cluster.gather(_for_histograms(rows.index.storage.limit)))
    most = max(1, room // (_HISTOGRAM_CELL * int(rows.index.offsets[-1])))
    return options if room == cache.DEFAULT_BYTES else options | {"max_cached_hist_node": most}


def _for_histograms(limit: int) -> int:
    return min(cache.DEFAULT_BYTES, int(_HISTOGRAM_SHARE * limit))
