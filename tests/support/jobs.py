"""A job for every objective, and small tools that the learner's tests share."""

import functools

import numpy as np
import polars as pl

import plboost  # noqa: F401  (adds `.boost` to frames)


def log_cosh(target, raw):
    return np.tanh(raw - target), np.ones_like(raw)


# By name: the options of `fit`, and the columns that are read besides the features.
JOBS = {
    "squared_error": ({"target": "y", "offset": "shift"}, ["shift"]),
    "absolute_error": ({"target": "y", "objective": "absolute_error"}, []),
    "huber": ({"target": "y", "objective": "huber", "huber_slope": 2.0}, []),
    "quantile": ({"target": "y", "objective": "quantile", "quantiles": [0.9, 0.2]}, []),
    "poisson": ({"target": "y", "objective": "poisson", "exposure": "years"}, ["years"]),
    "gamma": ({"target": "y", "objective": "gamma"}, []),
    "tweedie": ({"target": "y", "objective": "tweedie", "tweedie_variance_power": 1.3}, []),
    "binary": ({"target": "y", "class_weight": {True: 2.0}}, []),
    "multiclass": ({"target": "y"}, []),
    "rank": ({"target": "y", "objective": "rank", "group": "query"}, ["query"]),
    "cox": ({"target": "y", "event": "seen"}, ["seen"]),
    "aft": ({"target": "y", "objective": "aft", "event": "seen"}, ["seen"]),
    "several": ({"target": ["y", "other"]}, ["other"]),
    "function": ({"target": "y", "objective": log_cosh}, []),
}
FEATURES = ["a", "b", "c", "d", "kind"]
POLICIES = {
    "depthwise": {"max_depth": 4},
    "lossguide": {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 12},
}
SAMPLING = {"subsample": 0.6, "colsample_bytree": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.8}


@functools.cache
def data(job, n_rows=800, seed=0):
    """The score rises with `a` and falls with `b`, though not everywhere. `a` and `kind` have nulls."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.normal(size=(4, n_rows)).round(1)
    kind, years = rng.integers(0, 5, n_rows), rng.uniform(0.5, 2, n_rows)
    signal = 0.5 * a + 0.4 * np.sin(3 * a) - 0.4 * b + 0.3 * c * d + 0.3 * (kind % 3 - 1)
    noisy, counts = signal + rng.normal(0, 0.5, n_rows), rng.poisson(years * np.exp(signal))
    time = np.exp(rng.normal(0, 0.7, n_rows) + (signal if job == "aft" else -signal))
    end = rng.exponential(4, n_rows)
    targets = {
        "poisson": counts,
        "gamma": rng.gamma(3, np.exp(signal) / 3),
        "tweedie": rng.gamma(2 * counts, 0.5),
        "binary": noisy > 0,
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(noisy, [-0.5, 0.5])],
        "rank": np.digitize(noisy, [0, 0.7, 1.4]),
        **dict.fromkeys(["cox", "aft"], np.minimum(time, end).round(2) + 0.01),
    }
    others = {
        "shift": rng.normal(0, 0.2, n_rows),
        "years": years,
        "query": rng.integers(0, n_rows // 16, n_rows),
        "seen": time < end,
        "other": noisy + c,
    }
    features = {
        "a": pl.Series(a).set(pl.Series(rng.random(n_rows) < 0.1), None),
        "b": b,
        "c": c,
        "d": d,
        "kind": pl.Series(np.array(list("pqrst"))[kind]).set(pl.Series(rng.random(n_rows) < 0.1), None),
    }
    return pl.DataFrame(features | {name: others[name] for name in JOBS[job][1]} | {"y": targets.get(job, noisy)})


def fit(job, frame=None, **options):
    """Eight rounds, unless `n_estimators` is given or None."""
    return (data(job) if frame is None else frame).boost.fit(**JOBS[job][0] | {"n_estimators": 8} | options)


def predicted(model, frame, output="value"):
    """As a NumPy array, with a column per output if there are several."""
    values = model.predict(frame, output)
    return (values.struct.unnest() if values.dtype == pl.Struct else values).to_numpy()


def score(model, frame, metric=None, **options):
    return frame.boost.evaluate(model, metric, **options)["value"].item()


def shuffled(frame, seed=1):
    return frame[np.random.default_rng(seed).permutation(len(frame))]


def weighted(frame, choices=(1, 2, 3)):
    return frame.with_columns(w=np.random.default_rng(2).choice(choices, len(frame)))


def paths(model):
    """For each tree, and each of its leaves, the features on the way there."""
    forest = model._ensemble.forest
    features, left = forest.nodes["feature"].tolist(), forest.left.tolist()

    def below(node, path):
        if features[node] < 0:
            return [path]
        path = (*path, forest.cuts[features[node]].feature.name)
        return below(left[node], path) + below(left[node] + 1, path)

    return [below(root, ()) for root in forest.tree_starts[:-1]]


def root_covers(model):
    forest = model._ensemble.forest
    return forest.nodes["cover"][forest.tree_starts[:-1]]
