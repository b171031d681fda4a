"""Draws docs/speed.svg from the two tables of times in benchmarks.md. It needs the `dev` extra."""

from pathlib import Path

import altair as alt

DOCS = Path(__file__).parent

bars = []
for table in (DOCS / "benchmarks.md").read_text(encoding="utf-8").split("\n\n"):
    header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    if header[:2] in (["Fit (s)", "plboost"], ["Predict (s)", "plboost"]):
        bars += [{"step": header[0].split()[0], "workload": row[0], "speed": float(row[-1])} for row in rows[1:]]

base = alt.Chart(width=280).encode(
    alt.X("speed:Q", title="times the speed of the fastest peer"), alt.Y("workload:N", sort=None, title=None)
)
labels = base.mark_text(align="left", dx=4).encode(text=alt.Text("speed:Q", format=".1f"))
level = alt.Chart().mark_rule(strokeDash=[3, 3]).encode(x=alt.datum(1))
chart = alt.layer(base.mark_bar(), labels, level, data=alt.Data(values=bars))
chart.facet(column=alt.Column("step:N", title=None)).resolve_scale(x="independent").save(DOCS / "speed.svg")
