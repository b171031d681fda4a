"""`Member`: one of the models that a fit averages, and often the only one. It grows a round's trees when asked."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, cast, get_args

import numpy as np

from plboost.backends import open_backend
from plboost.backends.protocol import BUCKETS, Backend, Part, SharedBackend, Totals
from plboost.backends.workload import Rows, Workload
from plboost.index.gradient_index import GradientIndex
from plboost.model.editing import compacted, join_all
from plboost.model.ensemble import Ensemble
from plboost.model.forest import Forest
from plboost.numerics.hashing import digest, separate_duplicates
from plboost.options.params import Params
from plboost.runtime.thread_pool import ThreadPool
from plboost.training.approx import Recutter
from plboost.training.assembly import make_forest
from plboost.training.context import RunContext
from plboost.training.crosses import add_crosses
from plboost.training.data import EncodedData
from plboost.training.memory import most_histograms
from plboost.training.task import Task
from plboost.tree.grower import Grower, GrownTree, counts_rows
from plboost.tree.refit import Refitter
from plboost.tree.sampling import plan_sample
from plboost.tree.scale import Scale, quantize
from plboost.tree.shared import SharedTree, VectorFitter, draw_projection, shares_trees


class Start(NamedTuple):
    """Where a member's rounds begin."""

    base_scores: np.ndarray
    model: Ensemble | None  # what gives its scores: `init_model`, and then its own trees from a checkpoint
    forest: Forest | None  # those trees alone
    scales: list[Scale]


class Member:
    def __init__(self, task: Task, data: EncodedData, params: Params, context: RunContext, start: Start) -> None:
        data, objective = add_crosses(task, data, params, context), task.objective
        self._task, self._data, self._params, self._context = task, data, params, context
        self.scales = list(start.scales)
        self._forests = [start.forest] if start.forest else []  # of other cuts than the present ones
        self._trees: list[GrownTree | SharedTree] = []
        self.chance_gains = [0.0] * objective.n_outputs  # what a split that is blind to the target gained last

        self._largest_leaf = objective.largest_leaf(data.targets)
        shares = shares_trees(params, objective)
        self._fitter = VectorFitter(objective, data.targets, params, self._largest_leaf) if shares else None
        self._grower = self._grower_for(data.index)
        self._recutter = Recutter(data, objective, params, context) if params.tree_method == "approx" else None
        rows, *held = (
            Rows(part.index, part.targets, part.starting_scores(start.base_scores, start.model))
            for part in data.parts
        )
        if params.subsample < 1 or objective.orders_rows:
            ties = list(rows.scores) if task.init else []
            rows.keys = separate_duplicates(data.hashes(context.n_threads), ties, context.comm)
        n_trees = objective.n_outputs * (1 if self._recutter else params.n_estimators)
        valid, n_slots = held[0] if held else None, self._grower.n_slots
        self.workload = Workload(objective, rows, valid, n_slots, counts_rows(params), n_trees, shares)

    @contextmanager
    def on(self, pool: ThreadPool) -> Iterator[None]:
        """It has a backend until the block ends."""
        rows, objective, self._pool = self.workload.train, self._task.objective, pool
        with ExitStack() as self._device:
            self._open()
            self._on_host = objective.on_host(rows.targets, rows.keys, pool)
            is_refitted = objective.refit_quantile(0) is not None
            self._refitter = Refitter(rows.targets, self._params, pool) if is_refitted else None
            yield

    def boost(self, round: int) -> None:
        """`round` counts the fit's, from 0, so no two members draw alike."""
        given = self._on_host(self.backend.scores("train")) if self._on_host else None
        if self._recutter and (indexes := self._recutter.indexes(self.backend.scores("train"), given)):
            self._move_to(indexes, self.backend)
            self._device.close()
            self._open()
        backend = self.backend
        backend.start_round(given)
        if self._fitter:
            self._trees.append(self._grow_shared(cast(SharedBackend, backend), self._fitter, round))
        else:
            self._trees += self._grow_each(round, range(self._task.objective.n_outputs))

    def forest(self) -> Forest | None:
        """Its trees so far, if any."""
        return join_all(forests) if (forests := self._forests + self._latest()) else None

    def _open(self) -> None:
        self.backend = self._device.enter_context(open_backend(self.workload, self._pool, self._context.device))
        has_lanes = not (self._fitter or self._recutter or self._task.objective.refit_quantile(0) is not None)
        lanes = self.backend.lanes(self._pool.size) if has_lanes and not self._context.memory_limit else []
        self._lanes = [(lane, self._grower_for(self.workload.train.index)) for lane in lanes]

    def _start_tree(self, backend: Backend, output: int, key: int) -> tuple[Scale, Totals, float]:
        """Also returns the gain by chance, in integer units."""
        params, targets = self._params, self._data.targets
        is_shared = self._fitter is not None
        scale, magnitudes = quantize(backend, output, self.scales[output], targets.global_copies(), is_shared)
        self.scales[output] = scale
        unit = 2.0**-scale.grad  # a product overflows to infinity, where `ldexp` would raise
        self.chance_gains[output] = magnitudes.chance_gain * unit * 2.0**scale.hess * unit
        totals = backend.start_tree(plan_sample(backend, magnitudes, targets.global_count(), params, key))
        return scale, totals, magnitudes.chance_gain

    def _grow_each(self, round: int, outputs: range) -> list[GrownTree]:
        if lanes := self._lanes:
            return self._pool.map(
                lambda output, thread: self._grow(*lanes[thread], round, output), outputs, len(lanes)
            )
        return [self._grow(self.backend, self._grower, round, output) for output in outputs]

    def _grow(self, backend: Backend, grower: Grower, round: int, output: int) -> GrownTree:
        key, refit = digest(self._params.seed, round, output), None
        scale, totals, chance_gain = self._start_tree(backend, output, key)
        if self._refitter is not None:
            quantile = cast(float, self._task.objective.refit_quantile(output))
            target, raw = self._data.targets.of_output(output), backend.scores("train")[output]
            refit = partial(self._refitter, quantile, target, raw)
        return grower.grow(backend, output, scale, totals, key, refit, chance_gain)

    def _grow_shared(self, backend: SharedBackend, fitter: VectorFitter, round: int) -> SharedTree:
        params, n_outputs = self._params, self._task.objective.n_outputs
        key = digest(params.seed, round, "shared")
        backend.project(draw_projection(n_outputs, key, any((params.monotone_constraints or {}).values())))
        scale, totals, chance_gain = self._start_tree(backend, 0, key)
        self.chance_gains[0] *= min(n_outputs, BUCKETS)  # it was that of one bucket
        return fitter.fit(backend, self._grower.shape(backend, scale, totals, key, chance_gain), self._refitter)

    def _move_to(self, indexes: list[GradientIndex], backend: Backend) -> None:
        """Put away the trees of the present cuts, and make the workload that of new ones."""
        workload = self.workload
        self._forests, self._trees = self._forests + list(map(compacted, self._latest())), []
        for part, rows, index in zip(get_args(Part), (workload.train, workload.valid), indexes, strict=False):
            if rows is not None:
                rows.index, rows.scores = index, backend.scores(part)
        self._grower = self._grower_for(indexes[0])
        workload.n_slots = self._grower.n_slots

    def _grower_for(self, index: GradientIndex) -> Grower:
        data, params = self._data, self._params
        if self._fitter:  # its limit is on the outputs' mean Hessian, and the grower sees their sum
            params = params.replace(min_child_weight=params.min_child_weight * self._task.objective.n_outputs)
        most = most_histograms(data, self._context, BUCKETS if self._fitter else 1)
        return Grower(index, params, self._context.comm, data.excluded, self._largest_leaf, most)

    def _latest(self) -> list[Forest]:
        """The forest of the present cuts, if it has trees."""
        return [make_forest(self._trees, self.workload.train.index)] if self._trees else []
