"""The model file. docs/model-file.md gives its layout."""

import io
from collections.abc import Collection
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np

from plboost.data.column import DAY, LOADED_KINDS, SAVED_KINDS
from plboost.data.limits import check_nodes
from plboost.data.raw import OFFSETS
from plboost.data.schema import OTHER_CODES, Cuts, Feature
from plboost.encodings import CROSSES, ENCODINGS
from plboost.encodings.words import terms_in_use
from plboost.errors import ModelFileError
from plboost.model import versions
from plboost.model.ensemble import Ensemble, Record
from plboost.model.forest import NODE, Forest
from plboost.model.interval import Interval, centre_name
from plboost.model.marginals import Marginal, is_ordered
from plboost.model.trend import Trend, check_trend
from plboost.objectives.classification import Classification
from plboost.objectives.registry import kind_of
from plboost.objectives.targets import TargetSchema
from plboost.options import check_options, with_pairs, without_pairs
from plboost.options.params import Params
from plboost.storage.container import FAULTS, pack, require, unpack

MAGIC = b"plboostM"
VERSION = versions.NEWEST

_OPTIONAL = ("takes_codes", "zero_is_missing", "encoding", "terms")  # written only where they hold
_POINT_TYPES = ("<f8", "<i8", "<u8")
_VECTOR_TYPES = ("<f4", "<f8")
_LARGEST_ENCODED = 2e38  # within Float32


def to_bytes(ensemble: Ensemble) -> bytes:
    forest = ensemble.forest
    points = [cuts.points.astype(cuts.points.dtype.newbyteorder("<")) for cuts in forest.cuts]
    encodings = [
        cuts.feature.encoding.save(forest.plain[origin].feature) if cuts.feature.encoding else (None, b"")
        for cuts, origin in zip(forest.cuts, forest.origins, strict=False)
    ]
    header: dict[str, Any] = {
        "features": [
            _fields(cuts.feature, encoding) | {"point_type": own.dtype.str, "n_points": len(own)}
            for cuts, own, (encoding, _) in zip(forest.cuts, points, encodings, strict=True)
        ],
        "feature_order": ensemble.feature_names,
        "target": asdict(ensemble.target),
        "options": _storable(ensemble.options),
        "history": [record[:3] for record in ensemble.history],
    }
    header |= {"trend": asdict(ensemble.trend)} if ensemble.trend else {}
    header |= {"has_random_holdout": True} if ensemble.has_random_holdout else {}
    sections = {
        "base_scores": ensemble.base_scores.astype("<f8").tobytes(),
        "points": b"".join(own.tobytes() for own in points),
        "tree_starts": forest.tree_starts.astype("<i8").tobytes(),
        "nodes": forest.nodes.tobytes(),
        "set_starts": forest.set_starts.astype("<i8").tobytes(),
        "set_bins": forest.set_bins.astype("<i4").tobytes(),
        "history_values": np.array([record.value for record in ensemble.history], "<f8").tobytes(),
    }
    if len(forest.shared):
        header["vector_type"] = forest.vectors.dtype.newbyteorder("<").str
        sections["shared_trees"] = forest.shared.astype("<i8").tobytes()
        sections["vectors"] = forest.vectors.astype(header["vector_type"], copy=False).tobytes()
    if statistics := b"".join(table for _, table in encodings):
        sections["statistics"] = statistics
    if ensemble.marginals is not None:
        header["marginals"] = [each and len(each.points) for each in ensemble.marginals]
        arrays = (array for each in ensemble.marginals if each for array in each)
        sections["marginals"] = b"".join(each.astype(each.dtype.newbyteorder("<")).tobytes() for each in arrays)
    header |= {"term_shares": ensemble.term_shares} if ensemble.term_shares else {}
    if interval := ensemble.interval:
        header["interval"], sections["errors"] = interval.factors, to_bytes(interval.errors)
    return pack(MAGIC, versions.of_model(header, sections), header, sections)


def from_bytes(data: bytes) -> Ensemble:
    header, sections = unpack(data, MAGIC, VERSION, "model")
    try:
        ensemble = _read(header, sections)
        validate(ensemble)
        ensemble = replace(
            ensemble,
            marginals=_read_marginals(header, sections, ensemble) if "marginals" in header else None,
            term_shares=_read_term_shares(header.get("term_shares", {}), ensemble),
            interval=_read_interval(header, sections, ensemble) if "interval" in header else None,
        )
    except FAULTS as error:
        raise ModelFileError(f"the model's contents are not valid: {error}\n\nSave the model again.") from error
    return ensemble


def validate(ensemble: Ensemble) -> None:
    """Raise one of `FAULTS` unless the ensemble is safe to score and to save."""
    _check_forest(ensemble.forest)
    _check_vectors(ensemble.forest)
    _check_ensemble(ensemble)


def check_target(target: TargetSchema, roles: Collection[str]) -> None:
    """Raise one of `FAULTS` unless it is well formed, and has no roles but these."""
    names = target.name
    are_several = isinstance(names, list) and _is_list_of(names, str) and 0 < len(names) == len(set(names))
    require(
        (are_several or isinstance(names, str | None)) and isinstance(target.dtype, dict),
        "the target is misdescribed",
    )
    are_named = all(
        isinstance(name, str) or (name is None and role not in OFFSETS) for role, name in target.roles.items()
    )
    require(are_named and set(target.roles) <= set(roles), "a column's role is misdescribed")


def _storable(options: dict[str, Any]) -> dict[str, Any]:
    """Options as JSON holds them, without functions."""
    stored = with_pairs(options) | {"objective": kind_of(options["objective"]).name}
    metric = stored.get("metric")
    if isinstance(metric, list):
        stored["metric"] = [name for name in metric if isinstance(name, str)]
    if callable(metric) or stored.get("metric") == []:
        del stored["metric"]
    return stored


def _fields(feature: Feature, encoding: dict[str, Any] | None) -> dict[str, Any]:
    fields = {name: getattr(feature, name) for name, each in Feature.__dataclass_fields__.items() if each.compare}
    fields = {"labels" if name == "categories" else name: value for name, value in fields.items()}
    fields["kind"] = SAVED_KINDS[feature.kind]
    fields["encoding"] = encoding
    return {name: value for name, value in fields.items() if value or name not in _OPTIONAL}


def _read_encoded(fields: dict[str, Any], origin: Feature, tables: io.BytesIO) -> Feature:
    described = fields.pop("encoding")
    kinds = [each for each in (*ENCODINGS, *CROSSES) if each.tag in described and origin.kind in each.kinds]
    require(kinds, "an encoding is unknown, or misdescribed")
    feature = origin.encoded(kinds[0].load(described, tables, origin))
    require(Feature(**fields, encoding=feature.encoding) == feature, "an encoding is misdescribed")
    return feature


def _read(header: dict[str, Any], sections: dict[str, memoryview]) -> Ensemble:
    def array(name: str, dtype: Any) -> np.ndarray:
        return np.frombuffer(sections[name], dtype).copy()

    cuts, origins, start, statistics = [], [], 0, io.BytesIO(sections.get("statistics", b""))
    for fields in header["features"]:
        point_type, count = fields.pop("point_type"), fields.pop("n_points")
        require(point_type in _POINT_TYPES and count >= 0, "a feature's points are misdescribed")
        require(_is_list_of(fields["place"], str) and fields["place"], "a feature's place is misdescribed")
        fields |= {"place": tuple(fields["place"]), "kind": LOADED_KINDS[fields["kind"]]}
        fields["categories"] = fields.pop("labels")
        if "encoding" not in fields:
            origins.append(Feature(**fields))
        require(origins, "an encoding comes before its feature")
        feature = _read_encoded(fields, origins[-1], statistics) if "encoding" in fields else origins[-1]
        cuts.append(Cuts(feature, np.frombuffer(sections["points"], point_type, count, start).copy()))
        start += 8 * count
    require(start == len(sections["points"]), "there are points of no feature")
    require(not statistics.read(1), "there are statistics of no feature")
    sets = array("set_starts", "<i8"), array("set_bins", "<i4")
    forest = Forest(cuts, array("nodes", NODE), array("tree_starts", "<i8"), *sets)
    if "vector_type" in header:
        require(header["vector_type"] in _VECTOR_TYPES, "the vectors are misdescribed")
        vectors = array("vectors", header["vector_type"]).reshape(-1, len(sections["base_scores"]) // 8)
        forest = replace(forest, shared=array("shared_trees", "<i8"), vectors=vectors)
    values = array("history_values", "<f8").tolist()
    history = [Record(*key, value) for key, value in zip(header["history"], values, strict=True)]  # type: ignore[call-arg]
    target, options = TargetSchema(**header["target"]), without_pairs(header["options"])
    return Ensemble(
        *(forest, array("base_scores", "<f8"), header["feature_order"], target, options, history),
        trend=Trend.load(header["trend"]) if "trend" in header else None,
        has_random_holdout=header.get("has_random_holdout") is True,
    )


def _read_marginals(
    header: dict[str, Any], sections: dict[str, memoryview], model: Ensemble
) -> list[Marginal | None]:
    marginals, table, start = list[Marginal | None](), sections["marginals"], 0
    for cuts, count in zip(model.forest.plain, header["marginals"], strict=True):
        if count is None:
            marginals.append(None)
            continue
        has_bins = is_ordered(cuts.feature) or cuts.feature.categories
        require(type(count) is int and (count == 0 or (0 < count < 256 and has_bins)), "a marginal is misdescribed")
        points = np.frombuffer(table, cuts.points.dtype, count, start).copy()
        shares = np.frombuffer(table, "<f4", count + 2, start + points.nbytes).copy()
        start += points.nbytes + shares.nbytes
        _check_points(Cuts(cuts.feature, points))
        require(((shares >= 0) & (shares <= 1)).all(), "a share is out of range")
        marginals.append(Marginal(points, shares))
    require(start == len(table), "there are marginals of no feature")
    return marginals


def _read_term_shares(described: Any, model: Ensemble) -> dict[str, dict[str, float]]:
    used = terms_in_use(model.forest.cuts)
    require(isinstance(described, dict) and described.keys() <= used.keys(), "there are shares of no column")
    for name, own in described.items():
        require(isinstance(own, dict) and own.keys() <= used[name], "a share has no term")
        require(all(0 <= share <= 1 for share in own.values()), "a share is out of range")
    return described


def _read_interval(header: dict[str, Any], sections: dict[str, memoryview], model: Ensemble) -> Interval:
    errors, factors = _read(*unpack(bytes(sections["errors"]), MAGIC, VERSION, "model")), header["interval"]
    validate(errors)
    require(_is_list_of(factors, float) and len(factors) == 2 and factors[0] <= factors[1], "an interval is empty")
    places = {*(feature.place for feature in model.features), (centre_name(model.feature_names),)}
    are_alike = places == {feature.place for feature in errors.features}
    is_for_numbers = model.objective.takes("interval") and "interval" in model.options
    require(
        are_alike and is_for_numbers and errors.objective.name == "gamma" and len(errors.base_scores) == 1,
        "the interval is not one of this model",
    )
    return Interval(errors, (factors[0], factors[1]))


def _is_list_of(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(type(value) is kind for value in values)


def _ascends(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all() and (values == values).all())


def _divides(starts: np.ndarray, length: int, least: int = 1) -> bool:
    is_inside = len(starts) > 0 and starts[0] == 0 == starts.min() and starts[-1] == length
    return bool(is_inside and (np.diff(starts) >= least).all())


def _check_cuts(cuts: Cuts) -> None:
    feature, points = cuts.feature, cuts.points
    require(isinstance(feature.zone, str | None), "a time zone is not text")
    flags = [feature.has_missing, feature.takes_numbers, feature.takes_codes, feature.zero_is_missing]
    require(_is_list_of(flags, bool), "a flag is not true or false")
    require(type(feature.tick) is int and 0 < feature.tick <= DAY, "a time unit is out of range")
    require(_is_list_of(feature.categories, str), "a feature's cuts are out of order")
    _check_points(cuts)
    "".join([*feature.place, *feature.categories]).encode()  # JSON can spell half of a character
    require(all(a < b for a, b in pairwise(feature.categories)), "a feature's categories are out of order")
    require(
        feature.kind == "category" or not feature.takes_numbers,
        "a feature without categories takes numbers as categories",
    )
    require(
        not feature.takes_codes or (feature.takes_numbers and OTHER_CODES in feature.categories), "a code is absent"
    )
    require(feature.kind == "number" or not feature.zero_is_missing, "a feature without numbers has a zero")
    require(feature.kind == "category" or not feature.categories, "a feature of another kind has categories")
    is_split = feature.kind == "category" and feature.terms in ("words", "tags")
    require(is_split or feature.terms is None, "a feature's terms are misdescribed")
    is_plain = feature.encoding is None
    require(
        is_plain or (points.dtype.kind == "f" and (abs(points) <= _LARGEST_ENCODED).all()),
        "an encoding's cut is out of range",
    )


def _check_points(cuts: Cuts) -> None:
    feature, points = cuts.feature, cuts.points
    require(_ascends(points), "a feature's cuts are out of order")
    if feature.kind == "category":
        is_in_range = points.dtype.kind == "i" and ((points >= 0) & (points < len(feature.categories))).all()
        require(is_in_range, "a category is out of range")


def _check_forest(forest: Forest) -> None:
    """Kernels check no bounds, so every index that they will follow is checked here."""
    for cuts in forest.cuts:
        _check_cuts(cuts)
    require(all(a.feature.key <= b.feature.key for a, b in pairwise(forest.cuts)), "the features are out of order")
    kinds = {cuts.feature.place: cuts.feature.kind for cuts in forest.plain}
    for feature in (cuts.feature for cuts in forest.cuts):
        are_alike = {kinds.get(place) for place in feature.places} == {kinds[feature.place]}
        is_own = feature.places[0] == feature.place and len(set(feature.places)) == len(feature.places)
        require(are_alike and is_own, "a cross has a column of no feature")
    nodes = forest.nodes
    check_nodes(len(nodes))
    require(forest.n_trees > 0 and _divides(forest.tree_starts, len(nodes)), "the trees do not divide the nodes")
    require(((nodes["feature"] >= -1) & (nodes["feature"] < len(forest.cuts))).all(), "a feature is out of range")
    require(np.isfinite(nodes["value"]).all() and (nodes["missing_left"] <= 1).all(), "a value is out of range")

    is_split, is_set = nodes["feature"] >= 0, forest.is_set
    ends, left = np.repeat(forest.tree_starts[1:], np.diff(forest.tree_starts)), forest.left
    require(((left > np.arange(len(nodes))) & (left + 1 < ends))[is_split].all(), "a child is out of range")
    entries = np.concatenate([forest.tree_starts[:-1], left[is_split], left[is_split] + 1])
    require((np.bincount(entries, minlength=len(nodes)) == 1).all(), "a node has no parent, or several")

    n_bins = forest.n_bins[nodes["feature"]]
    require(((nodes["cut"] >= 0) & (nodes["cut"] <= n_bins - 2))[is_split & ~is_set].all(), "a cut is out of range")
    require(_divides(forest.set_starts, len(forest.set_bins), least=0), "the sets do not divide their bins")
    require(np.array_equal(nodes["cut"][is_set], np.arange(len(forest.set_starts) - 1)), "a set is out of order")
    sets, bins = forest.set_members()
    is_in_range = ((bins >= 1) & (bins < n_bins[is_set][sets])).all() and _ascends(sets << 32 | bins)
    require(is_in_range and not nodes["missing_left"][is_set].any(), "a set's bins are out of range")


def _check_vectors(forest: Forest) -> None:
    shared, vectors = forest.shared, forest.vectors
    require(_ascends(shared) and ((shared >= 0) & (shared < forest.n_trees)).all(), "a shared tree is out of range")
    require(len(vectors) == np.count_nonzero(forest.has_vector), "the vectors do not fit the leaves")
    require(np.isfinite(vectors).all(), "a value is out of range")
    require(not (forest.shown_starts[shared] % max(1, vectors.shape[1])).any(), "a shared tree lies within a round")


def _check_ensemble(ensemble: Ensemble) -> None:
    names, target = [feature.name for feature in ensemble.features], ensemble.target
    is_list = _is_list_of(ensemble.feature_names, str)
    require(
        is_list and names == sorted(ensemble.feature_names) == sorted(set(names)), "the features' names disagree"
    )
    places = sorted(feature.place for feature in ensemble.features)
    require(all(b[: len(a)] != a for a, b in pairwise(places)), "a feature lies within another")
    options: Any = ensemble.options | ({"objective": print} if ensemble.options["objective"] == "custom" else {})
    require(
        Params(options).saved().keys() >= options.keys() and options == check_options(options),
        "an option is not in its plain form",
    )
    objective = ensemble.objective
    check_target(target, objective.roles)
    require(all(name in options for name in objective.defaults), "an option is missing")
    if isinstance(objective, Classification):
        classes = target.classes or []
        require(_is_list_of(classes, type(classes[0])) and len(set(classes)) == len(classes), "the classes repeat")
        is_binary = objective.name == "binary"
        are_fit = (
            classes == [0, 1] and is_binary if target.is_multilabel else len(classes) == max(2, objective.n_outputs)
        )
        require(are_fit, "the classes do not fit the objective")
    else:
        require(target.classes is None, "the classes do not fit the objective")
    base_scores = ensemble.base_scores
    require(len(base_scores) == objective.n_outputs and np.isfinite(base_scores).all(), "a base score is wrong")
    require(ensemble.forest.n_shown == ensemble.options["n_estimators"] * len(base_scores), "a round is incomplete")
    check_trend(ensemble.trend, options.get("trend"), ensemble.features, len(base_scores))
    for record in ensemble.history:
        is_round = type(record.round) is int and 0 < record.round < 2**31
        require(is_round and _is_list_of([record.set, record.metric], str), "the history is misdescribed")
