"""Which format version a saved file is given: the oldest whose readers understand all of it.

Version 1 is listed here in full, and never changes. So new content needs no entry: whatever is not listed makes
the file version 2, which an older plboost refuses by its number instead of misreading it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

NEWEST = 2

Json = Mapping[str, Any]

_MODEL_KEYS = {"features", "feature_order", "target", "options", "history"}
_SECTIONS = {"base_scores", "points", "tree_starts", "nodes", "set_starts", "set_bins", "history_values"}
_SECTIONS |= {"statistics"}
_FEATURE_KEYS = {"place", "kind", "has_missing", "tick", "zone", "labels", "takes_numbers", "takes_codes"}
_FEATURE_KEYS |= {"zero_is_missing", "encoding", "point_type", "n_points"}
_KINDS = {"number", "label", "datetime", "instant", "duration", "time", "empty"}
_PARTS = {"hour", "weekday", "day", "month", "ordinal_day"}
_TARGET_KEYS = {"name", "dtype", "classes", "roles"}
_OPTIONS = {
    *("features", "categorical", "weight", "offset", "exposure", "group", "event", "objective", "positive"),
    *("class_weight", "quantiles", "huber_slope", "tweedie_variance_power", "aft_distribution", "aft_scale"),
    *("n_estimators", "learning_rate", "metric", "early_stopping_rounds", "seed", "valid", "split_by"),
    *("split_time", "max_bin", "sparse_threshold", "tree_method", "grow_policy", "max_depth", "max_leaves"),
    *("min_child_weight", "min_child_samples", "min_split_loss", "reg_lambda", "reg_alpha", "max_delta_step"),
    *("label_penalty", "subsample", "sampling_method", "colsample_bytree", "colsample_bylevel"),
    *("colsample_bynode", "split_noise", "monotone_constraints", "interaction_constraints"),
}
_CHECKPOINT_KEYS = {"options", "data", "scales", "n_estimators"}
_DATASET_KEYS = {"target", "has_classes", "options", "categorical", "parts", "ids"}
_PART_KEYS = {"targets", "roles", "features", "bin_type", "defaults", "pages"}


def of_model(header: Json, sections: Iterable[str]) -> int:
    return _version(
        header.keys() <= _MODEL_KEYS and set(sections) <= _SECTIONS,
        _is_first_task(header["target"], header["options"]),
        *map(_is_first_feature, header["features"]),
    )


def of_checkpoint(header: Json, model: bytes) -> int:
    return _version(_is_first_file(model), header.keys() <= _CHECKPOINT_KEYS, header["options"].keys() <= _OPTIONS)


def of_dataset(header: Json, cuts: bytes) -> int:
    """Its features are described by a model file."""
    return _version(
        _is_first_file(cuts) and header.keys() <= _DATASET_KEYS,
        _is_first_task(header["target"], header["options"]),
        *(part.keys() <= _PART_KEYS for part in header["parts"]),
    )


def _version(*are_first: bool) -> int:
    return 1 if all(are_first) else NEWEST


def _is_first_file(content: bytes) -> bool:
    return int.from_bytes(content[8:12], "little") == 1


def _is_first_task(target: Json, options: Json) -> bool:
    is_multi_label = isinstance(target["name"], list) and options.get("objective") == "binary"
    return target.keys() <= _TARGET_KEYS and options.keys() <= _OPTIONS and not is_multi_label


def _is_first_feature(fields: Json) -> bool:
    encoding = fields.get("encoding", {})
    is_part = encoding.keys() == {"part", "zone"} and encoding["part"] in _PARTS
    return (
        fields.keys() <= _FEATURE_KEYS and fields["kind"] in _KINDS and (is_part or set(encoding) <= {"statistic"})
    )
