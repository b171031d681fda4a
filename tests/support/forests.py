"""Random trees on every kind of cut, and rows to send down them."""

import functools

import numpy as np
import polars as pl
import seams

N = 1301
CUTS = [
    seams.number_cuts("a_few", [-1.0, 0.0, 2.5]),
    seams.number_cuts("b_never_used", np.empty(0)),
    seams.number_cuts("c_many", np.arange(800.0)),
    seams.category_cuts("d_few_labels", list("abc")),
    seams.category_cuts("e_many_labels", [str(k) for k in range(300)]),
    seams.number_cuts("f_huge", 2**62 + np.arange(40)),
]


@functools.cache
def rows():
    rng = np.random.default_rng(0)
    columns = [
        rng.choice([-np.inf, -1, -0.0, 1, 2.5, np.inf, np.nan], N),
        np.zeros(N),
        rng.permutation(N) % 803 - 1,
        rng.choice(list("abcz"), N),
        rng.integers(320, size=N).astype(str),
        2**62 + rng.integers(-1, 42, N),
    ]
    frame = pl.DataFrame({cuts.feature.name: values for cuts, values in zip(CUTS, columns, strict=True)})
    frame = frame.select(pl.when(pl.Series(rng.random(N) > 0.1)).then(name) for name in frame.columns)
    return pl.concat([frame[:5], frame[5:1100], frame[1100:]])


def random_tree(n_leaves, rng):
    nodes = [{"value": rng.normal()} for _ in range(2 * n_leaves - 1)]
    leaves = [0]
    for left in range(1, len(nodes), 2):
        node, feature = nodes[leaves.pop(rng.integers(min(len(leaves), 8)))], rng.choice([0, 2, 2, 3, 4, 5])
        n_points = len(CUTS[feature].points)
        node.update(feature=feature, left=left)
        if CUTS[feature].feature.kind == "category":
            node["set"] = np.sort(1 + rng.permutation(n_points)[: rng.integers(1, min(n_points, 100) + 1)])
        else:
            cut = rng.integers(n_points + 1)
            node.update(cut=cut, missing_left=cut == 0 or rng.random() < 0.5)
        leaves += [left, left + 1]
    return nodes
