"""The boosting loop."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import cast, get_args

import numpy as np

from plboost.backends import open_backend
from plboost.backends.protocol import Backend, Part
from plboost.backends.workload import Rows, Workload
from plboost.collective.communicator import Stopped
from plboost.data.limits import check_nodes
from plboost.errors import BoostError, BoostWarning
from plboost.index.gradient_index import GradientIndex
from plboost.model.editing import compacted, first_trees
from plboost.model.ensemble import Ensemble, Record
from plboost.model.forest import Forest
from plboost.numerics.hashing import digest, separate_duplicates
from plboost.objectives.registry import make_objective
from plboost.options import Options, learning_options, thread_count
from plboost.runtime.thread_pool import ThreadPool
from plboost.training.approx import Recutter
from plboost.training.assembly import join_all, make_forest
from plboost.training.checkpoint import Checkpoint, State
from plboost.training.data import BinnedData
from plboost.training.memory import bound_histograms
from plboost.training.monitor import Monitor
from plboost.training.progress import Report, progress_bar
from plboost.training.task import Task
from plboost.tree.grower import Grower, GrownTree, counts_rows
from plboost.tree.refit import Refitter
from plboost.tree.sampling import plan_sample
from plboost.tree.scale import Scale, diverged, quantize

_MOST_ROUNDS = 10_000  # when early stopping alone is to end training


class Booster:
    """One run of rounds: from nothing, from `init_model`, or from where a checkpoint left off."""

    def __init__(
        self,
        task: Task,
        train: BinnedData,
        valid: BinnedData | None,
        options: Options,
        resumed: State | None = None,
        history: list[Record] | None = None,
    ) -> None:
        objective = make_objective(task.target, options).suited_to(train.targets)  # with what was chosen
        self._task, self._options, self._train = replace(task, objective=objective), options, train
        self._start = start = resumed.model if resumed else task.init
        self._base_scores = start.base_scores if start else objective.base_scores(train.targets)
        self._scales = resumed.scales if resumed else [Scale()] * objective.n_outputs
        self._forests: list[Forest] = [start.forest] if start else []  # of other cuts than the present ones
        self._trees: list[GrownTree] = []
        self._round = start.n_rounds if start else 0  # the last that is complete

        self.chance_gains = [0.0] * objective.n_outputs  # what a split that is blind to the target gained last
        self._largest_leaf = objective.largest_leaf(train.targets)
        self._grower = self._grower_for(train.index)
        parts = [train] if valid is None else [train, valid]
        self._recutter = Recutter(parts, objective, options) if options["tree_method"] == "approx" else None
        rows, held = self._rows(train), self._rows(valid) if valid else None
        if options["subsample"] < 1 or objective.orders_rows:
            ties = list(rows.scores) if task.init else []
            rows.keys = separate_duplicates(train.hashes(thread_count(options)), ties, train.targets.comm)
        n_trees = objective.n_outputs * (1 if self._recutter else options.get("n_estimators", _MOST_ROUNDS))
        self._workload = Workload(objective, rows, held, self._grower.n_slots, counts_rows(options), n_trees)
        history = resumed.model.history if resumed else history or task.history_before
        self._monitor = Monitor(self._workload, options, history, task.rounds_before + 1)
        self._n_records = len(history)  # of complete rounds

    def run(self, checkpoint: Checkpoint | None) -> Ensemble:
        options, monitor, objective = self._options, self._monitor, self._task.objective
        rows = self._workload.train
        last_round = self._task.rounds_before + options.get("n_estimators", _MOST_ROUNDS)
        n_to_go = last_round - self._round if "n_estimators" in options else None
        with (
            ThreadPool(thread_count(options)) as pool,
            ExitStack() as device,
            progress_bar(options.get("progress"), n_to_go) as report,
            self._saving_on_error(checkpoint),
        ):
            backend = device.enter_context(open_backend(self._workload, pool, options["device"]))
            on_host = objective.on_host(rows.targets, rows.keys, pool)
            refitter = None if objective.refit_quantile(0) is None else Refitter(rows.targets, options, pool)
            while self._round < last_round and not monitor.has_stalled(self._round):
                given = on_host(backend.scores("train")) if on_host else None
                if self._recutter and (indexes := self._recutter.indexes(backend.scores("train"), given)):
                    self._move_to(indexes, backend)
                    device.close()
                    backend = device.enter_context(open_backend(self._workload, pool, options["device"]))
                backend.start_round(given)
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

    def _grow(self, backend: Backend, output: int, refitter: Refitter | None) -> GrownTree:
        options, targets = self._options, self._train.targets
        scale, magnitudes = quantize(backend, output, self._scales[output], targets.global_copies())
        self._scales[output], key = scale, digest(options["seed"], self._round, output)
        self.chance_gains[output] = math.ldexp(magnitudes.chance_gain, scale.hess - 2 * scale.grad)
        totals = backend.start_tree(plan_sample(backend, magnitudes, targets.global_count(), options, key))
        refit = None
        if refitter is not None:
            quantile = cast(float, self._task.objective.refit_quantile(output))
            target, raw = targets.of_output(output), backend.scores("train")[output]
            refit = partial(refitter, quantile, target, raw)
        return self._grower.grow(backend, output, scale, totals, key, refit, magnitudes.chance_gain)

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
        train, options = self._train, bound_histograms(self._options, self._train)
        return Grower(index, options, train.targets.comm, self._task.excluded, self._largest_leaf)

    def _latest(self) -> list[Forest]:
        """The forest of the present cuts, if it has trees."""
        return [make_forest(self._trees, self._workload.train.index)] if self._trees else []

    def _rows(self, rows: BinnedData) -> Rows:
        return Rows(rows.index, rows.targets, rows.starting_scores(self._base_scores, self._start))

    def _model(self, n_rounds: int, history: list[Record]) -> Ensemble:
        task, whole = self._task, join_all(self._forests + self._latest())
        check_nodes(len(whole.nodes))
        forest = compacted(first_trees(whole, n_rounds * task.objective.n_outputs))
        if not np.isfinite(forest.nodes["value"]).all():
            raise diverged()
        options = learning_options(self._options | {"n_estimators": n_rounds})
        return Ensemble(forest, self._base_scores, task.feature_names, task.target, options, history)

    def _state(self) -> State:
        history = self._monitor.history[: self._n_records]
        return State(self._model(self._round, history), self._scales, self._options.get("n_estimators"))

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
