"""Writing a model as an ONNX graph, in Float64 throughout."""

import json
import os
from functools import partial, reduce
from typing import Any, cast

import numpy as np
import polars as pl

from plboost.data.schema import Cuts
from plboost.encodings.arithmetic import Arithmetic
from plboost.interop.expressions import (
    Exported,
    exported_inputs,
    input_names,
    node_codes,
    node_thresholds,
    offset_expressions,
)
from plboost.model.ensemble import Ensemble
from plboost.model.forest import Forest
from plboost.objectives.regression import Quantile, Tweedie
from plboost.objectives.survival import Survival
from plboost.runtime.files import write_atomically

_OPSETS, _IR_VERSION = {"": 21, "ai.onnx.ml": 5}, 10  # the oldest with `TreeEnsemble`
_AT_MOST, _BELOW, _MEMBER = 0, 1, 6  # its modes
_OPERATORS = {"+": "Add", "*": "Mul", "/": "Div"}
_INPUT, _OFFSET = "features", "(offset)"


def to_onnx(ensemble: Ensemble, path: str | os.PathLike[str]) -> list[pl.Expr]:
    graph = _Graph()
    ensemble = ensemble.shown()
    crosses, offsets = _computable(ensemble.forest), offset_expressions(ensemble)
    inputs, reads = exported_inputs(ensemble, np.float64, "ONNX", crosses)
    n_outputs, limits = len(ensemble.base_scores), node_thresholds(ensemble.forest, inputs, reads)
    inputs, computed = inputs[: len(inputs) - len(crosses)], inputs[len(inputs) - len(crosses) :]
    columns = dict(zip(input_names(inputs), (each.expression for each in inputs), strict=True))
    reads = reads + len(offsets) * (reads >= len(inputs))  # crosses follow the whole input
    matrix = _with_crosses(graph, inputs, [cast(Arithmetic, each.feature.encoding) for each in computed])
    sums = graph.add(
        "TreeEnsemble", matrix, domain="ai.onnx.ml", **_trees(ensemble.forest, n_outputs, reads, limits)
    )
    raw = graph.add("Add", sums, ensemble.base_scores)
    if offsets:
        raw = graph.add("Add", raw, graph.add("Gather", _INPUT, len(columns) + np.arange(len(offsets)), axis=1))
        names = [f"(offset {at})" for at in range(len(offsets))] if offsets[1:] else [_OFFSET]
        columns |= zip(input_names(inputs, *names)[len(inputs) :], offsets, strict=True)
    _add_predictions(graph, ensemble, raw)
    graph.output("raw", raw, np.float64, n_outputs)
    described = {
        "objective": ensemble.objective.name,
        "columns": list(columns),
        "labels": {
            each.feature.name: each.feature.categories for each in inputs if each.feature.kind == "category"
        },
        "classes": ensemble.target.classes,
    }
    write_atomically(path, graph.to_bytes(len(columns), {"plboost": json.dumps(described)}))
    return [expression.alias(name) for name, expression in columns.items()]


def _computable(forest: Forest) -> list[int]:
    """The arithmetic crosses whose columns all come into the graph as their values."""
    values = {cuts.feature.place for cuts in forest.plain if _is_value(cuts)}
    return [
        at for at, each in forest.crosses.items() if isinstance(each, Arithmetic) and values >= set(each.places)
    ]


def _is_value(cuts: Cuts) -> bool:
    return cuts.feature.kind == "number" and cuts.points.dtype.kind == "f"


def _with_crosses(graph: "_Graph", inputs: list[Exported], crosses: list[Arithmetic]) -> str:
    """The input, and then a column for each cross, by the operations of `Arithmetic.compute`."""
    if not crosses:
        return _INPUT
    columns = {each.feature.place: at for at, each in enumerate(inputs) if each.feature.encoding is None}
    axes = list(dict.fromkeys(axis for each in crosses for axis in each.axes))
    values = graph.add("Gather", _INPUT, np.array([columns[axis.place] for axis in axes]), axis=1)
    all_bins = _bins(graph, values, [axis.cuts.points for axis in axes])
    bins = {axis: graph.add("Gather", all_bins, np.array([at]), axis=1) for at, axis in enumerate(axes)}
    totals = []
    for each in crosses:
        terms = [graph.add("Gather", table, bins[axis]) for table, axis in zip(each.terms, each.axes, strict=True)]
        totals.append(reduce(partial(graph.add, _OPERATORS[each.formula.operator]), terms))
    rounded = graph.add("Cast", graph.add("Concat", *totals, axis=1), to=graph.type_of(np.float32))
    return graph.add("Concat", _INPUT, graph.add("Cast", rounded, to=graph.type_of(np.float64)), axis=1)


def _bins(graph: "_Graph", values: str, thresholds: list[np.ndarray]) -> str:
    """By a binary search in all columns at once. The standard has no operator for it."""
    n_steps = max(map(len, thresholds)).bit_length()
    table = np.full((len(thresholds), 1 << n_steps), np.inf)
    for line, own in zip(table, thresholds, strict=True):
        line[1 : 1 + len(own)] = own
    starts, points = np.arange(len(table)) << n_steps, graph.constant(table.ravel())
    found: str | np.ndarray = starts  # the last threshold below the value
    for step in reversed(range(n_steps)):
        tried = graph.add("Add", found, np.array([1 << step]))
        found = graph.add("Where", graph.add("Less", graph.add("Gather", points, tried), values), tried, found)
    return graph.add("Where", graph.add("IsNaN", values), np.array([0]), graph.add("Sub", found, starts - 1))


def _trees(forest: Forest, n_outputs: int, reads: np.ndarray, thresholds: np.ndarray) -> dict[str, Any]:
    """Splits and leaves are numbered apart. A tree that is one leaf gets a split whose branches both reach it."""
    is_leaf, roots = reads < 0, forest.tree_starts[:-1]
    is_listed = ~is_leaf
    is_listed[roots] = True
    splits, number = np.flatnonzero(is_listed), np.cumsum(is_listed) - 1
    as_child = np.where(is_leaf, np.cumsum(is_leaf) - 1, number)
    left, right = (np.where(is_leaf[splits], splits, forest.left[splits] + side) for side in (0, 1))
    modes = np.where(forest.is_set, _MEMBER, np.where(np.isnan(thresholds), _BELOW, _AT_MOST))
    outputs = np.repeat(np.arange(forest.n_trees) % n_outputs, np.diff(forest.tree_starts))
    attributes = {
        "n_targets": n_outputs,
        "tree_roots": number[roots].tolist(),
        "nodes_modes": modes[splits].astype(np.uint8),
        "nodes_featureids": np.maximum(reads, 0)[splits].tolist(),
        "nodes_splits": np.where(np.isnan(thresholds), -np.inf, thresholds)[splits],
        "nodes_missing_value_tracks_true": forest.nodes["missing_left"][splits].tolist(),
        "nodes_truenodeids": as_child[left].tolist(),
        "nodes_trueleafs": is_leaf[left].astype(int).tolist(),
        "nodes_falsenodeids": as_child[right].tolist(),
        "nodes_falseleafs": is_leaf[right].astype(int).tolist(),
        "leaf_targetids": outputs[is_leaf].tolist(),
        "leaf_weights": forest.nodes["value"][is_leaf],
    }
    if sets := node_codes(forest):
        attributes["membership_values"] = np.concatenate([np.append(codes, np.nan) for codes in sets.values()])
    return attributes


def _add_predictions(graph: "_Graph", ensemble: Ensemble, raw: str) -> None:
    objective, n_outputs = ensemble.objective, len(ensemble.base_scores)
    if classes := ensemble.target.classes:
        if objective.name == "binary":
            odds_against = graph.add("Exp", graph.add("Neg", raw))
            proba = graph.add("Reciprocal", graph.add("Add", odds_against, np.ones(1)))
            likeliest = graph.add("Cast", graph.add("Greater", raw, np.zeros(1)), to=graph.type_of(np.int64))
        else:
            proba, likeliest = graph.add("Softmax", raw, axis=1), graph.add("ArgMax", raw, axis=1)
        categories, n_targets = np.array(classes), n_outputs if ensemble.target.is_multilabel else 1
        categories = np.array(list(map(str, classes)), object) if categories.dtype.kind in "UO" else categories
        graph.output("value", graph.add("Gather", categories, likeliest), categories.dtype, n_targets)
        graph.output("proba", proba, np.float64, n_outputs)
        return
    value = graph.add("Exp", raw) if isinstance(objective, Tweedie | Survival) else raw
    if isinstance(objective, Quantile) and n_outputs > 1:
        ascending = graph.add("TopK", raw, np.array([n_outputs]), largest=0, n_results=2)
        value = graph.add("Gather", ascending, objective.quantiles.argsort().argsort(), axis=1)
    graph.output("value", value, np.float64, n_outputs)


class _Graph:
    """Names the values, and turns arrays into constants."""

    def __init__(self) -> None:
        try:
            from onnx import helper, numpy_helper
        except ImportError as error:
            raise ImportError(
                '`to_onnx` needs the onnx package\n\nIn plboost\'s folder, run `pip install ".[onnx]"`.'
            ) from error
        self._helper, self._tensor = helper, numpy_helper.from_array
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._outputs: list[Any] = []

    def type_of(self, dtype: Any) -> int:
        return self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def add(self, operator: str, *inputs: str | np.ndarray, n_results: int = 1, **attributes: Any) -> str:
        """The name of the new node's first result."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"{operator}_{len(self._nodes)}_{at}" for at in range(n_results)]
        tensors = {name: self._tensor(each) for name, each in attributes.items() if isinstance(each, np.ndarray)}
        self._nodes.append(self._helper.make_node(operator, names, results, **attributes | tensors))
        return results[0]

    def output(self, name: str, value: str, dtype: Any, width: int) -> None:
        self._nodes.append(self._helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._matrix(name, dtype, width))

    def to_bytes(self, n_columns: int, metadata: dict[str, str]) -> bytes:
        helper, inputs = self._helper, [self._matrix(_INPUT, np.float64, n_columns)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "plboost", inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="plboost",
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def constant(self, array: np.ndarray) -> str:
        self._constants.append(self._tensor(array, name := f"constant_{len(self._constants)}"))
        return name

    def _matrix(self, name: str, dtype: Any, width: int) -> Any:
        return self._helper.make_tensor_value_info(name, self.type_of(dtype), ["rows", width])
