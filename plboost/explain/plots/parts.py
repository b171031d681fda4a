"""What the charts share, above all how the user's names and values get into one as text.

Vega reads dots and brackets in a field's name as a path, and pastes a channel's title into expressions. So
fields and channels have our own names, and the user's words appear only as values, as escaped literals, and in
the chart's title.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import altair as alt
import polars as pl

BLUE, RED, GREY, INK = "#3b7dd8", "#e0434f", "#a5abb3", "#333940"

# Altair pastes a chart into a <script> element unescaped, where these would end it or keep it open.
_MARKUP = re.compile(r"<(?=/script|!--)", re.IGNORECASE)
_WORD_JOINER = "\u2060"  # it has no width


def inert(text: str) -> str:
    return _MARKUP.sub("<" + _WORD_JOINER, text)


def data(rows: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Rows as inline data, which unlike a frame Altair does not limit to 5,000."""
    return {"values": [{field: _plain(value) for field, value in row.items()} for row in rows]}


def layered(*charts: alt.Chart, **properties: Any) -> alt.LayerChart:
    return alt.LayerChart(layer=charts, **properties)


def title(text: str, subtitle: str | None = None) -> alt.TitleParams:
    below: Any = inert(subtitle) if subtitle else alt.Undefined
    return alt.TitleParams(inert(text), subtitle=below, subtitleColor="#6b727a", anchor="start", frame="bounds")


def shown(series: pl.Series, digits: int = 6) -> list[str]:
    """Each value as a reader would write it."""
    if series.dtype.is_float():
        texts = [None if value is None else f"{float(f'{value:.{digits}g}'):.6g}" for value in series]
    elif series.dtype == pl.Duration:
        texts = series.dt.to_string("polars").to_list()
    elif series.dtype in (pl.Datetime, pl.Time):
        texts = series.dt.to_string("%T%.f" if series.dtype == pl.Time else "%F %T%.f").to_list()
    else:
        texts = [None if value is None else str(value) for value in series.to_list()]
    return ["missing" if text is None else text for text in texts]


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def named_axis(names: Iterable[str], **style: Any) -> alt.Axis:
    """An axis whose positions 0, 1, ... show these names, which need not differ from each other."""
    literals = ("".join(c if c.isalnum() or c == " " else _escaped(c) for c in name) for name in names)
    # Each starts with a character to drop, because Vega takes the strings 'if' and 'constructor' for keywords.
    names_at = "slice([" + ",".join(f"'_{literal}'" for literal in literals) + "][datum.value], 1)"
    return alt.Axis(
        labelExpr=names_at, title=None, ticks=False, domain=False, labelPadding=6, labelLimit=260, **style
    )


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return inert(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no infinity


def _escaped(character: str) -> str:
    return f"\\u{ord(character):04x}" if ord(character) < 2**16 else character
