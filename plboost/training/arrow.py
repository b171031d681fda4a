"""A fit from a pyarrow Table of numbers, which needs no Polars. The GPU's check and benchmark run on it."""

from typing import Any

import pyarrow as pa

from plboost.data.column import Column
from plboost.data.raw import REMEMBERED, RawData
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import TargetSchema
from plboost.options import check_options
from plboost.options.params import Params
from plboost.training.context import RunContext
from plboost.training.fit import fit


def fit_table(table: pa.Table, target: str | list[str], **given: Any) -> Ensemble:
    """Roles are names of columns, `categorical` is a list of them, and `valid` is a fraction."""
    options: Any = check_options(given)
    columns = {name: Column((name,), "number", table[name]) for name in table.column_names}
    targets = [columns.pop(name) for name in ([target] if isinstance(target, str) else target)]
    roles = {role: columns.pop(options[role]) for role in ("weight", *REMEMBERED, "split_by") if role in options}
    if "split_time" in options:
        roles["split_time"] = columns[options["split_time"]]
    schema = TargetSchema(target, roles={role: options[role] for role in REMEMBERED if role in options})
    categorical = frozenset(options.get("categorical", ()))
    raw = RawData(list(columns.values()), targets, roles, schema=schema, categorical=categorical)
    return fit(raw, Params(options), RunContext.of(options), options.get("init_model"))
