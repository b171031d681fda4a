"""Learning the encodings of a fit's columns, and adding them to its gradient index."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from plboost.data.encoding import ColumnEncoding, encode
from plboost.data.schema import find_features
from plboost.encodings import ENCODINGS
from plboost.options.params import Params
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData
from plboost.training.task import Task
from plboost.training.training_rows import Added, TrainingRows, with_encodings
from plboost.training.trend import fit_line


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
                    parts.append(
                        list(encode(column, [cast(ColumnEncoding, each.encoding) for each in learned], mask))
                    )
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
