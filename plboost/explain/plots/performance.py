"""Charts of how well a model predicts some rows. Every curve and total is weighted."""

from typing import Any

import altair as alt
import numpy as np
import polars as pl

from plboost.explain.plots.parts import BLUE, GREY, INK, RED, data, layered, named_axis, shortened, title
from plboost.explain.thresholds import threshold_table
from plboost.numerics.hashing import absorb
from plboost.objectives.classification import Classification
from plboost.objectives.targets import Targets

_SIZE = {"width": 260, "height": 260}
_MOST_CLASSES, _MOST_POINTS, _MOST_DOTS, _N_BINS = 10, 300, 2000, 10
_UNIT = alt.Scale(domain=[0, 1])


def of_classes(
    objective: Classification, targets: Targets, raw: np.ndarray, labels: list[str], only: int | None
) -> alt.ConcatChart:
    """With several classes, each curve is of one against the rest."""
    actual, proba = targets.values[0].astype(np.intp), objective.mean(raw)
    sizes = np.bincount(actual, targets.weights, len(labels))
    frequent = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES]).tolist()
    drawn = [1] if len(raw) == 1 else [at for at in frequent if sizes[at]] if only is None else [only]
    roc, precision, calibration = [], [], []
    for at in drawn:
        own, name = proba[at % len(proba)], {"class": labels[at]}
        points = [row | name for row in _thinned(threshold_table(own, targets, at)).to_dicts()]
        precision += points
        roc += [*points, {"threshold": 1.0, "recall": 0.0, "false_positive_rate": 0.0} | name]
        calibration += [row | name for row in _binned(own, actual == at, targets.weights)]
    color: Any = alt.Color("class:N", title=None, sort=None) if len(raw) > 1 else alt.value(BLUE)
    recall: dict[str, Any] = {"shorthand": "recall:Q", "title": "recall", "scale": _UNIT}
    diagonal = _line([0, 1], [0, 1])
    false_rate = alt.X("false_positive_rate:Q", title="false positive rate", scale=_UNIT)
    shared = {"color": color, "order": "threshold:Q", "tooltip": ["threshold:Q", "precision:Q", "recall:Q"]}
    rates = (
        alt.X("x:Q", title="predicted probability", scale=_UNIT),
        alt.Y("y:Q", title="observed share", scale=_UNIT),
    )
    panels = {
        "ROC curve": [diagonal, _curve(roc).encode(false_rate, alt.Y(**recall), **shared)],
        "Precision and recall": [
            _curve(precision).encode(alt.X(**recall), alt.Y("precision:Q", scale=_UNIT), **shared)
        ],
        "Calibration": [diagonal, _curve(calibration, point=True).encode(*rates, color=color)],
        "Confusion matrix": _confusion(actual, objective.classify(raw)[0], targets.weights, labels, frequent),
    }
    note = f"; the positive class is {labels[1]}" if len(raw) == 1 else "; each class against the rest"
    return _arranged(panels, title("Performance", f"{len(targets):,} rows{note}"))


def of_numbers(actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, name: str) -> alt.ConcatChart:
    hashes = np.zeros(len(actual), np.uint64)
    for values in (actual, predicted, np.arange(len(actual))):
        absorb(hashes, values)
    sample, x = np.argsort(hashes)[:_MOST_DOTS], alt.X("x:Q", title="predicted", scale=alt.Scale(zero=False))
    ends = [predicted[sample].min().item(), predicted[sample].max().item()]

    def panel(values: np.ndarray, quantity: str, ideal: list[float]) -> list[alt.Chart]:
        y = alt.Y("y:Q", title=quantity, scale=alt.Scale(zero=False))
        dots = pl.DataFrame({"x": predicted[sample], "y": values[sample]}).to_dicts()
        return [
            alt.Chart(data(dots)).mark_circle(size=12, opacity=0.35, color=BLUE, aria=False).encode(x, y),
            _line(ends, ideal, INK),
            _curve(_binned(predicted, values, weights), point=True).encode(x, y, color=alt.value(RED)),
        ]

    panels = {
        "Predicted against actual": panel(actual, "actual", ends),
        "Residuals": panel(actual - predicted, "actual minus predicted", [0, 0]),
    }
    note = f"{len(actual):,} rows" + f", {len(sample):,} drawn" * (len(sample) < len(actual))
    return _arranged(
        panels, title(f"Performance for {name}", f"{note}; red: the mean in each tenth of the predictions")
    )


def _confusion(
    actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, labels: list[str], drawn: list[int]
) -> list[alt.Chart]:
    """The classes that are not drawn share a last row and column."""
    names = [shortened(labels[at], 16) for at in drawn] + ["(others)"] * (len(drawn) < len(labels))
    places = np.full(len(labels), len(drawn))
    places[drawn] = np.arange(len(drawn))
    matrix = np.bincount(places[actual] * len(names) + places[predicted], weights, len(names) ** 2)
    cells = [
        {
            "actual": i,
            "predicted": j,
            "share": size / (sum(row) or 1),
            "text": f"{size:,.0f}" if size >= 100 else f"{size:.3g}",
        }
        for i, row in enumerate(matrix.reshape(len(names), -1).tolist())
        for j, size in enumerate(row)
    ]
    x_axis, y_axis = named_axis(names, labelAngle=0 if len(names) < 4 else -45), named_axis(names)
    x_axis.title, y_axis.title = "predicted", "actual"
    grid = alt.Chart(data(cells)).encode(alt.X("predicted:O", axis=x_axis), alt.Y("actual:O", axis=y_axis))
    return [
        grid.mark_rect(color=BLUE).encode(
            alt.Opacity("share:Q", scale=alt.Scale(domain=[0, 1], range=[0.03, 0.7]), legend=None)
        ),
        grid.mark_text(color=INK, fontSize=12 if len(names) < 6 else 8).encode(text="text:N"),
    ]


def _thinned(table: pl.DataFrame) -> pl.DataFrame:
    """Rows at even steps along the ROC curve, and its ends."""
    step = ((pl.col("recall") + pl.col("false_positive_rate")) * _MOST_POINTS / 2).floor()
    return table.filter(step.is_first_distinct() | step.is_last_distinct())


def _binned(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> list[dict[str, float]]:
    """The means of both, in bins of `x` that hold equal weights. Equal values share a bin."""
    edges = np.quantile(x, np.arange(1, _N_BINS) / _N_BINS, weights=weights, method="inverted_cdf")
    bins, weights = edges.searchsorted(x), np.ones(len(x)) if weights is None else weights
    totals = zip(*(np.bincount(bins, each * weights).tolist() for each in (1, x, y)), strict=True)
    return [{"x": x_sum / size, "y": y_sum / size} for size, x_sum, y_sum in totals if size]


def _curve(rows: list[dict[str, Any]], point: bool = False) -> alt.Chart:
    return alt.Chart(data(rows)).mark_line(point=point)


def _line(xs: list[Any], ys: list[Any], color: str = GREY) -> alt.Chart:
    """Where a perfect model's points would be, or for the ROC curve those of a guess."""
    ends = data({"x": x, "y": y} for x, y in zip(xs, ys, strict=True))
    return alt.Chart(ends).mark_line(color=color, strokeDash=[4, 4], strokeWidth=1).encode(x="x:Q", y="y:Q")


def _arranged(panels: dict[str, list[alt.Chart]], heading: alt.TitleParams) -> alt.ConcatChart:
    charts = [
        layered(*layers, title=alt.TitleParams(name, fontSize=12), **_SIZE) for name, layers in panels.items()
    ]
    return alt.ConcatChart(concat=charts, columns=2, title=heading)
