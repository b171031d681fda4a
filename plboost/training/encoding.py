"""Learning the encodings of a fit's columns, and adding them to its gradient index."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from plboost.data.column import Column
from plboost.data.encoding import ColumnEncoding, encode
from plboost.data.schema import Cuts, Feature, find_features
from plboost.encodings import ENCODINGS
from plboost.encodings.outcomes import N_FOLDS, Outcomes
from plboost.index.cuts import find_cuts
from plboost.numerics.hashing import absorb, digest, often_repeat
from plboost.objectives.weights import truncated_weights
from plboost.options.params import Params
from plboost.runtime.cached import cached_method, cached_property
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData
from plboost.training.task import Task
from plboost.training.trend import fit_line


class Added(NamedTuple):
    feature: Feature
    is_usable: bool
    values: list[Column]  # in each part


class TrainingRows:
    """What an encoding may learn from."""

    def __init__(self, task: Task, data: BinnedData, params: Params, context: RunContext) -> None:
        self.task, self.data, self.params = task, data, params
        self.comm, self.n_threads = context.comm, context.n_threads

    @cached_method
    def global_outcomes(self) -> Outcomes:
        targets = self.data.targets
        weights = targets.weights if self.data.has_frequency_weights else truncated_weights(targets)
        return Outcomes(self.task.objective, self.task.target, targets, weights)

    @cached_method
    def global_folds(self) -> np.ndarray | None:
        """Equal features share a fold, and so stay equal, unless that would put much of a category in one fold."""
        if self.data.has_frequency_weights:
            return None
        if not {"group", "split_by"} & self.data.raw.roles.keys():
            hashes = self.data.feature_hashes(self.n_threads)
            if not often_repeat(hashes, self.comm):
                absorb(hashes, digest("statistics", self.params.seed))
                return (hashes % N_FOLDS).astype(np.uint8)
        return self.task.splitter(self.data, self.n_threads).kfold(N_FOLDS, self.params.seed)

    @cached_property
    def keys(self) -> np.ndarray:
        """A random uint32 for each row, which its features fix."""
        hashes = self.data.feature_hashes(self.n_threads)
        absorb(hashes, digest("samples", self.params.seed))
        return hashes.astype(np.uint32)

    def sample(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """About a share of the rows, as a mask of them, and as one of the rows of their raw columns."""
        chosen = self.keys <= int(min(share, 1) * (2**32 - 1))
        return chosen, self.data.raw.spread(chosen)


def add_feature_encodings(task: Task, data: BinnedData, params: Params, context: RunContext) -> BinnedData:
    """Those whose values depend on their column alone, and so serve every subset of the rows."""
    data = BinnedData.of_parts([replace(rows, categories=_positions(rows)) for rows in data.parts])
    rows = TrainingRows(task, data, params, context)
    return with_encodings(rows, _learn(rows, [each for each in ENCODINGS if not each.uses_target]))


def add_target_encodings(task: Task, data: BinnedData, params: Params, context: RunContext) -> EncodedData:
    rows = TrainingRows(task, replace(data, is_out_of_fold=True), params, context)
    encoded = EncodedData(with_encodings(rows, _learn(rows, [each for each in ENCODINGS if each.uses_target])))
    line = fit_line(task, encoded, params, context) if params.trend is not None and not task.init else None
    return EncodedData(BinnedData.of_parts([replace(part, line=line) for part in encoded.parts]))


def with_encodings(rows: TrainingRows, learned: Iterable[Added]) -> BinnedData:
    """Those that do not vary are left out."""
    data, found = rows.data, sorted(learned, key=lambda each: each.feature.key)
    weights, added, columns = data.targets.integer_weights() if found else None, [], []
    for feature, _, own in found:
        if len(points := find_cuts(own[0], None, weights, rows.params.max_bin, rows.comm).points):
            added.append(Cuts(feature, points))
            columns.append(own)
    parts = [
        replace(part, index=part.index.extended(added, [own[at] for own in columns], rows.n_threads))
        for at, part in enumerate(data.parts)
    ]
    excluded = data.excluded | {feature.key for feature, is_usable, _ in found if not is_usable}
    return replace(BinnedData.of_parts(parts), excluded=excluded)


def _learn(rows: TrainingRows, kinds: list[type[ColumnEncoding]]) -> Iterator[Added]:
    """A monotone column gets none."""
    data, signs = rows.data, rows.params.monotone_constraints or {}
    features = [cuts.feature for cuts in data.index.cuts]
    monotone = {at for name in signs if signs[name] for at in find_features(features, name, "monotone_constraints")}
    for at, cuts in enumerate(data.index.cuts):
        for kind in kinds if at not in monotone and not cuts.feature.encoding else ():
            if learned := list(kind.learn(cuts, rows)) if kind.may_encode(cuts) else []:
                given = [each.out_of_fold for each in learned if each.out_of_fold is not None]
                parts = [given] if given else []
                for column, mask in (part.values(cuts.feature) for part in data.parts[len(parts) :]):
                    parts.append(list(encode(column, [cast(ColumnEncoding, each.encoding) for each in learned], mask)))
                for each, *columns in zip(learned, *parts, strict=True):
                    yield Added(cuts.feature.encoded(each.encoding), each.is_usable, columns)


def _positions(rows: BinnedData) -> dict[str, np.ndarray]:
    """See `BinnedData.categories`."""
    found = {}
    for feature in (cuts.feature for cuts in rows.index.cuts if cuts.has_many_categories):
        (column, mask), absent = rows.values(feature), len(feature.categories)
        codes, present = (column := column.as_codes()).read(mask)
        found[feature.name] = positions = rows.index.storage.zeros(codes.shape, np.min_scalar_type(absent))
        positions[:] = absent
        if column.kind != "empty":
            table = column.lookup({each: at for at, each in enumerate(feature.categories)}, absent, positions.dtype)
            positions[present] = table[codes[present]]
    return found
