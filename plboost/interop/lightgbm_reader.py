"""Reading LightGBM's text model."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plboost.data.schema import NEARLY_ZERO
from plboost.errors import ModelFileError, listing
from plboost.interop.foreign import Foreign, Input, blank_tree, named_inputs, raw_only, unchecked_version, unknown
from plboost.storage.container import require

Fields = dict[str, str]

_VERSIONS = ("v2", "v3", "v4")  # LightGBM before 2.1 states none
_ENDS = ("end of trees", "feature importances:")  # before 2.2, the second follows the trees at once
_OBJECTIVES = {
    "regression": "squared_error",
    "regression_l1": "absolute_error",
    **{name: name for name in ("huber", "quantile", "poisson", "gamma", "tweedie", "binary", "multiclass")},
    **dict.fromkeys(("cross_entropy", "xentropy"), "binary"),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), "rank"),
    **dict.fromkeys(("fair", "mape", "custom"), "custom"),
}
_OTHER_LINKS = {
    "multiclassova": "The probabilities are `1 / (1 + exp(-sigmoid * raw))`, with LightGBM's `sigmoid`.",
    **dict.fromkeys(("cross_entropy_lambda", "xentlambda"), "LightGBM predicts `log(1 + exp(raw))`."),
    "sqrt": "With `reg_sqrt`, LightGBM predicts `raw * abs(raw)`.",
}
_LINKED = ("poisson", "gamma", "tweedie", "binary", "multiclass")  # of ours
_PARAMETERS = {
    "huber": ("huber_slope", "alpha"),
    "quantile": ("quantiles", "alpha"),
    "poisson": ("max_delta_step", "poisson_max_delta_step"),
    "tweedie": ("tweedie_variance_power", "tweedie_variance_power"),
}
# A split's `decision_type` has two flags, and above them what counts as missing.
_IS_SET, _DEFAULT_LEFT = 1, 2
_NOTHING, _ZERO, _NAN = range(3)


def read_lightgbm(data: bytes, features: Sequence[str] | None, categories: Mapping[str, list[Any]]) -> Foreign:
    header, stored, parameters, lists = _parse(data)
    if any("num_cat" not in tree for tree in stored) and "version" not in header:
        raise ModelFileError(
            "the model is from LightGBM 2.0.4 or earlier, whose splits plboost cannot read\n\n"
            "Train it again with a later version."
        )
    options, scale, caveats = _objective(header.get("objective", "custom"), parameters)
    caveats += _version_caveats(header, options["objective"])
    n_outputs = int(header["num_tree_per_iteration"])
    require(0 < n_outputs <= len(stored) and len(stored) % n_outputs == 0, "it has no trees, or part of a round")
    require("tree_sizes" not in header or len(header["tree_sizes"].split()) == len(stored), "a tree is absent")
    names, ranges = header["feature_names"].split(" "), header["feature_infos"].split()
    require(len(names) == len(ranges) == int(header["max_feature_idx"]) + 1, "its lists of features disagree")
    inputs = named_inputs(names, features, categories)
    declared = parameters.get("categorical_feature", "").split(",")
    for at, (source, seen) in enumerate(zip(inputs, ranges, strict=True)):
        if seen == "none":  # it was of no use in training
            source.codes = [] if str(at) in declared else None
        elif not seen.startswith("["):
            source.codes = [code for code in map(int, seen.split(":")) if code >= 0]
    _assign_categories(inputs, ranges, lists)

    trees, kinds = zip(*map(_tree, stored), strict=True)
    _mark_zeros(inputs, np.concatenate([tree["feature"] for tree in trees]), np.concatenate(kinds))
    for tree in trees:
        tree["value"] *= scale / (len(trees) // n_outputs if "average_output" in header else 1)
    return Foreign(inputs, list(trees), np.zeros(n_outputs), options, caveats)


def _parse(data: bytes) -> tuple[Fields, list[Fields], Fields, list[list[Any]]]:
    """The header, the trees, the training parameters and pandas' categories."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_wide and not data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"tree"):
        raise ModelFileError(
            f"this is not a LightGBM text model: it starts with {data[:12]!r}\n\n"
            "For a dump or a pickle, load it in LightGBM and call `save_model('model.txt')`."
        )
    text = data.decode("utf-16" if is_wide else "utf-8-sig")
    lines = [line.strip(" \t") for line in re.split("\r\n|\r|\n", text)]
    end, blocks = next((at for at, line in enumerate(lines) if line in _ENDS), 0), [Fields()]
    require(end, "it ends too soon")
    for line in filter(None, lines[:end]):
        key, _, value = line.partition("=")
        if key == "Tree":
            blocks.append({})
        require(key not in blocks[-1], f"{key!r} is given twice")
        blocks[-1][key] = value
    rest = lines[end:]
    # A line that ends the parameters came with the one that ends the trees.
    require(rest[0] != _ENDS[0] or "parameters:" not in rest or "end of parameters" in rest, "it ends too soon")
    parameters = {found[1]: found[2] for line in rest if (found := re.fullmatch(r"\[(\w+): (.*)\]", line))}
    stored = [line.partition(":")[2] for line in rest if line.startswith("pandas_categorical:")]
    return blocks[0], blocks[1:], parameters, (json.loads(stored[-1]) if stored else None) or []


def _tree(stored: Fields) -> tuple[np.ndarray, np.ndarray]:
    """The splits and then the leaves, and what each split on a number takes for missing."""
    if stored.get("is_linear", "0") != "0":
        raise ModelFileError(
            "the LightGBM model has linear leaves (`linear_tree`), which plboost cannot express\n\n"
            "Train it with `linear_tree=False`."
        )

    def array(name: str, dtype: type, length: int) -> np.ndarray:
        values: np.ndarray = np.array(stored[name].split() if length else (), dtype)
        require(len(values) == length, f"a tree's {name!r} has the wrong length")
        return values

    n_splits = int(stored["num_leaves"]) - 1
    values = array("leaf_value", np.float64, n_splits + 1)
    tree = blank_tree(2 * n_splits + 1)
    splits, leaves = tree[:n_splits], tree[n_splits:]
    # Its SHAP values weigh by rows, not by Hessians. A lone leaf may have no count.
    leaves["value"] = values
    leaves["cover"] = array("leaf_count", np.float64, n_splits + 1) if n_splits else stored.get("leaf_count") or 0
    splits["cover"], splits["gain"] = (array(key, np.float64, n_splits) for key in ("internal_count", "split_gain"))
    splits["feature"] = array("split_feature", np.int64, n_splits)
    for side in ("left", "right"):
        children = array(f"{side}_child", np.int32, n_splits).astype(np.int64)
        splits[side] = np.where(children < 0, n_splits + ~children, children)

    thresholds, decisions = array("threshold", np.float64, n_splits), array("decision_type", np.int64, n_splits)
    is_set, missing = decisions & _IS_SET > 0, decisions >> 2
    require(np.isin(missing, (_NOTHING, _ZERO, _NAN)).all() and not np.isnan(thresholds).any(), "a split is wrong")
    # LightGBM reads whatever is nearly zero as zero, and NaN too where nothing counts as missing.
    around_zero = np.where(thresholds < 0, np.nextafter(-NEARLY_ZERO, -1), NEARLY_ZERO)
    splits["threshold"] = np.where(abs(thresholds) <= NEARLY_ZERO, around_zero, thresholds)
    splits["missing_left"] = np.where(missing == _NOTHING, thresholds >= 0, decisions & _DEFAULT_LEFT > 0) & ~is_set
    if n_sets := int(is_set.sum()):
        bounds = array("cat_boundaries", np.int64, n_sets + 1)
        require(bounds[0] == 0 and (np.diff(bounds) >= 0).all(), "a split's categories are out of range")
        require(np.array_equal(np.sort(thresholds[is_set]), range(n_sets)), "a split's categories are absent")
        words = array("cat_threshold", np.uint32, bounds[-1]).astype("<u4")
        for node in np.flatnonzero(is_set):
            own = words[bounds[int(thresholds[node])] : bounds[int(thresholds[node]) + 1]]
            splits["codes"][node] = np.flatnonzero(np.unpackbits(own.view(np.uint8), bitorder="little"))
    return tree, np.concatenate([np.where(is_set, -1, missing), np.full(len(leaves), -1)])


def _mark_zeros(inputs: list[Input], features: np.ndarray, missing: np.ndarray) -> None:
    others = set(features[(missing >= 0) & (missing != _ZERO)].tolist())
    for at in np.unique(features[missing == _ZERO]).tolist():
        if at in others:
            raise ModelFileError(
                f"zero is missing for only some splits on {inputs[at].name!r}, which plboost cannot express\n\n"
                "Train all rounds with the same `zero_as_missing`."
            )
        inputs[at].zero_is_missing = True


def _assign_categories(inputs: list[Input], ranges: list[str], lists: list[list[Any]]) -> None:
    """LightGBM stores the categories of pandas' categorical columns in order, but not which columns those were.

    They are usually the categorical features. But an ordered one is split as a number, and integers can be
    declared categorical. Then the categories are assigned only if the values seen in training leave no choice.
    """
    require(isinstance(lists, list) and all(isinstance(each, list) for each in lists), "a category is wrong")
    for source in inputs:
        if source.categories in lists:
            lists.remove(source.categories)
    free = [at for at, source in enumerate(inputs) if source.categories is None]

    def fits(at: int, categories: list[Any]) -> bool:
        seen = [] if ranges[at] == "none" else map(float, ranges[at].strip("[]").split(":"))
        return all(value.is_integer() and -1 <= value < len(categories) for value in seen)

    def earliest(places: list[int], lists: list[list[Any]]) -> list[int | None]:
        remaining = iter(places)
        return [next((at for at in remaining if fits(at, categories)), None) for categories in lists]

    def is_plausible(at: int | None, categories: list[Any]) -> bool:
        last = len(categories) - 1
        return at is not None and (last in (inputs[at].codes or ()) or f"[0:{last}]" not in ranges)

    chosen = earliest(places := [at for at in free if inputs[at].codes is not None], lists)
    if not all(map(is_plausible, chosen, lists)):
        chosen = earliest(places := free, lists)
    if None in chosen or chosen != earliest(places[::-1], lists[::-1])[::-1]:
        raise ModelFileError(
            "the LightGBM model does not say which features these categories belong to: "
            f"{'; '.join(listing(categories, 3) for categories in lists)}\n\n"
            "Pass each pandas categorical column's name and categories, with `labels=`."
        )
    for at, categories in zip(chosen, lists, strict=True):
        inputs[at or 0].categories = categories


def _version_caveats(header: Fields, objective: str) -> list[str]:
    """Two links changed between releases that write the same version of the format."""
    version = header.get("version")
    if version is None and objective == "poisson":
        return [
            "the model is from LightGBM 2.0, whose 'poisson' has a log link only from 2.0.7; plboost applies it"
            '\n\nIf an earlier version trained it, its predictions are the output "raw".'
        ]
    if version in (None, "v2") and "average_output" in header and objective in _LINKED:
        return [
            "the random forest is from LightGBM 2, which applies the link to its average only from 2.2.3, as "
            'plboost does\n\nIf an earlier version trained it, its predictions are the output "raw".'
        ]
    return [] if version is None or version in _VERSIONS else [unchecked_version(f"LightGBM's format {version!r}")]


def _objective(line: str, parameters: Fields) -> tuple[dict[str, Any], float, list[str]]:
    """Our options, a factor on the leaves, and the caveats."""
    name, *words = line.split()
    if name not in _OBJECTIVES | _OTHER_LINKS or any(
        word.partition(":")[0] not in ("sqrt", "sigmoid", "num_class") for word in words
    ):
        raise unknown(f"LightGBM's objective {line!r}")
    if link := _OTHER_LINKS.get("sqrt" if "sqrt" in words else name):
        return {"objective": "custom"}, 1.0, [raw_only(f"LightGBM's {line!r}", link)]
    options: dict[str, Any] = {"objective": _OBJECTIVES[name]}
    if name in _PARAMETERS and (value := parameters.get(_PARAMETERS[name][1])):
        options[_PARAMETERS[name][0]] = float(value)
    scale = next((float(word.partition(":")[2]) for word in words if word.startswith("sigmoid:")), 1.0)
    caveat = (
        f"LightGBM's `sigmoid` is {scale:g}, and plboost's is always 1, so the leaves are multiplied by it\n\n"
        f"Probabilities are LightGBM's; raw scores and SHAP values are {scale:g} times its own."
    )
    return options, scale, [caveat] * (scale != 1)
