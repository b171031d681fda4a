"""The boosting loop.

A fit averages one or more members, which take the rounds in turn. So the first rounds of a model are a model too,
and early stopping, callbacks and checkpoints follow the mean as they would a single member.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from plboost.backends.protocol import Backend
from plboost.collective.communicator import Stopped
from plboost.data.limits import check_nodes
from plboost.errors import BoostError, BoostWarning
from plboost.model.editing import compacted, first_trees, interleaved, join_all, scaled, take_rounds
from plboost.model.ensemble import Ensemble, Record
from plboost.model.forest import Forest
from plboost.objectives.registry import make_objective
from plboost.options.params import Params
from plboost.runtime.thread_pool import ThreadPool
from plboost.runtime.threads import take_turns
from plboost.training.checkpoint import Checkpoint, State
from plboost.training.context import RunContext
from plboost.training.data import EncodedData
from plboost.training.member import Member, Start
from plboost.training.monitor import Mean, Monitor
from plboost.training.progress import Report, progress_bar
from plboost.training.task import Task
from plboost.tree.scale import Scale, diverged

_MOST_ROUNDS = 10_000  # of a member, when early stopping alone is to end training
_TURN = 8  # rounds of a member, before its thread goes on to another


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
        origin = resumed.model if resumed else task.init or data.line
        self._base_scores = origin.base_scores if origin else objective.base_scores(data.targets)
        self._trend = origin.trend if origin else None
        self._round = resumed.model.n_rounds if resumed else task.rounds_before  # the last that is complete
        self._last_round = task.rounds_before + (params.n_estimators or _MOST_ROUNDS * params.n_members)

        self._resumed, self._finished = resumed, list[Forest | None]()
        self.members = [self._member(0)]  # those that are at work; others have left only their forests
        history = resumed.model.history if resumed else history or task.history_before
        self._monitor = Monitor(task, self.members[0].workload, params, context.callbacks, history)
        self._n_records = len(history)  # of complete rounds

    @property
    def scores(self) -> Backend | Mean:
        """What holds the mean scores, during the rounds."""
        return Mean([each.backend for each in self.members]) if self.members[1:] else self.members[0].backend

    def run(self) -> Ensemble:
        self.boost()
        model = self._model(self._monitor.best_round or self._round, self._monitor.history)
        forest = scaled(model.forest, 1 / self._params.n_members, self._task.rounds_before * len(self._base_scores))
        return replace(model, forest=forest)

    def boost(self) -> None:
        context, n_members = self._context, self._params.n_members
        n_to_go = self._last_round - self._round if self._params.n_estimators else None
        with progress_bar(context.progress, n_to_go) as report, ExitStack() as stack:
            if n_members > 1 and not (self._checkpoint or self._monitor.is_watching):
                return self._boost_apart(report)
            pool = stack.enter_context(ThreadPool(context.n_threads))
            self.members += map(self._member, range(1, n_members))
            for member in self.members:
                stack.enter_context(member.on(pool))
            with self._saving_on_error():
                self._boost_in_turn(report)

    def _boost_apart(self, report: Report) -> None:
        """While nothing looks at their mean, members need not wait for each other. One at a time saves memory."""
        n_members = self._params.n_members
        n_at_once, self._finished = min(n_members, self._context.n_at_once(self._params)), [None] * n_members
        n_threads = max(1, self._context.n_threads // n_at_once)
        take_turns([self._boost_alone(number, n_threads, report) for number in range(n_members)], n_at_once)
        self._round = self._last_round

    def _boost_in_turn(self, report: Report) -> None:
        members, monitor, checkpoint, first = self.members, self._monitor, self._checkpoint, self._round
        while self._round < self._last_round and not monitor.has_stalled(self._round):
            members[(self._round - self._task.rounds_before) % len(members)].boost(self._round)
            monitor.score(scores := self.scores, self._round + 1)
            before, self._round, self._n_records = self._n_records, self._round + 1, len(monitor.history)
            try:
                report(partial(monitor.describe, scores))
                if monitor.is_told_to_stop(self._round):
                    return  # not saved, so that a resumed fit asks the callbacks again
            except Stopped:  # their answer did not arrive, so a resumed fit must ask for it again
                self._round, self._n_records = self._round - 1, before
                raise
            if checkpoint:
                checkpoint.save_if_due(self._state)
        if checkpoint and self._round > first:
            checkpoint.save(self._state())

    def _boost_alone(self, number: int, n_threads: int, report: Report) -> Generator[None, None, None]:
        member = self._member(number) if number else self.members.pop()
        rounds = range(self._round + number, self._last_round, self._params.n_members)
        with ThreadPool(n_threads) as pool, member.on(pool):
            for count, round in enumerate(rounds, start=1):
                member.boost(round)
                report(partial(self._monitor.describe, member.backend))
                if count % _TURN == 0:
                    yield
        self._finished[number] = (forest := member.forest()) and compacted(forest)  # unused cuts cost much to join

    def _member(self, number: int) -> Member:
        params, context = self._params, self._context
        n_each = math.ceil((self._last_round - self._task.rounds_before) / params.n_members)
        own, start = params.of_members()[number].replace(n_estimators=n_each), self._start(number, self._resumed)
        return Member(
            self._task, self._data, own, replace(context, n_at_work=context.n_at_work * params.n_members), start
        )

    def _start(self, number: int, resumed: State | None) -> Start:
        task, n_outputs = self._task, len(self._base_scores)
        if resumed is None:
            return Start(self._base_scores, task.init, None, [Scale()] * n_outputs)
        model, scales = resumed.model, resumed.scales[number * n_outputs :][:n_outputs]
        own = np.arange(task.rounds_before + number, model.n_rounds, self._params.n_members)
        if not len(own):
            return Start(self._base_scores, task.init, None, scales)
        scoring = compacted(take_rounds(model.forest, np.append(np.arange(task.rounds_before), own), n_outputs))
        forest = compacted(take_rounds(model.forest, own, n_outputs))
        return Start(self._base_scores, replace(model, forest=scoring), forest, scales)

    def _model(self, n_rounds: int, history: list[Record]) -> Ensemble:
        """With the sum of the members, and not yet their mean."""
        task, n_outputs = self._task, len(self._base_scores)
        forests = [*self._finished, *(member.forest() for member in self.members)]
        own = interleaved(list(filter(None, forests)), n_outputs)
        whole = join_all([task.init.forest, own] if task.init else [own])
        check_nodes(len(whole.nodes))
        forest = compacted(first_trees(whole, n_rounds * n_outputs))
        if not (np.isfinite(forest.nodes["value"]).all() and np.isfinite(forest.vectors).all()):
            raise diverged()
        saved = self._params.replace(n_estimators=n_rounds).saved()
        return Ensemble(
            forest, self._base_scores, task.feature_names, task.target, saved, history, trend=self._trend
        )

    def _state(self) -> State:
        model = self._model(self._round, self._monitor.history[: self._n_records])
        excluded = self._data.excluded if "split_time" in self._data.raw.roles else None
        scales = [scale for member in self.members for scale in member.scales]
        return State(model, scales, self._params.n_estimators, excluded)

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Ctrl-C, or an error in a user's function, loses no complete round."""
        first_round = self._round
        try:
            yield
        except BaseException:
            if self._checkpoint and self._round > first_round:
                with suppress(BoostError, BoostWarning):  # the first error is the one to report
                    self._checkpoint.save(self._state())
            raise
