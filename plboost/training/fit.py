"""A fit, step by step."""

from dataclasses import replace
from typing import Any

from plboost.errors import warn
from plboost.model.ensemble import Ensemble
from plboost.options import Options
from plboost.training import automatic
from plboost.training.boosting import Booster
from plboost.training.checkpoint import Checkpoint
from plboost.training.defaults import scale_defaults
from plboost.training.diagnosis import diagnose_columns, diagnose_model
from plboost.training.encodings import with_calendars, with_statistics
from plboost.training.encodings.seasons import trending_parts
from plboost.training.holdout import check_splits
from plboost.training.holdout.tallies import with_tallies_noted
from plboost.training.prepared import Prepared
from plboost.training.problem import pose


def fit(data: Prepared, given: Options) -> Ensemble:
    problem, options = pose(data, given)
    train, valid = data.binned(problem.target, problem.objective)
    tell: Any = options.get("warn", warn)
    if finding := diagnose_columns(problem, train, given, data.categorical, data.labels.unread):
        tell(finding)
    train, valid = with_calendars(train, valid, options)
    problem = replace(problem, excluded=trending_parts(problem, train))
    check_splits(options, has_statistics=bool(train.labels or data.labels.ids))
    train = with_tallies_noted(problem, train, options)

    checkpoint = Checkpoint(problem, train, valid, options) if "checkpoint" in options else None
    resumed, history = checkpoint.load() if checkpoint else None, None
    has_stopped = "n_estimators" not in options or "early_stopping_rounds" in options
    if "n_estimators" not in options:
        options, history = automatic.choose(problem, train, options, given, resumed, has_valid=valid is not None)
    elif resumed:
        options = automatic.as_chosen(options, resumed)
    else:
        options = scale_defaults(problem.objective, train.targets, options, given)

    train, valid = with_statistics(problem, train, valid, options)
    model = Booster(problem, train, valid, options, resumed, history).run(checkpoint)
    if not finding and (finding := diagnose_model(problem, train, options, model, has_stopped)):
        tell(finding)
    return model
