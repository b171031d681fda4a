"""Permutation importance: how much worse a metric gets when one feature's values are shuffled among the rows."""

from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from plboost.data.column import Column
from plboost.data.raw import read_identities
from plboost.errors import OptionError, listing
from plboost.explain.dependence import as_codes, feature_series, with_values
from plboost.explain.labelled import Labelled, read_labelled
from plboost.ingest.roles import Role, Target
from plboost.metrics import Metric, find_metrics
from plboost.model.ensemble import Ensemble
from plboost.numerics.hashing import absorb
from plboost.options import check_options


def permutation_importance(
    ensemble: Ensemble, data: Any, metric: Any, repeats: int, target: Target | None, weight: Role | None
) -> pl.DataFrame:
    if isinstance(repeats, bool) or not isinstance(repeats, int | np.integer) or repeats < 1:
        raise OptionError(f"`repeats` must be a whole number of at least 1, not {repeats!r}")
    chosen, rows = _one_metric(metric, ensemble), read_labelled(ensemble, data, target, weight)

    def loss(columns: list[Column]) -> float:
        value = chosen.compute(ensemble.objective, rows.targets, rows.scores(columns))
        return -value if chosen.higher_is_better else value

    columns = as_codes(rows.columns)
    features = [cuts.feature for cuts in ensemble.forest.cuts]
    read = [*ensemble.scorer.used, *([ensemble.scorer.trend_at] if ensemble.trend else [])]
    used = {place for at in read for place in features[at].places}
    crossed = {place for each in ensemble.forest.crosses.values() for place in each.places}
    read += [at for at, each in enumerate(features) if each.place in crossed and each.encoding is None]
    before, order = loss(columns), _by_content(rows, [columns[at] for at in read])
    changes = {name: np.zeros(repeats) for name in ensemble.feature_names}
    for repeat in range(repeats):
        donors = np.arange(len(columns[0]))
        donors[order] = np.random.default_rng(repeat).permutation(order)
        places = pl.Series(donors, dtype=pl.get_index_type())
        for feature in (each for each in ensemble.features if each.place in used):
            shuffled = feature_series(feature, rows.sources)[places]
            changes[feature.name][repeat] = loss(with_values(ensemble, columns, feature, shuffled)) - before
    table = np.array(list(changes.values()))
    result = pl.DataFrame({"feature": list(changes), "mean": table.mean(axis=1), "std": table.std(axis=1)})
    return result.sort("mean", descending=True, maintain_order=True)


def _one_metric(asked: Any, ensemble: Ensemble) -> Metric:
    """Left out, it is the fit's last, which early stopping follows."""
    asked = check_options({"metric": asked}).get("metric")
    metrics = find_metrics(asked or ensemble.options.get("metric"), ensemble.objective)
    if asked and len(metrics) > 1:
        raise OptionError(
            f"`metric` gives {listing(each.name for each in metrics)}, but importance is by one\n\nChoose one."
        )
    return metrics[-1]


def _by_content(rows: Labelled, columns: list[Column]) -> np.ndarray:
    """The rows that count, in an order that does not depend on the one that they came in."""
    hashes = np.zeros(len(rows), np.uint64)
    for part in chain(rows.targets.arrays().values(), *(read_identities(each, rows.data.rows) for each in columns)):
        for values in np.atleast_2d(part):
            absorb(hashes, values)
    return rows.counted[np.argsort(hashes)]
