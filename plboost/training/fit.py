"""A fit, step by step."""

from dataclasses import replace

from plboost.data.raw import RawData
from plboost.index.gradient_index import GradientIndex
from plboost.model.ensemble import Ensemble
from plboost.options.params import Params
from plboost.training.boosting import Booster
from plboost.training.checkpoint import Checkpoint
from plboost.training.context import RunContext
from plboost.training.crosses import check_crosses
from plboost.training.diagnosis import diagnose_columns, diagnose_model
from plboost.training.encoding import add_feature_encodings, add_target_encodings
from plboost.training.interval import Calibration
from plboost.training.marginals import with_marginals
from plboost.training.prepare import bin_data, prepare
from plboost.training.splitting import check_splits, holds_out_dates_at_random
from plboost.training.splitting.frequency_weights import detect_frequency_weights
from plboost.training.task import resolve
from plboost.training.tuning import tune


def fit(
    raw: RawData,
    params: Params,
    context: RunContext,
    init: Ensemble | None,
    indexes: list[GradientIndex] | None = None,
) -> Ensemble:
    """`init` is a model to train on from. A dataset brings its `indexes`, and rows that are prepared already."""
    raw = raw if indexes else prepare(raw, params, context, init)
    task, params = resolve(raw, params, init)
    data = bin_data(raw, task, params, context, indexes)
    if finding := diagnose_columns(task, data, params):
        context.warn(finding)

    data = add_feature_encodings(task, data, params, context)
    check_crosses(data, params)
    check_splits(raw, params, data.has_folds)
    data = detect_frequency_weights(task, data, params, context)

    calibration = Calibration(task, data, params, context) if params.interval else None
    checkpoint = Checkpoint(task, data, params, context) if context.checkpoint else None
    params, data, history = tune(task, data, params, context, checkpoint.resumed if checkpoint else None)
    encoded = add_target_encodings(task, data, params, context)
    model = Booster(task, encoded, params, context, checkpoint, history).run()

    if not finding and (finding := diagnose_model(task, encoded, params, context, model)):
        context.warn(finding)
    model = with_marginals(model, encoded, params)
    del encoded
    interval = calibration.interval(model, data, params) if calibration else None
    return replace(model, interval=interval, has_random_holdout=holds_out_dates_at_random(raw, params))
