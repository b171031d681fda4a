"""Charts of a model as a whole: its learning curve, its features' importance, and partial dependence."""

import math
from collections import defaultdict
from typing import Any

import altair as alt
import polars as pl

from plboost.explain.plots.parts import BLUE, GREY, INK, data, layered, named_axis, shown, title
from plboost.model.ensemble import Record

_MOST_POINTS = 500  # of one curve


def learning_curve(history: list[Record], n_rounds: int) -> alt.LayerChart | alt.VConcatChart:
    by_metric = defaultdict(list)
    last = max(record.round for record in history)
    for record in history:
        if (record.round - 1) % math.ceil(last / _MOST_POINTS) == 0 or record.round in (n_rounds, last):
            by_metric[record.metric].append(record._asdict())
    charts = []
    for metric, records in by_metric.items():
        curves = alt.Chart(data(records)).mark_line(point=last < 20)
        chart = layered(
            curves.encode(
                alt.X("round:Q", axis=alt.Axis(tickMinStep=1, format="d"), scale=alt.Scale(nice=False)),
                alt.Y("value:Q", scale=alt.Scale(zero=False), title=None),
                alt.Color("set:N", title=None),
                tooltip=["round:Q", "set:N", "value:Q"],
            )
        )
        if n_rounds < last:
            chart += (
                alt.Chart(data([{"round": n_rounds}])).mark_rule(color=INK, strokeDash=[4, 4]).encode(x="round:Q")
            )
        note = f"the model holds {n_rounds} of {last} rounds" if n_rounds < last else None
        charts.append(chart.properties(title=title(metric, note), width=440, height=220))
    return charts[0] if len(charts) == 1 else alt.vconcat(*charts)


def importance(table: pl.DataFrame, by: str, max_features: int) -> alt.Chart:
    top = table.sort(by, descending=True, maintain_order=True).head(max_features).with_row_index("rank")
    note = f"the first {len(top)} of {len(table):,} features" if len(top) < len(table) else None
    return (
        alt.Chart(data(top.to_dicts()), title=title("Feature importance", note), width=400, height=alt.Step(20))
        .mark_bar(color=BLUE)
        .encode(
            alt.X(f"{by}:Q", title=f"total {by}", axis=alt.Axis(tickCount=6)),
            alt.Y("rank:O", axis=named_axis(top["feature"])),
            tooltip=["feature:N", "gain:Q", "splits:Q", "cover:Q"],
        )
    )


def dependence(table: pl.DataFrame, is_discrete: bool, quantity: str) -> alt.LayerChart:
    """Lines over numbers and times, with a dashed level for missing values, and dots beside categories."""
    name, (values, means) = table.columns[0], (series.alias("") for series in table)
    has_outputs, texts = means.dtype == pl.Struct, shown(values)
    places, x = (list(range(len(values))), None) if is_discrete else _positions(values)
    rows = [
        {"at": at, "value": text, "output": output.name, "mean": mean, "is_missing": is_missing}
        for output in (means.struct.unnest() if has_outputs else [means])
        for at, text, mean, is_missing in zip(places, texts, output, values.is_null(), strict=True)
    ]
    color = alt.Color("output:N", title=None, sort=None) if has_outputs else alt.value(BLUE)
    mean: dict[str, Any] = {"shorthand": "mean:Q", "title": quantity, "scale": alt.Scale(zero=False, padding=10)}
    tooltip = ["value:N", *["output:N"] * has_outputs, "mean:Q"]
    heading = f"Partial dependence on {name}"
    if x is None:
        y = alt.Y("at:O", axis=named_axis(texts, grid=True, gridColor=GREY, gridOpacity=0.3))
        dots = alt.Chart(data(rows)).mark_circle(size=70, opacity=1)
        dots = dots.encode(alt.X(**mean), y, color=color, tooltip=tooltip)
        return layered(dots).properties(title=title(heading), width=400, height=alt.Step(18))
    line = alt.Chart(data(row for row in rows if not row["is_missing"])).mark_line(
        point=alt.OverlayMarkDef(size=18)
    )
    chart = layered(line.encode(x, alt.Y(**mean), color=color, tooltip=tooltip))
    if values.has_nulls():
        level = alt.Chart(data(row for row in rows if row["is_missing"])).mark_rule(strokeDash=[4, 4])
        chart += level.encode(alt.Y(**mean), color=color, tooltip=tooltip)
    note = "dashed: where it is missing" if values.has_nulls() else None
    return chart.properties(title=title(heading, note), width=440, height=240)


def _positions(values: pl.Series) -> tuple[list[float | None], alt.X]:
    """Times are drawn as their own clock shows them, wherever the browser is."""
    if values.dtype == pl.Datetime:
        values = values.dt.replace_time_zone(None)
    if values.dtype == pl.Time:
        clock = alt.X("at:T", title=None, scale=alt.Scale(type="utc"), axis=alt.Axis(format="%H:%M"))
        return (values.to_physical() / 1e6).to_list(), clock
    if values.dtype in (pl.Date, pl.Datetime):
        return values.dt.epoch("ms").to_list(), alt.X("at:T", title=None, scale=alt.Scale(type="utc"))
    unit = None
    if values.dtype == pl.Duration:
        values = values.dt.total_seconds(fractional=True)
        units = {"days": 86400, "hours": 3600, "minutes": 60}
        unit = next((unit for unit, seconds in units.items() if (values.abs() >= 3 * seconds).any()), "seconds")
        values = values / units.get(unit, 1)
    return values.cast(pl.Float64).to_list(), alt.X("at:Q", title=unit, scale=alt.Scale(zero=False, nice=False))
