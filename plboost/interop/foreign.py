"""Another library's model in neutral terms, and how it becomes an ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plboost.data.column import number_category
from plboost.data.schema import OTHER_CODES, Cuts, Feature
from plboost.errors import ModelFileError, OptionError, listing
from plboost.model.editing import compacted
from plboost.model.ensemble import Ensemble
from plboost.model.file import validate
from plboost.model.forest import NODE, Forest
from plboost.objectives.registry import OBJECTIVES
from plboost.objectives.targets import FOR_CLASSES, TargetSchema
from plboost.options import check_options
from plboost.options.params import Params
from plboost.storage.container import require

_MOST_MEMBERS = 2**27  # of all sets together: a small file can describe more than memory holds

# Children count from their tree's root, which is its first node. A leaf's `left` is negative.
FOREIGN_NODE = np.dtype(
    [
        *((name, "i8") for name in ("left", "right", "feature")),
        *((name, "f8") for name in ("value", "gain", "cover")),
        ("threshold", "f8"),  # `x <= threshold` goes left, so NaN sends every number right
        ("missing_left", "?"),
        ("codes", "O"),  # an array of the category codes that go left, in place of a threshold
    ]
)


@dataclass
class Input:
    name: str
    categories: list[Any] | None = None  # by code
    codes: list[int] | None = None  # those known to occur, if it is categorical
    zero_is_missing: bool = False


@dataclass
class Foreign:
    inputs: list[Input]
    trees: list[np.ndarray]  # tree `t` adds to output `t % outputs`
    base_scores: np.ndarray
    options: dict[str, Any]  # the objective and its own options
    caveats: list[str] = field(default_factory=list)  # where plboost's answers differ from the library's


def blank_tree(n_nodes: int) -> np.ndarray:
    tree = np.zeros(n_nodes, FOREIGN_NODE)
    tree["left"], tree["codes"] = -1, None
    return tree


def named_inputs(
    stored: list[str], names: Sequence[str] | None, categories: Mapping[str, list[Any]]
) -> list[Input]:
    """With the caller's names and categories in place of the file's."""
    require(stored and all(isinstance(name, str) for name in stored), "it has no features, or one without a name")
    if names is not None and not len(stored) == len(names) == len(set(names)):
        raise OptionError(
            f"`features` must be {len(stored)} different names, not {listing(names) or 'none'}\n\n"
            f"Give one for each of {listing(stored)}, in that order."
        )
    names = stored if names is None else names
    if absent := sorted(set(categories).difference(names)):
        raise OptionError(f"`labels` names {listing(absent)}, which is not among the features: {listing(names)}")
    return [Input(name, categories.get(name)) for name in names]


def raw_only(objective: str, link: str) -> str:
    return f"plboost has no objective like {objective}, so the model predicts raw scores\n\n{link}"


def unknown(what: str) -> ModelFileError:
    """For anything that may change a prediction in a way that we have not checked."""
    return ModelFileError(
        f"{what} is unknown to plboost\n\nUpgrade plboost, or predict with the library that wrote the model."
    )


def unchecked_version(version: str) -> str:
    return (
        f"plboost does not know {version}, and reads the model by the rules of the latest that it knows\n\n"
        "Upgrade plboost, or compare the predictions with the library's own."
    )


def to_ensemble(model: Foreign, classes: list[Any] | None) -> Ensemble:
    n_outputs, kind = len(model.base_scores), OBJECTIVES[model.options["objective"]]
    given = check_options(
        {**kind.defaults, **model.options, "objective": None, "n_estimators": len(model.trees) // n_outputs}
    )
    options = Params(given).saved() | {"objective": kind.name}
    # Neither library stores the names of these columns, which `evaluate` needs.
    target = TargetSchema(None, {"name": "Float64"}, roles={r: r for r in ("group", "event") if r in kind.roles})
    if kind.name in FOR_CLASSES:
        classes = classes or list(range(max(2, n_outputs)))
        dtype = {bool: "Boolean", int: "Int64", float: "Float64", str: "String"}[type(classes[0])]
        target = replace(target, dtype={"name": dtype}, classes=classes)
    elif n_outputs > 1 and kind.takes_several_targets:
        target = replace(target, name=[f"y{output}" for output in range(n_outputs)])
    names = [each.name for each in model.inputs]
    ensemble = Ensemble(_forest(model), model.base_scores, names, target, options, [])
    validate(ensemble)
    return ensemble


def _forest(model: Foreign) -> Forest:
    require(model.trees and all(map(len, model.trees)), "it has no trees, or an empty one")
    theirs, sizes = np.concatenate(model.trees), [len(tree) for tree in model.trees]
    starts, tree_of = np.cumsum([0, *sizes]), np.repeat(np.arange(len(sizes)), sizes)
    is_split = theirs["left"] >= 0
    for side in ("left", "right"):
        is_inside = (theirs[side] > 0) & (theirs[side] < np.diff(starts)[tree_of])
        require(is_inside[is_split].all(), "a child is out of range")
        theirs[side] += starts[tree_of]
    features = np.where(is_split, theirs["feature"], -1)
    require(((features >= 0) & (features < len(model.inputs)))[is_split].all(), "a feature is out of range")

    nodes, cuts = np.zeros(len(theirs), NODE), []
    nodes["feature"], by_feature = -1, np.argsort(features, kind="stable")
    bounds = features[by_feature].searchsorted(np.arange(len(model.inputs) + 1))
    for number, at in enumerate(sorted(range(len(model.inputs)), key=lambda at: model.inputs[at].name)):
        source, splits = model.inputs[at], by_feature[bounds[at] : bounds[at + 1]]
        nodes["feature"][splits] = number
        is_number = source.categories is None and source.codes is None
        cuts.append(
            _on_numbers(source, theirs, splits, nodes) if is_number else _on_categories(source, theirs, splits)
        )
    order = _layout(theirs, is_split, starts[:-1])
    order = order[np.argsort(tree_of[order], kind="stable")]
    tree_starts = tree_of[order].searchsorted(np.arange(len(starts)))
    position = np.zeros(len(theirs), np.int64)
    position[order] = np.arange(len(order)) - tree_starts[tree_of[order]]
    nodes["left"] = np.where(is_split, position[theirs["left"] * is_split], -1)
    nodes["value"], nodes["gain"], nodes["cover"] = theirs["value"], theirs["gain"] * is_split, theirs["cover"]
    require(np.isfinite(nodes["value"][order]).all(), "a leaf is not finite, as after training has diverged")
    require(np.isfinite(nodes["gain"][order]).all(), "a gain is out of range")
    require(((nodes["cover"] >= 0) & (nodes["cover"] < np.inf))[order].all(), "a cover is out of range")

    forest = Forest(cuts, nodes[order], tree_starts, np.zeros(1, np.int64), np.zeros(0, np.int32))
    sets = theirs["codes"][order][forest.is_set].tolist()
    forest.nodes["cut"][forest.is_set] = np.arange(len(sets))
    set_starts, set_bins = np.cumsum([0, *map(len, sets)]), np.concatenate([forest.set_bins, *sets])
    return compacted(replace(forest, set_starts=set_starts, set_bins=set_bins))


def _on_numbers(source: Input, theirs: np.ndarray, splits: np.ndarray, nodes: np.ndarray) -> Cuts:
    require(all(codes is None for codes in theirs["codes"][splits]), f"{source.name!r} has splits of two kinds")
    thresholds = theirs["threshold"][splits]
    points = np.unique(thresholds[~np.isnan(thresholds)])
    nodes["cut"][splits] = np.where(np.isnan(thresholds), 0, points.searchsorted(thresholds) + 1)
    nodes["missing_left"][splits] = theirs["missing_left"][splits]
    return Cuts(Feature((source.name,), "number", True, zero_is_missing=source.zero_is_missing), points)


def _on_categories(source: Input, theirs: np.ndarray, splits: np.ndarray) -> Cuts:
    """Turn each split's codes into bins, and swap its children where missing values would go left."""
    sets = theirs["codes"][splits].tolist()
    if source.categories is None:
        require(all(codes is not None for codes in sets), f"{source.name!r} has splits of two kinds")
        codes = np.unique(np.concatenate([np.array(source.codes, np.int64), *sets]))
        require((codes >= 0).all(), "a category code is negative")
        texts, codes = [*map(str, codes.tolist()), OTHER_CODES], np.append(codes, -1)
    else:
        texts = [
            category if isinstance(category, str) else number_category(category) for category in source.categories
        ]
        codes = np.arange(len(texts))
        if (top := max((each.max(initial=-1) for each in sets if each is not None), default=-1)) >= len(texts):
            raise ModelFileError(
                f"feature {source.name!r} has {len(texts)} categories, but a split names code {top}\n\n"
                "Pass all of its categories, in the order of their codes, with `labels=`."
            )
    require(len(sets) * len(codes) <= _MOST_MEMBERS, f"{source.name!r} has too many categories and splits")
    by_text = sorted(range(len(texts)), key=texts.__getitem__)
    codes = codes[by_text]
    for node in splits.tolist():
        split = theirs[node]
        split["codes"] = np.flatnonzero(_apart_from_missing(split, codes, source)).astype(np.int32) + 1
        if split["missing_left"]:
            split["left"], split["right"] = split["right"], split["left"]
    feature = Feature(
        (source.name,),
        "category",
        True,
        categories=sorted(texts),
        takes_numbers=not any(isinstance(category, str) for category in source.categories or ()),
        takes_codes=source.categories is None,
    )
    return Cuts(feature, np.arange(len(texts)))


def _apart_from_missing(split: Any, codes: np.ndarray, source: Input) -> np.ndarray:
    if split["codes"] is not None:
        return np.isin(codes, split["codes"]) != split["missing_left"]
    # An ordered category, which was split as a number.
    return ((codes <= split["threshold"]) != split["missing_left"]) & (codes >= source.zero_is_missing)


def _layout(theirs: np.ndarray, is_split: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """The nodes that can be reached, level by level, with siblings side by side.

    Each split's value becomes the mean of its children's: the libraries store different things there.
    """
    left, right, value, cover = (theirs[name] for name in ("left", "right", "value", "cover"))
    levels, n_reached = [roots], len(roots)
    while len(parents := levels[-1][is_split[levels[-1]]]):
        levels.append(np.stack([left[parents], right[parents]], axis=1).ravel())
        require((n_reached := n_reached + 2 * len(parents)) <= len(theirs), "a node has several parents")
    order = np.concatenate(levels)
    require(np.bincount(order).max() == 1, "a node has several parents")
    for level in reversed(levels):
        parents = level[is_split[level]]
        a, b = left[parents], right[parents]
        share = np.nan_to_num(cover[a] / (cover[a] + cover[b]), nan=0.5)
        value[parents] = share * value[a] + (1 - share) * value[b]
    return order
