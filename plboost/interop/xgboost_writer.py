"""Writing a model that XGBoost loads."""

import json
import os
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from plboost.data.schema import Feature
from plboost.errors import DataError, listing, warn
from plboost.interop import ubjson
from plboost.interop.expressions import (
    exported_inputs,
    input_names,
    node_codes,
    node_thresholds,
    offset_expressions,
)
from plboost.interop.xgboost_objectives import written_objective
from plboost.model.ensemble import Ensemble
from plboost.runtime.files import write_atomically

_VERSION = [3, 1, 0]  # the first to store categories; earlier ones ignore them
_FORBIDDEN = str.maketrans("[]<", "()_")  # in the names of XGBoost's features
_NO_PARENT = 2**31 - 1
_LARGEST = np.finfo(np.float32).max


def to_xgboost(ensemble: Ensemble, path: str | os.PathLike[str]) -> list[pl.Expr]:
    """JSON if the path ends in ".json", and otherwise UBJSON, as in XGBoost."""
    ensemble = ensemble.shown()
    inputs, reads = exported_inputs(ensemble, np.float32, "XGBoost")
    offsets, n_outputs = offset_expressions(ensemble), len(ensemble.base_scores)
    margins = ["base_margin"] if n_outputs == 1 else [f"base_margin_{at}" for at in range(n_outputs)]
    names = _names(input_names(inputs), margins if offsets else [])
    trees = _trees(ensemble, reads, node_thresholds(ensemble.forest, inputs, reads))
    document = _document(ensemble, [each.feature for each in inputs], names, trees)
    if os.fspath(path).lower().endswith(".json"):
        data = json.dumps(document, default=np.ndarray.tolist, ensure_ascii=False, separators=(",", ":")).encode()
    else:
        data = ubjson.dumps(document)

    expressions = [each.expression.alias(name) for each, name in zip(inputs, names, strict=True)]
    if offsets:
        expressions += [offsets[at % len(offsets)].alias(name) for at, name in enumerate(margins)]
        sources = [*ensemble.target.offsets.values(), *([ensemble.trend.feature] if ensemble.trend else [])]
        warn(
            f"XGBoost's model cannot read an offset from {listing(sources)}\n\n"
            f"The returned expressions end with {listing(margins)}: pass that to XGBoost as `base_margin`."
        )
    if ensemble.objective.name == "quantile" and n_outputs > 1:
        warn(
            "XGBoost may not sort a row's quantiles, as plboost does so that they never cross\n\n"
            "Sort its predictions in the order of `quantiles`. The raw scores are the same."
        )
    write_atomically(path, data)
    return expressions


def _names(names: list[str], reserved: list[str]) -> list[str]:
    """A name is changed only if XGBoost forbids it or it is reserved."""
    allowed = {name for name in names if name.isprintable() and name == name.translate(_FORBIDDEN)} - set(reserved)
    taken, written = {*allowed, *reserved}, []
    for name in names:
        if name not in allowed:
            name = "".join(each if each.isprintable() else "_" for each in name.translate(_FORBIDDEN))
            while name in taken:
                name += "_"
            taken.add(name)
        written.append(name)
    return written


def _document(ensemble: Ensemble, features: list[Feature], names: list[str], trees: list[Any]) -> dict[str, Any]:
    n_outputs, has_classes = len(ensemble.base_scores), ensemble.objective.name == "multiclass"
    objective, base_score = written_objective(ensemble)
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, n_outputs)),
        "tree_info": [tree % n_outputs for tree in range(len(trees))],
        "trees": trees,
        "cats": _stored_categories(features),
    }
    learner = {
        "attributes": {},
        "feature_names": names,
        "feature_types": ["c" if feature.kind == "category" else "float" for feature in features],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": str(n_outputs if has_classes else 0),
            "num_feature": str(len(names)),
            "num_target": str(1 if has_classes else n_outputs),
        },
        "objective": objective,
    }
    return {"learner": learner, "version": _VERSION}


def _stored_categories(features: list[Feature]) -> dict[str, Any]:
    """With these, XGBoost recodes a frame's categorical columns itself."""
    categories = [[category.encode() for category in feature.categories] for feature in features]
    if not any(categories):
        return {"enc": [], "feature_segments": np.zeros(0, np.int32), "sorted_idx": np.zeros(0, np.int32)}
    # It searches them in the order of their signed bytes.
    signed = [[np.frombuffer(category, np.int8).tolist() for category in own] for own in categories]
    return {
        "enc": [
            {
                "offsets": np.cumsum([0, *map(len, own)] if own else [], dtype=np.int32),
                "values": np.frombuffer(b"".join(own), np.int8),
            }
            for own in categories
        ],
        "feature_segments": np.cumsum([0, *map(len, categories)], dtype=np.int32),
        "sorted_idx": np.array([at for own in signed for at in sorted(range(len(own)), key=own.__getitem__)], "i4"),
    }


def _trees(ensemble: Ensemble, reads: np.ndarray, thresholds: np.ndarray) -> list[dict[str, Any]]:
    forest, is_split = ensemble.forest, reads >= 0
    # The first round carries the base scores. XGBoost's own would be rounded after the link, differ between
    # its versions, and be dropped where there is a `base_margin`.
    values, first_round = forest.nodes["value"].copy(), forest.tree_starts[: len(ensemble.base_scores) + 1]
    values[: first_round[-1]] += np.repeat(ensemble.base_scores, np.diff(first_round))
    if (largest := abs(values).max()) > _LARGEST:
        raise DataError(
            f"XGBoost's Float32 cannot hold a leaf value of {largest:g}\n\nScale the target down, or use `to_onnx`."
        )
    limits = np.nextafter(thresholds.astype(np.float32), np.float32(np.inf))  # its test is `x < limit`
    columns = {
        "base_weights": values.astype(np.float32),
        "split_conditions": np.where(is_split, np.nan_to_num(limits, nan=-float(_LARGEST)), values).astype(
            np.float32
        ),
        "loss_changes": np.minimum(forest.nodes["gain"], _LARGEST).astype(np.float32),
        "sum_hessian": np.minimum(forest.nodes["cover"], _LARGEST).astype(np.float32),
        "split_indices": np.maximum(reads, 0).astype(np.int32),
        "split_type": forest.is_set.astype(np.uint8),
        "default_left": (forest.nodes["missing_left"] | forest.is_set).astype(np.uint8),
    }
    # The codes in its sets go right, and it expects a right child to follow its sibling. So the two trade places.
    order, swapped = np.arange(len(reads)), forest.left[forest.is_set]
    order[swapped], order[swapped + 1] = swapped + 1, swapped
    lefts, codes, trees = np.where(is_split, forest.nodes["left"], -1).astype(np.int32), node_codes(forest), []
    for number, (start, stop) in enumerate(pairwise(forest.tree_starts.tolist())):
        nodes = order[start:stop]
        sets = {at: codes[node] for at, node in enumerate(nodes.tolist()) if node in codes}
        tree = {name: column[nodes] for name, column in columns.items()} | _links(lefts[nodes]) | _sets(sets)
        sizes = {"num_deleted": 0, "num_feature": len(forest.cuts), "num_nodes": len(nodes), "size_leaf_vector": 1}
        trees.append(tree | {"id": number, "tree_param": {name: str(size) for name, size in sizes.items()}})
    return trees


def _links(left: np.ndarray) -> dict[str, np.ndarray]:
    splits, parents = np.flatnonzero(left >= 0), np.full(len(left), _NO_PARENT, np.int32)
    parents[left[splits]] = parents[left[splits] + 1] = splits
    return {"left_children": left, "right_children": left + (left >= 0), "parents": parents}


def _sets(sets: dict[int, np.ndarray]) -> dict[str, np.ndarray]:
    sizes = np.array([len(codes) for codes in sets.values()], np.int64)
    return {
        "categories": np.concatenate([sizes[:0], *sets.values()]).astype(np.int32),
        "categories_nodes": np.array(list(sets), np.int32),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
    }
