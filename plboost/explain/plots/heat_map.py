"""The partial dependence on two features, as a heat map."""

import math
from typing import Any

import altair as alt
import polars as pl

from plboost.explain.plots.parts import data, named_axis, shortened, shown, title

_MOST_NUMBERS = 12  # that are written along an axis


def joint_dependence(table: pl.DataFrame, are_ordered: list[bool], quantity: str) -> alt.ConcatChart:
    """A panel for each output. The cells are of equal size, so an axis of quantiles has room where the rows are."""
    (x_name, y_name, _), (xs, ys, means) = table.columns, (series.alias("") for series in table)
    (x_at, x_axis), (y_at, y_axis) = _axis(xs, are_ordered[0], labelAngle=-45), _axis(ys, are_ordered[1])
    (width, height), panels = map(_length, (x_at, y_at), are_ordered), []
    for output in means.struct.unnest() if means.dtype == pl.Struct else [means]:
        cells = zip(x_at, y_at, shown(xs), shown(ys), output, strict=True)
        rows = (dict(zip(("x", "y", "across", "up", "mean"), cell, strict=True)) for cell in cells)
        panels.append(
            alt.Chart(data(rows), title=title(output.name), width=width, height=height)
            .mark_rect()
            .encode(
                alt.X("x:O", axis=x_axis),
                alt.Y("y:O", axis=y_axis, sort="descending"),
                alt.Color("mean:Q", title=quantity, scale=alt.Scale(scheme="viridis")),
                tooltip=["across:N", "up:N", "mean:Q"],
            )
        )
    heading = title(f"Partial dependence on {x_name} and {y_name}", f"across: {x_name}; up: {y_name}")
    return alt.ConcatChart(concat=panels, columns=2, title=heading)


def _length(positions: list[int], is_ordered: bool) -> int:
    """Of an axis, in whole pixels for each cell so that no seams show. Every category needs room for its name."""
    n_cells = max(positions) + 1
    return n_cells * min(60, max(360 // n_cells, 1 if is_ordered else 14))


def _axis(values: pl.Series, is_ordered: bool, **style: Any) -> tuple[list[int], alt.Axis]:
    """Each value's position in its grid, and the axis that names them."""
    firsts = values.to_frame("value").with_row_index("at").select(pl.col("at").min().over("value")).to_series()
    distinct = values.gather(firsts.unique().sort())
    brief = shown(distinct, digits=3)
    names = [shortened(text, 28) for text in (brief if len(set(brief)) == len(brief) else shown(distinct))]
    step = math.ceil(len(names) / _MOST_NUMBERS) if is_ordered else 1
    written = list(range(len(names) - 1, -1, -step))  # from the last, which is where missing values are
    return (firsts.rank("dense") - 1).to_list(), named_axis(names, values=written[::-1], **style)
