"""A model in a line of text, and in HTML for notebooks."""

from html import escape
from typing import Any

import numpy as np

from plboost.encodings.calendar import Calendar
from plboost.errors import listing
from plboost.explain.inspection import importance
from plboost.model.ensemble import Ensemble

_MOST_FEATURES = 10
_MUCH_OF_GAIN = 0.25
_LEFT = 'style="text-align:left"'


def as_text(ensemble: Ensemble, classes: list[Any] | None) -> str:
    facts = _facts(ensemble, classes) | {"features": f"[{listing(ensemble.feature_names)}]"}
    line = f"Model({', '.join(f'{name}={text}' for name, text in facts.items())})"
    return "\n".join([line, *_cautions(ensemble)])


def as_html(ensemble: Ensemble, classes: list[Any] | None) -> str:
    n_leaves = (ensemble.forest.copies @ (np.diff(ensemble.forest.tree_starts) + 1)) // 2
    facts = _facts(ensemble, classes) | {"trees": f"{ensemble.forest.n_shown:,}, with {n_leaves:,} leaves"}
    facts |= {role: repr(name) for role, name in ensemble.target.offsets.items()}
    for record in ensemble.history:
        if record.round == ensemble.n_rounds:
            facts[f"{record.set} {record.metric}"] = f"{record.value:.5g}"
    options = {name: repr(value) for name, value in ensemble.options.items() if value is not None}
    cautions = "".join(f"<p>{escape(text)}</p>" for text in _cautions(ensemble))
    return (
        '<div><strong>plboost.Model</strong><div style="display:flex;flex-wrap:wrap;gap:0 2em;align-items:start">'
        f"{_table(facts)}{_features(ensemble)}</div>{cautions}"
        f"<details><summary>Options</summary>{_table(options)}</details></div>"
    )


def _facts(ensemble: Ensemble, classes: list[Any] | None) -> dict[str, str]:
    objective, target = ensemble.objective.name, ensemble.target.name
    facts = {"objective": repr(objective)}
    if target is not None:
        facts["target"] = f"[{listing(target)}]" if isinstance(target, list) else repr(target)
    if classes and not ensemble.target.is_multilabel:
        facts |= {"positive": repr(classes[1])} if objective == "binary" else {"classes": f"[{listing(classes)}]"}
    if ensemble.trend:
        facts["trend"] = repr(ensemble.trend.feature)
    return facts | {"n_rounds": str(ensemble.n_rounds)}


def _cautions(ensemble: Ensemble) -> list[str]:
    """A random hold-out lies between training rows, where the time tells far more than it will later."""
    if not (ensemble.has_random_holdout and ensemble.history):
        return []
    gains = dict(importance(ensemble).select("feature", "gain").iter_rows())
    dates = {each.name: gains[each.name] for each in ensemble.features if each.kind in Calendar.kinds}
    share = sum(dates.values()) / (sum(gains.values()) or 1.0)
    if share >= _MUCH_OF_GAIN:
        name, evidence = max(dates, key=dates.__getitem__), f"time features carry {share:.0%} of the gain"
    elif ensemble.trend and ensemble.trend.feature in dates:
        name, evidence = ensemble.trend.feature, "the model has a trend in time"
    else:
        return []
    return [
        f"The hold-out was random, and {evidence}, so its figure does not hold for the future. "
        f"To forecast, fit with `split_time={name!r}`."
    ]


def _table(texts: dict[str, str]) -> str:
    rows = (
        f"<tr><th {_LEFT}>{escape(key)}</th><td {_LEFT}>{escape(text)}</td></tr>" for key, text in texts.items()
    )
    return f"<table>{''.join(rows)}</table>"


def _features(ensemble: Ensemble) -> str:
    table, kinds = importance(ensemble), {feature.name: feature.kind for feature in ensemble.features}
    total = float(table["gain"].sum()) or 1.0
    rows = [f"<tr><th {_LEFT}>feature</th><th {_LEFT}>kind</th><th>splits</th><th {_LEFT}>share of gain</th></tr>"]
    for name, gain, splits, _ in table.head(_MOST_FEATURES).iter_rows():
        bar = f'<span style="display:inline-block;height:.7em;width:{8 * gain / total:.2f}em;background:#4c78a8">'
        rows.append(
            f"<tr><td {_LEFT}>{escape(name)}</td><td {_LEFT}>{kinds[name]}</td><td>{splits:,}</td>"
            f"<td {_LEFT}>{bar}</span> {gain / total:.1%}</td></tr>"
        )
    if len(table) > _MOST_FEATURES:
        rows.append(f'<tr><td colspan="4" {_LEFT}>and {len(table) - _MOST_FEATURES:,} more</td></tr>')
    return f"<table>{''.join(rows)}</table>"
