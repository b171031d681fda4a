"""A fit, step by step."""

import numpy as np

from plboost.model.ensemble import Ensemble
from plboost.options import Options, thread_count
from plboost.training.binned import Binned
from plboost.training.boosting import Booster
from plboost.training.checkpoint import Checkpoint, State
from plboost.training.encoding import with_calendars, with_statistics
from plboost.training.holdout import choose_binned
from plboost.training.prepared import Prepared
from plboost.training.problem import Problem, pose

_PATIENCE = 30
_HELD_OUT = 0.2
_FEWEST_HELD_OUT, _ROUNDS_WITHOUT_HOLDOUT = 10, 100


def fit(data: Prepared, given: Options) -> Ensemble:
    problem, options = pose(data, given)
    train, valid = with_calendars(*data.binned(problem.target, problem.objective), options)
    checkpoint = Checkpoint(problem, train, valid, options) if "checkpoint" in options else None
    resumed = checkpoint.load() if checkpoint else None
    if "n_estimators" not in options:
        options.setdefault("early_stopping_rounds", _PATIENCE)
        if valid is None:
            return _fit_automatically(problem, train, options, checkpoint, resumed)
    return Booster(problem, *with_statistics(problem, train, valid, options), options, resumed).run(checkpoint)


def _fit_automatically(
    problem: Problem, rows: Binned, options: Options, checkpoint: Checkpoint | None, resumed: State | None
) -> Ensemble:
    """Find the number of rounds with some rows held out, and then fit that many on all rows."""
    final, history = options.copy(), None
    del final["early_stopping_rounds"]
    if resumed and resumed.n_estimators:
        final["n_estimators"] = resumed.n_estimators
    elif (held := _hold_out(problem, rows, options)) is None:
        final["n_estimators"] = _ROUNDS_WITHOUT_HOLDOUT
    else:
        booster = Booster(problem, *with_statistics(problem, rows.take(~held), rows.take(held), options), options, resumed, held_as="holdout")
        trial = booster.run(checkpoint)
        if booster.was_told_to_stop:
            return trial
        final["n_estimators"], history = trial.n_rounds - problem.rounds_before, trial.history
        del booster  # its rows and buffers, before the next are made
        resumed = None
    return Booster(problem, *with_statistics(problem, rows, None, options), final, resumed, history).run(checkpoint)


def _hold_out(problem: Problem, rows: Binned, options: Options) -> np.ndarray | None:
    """A mask of the rows to stop early on, unless they would be too few to judge by."""
    ties = list(problem.init.scores_of(rows.examples, rows.targets)) if problem.init else []
    held = choose_binned(
        rows, bool(problem.target.classes), _HELD_OUT, options["seed"], ties, thread_count(options)
    )
    events = rows.targets.events
    return held if held.sum() >= _FEWEST_HELD_OUT and (events is None or events[held].any()) else None
