"""Which format version a saved file is given: the oldest whose readers understand all of it.

Each released version's names are listed here in full, and never change. So new content needs no entry: whatever is
not listed makes the file the newest version, which an older plboost refuses by its number instead of misreading it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

NEWEST = 3

Json = Mapping[str, Any]

_ADDED = {
    1: {
        "model": "features feature_order target options history",
        "section": "base_scores points tree_starts nodes set_starts set_bins history_values statistics",
        "feature": """place kind has_missing tick zone labels takes_numbers takes_codes zero_is_missing encoding
            point_type n_points""",
        "kind": "number label datetime instant duration time empty",
        "encoding": "part zone statistic",
        "calendar": "hour weekday day month ordinal_day",
        "target": "name dtype classes roles",
        "option": """features categorical weight offset exposure group event objective positive class_weight
            quantiles huber_slope tweedie_variance_power aft_distribution aft_scale n_estimators learning_rate
            metric early_stopping_rounds seed valid split_by split_time max_bin sparse_threshold tree_method
            grow_policy max_depth max_leaves min_child_weight min_child_samples min_split_loss reg_lambda reg_alpha
            max_delta_step label_penalty subsample sampling_method colsample_bytree colsample_bylevel
            colsample_bynode split_noise monotone_constraints interaction_constraints""",
        "checkpoint": "options data scales n_estimators",
        "dataset": "target has_classes options categorical parts ids",
        "part": "targets roles features bin_type defaults pages",
    },
    2: {
        "model": "marginals term_shares interval trend has_random_holdout",
        "section": "marginals errors",
        "feature": "terms",
        "encoding": "words terms is_score quantity",
        "option": "text interval trend gap",
        "checkpoint": "excluded",
    },
}
_SINCE = {
    (where, name): version
    for version, added in _ADDED.items()
    for where, names in added.items()
    for name in names.split()
}


def of_model(header: Json, sections: Mapping[str, bytes]) -> int:
    return max(
        _of_names(model=header, section=sections),
        _of_task(header["target"], header["options"]),
        _of_file(sections["errors"]) if "errors" in sections else 1,
        *map(_of_feature, header["features"]),
    )


def of_checkpoint(header: Json, model: bytes) -> int:
    return max(_of_file(model), _of_names(checkpoint=header, option=header["options"]))


def of_dataset(header: Json, cuts: bytes) -> int:
    """Its features are described by a model file."""
    return max(
        _of_file(cuts),
        _of_names(dataset=header, part=[name for part in header["parts"] for name in part]),
        _of_task(header["target"], header["options"]),
    )


def _of_names(**used: Iterable[str]) -> int:
    return max(_SINCE.get((where, name), NEWEST) for where, names in used.items() for name in names)


def _of_file(content: bytes) -> int:
    return int.from_bytes(content[8:12], "little")


def _of_task(target: Json, options: Json) -> int:
    is_multilabel = isinstance(target["name"], list) and options.get("objective") == "binary"
    return 3 if is_multilabel else _of_names(target=target, option=options)


def _of_feature(fields: Json) -> int:
    encoding = fields.get("encoding", {})
    parts = [encoding["part"]] if "part" in encoding else []
    return _of_names(feature=fields, kind=[fields["kind"]], encoding=encoding, calendar=parts)
