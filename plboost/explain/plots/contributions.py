"""Charts of SHAP values. Each takes the features' values, and a frame of SHAP values with the base last."""

from collections.abc import Collection, Mapping

import altair as alt
import numpy as np
import polars as pl

from plboost.explain.plots.parts import BLUE, GREY, INK, RED, data, layered, named_axis, shortened, shown, title

_SWARM_BINS = 100


def summary(
    values: Mapping[str, pl.Series], shap: pl.DataFrame, categories: Collection[str], output: str | None, limit: int
) -> alt.LayerChart:
    columns = _by_size(shap)
    top = columns[:limit]
    width = float(np.ptp([column.to_numpy() for column in top])) / _SWARM_BINS or 1.0
    rows = []
    for rank, column in enumerate(top):
        own, heights = values[column.name], rank + _swarm(column.to_numpy(), width)
        levels = [None] * len(own) if column.name in categories else _levels(own)
        for x, y, level, text in zip(column, heights.round(3).tolist(), levels, shown(own), strict=True):
            rows.append({"feature": column.name, "value": text, "shap": float(f"{x:.5g}"), "y": y, "level": level})

    axis = named_axis([column.name for column in top], values=list(range(len(top))), gridDash=[1, 3])
    legend = alt.Legend(
        values=[0, 1], labelExpr="datum.value ? 'high' : 'low'", gradientLength=90, gradientThickness=8
    )
    scale = alt.Scale(domain=[0, 1], range=[BLUE, RED], interpolate="lab")
    dots = alt.Chart(data(rows)).mark_circle(size=11, opacity=0.75, aria=False)
    dots = dots.encode(
        alt.X("shap:Q", title="SHAP value: what it adds to the raw score", axis=alt.Axis(grid=False, tickCount=8)),
        alt.Y("y:Q", axis=axis, scale=alt.Scale(domain=[len(top) - 0.5, -0.5], nice=False)),
        tooltip=["feature:N", "value:N", "shap:Q"],
    )
    note = f"{len(shap):,} rows" + f", {len(top)} of {len(columns):,} features" * (len(top) < len(columns))
    return layered(
        alt.Chart(data([{"shap": 0}])).mark_rule(color=GREY).encode(x="shap:Q"),
        dots.transform_filter("!isValid(datum.level)").encode(color=alt.value(GREY)),
        dots.transform_filter("isValid(datum.level)").encode(
            alt.Color("level:Q", title="value", scale=scale, legend=legend)
        ),
    ).properties(
        title=title(_heading("SHAP values", output), f"{note}; categories and missing values are grey"),
        width=460,
        height=28 * len(top),
    )


def waterfall(
    values: Mapping[str, pl.Series], shap: pl.DataFrame, output: str | None, limit: int
) -> alt.LayerChart:
    columns, base = _by_size(shap), shap.row(0)[-1]
    steps = [
        (f"{shortened(c.name, 28)} = {shortened(shown(values[c.name])[0], 24)}", c[0]) for c in columns[:limit]
    ]
    if rest := columns[limit:]:
        steps.append((f"{len(rest):,} other feature{'s' * (len(rest) > 1)}", sum(column[0] for column in rest)))
    rows, total = [], base
    for rank, (name, step) in enumerate(steps, start=1):
        ends = {"from": total, "to": total + step, "edge": max(total, total + step)}
        rows.append({"rank": rank, "next": rank + 1, "feature": name, "shap": step, "text": f"{step:+.3g}"} | ends)
        total += step
    first = {"rank": 0, "next": 1, "to": base, "edge": base, "text": f"{base:.4g}"}
    last = {"rank": len(steps) + 1, "to": total, "edge": total, "text": f"{total:.4g}"}

    y = alt.Y("rank:O", axis=named_axis(["base", *(name for name, _ in steps), "raw score"]))
    x = alt.X(
        "to:Q", title="raw score", scale=alt.Scale(zero=False, padding=64, nice=False), axis=alt.Axis(tickCount=6)
    )
    color = alt.condition("datum.shap > 0", alt.value(RED), alt.value(BLUE))
    return layered(
        alt.Chart(data([first, *rows])).mark_rule(color=GREY).encode(x, y, y2="next:O"),
        alt.Chart(data(rows))
        .mark_bar(height=16)
        .encode(x, y, x2="from:Q", color=color, tooltip=["feature:N", "shap:Q"]),
        alt.Chart(data([first, last])).mark_circle(color=INK, size=70, opacity=1).encode(x, y),
        alt.Chart(data([first, *rows, last]))
        .mark_text(align="left", dx=7, color=INK)
        .encode(y, x="edge:Q", text="text:N"),
    ).properties(title=title(_heading("One row's SHAP values", output)), width=420, height=alt.Step(24))


def _heading(text: str, output: str | None) -> str:
    return text if output is None else f"{text} for {output}"


def _by_size(shap: pl.DataFrame) -> list[pl.Series]:
    return sorted(shap.get_columns()[:-1], key=lambda column: -np.abs(column.to_numpy()).sum())


def _swarm(values: np.ndarray, width: float) -> np.ndarray:
    """Offsets from a line that stack close values on alternate sides of it, so that thickness shows density."""
    bins = np.floor(values / width)
    order, place = np.argsort(bins, kind="stable"), np.empty(len(values))
    place[order] = np.arange(len(values)) - bins[order].searchsorted(bins[order])
    return np.ceil(place / 2) * np.where(place % 2, 1, -1) * min(0.08, 0.8 / (place.max() + 1))


def _levels(series: pl.Series) -> list[float | None]:
    """Ranks from 0 to 1, so that an outlier does not take all the colour."""
    if series.null_count() == len(series):
        return [None] * len(series)
    ranks = series.rank().to_numpy()
    least, most = np.nanmin(ranks), np.nanmax(ranks)
    return ((ranks - least) / (most - least) if most > least else ranks * 0 + 0.5).round(2).tolist()
