"""A fit, step by step."""

from plboost.model.ensemble import Ensemble
from plboost.options import Options
from plboost.training import automatic
from plboost.training.boosting import Booster
from plboost.training.checkpoint import Checkpoint
from plboost.training.encodings import with_calendars, with_statistics
from plboost.training.holdout import check_splits
from plboost.training.holdout.tallies import with_tallies_noted
from plboost.training.prepared import Prepared
from plboost.training.problem import pose


def fit(data: Prepared, given: Options) -> Ensemble:
    problem, options = pose(data, given)
    train, valid = data.binned(problem.target, problem.objective)
    train, valid = with_calendars(train, valid, options)
    check_splits(options, has_statistics=bool(train.labels))
    train = with_tallies_noted(problem, train, options)

    checkpoint = Checkpoint(problem, train, valid, options) if "checkpoint" in options else None
    resumed, history = checkpoint.load() if checkpoint else None, None
    if "n_estimators" not in options:
        options, history = automatic.choose(problem, train, options, given, resumed, has_valid=valid is not None)

    train, valid = with_statistics(problem, train, valid, options)
    return Booster(problem, train, valid, options, resumed, history).run(checkpoint)
