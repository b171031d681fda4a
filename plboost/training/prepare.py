"""From raw data to binned data: weighting the rows, holding some out, and building the gradient index."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from plboost.data.column import Column, in_name_order
from plboost.data.limits import check_cuts, check_rows
from plboost.data.raw import RawData, in_valid
from plboost.data.schema import match_columns
from plboost.encodings import count_spare_lines
from plboost.errors import DataError, OptionError, listing
from plboost.index.gradient_index import GradientIndex, build_index, index_by
from plboost.model.ensemble import Ensemble
from plboost.numerics.maths import exact_sum
from plboost.objectives.targets import (
    check_class_count,
    holds_classes,
    labels_and_codes,
    learnable_classes,
    map_labels,
)
from plboost.options.params import Params
from plboost.runtime.first_fit import compile_ahead
from plboost.training.checkpoint import read_checkpoint
from plboost.training.context import RunContext
from plboost.training.data import BinnedData
from plboost.training.ids import survey_categories, without_ids
from plboost.training.memory import set_aside, unwatched
from plboost.training.splitting import hold_out
from plboost.training.task import Task
from plboost.training.tuning.effort import most_members


def prepare(raw: RawData, params: Params, context: RunContext, init: Ensemble | None) -> RawData:
    """The rows that count, with their class weights, without columns of ids, and with any fraction held out."""
    if context.device == "cpu" and len(raw):  # a dry run has no rows
        compile_ahead(context.n_threads)
    train, valid = _counted(raw, "train on"), raw.valid
    has_classes = holds_classes(train, params.objective)
    check_class_weight(params, has_classes)
    if has_classes:
        check_class_count(train)
    if factors := _class_weights(train, params.class_weight, init) if params.class_weight is not None else {}:
        train = _counted(_reweighted(train, factors), "train on")
    saved = read_checkpoint(context.checkpoint) if context.checkpoint else None
    earlier = [model for model in (init, saved.state.model if saved else None) if model]
    known = {
        each.name: bool(each.terms) for model in earlier for each in model.features if each.categories or each.terms
    }
    train = replace(train, text=known | train.text)
    survey = survey_categories(train, earlier, params.max_bin, unwatched(context))
    train = replace(train, features=without_ids(train.features, survey.ids), survey=survey)
    if valid is not None:
        with in_valid():
            valid = _counted(replace(valid, features=without_ids(valid.features, survey.ids)), "validate on")
            valid = _counted(_reweighted(valid, factors), "validate on") if factors else valid
    elif params.valid:
        set_aside(train, None, params, context, 1)  # dividing the rows takes memory too
        if has_classes and init is None:
            learnable_classes(train)  # of ids, no row could be held out, and that would be the error
        train, valid = hold_out(train, has_classes, params)
    return replace(train, valid=valid)


def bin_data(
    raw: RawData, task: Task, params: Params, context: RunContext, indexes: list[GradientIndex] | None
) -> BinnedData:
    """The targets are checked before anything is binned."""
    n_members = most_members(params, raw.global_count())
    set_aside(raw, task.objective, params, context, n_members)
    _check_approx(raw, params, context)  # if its error is known already
    if params.valid and raw.rows is not None and raw.valid is not None and raw.valid.rows is not None:
        task.targets_of(replace(raw, rows=raw.rows | raw.valid.rows))  # so that an error counts all bad rows
    targets = [task.targets_of(raw)]
    with in_valid():
        targets += map(task.targets_of, raw.parts[1:])
    indexes = indexes or build_indexes(raw, params, context, task.init)
    _check_approx(raw, params, context)
    set_aside(raw, task.objective, params, context, n_members, indexes[0].cuts)
    parts = zip(raw.parts, indexes, targets, strict=True)
    is_rebinned = params.tree_method == "approx"
    return BinnedData.of_parts([BinnedData(*each, is_rebinned=is_rebinned, trend=params.trend) for each in parts])


def build_indexes(raw: RawData, params: Params, context: RunContext, init: Ensemble | None) -> list[GradientIndex]:
    """The index of the training rows, and then that of any others, by the same cuts."""
    n_spare = count_spare_lines(["category" if raw.is_categorical(each) else each.kind for each in raw.features])
    stored: dict[str, Any] = {
        "storage": context.storage,
        "sparse_threshold": params.sparse_threshold,
        "n_spare": n_spare,
    }
    index = build_index(
        in_name_order(raw.features),
        raw.rows,
        raw.weights(),
        categorical=raw.categorical,
        text=raw.text,
        max_bin=params.max_bin,
        n_threads=context.n_threads,
        earlier=init.forest.plain if init else None,
        comm=raw.comm,
        ids=raw.survey.ids,
        **stored,
    )
    check_cuts(index.cuts)
    if raw.valid is None:
        return [index]
    with in_valid():
        columns = match_columns([cuts.feature for cuts in index.cuts], raw.valid.features)
    return [index, index_by(index.cuts, columns, raw.valid.rows, context.n_threads, **stored)]


def check_class_weight(params: Params, has_classes: bool) -> None:
    if params.class_weight is not None and not has_classes:
        raise OptionError(
            "`class_weight` is for objective 'binary' or 'multiclass', with one `target`\n\nUse `weight` instead."
        )


def _check_approx(raw: RawData, params: Params, context: RunContext) -> None:
    if params.tree_method == "approx" and (not raw.has_values or context.storage.has_spilled):
        cause = "they exceed `memory_limit`" if raw.has_values else "a saved dataset has only their bins"
        raise OptionError(
            f"`tree_method='approx'` bins the values again each round, so it needs them in memory, but {cause}"
            f"\n\nUse `tree_method='hist'`, or {'raise the limit' if raw.has_values else 'fit on the frame'}."
        )


def _counted(raw: RawData, purpose: str) -> RawData:
    raw = raw.weighted()
    if not raw.global_count():
        raise DataError(f"there are no rows to {purpose}\n\nPass at least one whose weight is not 0.")
    check_rows(len(raw))
    return raw


def _class_weights(train: RawData, asked: Any, init: Ensemble | None) -> dict[Any, float]:
    (labels, codes), weights = labels_and_codes(train), train.weights()
    factors = dict.fromkeys([*labels.values(), *(init.target.classes or [] if init else [])], 1.0)
    if asked == "balanced":
        weights = np.ones(len(codes)) if weights is None else weights
        share = exact_sum(weights, train.comm) / len(labels)
        asked = {label: share / exact_sum(weights[codes == code], train.comm) for code, label in labels.items()}
    if unknown := [label for label in asked if label not in factors]:
        raise OptionError(
            f"`class_weight` names {listing(unknown)}, but target {train.target.name!r} has {listing(factors)}"
        )
    return factors | asked


def _reweighted(raw: RawData, factors: dict[Any, float]) -> RawData:
    weights, given = map_labels(raw, factors), raw.weights()
    array = pa.chunked_array([raw.spread(weights if given is None else weights * given)])
    return replace(raw, roles=raw.roles | {"weight": Column(("class_weight",), "number", array)})
