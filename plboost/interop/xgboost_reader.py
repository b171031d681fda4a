"""Reading XGBoost's model, from JSON or UBJSON."""

import codecs
import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from plboost.errors import ModelFileError
from plboost.interop import ubjson
from plboost.interop.foreign import Foreign, blank_tree, named_inputs, raw_only
from plboost.interop.xgboost_objectives import OBJECTIVES, base_margins, read_options
from plboost.model.container import require

_MOST_UNNAMED = 2**17  # their number is all that the file says of them


def read_xgboost(data: bytes, features: Sequence[str] | None, labels: Mapping[str, list[Any]]) -> Foreign:
    document = _parse(data)
    learner, sizes = document["learner"], document["learner"]["learner_model_param"]
    n_outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise ModelFileError("the XGBoost model is linear ('gblinear'), and has no trees\n\nTrain with 'gbtree'.")
    model = booster.get("gbtree", booster)["model"]
    weights = booster.get("weight_drop", model.get("weight_drop", ()))
    trees = _rounds(model, weights, n_outputs, learner.get("attributes", {}).get("best_iteration"))

    n_features = int(sizes["num_feature"])
    if not (names := learner.get("feature_names")):
        require(n_features <= _MOST_UNNAMED, f"it has {n_features:,} unnamed features")
        names = [f"f{at}" for at in range(n_features)]
    require(len(names) == n_features, "the features' names disagree with their number")
    inputs, caveats = named_inputs(names, features, labels), []
    for source, kind in zip(inputs, learner.get("feature_types", ()), strict=False):
        source.codes = [] if kind == "c" else None
    for source, stored in zip(inputs, model.get("cats", {}).get("enc", ()), strict=False):
        if source.labels is None and len(stored["values"]):
            source.labels = _labels(source.name, stored)
            if list(document["version"]) < [3, 4] and not all(str(each).isascii() for each in source.labels):
                caveats.append(_damaged_labels(source.name, "may have been"))

    objective = learner["objective"]
    name, options = objective["name"], read_options(objective, n_outputs)
    if options is None:
        link = "Apply the logistic function to each." if OBJECTIVES[name] == "binary" else "Above 0 is class 1."
        caveats.append(raw_only(f"XGBoost's {name!r}" + " with several targets" * (n_outputs > 1), link))
    base_scores = np.broadcast_to(base_margins(name, sizes["base_score"]), n_outputs).copy()
    return Foreign(inputs, trees, base_scores, options or {"objective": "custom"}, caveats)


def _parse(data: bytes) -> Any:
    if data.startswith(b"{") and data[1:2] in (b"i", b"U", b"I", b"l", b"L", b"#"):
        return ubjson.loads(data)
    if data.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        document = json.loads(data)
        if "Model" in document:  # a snapshot, which holds the configuration too
            return document["Model"]
        return document
    raise ModelFileError(
        f"this is not an XGBoost model in JSON or UBJSON: it starts with {data[:12]!r}\n\n"
        "For a dump, a pickle or the old binary format, load it in XGBoost and call `save_model('model.json')`."
    )


def _rounds(model: Any, weights: Any, n_outputs: int, best_iteration: str | None) -> list[np.ndarray]:
    """The trees up to the best iteration, with the outputs taking turns."""
    stored, outputs = model["trees"], model["tree_info"]
    require(len(stored) == len(outputs) == int(model["gbtree_model_param"]["num_trees"]), "a tree is absent")
    require(len(weights) in (0, len(stored)), "a tree has no weight")
    n_trees = len(stored)
    if best_iteration is not None:
        per_round = n_outputs * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        ends = list(model.get("iteration_indptr", range(0, n_trees + 1, per_round)))[1:]
        require(0 <= int(best_iteration) < len(ends), "its best iteration is not among its rounds")
        n_trees = ends[int(best_iteration)]
    by_output: dict[int, list[np.ndarray]] = {}
    for at in range(n_trees):
        tree, values = _tree(stored[at])
        for output, own in enumerate(values.T, start=int(outputs[at])):
            tree["value"] = own * (weights[at] if len(weights) else 1.0)
            by_output.setdefault(output, []).append(tree.copy())
    require(len(by_output) == n_outputs, "it has no trees for an output")
    return [tree for trees in zip(*(by_output[at] for at in range(n_outputs)), strict=True) for tree in trees]


def _tree(stored: Any) -> tuple[np.ndarray, np.ndarray]:
    """The nodes, and their values for each of the outputs that the tree serves."""
    n_nodes, width = len(stored["left_children"]), max(1, int(stored["tree_param"]["size_leaf_vector"]))

    def array(name: str, dtype: type, default: Any = None) -> np.ndarray:
        values: np.ndarray = np.asarray(stored[name] if default is None else stored.get(name, default), dtype)
        require(values.shape == (n_nodes,), f"a tree's {name!r} has the wrong length")
        return values

    tree, conditions = blank_tree(n_nodes), array("split_conditions", np.float32)
    tree["left"], tree["right"] = array("left_children", np.int64), array("right_children", np.int64)
    tree["feature"], tree["missing_left"] = array("split_indices", np.int64), array("default_left", bool)
    tree["threshold"] = _greatest_below(conditions)
    # Early trees with vector leaves have no statistics. Each output's copy of such a tree gets an equal share.
    tree["gain"] = array("loss_changes", np.float32, np.zeros(n_nodes)) / np.float64(width)
    tree["cover"] = array("sum_hessian", np.float32, np.zeros(n_nodes)) / np.float64(width)
    is_leaf, categories = tree["left"] < 0, np.asarray(stored.get("categories", ()), np.int64)
    sets = [stored.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes")]
    is_set = array("split_type", bool, np.zeros(n_nodes))
    require(np.array_equal(sets[0], np.flatnonzero(is_set)), "a split's categories are absent")
    require(sum(map(int, sets[2])) == len(categories), "the splits do not divide their categories")
    for node, start, size in zip(*(map(int, part) for part in sets), strict=True):
        require(0 <= start <= start + size <= len(categories), "a split's categories are out of range")
        tree["codes"][node] = categories[start : start + size]
    is_set = is_set & ~is_leaf  # the categories in XGBoost's sets go right
    tree["left"][is_set], tree["right"][is_set] = tree["right"][is_set], tree["left"][is_set]
    require(((tree["left"] < 0) == is_leaf).all(), "a child is out of range")
    tree["missing_left"] ^= is_set

    if width == 1:
        return tree, conditions[:, None].astype(np.float64)
    if "leaf_weights" not in stored:
        return tree, np.asarray(stored["base_weights"], np.float32).reshape(n_nodes, width).astype(np.float64)
    leaves = np.asarray(stored["leaf_weights"], np.float32).reshape(-1, width)
    require(2 * len(leaves) > n_nodes and (tree["right"][is_leaf] >= 0).all(), "a leaf has no values")
    return tree, leaves[tree["right"] * is_leaf].astype(np.float64)


def _greatest_below(conditions: np.ndarray) -> np.ndarray:
    """XGBoost tests `float32(x) < condition`. This is the greatest float64 that passes, or NaN if none does."""
    below = np.nextafter(conditions, np.float32(-np.inf))
    # Values round to infinity as if it were the next power of two.
    middle = np.clip([below, conditions], -(2.0**128), 2.0**128, dtype=np.float64).mean(axis=0)
    greatest = np.where(middle.astype(np.float32) < conditions, middle, np.nextafter(middle, -np.inf))
    return np.where(conditions > -np.inf, greatest, np.nan)


def _labels(name: str, stored: Any) -> list[Any]:
    values = np.asarray(stored["values"])
    if "offsets" not in stored:
        return values.tolist()
    text, offsets = values.astype(np.uint8).tobytes(), list(map(int, stored["offsets"]))
    require(offsets == sorted(offsets) and (offsets[0], offsets[-1]) == (0, len(text)), "a label is out of range")
    try:
        return [text[start:stop].decode() for start, stop in pairwise(offsets)]
    except UnicodeDecodeError:
        raise ModelFileError(_damaged_labels(name, "were")) from None


def _damaged_labels(name: str, were: str) -> str:
    return (
        f"the labels of {name!r} {were} cut in the wrong places, as XGBoost before 3.4 does to pandas' "
        "non-ASCII categories\n\nPass them in the order of their codes, with `labels=`."
    )
