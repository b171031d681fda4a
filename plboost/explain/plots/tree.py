"""The chart of one tree."""

from typing import Any

import altair as alt
import polars as pl

from plboost.explain.plots.parts import BLUE, GREY, INK, RED, data, layered, shortened, title

_COLUMN, _ROW = 175, 26  # pixels per depth and per leaf
_LONGEST_LINE = 27


def tree(table: pl.DataFrame, max_depth: int) -> alt.LayerChart:
    """`table` holds one tree's rows of `model.trees()`. The upper branch is the left child."""
    nodes = _laid_out(table.to_dicts(), max_depth)
    depth, n_rows = max(node["depth"] for node in nodes), nodes[0]["n_rows"]
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[0, depth + 0.45], nice=False))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[n_rows, -0.2], nice=False))
    tooltip = ["node:Q", "test:N", "gain:Q", "cover:Q"]
    splits = alt.Chart(data(_split(node) for node in nodes if node["children"])).encode(x, y, tooltip=tooltip)
    ends = alt.Chart(data(_end(node) for node in nodes if not node["children"]))
    ends = ends.encode(x, y, tooltip=["node:Q", "value:Q", "leaves:Q", "cover:Q"])
    branches = alt.Chart(data(line for node in nodes for line in _branches(node, nodes[0]["cover"])))
    sign = alt.Color("sign:N", scale=alt.Scale(domain=[-1, 0, 1], range=[BLUE, GREY, RED]), legend=None)
    heading = f"Tree {nodes[0]['tree']}" + ("" if nodes[0]["output"] is None else f", for {nodes[0]['output']}")
    return layered(
        branches.mark_rule(color="#c9ced4", strokeCap="round").encode(
            x, y, x2="x2:Q", y2="y2:Q", strokeWidth=alt.StrokeWidth("width:Q", scale=None)
        ),
        splits.mark_text(align="left", baseline="bottom", dx=7, dy=-4, fontWeight="bold", color=INK).encode(
            text="name:N"
        ),
        splits.mark_text(align="left", baseline="top", dx=7, dy=5, color=INK).encode(text="condition:N"),
        ends.mark_circle(size=70, opacity=1).encode(color=sign),
        ends.mark_text(align="left", dx=9, color=INK).encode(text="text:N"),
        view=alt.ViewBackground(stroke=None),
    ).properties(
        title=title(heading, "rows that pass a test go up; a branch is as thick as its cover"),
        width=_COLUMN * (depth + 0.45),
        height=_ROW * (n_rows + 0.2),
    )


def _laid_out(nodes: list[dict[str, Any]], max_depth: int) -> list[dict[str, Any]]:
    """The nodes that are drawn. Each end has a row to itself, and a split is level with its children's middle."""
    for node in reversed(nodes):
        children = [] if node["feature"] is None else [nodes[node["left"]], nodes[node["right"]]]
        node["n_leaves"] = sum(child["n_leaves"] for child in children) or 1
        node["children"] = children if node["depth"] < max_depth else []
        node["n_rows"] = sum(child["n_rows"] for child in node["children"]) or 1
        if children:
            left, right = children
            share = left["cover"] / both if (both := left["cover"] + right["cover"]) > 0 else 0.5
            node["value"] = share * left["value"] + (1 - share) * right["value"]
    nodes = [node for node in nodes if node["depth"] <= max_depth]
    nodes[0]["top"] = 0
    for node in nodes:
        if node["children"]:
            left, right = node["children"]
            left["top"], right["top"] = node["top"], node["top"] + left["n_rows"]
    for node in reversed(nodes):
        node["y"] = sum(child["y"] for child in node["children"]) / 2 if node["children"] else node["top"] + 0.5
    return nodes


def _split(node: dict[str, Any]) -> dict[str, Any]:
    missing = " or missing" * node["missing_left"]
    if (categories := node["labels"]) is not None:
        full, count = f"is {', '.join(categories[:100])}{', …' * (len(categories) > 100)}", f" ({len(categories)})"
        short = full if len(full) <= _LONGEST_LINE else shortened(full, _LONGEST_LINE - len(count)) + count
    elif node["threshold_text"] is not None:
        full = short = f"≤ {node['threshold_text']}{missing}"
        if node["threshold"] is not None and not node["threshold"].is_integer():
            short = f"≤ {node['threshold']:.6g}{missing}"
    else:
        full = short = "is missing" if missing else "never"
    encoding = "" if node["encoding"] is None else f": {node['encoding']}"
    part = shortened(encoding, _LONGEST_LINE * 2 // 3)  # a long name must not push it out
    name = shortened(node["feature"], _LONGEST_LINE - len(part)) + part
    texts = {"name": name, "condition": shortened(short, _LONGEST_LINE + 4)}
    return _common(node) | texts | {"test": f"{node['feature']}{encoding} {full}", "gain": node["gain"]}


def _end(node: dict[str, Any]) -> dict[str, Any]:
    value, n_leaves = node["value"], node["n_leaves"]
    text = f"{value:+.3g}" + f" (mean of {n_leaves:,} leaves)" * (n_leaves > 1)
    return _common(node) | {"value": value, "leaves": n_leaves, "sign": (value > 0) - (value < 0), "text": text}


def _common(node: dict[str, Any]) -> dict[str, Any]:
    return {"x": node["depth"], "y": node["y"], "node": node["node"], "cover": node["cover"]}


def _branches(node: dict[str, Any], total: float) -> list[dict[str, float]]:
    """A split's own line, which runs between its name and its test, and the rise or fall to each child."""

    def width(each: dict[str, Any]) -> float:
        return 1 + 5 * each["cover"] / total if 0 < each["cover"] <= total else 1

    x, y = node["depth"], node["y"]
    lines = [
        {"x": x + 1, "x2": x + 1, "y": y, "y2": child["y"], "width": width(child)} for child in node["children"]
    ]
    return lines and [{"x": x, "x2": x + 1, "y": y, "y2": y, "width": width(node)}, *lines]
