"""A fit, step by step."""

from dataclasses import replace
from typing import Any

from plboost.errors import warn
from plboost.model.ensemble import Ensemble
from plboost.options import Options
from plboost.training import tuning as automatic
from plboost.training.boosting import Booster
from plboost.training.checkpoint import Checkpoint
from plboost.training.defaults import scale_defaults
from plboost.training.diagnosis import diagnose_columns, diagnose_model
from plboost.training.encodings import with_calendars, with_statistics
from plboost.training.encodings.seasons import trending_parts
from plboost.training.prepared import Prepared
from plboost.training.splitting import check_splits
from plboost.training.splitting.frequency_weights import with_frequency_weights
from plboost.training.task import resolve


def fit(data: Prepared, given: Options) -> Ensemble:
    task, options = resolve(data, given)
    train, valid = data.binned(task.target, task.objective)
    tell: Any = options.get("warn", warn)
    if finding := diagnose_columns(task, train, given, data.categorical, data.categories.unread):
        tell(finding)
    train, valid = with_calendars(train, valid, options)
    task = replace(task, excluded=trending_parts(task, train))
    check_splits(options, has_statistics=bool(train.categories or data.categories.ids))
    train = with_frequency_weights(task, train, options)

    checkpoint = Checkpoint(task, train, valid, options) if "checkpoint" in options else None
    resumed, history = checkpoint.load() if checkpoint else None, None
    has_stopped = "n_estimators" not in options or "early_stopping_rounds" in options
    if "n_estimators" not in options:
        options, history = automatic.choose(task, train, options, given, resumed, has_valid=valid is not None)
    elif resumed:
        options = automatic.as_chosen(options, resumed)
    else:
        options = scale_defaults(task.objective, train.targets, options, given)

    train, valid = with_statistics(task, train, valid, options)
    model = Booster(task, train, valid, options, resumed, history).run(checkpoint)
    if not finding and (finding := diagnose_model(task, train, options, model, has_stopped)):
        tell(finding)
    return model
