"""The boosting loop."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import cast, get_args

import numpy as np

from plboost.backends import open_backend
from plboost.backends.protocol import PLANES, Backend, Part, SharedBackend, Totals
from plboost.backends.workload import Rows, Workload
from plboost.collective.communicator import Stopped
from plboost.data.limits import check_nodes
from plboost.errors import BoostError, BoostWarning
from plboost.index.gradient_index import GradientIndex
from plboost.model.editing import compacted, first_trees, join_all
from plboost.model.ensemble import Ensemble, Record
from plboost.model.forest import Forest
from plboost.numerics.hashing import digest, separate_duplicates
from plboost.objectives.registry import make_objective
from plboost.options.params import Params
from plboost.runtime.thread_pool import ThreadPool
from plboost.training.approx import Recutter
from plboost.training.assembly import make_forest
from plboost.training.checkpoint import Checkpoint, State
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData
from plboost.training.memory import most_histograms
from plboost.training.monitor import Monitor
from plboost.training.progress import Report, progress_bar
from plboost.training.task import Task
from plboost.tree.grower import Grower, GrownTree, counts_rows
from plboost.tree.refit import Refitter
from plboost.tree.sampling import plan_sample
from plboost.tree.scale import Scale, diverged, quantize
from plboost.tree.shared import SharedTree, VectorFitter, draw_projection, shares_trees

_MOST_ROUNDS = 10_000  # when early stopping alone is to end training


class Booster:
    """One run of rounds: from nothing, from `init_model`, or from where a checkpoint left off."""

    def __init__(
        self,
        task: Task,
        data: EncodedData,
        params: Params,
        context: RunContext,
        checkpoint: Checkpoint | None = None,
        history: list[Record] | None = None,
    ) -> None:
        objective = make_objective(task.target, params)  # with what has been chosen
        task, resumed = replace(task, objective=objective), checkpoint.resumed if checkpoint else None
        if params.early_stopping_rounds and data.valid:
            task = task.for_stopping(params, data.valid.targets)
        self._task, self._data, self._params = task, data, params
        self._context, self._checkpoint = context, checkpoint
        self._start = start = resumed.model if resumed else task.init
        origin = start or data.line
        self._base_scores = origin.base_scores if origin else objective.base_scores(data.targets)
        self._trend = origin.trend if origin else None
        self._scales = resumed.scales if resumed else [Scale()] * objective.n_outputs
        self._forests: list[Forest] = [start.forest] if start else []  # of other cuts than the present ones
        self._trees: list[GrownTree | SharedTree] = []
        self._round = start.n_rounds if start else 0  # the last that is complete
        self.chance_gains = [0.0] * objective.n_outputs  # what a split that is blind to the target gained last

        self._largest_leaf = objective.largest_leaf(data.targets)
        shares = shares_trees(params, objective)
        self._fitter = VectorFitter(objective, data.targets, params, self._largest_leaf) if shares else None
        self._grower = self._grower_for(data.index)
        self._recutter = Recutter(data, objective, params, context) if params.tree_method == "approx" else None
        rows, held = self._rows(data), self._rows(data.valid) if data.valid else None
        if params.subsample < 1 or objective.orders_rows:
            ties = list(rows.scores) if task.init else []
            rows.keys = separate_duplicates(data.hashes(context.n_threads), ties, context.comm)
        n_trees = objective.n_outputs * (1 if self._recutter else params.n_estimators or _MOST_ROUNDS)
        self._workload = Workload(objective, rows, held, self._grower.n_slots, counts_rows(params), n_trees, shares)
        history = resumed.model.history if resumed else history or task.history_before
        self._monitor = Monitor(task, self._workload, params, context.callbacks, history)
        self._n_records = len(history)  # of complete rounds

    def run(self) -> Ensemble:
        params, context, checkpoint, monitor = self._params, self._context, self._checkpoint, self._monitor
        rows, objective = self._workload.train, self._task.objective
        last_round = self._task.rounds_before + (params.n_estimators or _MOST_ROUNDS)
        n_to_go = last_round - self._round if params.n_estimators else None
        with (
            ThreadPool(context.n_threads) as pool,
            ExitStack() as device,
            progress_bar(context.progress, n_to_go) as report,
            self._saving_on_error(checkpoint),
        ):
            backend = device.enter_context(open_backend(self._workload, pool, context.device))
            on_host = objective.on_host(rows.targets, rows.keys, pool)
            refitter = None if objective.refit_quantile(0) is None else Refitter(rows.targets, params, pool)
            while self._round < last_round and not monitor.has_stalled(self._round):
                given = on_host(backend.scores("train")) if on_host else None
                if self._recutter and (indexes := self._recutter.indexes(backend.scores("train"), given)):
                    self._move_to(indexes, backend)
                    device.close()
                    backend = device.enter_context(open_backend(self._workload, pool, context.device))
                backend.start_round(given)
                if self._fitter:
                    self._trees.append(self._grow_shared(cast(SharedBackend, backend), self._fitter, refitter))
                else:
                    for output in range(objective.n_outputs):
                        self._trees.append(self._grow(backend, output, refitter))
                monitor.score(backend, self._round + 1)
                if self._complete_round(backend, report):
                    break  # not saved, so that a resumed fit asks the callbacks again
                if checkpoint:
                    checkpoint.save_if_due(self._state)
            else:
                if checkpoint and self._trees:
                    checkpoint.save(self._state())
        return self._model(monitor.best_round or self._round, monitor.history)

    def _complete_round(self, backend: Backend, report: Report) -> bool:
        """Returns whether a callback says stop."""
        before, monitor = (self._round, self._n_records), self._monitor
        self._round, self._n_records = self._round + 1, len(monitor.history)
        try:
            report(partial(monitor.describe, backend))
            return monitor.is_told_to_stop(self._round)
        except Stopped:  # their answer did not arrive, so a resumed fit must ask for it again
            self._round, self._n_records = before
            raise

    def _start_tree(self, backend: Backend, output: int, key: int) -> tuple[Scale, Totals, float]:
        """Also returns the gain by chance, in integer units."""
        params, targets = self._params, self._data.targets
        scale, magnitudes = quantize(backend, output, self._scales[output], targets.global_copies())
        self._scales[output] = scale
        unit = 2.0**-scale.grad  # a product overflows to infinity, where `ldexp` would raise
        self.chance_gains[output] = magnitudes.chance_gain * unit * 2.0**scale.hess * unit
        totals = backend.start_tree(plan_sample(backend, magnitudes, targets.global_count(), params, key))
        return scale, totals, magnitudes.chance_gain

    def _grow(self, backend: Backend, output: int, refitter: Refitter | None) -> GrownTree:
        key, refit = digest(self._params.seed, self._round, output), None
        scale, totals, chance_gain = self._start_tree(backend, output, key)
        if refitter is not None:
            quantile = cast(float, self._task.objective.refit_quantile(output))
            target, raw = self._data.targets.of_output(output), backend.scores("train")[output]
            refit = partial(refitter, quantile, target, raw)
        return self._grower.grow(backend, output, scale, totals, key, refit, chance_gain)

    def _grow_shared(self, backend: SharedBackend, fitter: VectorFitter, refitter: Refitter | None) -> SharedTree:
        params, n_outputs = self._params, self._task.objective.n_outputs
        key = digest(params.seed, self._round, "shared")
        backend.project(draw_projection(n_outputs, key, any((params.monotone_constraints or {}).values())))
        scale, totals, chance_gain = self._start_tree(backend, 0, key)
        self.chance_gains[0] *= min(n_outputs, PLANES)  # it was that of one plane
        return fitter.fit(backend, self._grower.shape(backend, scale, totals, key, chance_gain), refitter)

    def _move_to(self, indexes: list[GradientIndex], backend: Backend) -> None:
        """Put away the trees of the present cuts, and make the workload that of new ones."""
        workload = self._workload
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
        most = most_histograms(data, self._context, PLANES if self._fitter else 1)
        return Grower(index, params, self._context.comm, data.excluded, self._largest_leaf, most)

    def _latest(self) -> list[Forest]:
        """The forest of the present cuts, if it has trees."""
        return [make_forest(self._trees, self._workload.train.index)] if self._trees else []

    def _rows(self, rows: BinnedData) -> Rows:
        return Rows(rows.index, rows.targets, rows.starting_scores(self._base_scores, self._start))

    def _model(self, n_rounds: int, history: list[Record]) -> Ensemble:
        task, whole = self._task, join_all(self._forests + self._latest())
        check_nodes(len(whole.nodes))
        forest = compacted(first_trees(whole, n_rounds * task.objective.n_outputs))
        if not (np.isfinite(forest.nodes["value"]).all() and np.isfinite(forest.vectors).all()):
            raise diverged()
        saved = self._params.replace(n_estimators=n_rounds).saved()
        return Ensemble(
            forest, self._base_scores, task.feature_names, task.target, saved, history, trend=self._trend
        )

    def _state(self) -> State:
        history = self._monitor.history[: self._n_records]
        excluded = self._data.excluded if "split_time" in self._data.raw.roles else None
        return State(self._model(self._round, history), self._scales, self._params.n_estimators, excluded)

    @contextmanager
    def _saving_on_error(self, checkpoint: Checkpoint | None) -> Iterator[None]:
        """Ctrl-C, or an error in a user's function, loses no complete round."""
        first_round = self._round
        try:
            yield
        except BaseException:
            if checkpoint and self._round > first_round:
                with suppress(BoostError, BoostWarning):  # the first error is the one to report
                    checkpoint.save(self._state())
            raise
