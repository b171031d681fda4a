"""Raw data made ready for any number of fits: weighted, divided and binned."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from plboost.data.column import Column, in_name_order
from plboost.data.limits import check_cuts, check_rows
from plboost.data.raw import RawData
from plboost.data.schema import match_columns
from plboost.errors import DataError, OptionError, listing
from plboost.index.gradient_index import GradientIndex, build_index, index_by
from plboost.model.ensemble import Ensemble
from plboost.numerics.maths import exact_sum
from plboost.objectives.objective import Objective
from plboost.objectives.targets import (
    Targets,
    TargetSchema,
    check_class_count,
    holds_classes,
    labels_and_codes,
    learnable_classes,
    map_labels,
)
from plboost.options import Options, thread_count, with_defaults
from plboost.runtime.cached import cached_property
from plboost.storage.arrays import Storage
from plboost.training.data import ApproxData, BinnedData
from plboost.training.ids import Categories, survey_categories, without_ids
from plboost.training.memory import limit_and_folder, set_aside, unwatched
from plboost.training.splitting import hold_out_fraction


@dataclass
class Inputs:
    """The columns of a fit, as they were read."""

    train: RawData
    valid: RawData | float | None  # a fraction is yet to be taken from `train`
    target: TargetSchema
    categorical: set[str]  # the features that are named as categories
    init: Ensemble | None  # the model to train on from
    storage: Storage


@dataclass
class Prepared(Inputs):
    """The indexes are built on first use, so that a fit can check its target and options before."""

    valid: RawData | None
    options: Options  # with their defaults
    has_classes: bool
    undivided: RawData | None = None  # the rows that a fraction was taken from
    has_values: bool = True  # false where features have only their bins
    categories: Categories = field(default_factory=lambda: Categories({}, [], {}))

    def for_fit(self, options: Options) -> Self:
        """The same indexes, for a fit whose options do not reshape them."""
        self.storage.configure(*limit_and_folder(options))
        other = copy.copy(self)
        other.options = options
        return other

    @cached_property
    def indexes(self) -> tuple[GradientIndex, GradientIndex | None]:
        train, valid, n_threads = self.train, self.valid, thread_count(self.options)
        if not self.storage.set_aside:  # a dataset, whose fits are yet to be described
            set_aside(self.storage, [train], None, self.options | {"n_estimators": 1}, self.categories)
        stored: dict[str, Any] = {"storage": self.storage, "sparse_threshold": self.options["sparse_threshold"]}
        index = build_index(
            in_name_order(train.features),
            train.rows,
            train.weights(),
            categorical=self.categorical,
            max_bin=self.options["max_bin"],
            n_threads=n_threads,
            earlier=self.init.forest.plain if self.init else None,
            comm=train.comm,
            ids=self.categories.ids,
            **stored,
        )
        check_cuts(index.cuts)
        if valid is None:
            return index, None
        with in_valid():
            columns = match_columns([cuts.feature for cuts in index.cuts], valid.features)
        return index, index_by(index.cuts, columns, valid.rows, n_threads, **stored)

    def binned(self, target: TargetSchema, objective: Objective) -> tuple[BinnedData, BinnedData | None]:
        """The rows to train on and to validate on, with their targets checked before anything is binned."""

        def encode(raw: RawData) -> Targets:
            targets = target.encode(raw)
            objective.check(targets, [column.name for column in raw.targets])
            return targets

        parts = [self.train] if self.valid is None else [self.train, self.valid]
        set_aside(self.storage, parts, objective, self.options, self.categories)
        self._kind_of_rows()  # its error, if it is known already
        if self.undivided is not None:
            encode(self.undivided)  # so that an error counts all of the bad rows
        targets = encode(self.train)
        with in_valid():
            valid_targets = None if self.valid is None else encode(self.valid)
        (index, valid_index), kind = self.indexes, self._kind_of_rows()
        set_aside(self.storage, parts, objective, self.options, self.categories, index.cuts)
        if self.valid is None or valid_index is None or valid_targets is None:
            return kind(self.train, index, targets), None
        return kind(self.train, index, targets), kind(self.valid, valid_index, valid_targets)

    def _kind_of_rows(self) -> type[BinnedData]:
        if self.options["tree_method"] == "hist":
            return BinnedData
        if not self.has_values or self.storage.has_spilled:
            cause = "a saved dataset has only their bins" if not self.has_values else "they exceed `memory_limit`"
            raise OptionError(
                f"`tree_method='approx'` bins the values again each round, so it needs them in memory, but {cause}"
                f"\n\nUse `tree_method='hist'`, or {'raise the limit' if self.has_values else 'fit on the frame'}."
            )
        return ApproxData


def prepare(inputs: Inputs, given: Options) -> Prepared:
    options, init, valid, undivided = with_defaults(given), inputs.init, inputs.valid, None
    train = _counted(inputs.train, "train on")
    has_classes = holds_classes(train, inputs.target, options["objective"])
    check_class_weight(options, has_classes)
    if has_classes:
        check_class_count(train)
    if factors := _class_weights(train, options["class_weight"], init) if "class_weight" in options else {}:
        train = _counted(_reweighted(train, factors), "train on")
    categories = survey_categories(
        train, inputs.categorical, init, options["max_bin"], unwatched(inputs.storage, options)
    )
    train = replace(train, features=without_ids(train.features, categories.ids))
    if isinstance(valid, RawData):
        valid = replace(valid, features=without_ids(valid.features, categories.ids))
        with in_valid():
            valid = _counted(valid, "validate on")
            valid = _counted(_reweighted(valid, factors), "validate on") if factors else valid
    elif valid is not None:
        set_aside(inputs.storage, [train], None, options, categories)  # dividing the rows takes memory too
        if has_classes and init is None:
            learnable_classes(train)  # of ids, no row could be held out, and that would be the error
        undivided, (train, valid) = train, hold_out_fraction(train, has_classes, valid, options["seed"])
    described = inputs.target, inputs.categorical, init, inputs.storage
    return Prepared(train, valid, *described, options, has_classes, undivided, categories=categories)


def check_class_weight(options: Options, has_classes: bool) -> None:
    if "class_weight" in options and not has_classes:
        raise OptionError("`class_weight` is for objective 'binary' or 'multiclass'\n\nUse `weight` instead.")


@contextmanager
def in_valid() -> Iterator[None]:
    """Says that an error is about the held-out rows."""
    try:
        yield
    except DataError as error:
        raise DataError(f"in `valid`: {error}") from error


def _counted(raw: RawData, purpose: str) -> RawData:
    raw = raw.weighted()
    if not raw.global_count():
        raise DataError(f"there are no rows to {purpose}\n\nPass at least one whose weight is not 0.")
    check_rows(len(raw))
    return raw


def _class_weights(train: RawData, asked: Any, init: Ensemble | None) -> dict[Any, float]:
    (categories, codes), weights = labels_and_codes(train), train.weights()
    factors = dict.fromkeys([*categories.values(), *(init.target.classes or [] if init else [])], 1.0)
    if asked == "balanced":
        weights = np.ones(len(codes)) if weights is None else weights
        share = exact_sum(weights, train.comm) / len(categories)
        asked = {
            category: share / exact_sum(weights[codes == code], train.comm) for code, category in categories.items()
        }
    if unknown := [category for category in asked if category not in factors]:
        raise OptionError(
            f"`class_weight` names {listing(unknown)}, but target {train.target.name!r} has {listing(factors)}"
        )
    return factors | asked


def _reweighted(raw: RawData, factors: dict[Any, float]) -> RawData:
    weights, given = map_labels(raw, factors), raw.weights()
    array = pa.chunked_array([raw.spread(weights if given is None else weights * given)])
    return replace(raw, roles=raw.roles | {"weight": Column(("class_weight",), "number", array)})
