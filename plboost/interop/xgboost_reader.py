"""Reading XGBoost's model, from JSON or UBJSON."""

import codecs
import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from plboost.errors import ModelFileError
from plboost.interop import ubjson
from plboost.interop.foreign import Foreign, Input, blank_tree, named_inputs, unchecked_version, unknown
from plboost.interop.xgboost_objectives import base_margins, read_options
from plboost.storage.container import require

_MOST_UNNAMED = 2**17  # their number is all that the file says of them
_LATEST_MAJOR = 3
# The types of numeric categories. UBJSON has no wide unsigned integers, so it holds their bits as signed ones.
_CATEGORY_TYPES = dict(enumerate(("f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), start=7))


def read_xgboost(data: bytes, features: Sequence[str] | None, categories: Mapping[str, list[Any]]) -> Foreign:
    document = _parse(data)
    learner, version = document["learner"], list(map(int, document["version"]))
    sizes, booster, objective = (learner[key] for key in ("learner_model_param", "gradient_booster", "objective"))
    if booster["name"] == "gblinear":
        raise ModelFileError("the XGBoost model is linear ('gblinear'), and has no trees\n\nTrain with 'gbtree'.")
    if booster["name"] not in ("gbtree", "dart"):
        raise unknown(f"XGBoost's booster {booster['name']!r}")
    n_outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    options, caveats = read_options(objective, n_outputs)
    if version[0] > _LATEST_MAJOR:
        caveats.append(unchecked_version(f"XGBoost {'.'.join(map(str, version))}"))

    model = booster.get("gbtree", booster)["model"]
    n_trees = _n_best_trees(model, learner.get("attributes", {}), n_outputs, caveats)
    trees = _rounds(model, booster.get("weight_drop", model.get("weight_drop", ())), n_outputs, n_trees)
    inputs, nodes = _inputs(learner, features, categories), np.concatenate(trees)
    for source, stored in zip(inputs, model.get("cats", {}).get("enc", ()), strict=False):
        if source.categories is None and len(stored["values"]):
            source.categories = _categories(source.name, stored)
            if version < [3, 4] and not all(str(each).isascii() for each in source.categories):
                caveats.append(_damaged_categories(source.name, "may have been"))
    is_set = np.array([codes is not None for codes in nodes["codes"]]) & (nodes["left"] >= 0)
    # Methods that cannot split on categories take their codes for numbers.
    for at in np.setdiff1d(nodes["feature"][nodes["left"] >= 0], nodes["feature"][is_set]):
        inputs[at].codes = None
    if [1, 6] <= version < [1, 7, 3] and nodes["missing_left"][is_set].any():
        caveats.append(
            "XGBoost 1.6 to 1.7.2 wrote the model, and takes some category codes above those that a split names "
            "for missing\n\nplboost predicts as later versions do. Load and save it in one of them to accept that."
        )
    base_scores = np.broadcast_to(base_margins(objective["name"], sizes["base_score"], version), n_outputs)
    return Foreign(inputs, trees, base_scores.copy(), options, caveats)


def _inputs(learner: Any, features: Sequence[str] | None, categories: Mapping[str, list[Any]]) -> list[Input]:
    n_features = int(learner["learner_model_param"]["num_feature"])
    if not (names := learner.get("feature_names")):
        require(n_features <= _MOST_UNNAMED, f"it has {n_features:,} unnamed features")
        names = [f"f{at}" for at in range(n_features)]
    require(len(names) == n_features, "the features' names disagree with their number")
    inputs = named_inputs(names, features, categories)
    for source, kind in zip(inputs, learner.get("feature_types", ()), strict=False):
        source.codes = [] if kind == "c" else None
    return inputs


def _parse(data: bytes) -> Any:
    if data.startswith(b"{") and data[1:2] in (b"i", b"U", b"I", b"l", b"L", b"#"):
        return ubjson.loads(data)
    if data.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        document = json.loads(data)
        return document.get("Model", document)  # a snapshot holds the configuration too
    raise ModelFileError(
        f"this is not an XGBoost model in JSON or UBJSON: it starts with {data[:12]!r}\n\n"
        "For a dump, a pickle or the old binary format, load it in XGBoost and call `save_model('model.json')`."
    )


def _n_best_trees(model: Any, attributes: Any, n_outputs: int, caveats: list[str]) -> int:
    """The number of trees up to the best iteration."""
    n_trees, outputs = len(model["trees"]), list(model["tree_info"])
    if attributes.get("best_iteration") is None:
        return n_trees
    n_rounds, stated = int(attributes["best_iteration"]) + 1, model["gbtree_model_param"].get("num_parallel_tree")
    require(n_rounds > 0, "its best iteration is not among its rounds")
    # XGBoost before 1.6 does not store the number of parallel trees, and a later one saves its models with 1.
    limit = int(attributes.get("best_ntree_limit", 0))
    if int(stated or 1) == 1 and limit > n_rounds and limit % n_rounds == 0:
        end = limit * n_outputs
    elif "iteration_indptr" in model:
        require(n_rounds < len(model["iteration_indptr"]), "its best iteration is not among its rounds")
        end = int(model["iteration_indptr"][n_rounds])
    elif stated or limit:
        end = n_rounds * n_outputs * int(stated or 1)
    elif n_outputs > 1:  # an output's parallel trees lie side by side
        end = n_rounds * n_outputs * outputs.index(1)
    else:
        end = n_rounds
        if any(n_trees % parallel == 0 for parallel in range(2, n_trees // n_rounds + 1)):
            caveats.append(
                "the XGBoost model has a best iteration but, as before XGBoost 1.4, no `num_parallel_tree`, so "
                f"plboost takes that for 1 and keeps {end} of {n_trees} trees\n\nBefore you save it, call "
                "`booster.set_attr(best_ntree_limit=str(booster.best_ntree_limit))`."
            )
    require(0 < end <= n_trees, "its best iteration is not among its rounds")
    return end


def _rounds(model: Any, weights: Any, n_outputs: int, n_trees: int) -> list[np.ndarray]:
    """The first trees, with the outputs taking turns. Those grown after the last dropout have no weight."""
    stored, outputs = model["trees"], model["tree_info"]
    require(len(stored) == len(outputs) == int(model["gbtree_model_param"]["num_trees"]), "a tree is absent")
    require(len(weights) <= len(stored), "a weight has no tree")
    by_output: dict[int, list[np.ndarray]] = {}
    for at in range(n_trees):
        tree, values = _tree(stored[at])
        for output, own in enumerate(values.T, start=int(outputs[at])):
            tree["value"] = own * (weights[at] if at < len(weights) else 1.0)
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
    kinds = array("split_type", np.int64, np.zeros(n_nodes))
    if others := set(kinds.tolist()) - {0, 1}:
        raise unknown(f"XGBoost's split type {min(others)}")
    is_set = kinds == 1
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


def _categories(name: str, stored: Any) -> list[Any]:
    values = np.asarray(stored["values"])
    if "offsets" not in stored:
        if stored["type"] not in _CATEGORY_TYPES:
            raise unknown(f"XGBoost's type {stored['type']!r} of the categories of {name!r}")
        return values.astype(_CATEGORY_TYPES[stored["type"]]).tolist()
    text, offsets = values.astype(np.uint8).tobytes(), list(map(int, stored["offsets"]))
    require(
        offsets == sorted(offsets) and (offsets[0], offsets[-1]) == (0, len(text)), "a category is out of range"
    )
    try:
        return [text[start:stop].decode() for start, stop in pairwise(offsets)]
    except UnicodeDecodeError:
        raise ModelFileError(_damaged_categories(name, "were")) from None


def _damaged_categories(name: str, were: str) -> str:
    return (
        f"the categories of {name!r} {were} cut in the wrong places, as XGBoost before 3.4 does to pandas' "
        "non-ASCII categories\n\nPass them in the order of their codes, with `labels=`."
    )
