"""A fit, step by step."""

from typing import cast

from plboost.model.ensemble import Ensemble
from plboost.options import Options, thread_count
from plboost.training import automatic
from plboost.training.boosting import Booster
from plboost.training.checkpoint import Checkpoint, State
from plboost.training.encodings import with_calendars, with_statistics
from plboost.training.holdout.tallies import are_tallies
from plboost.training.prepared import Prepared
from plboost.training.problem import pose


def fit(data: Prepared, given: Options) -> Ensemble:
    problem, options = pose(data, given)
    train, valid = with_calendars(*data.binned(problem.target, problem.objective), options)
    if problem.target.classes and ("n_estimators" not in options or train.labels):
        train.are_tallies = are_tallies(train, thread_count(options))
    checkpoint = Checkpoint(problem, train, valid, options) if "checkpoint" in options else None
    resumed, history = checkpoint.load() if checkpoint else None, None
    if "n_estimators" not in options:
        if resumed:
            options = _as_chosen(options, resumed)
        else:
            options, history = automatic.choose(problem, train, options, given)
        if valid is None:
            options.pop("early_stopping_rounds", None)
        else:  # the rounds are for `valid` to decide
            options.pop("n_estimators", None)
            options.setdefault("early_stopping_rounds", automatic.PATIENCE)
            history = None
    train, valid = with_statistics(problem, train, valid, options)
    return Booster(problem, train, valid, options, resumed, history).run(checkpoint)


def _as_chosen(options: Options, resumed: State) -> Options:
    """A checkpoint's model records what was chosen, but holds no functions."""
    chosen = {name: value for name, value in resumed.model.options.items() if name not in ("objective", "metric")}
    return cast(Options, options | chosen | {"n_estimators": resumed.n_estimators})
