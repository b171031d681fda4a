"""What the kernels must compute, written as plainly as possible. Nothing here imports plboost."""

import bisect
import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np


def is_missing(value):
    return value is None or value != value


def bin_ends(values, weights, n_bins):
    """For each cut, how many distinct values lie below it."""
    distinct, ranks = np.unique(values, return_inverse=True)
    if len(distinct) <= n_bins:
        return list(range(1, len(distinct)))
    copies, heavy, inner = sorted(np.repeat(ranks, weights).tolist()), set(), set(range(1, len(distinct)))
    while True:
        edges = {rank + side for rank in heavy for side in (0, 1)} & inner
        light, parts = [rank for rank in copies if rank not in heavy], n_bins - len(edges)
        quantiles = Counter(light[math.ceil(k * len(light) / parts) - 1] for k in range(1, parts) if light)
        if not (repeated := {rank for rank, count in quantiles.items() if count > 1}):
            return sorted(edges | ({rank + 1 for rank in quantiles} & inner))
        heavy |= repeated


def bins(cuts, values, tick=1):
    """The bins of Python values. Python compares any integer with any float exactly."""
    if cuts.feature.kind == "category":
        numbers = {cuts.feature.categories[at]: number for number, at in enumerate(cuts.points, start=1)}
        return [numbers.get(value, 0) for value in values]
    points = [point * cuts.feature.tick for point in cuts.points.tolist()]
    return [0 if is_missing(value) else 1 + bisect.bisect_left(points, value * tick) for value in values]


def derivatives(objective, target, scores, output):
    if objective == "squared_error":
        return scores[0] - target, np.ones(len(target))
    if objective == "binary":
        p = 1 / (1 + np.exp(-scores[0]))
        return p - target, p * (1 - p)
    p = np.exp(scores[output]) / np.exp(scores).sum(axis=0)
    return p - (target == output), 2 * p * (1 - p)


def as_integers(grad, hess, weights, are_counts, factors):
    """A (gradient, Hessian, 1) per row. A count multiplies after the rounding, any other weight before it."""
    before, after = (1, 1) if weights is None else (1, weights) if are_counts else (weights, 1)
    grad, hess = np.rint(grad * before * factors[0]), np.maximum(np.rint(hess * before * factors[1]), 1)
    return np.stack([grad * after, hess * after, np.ones(len(grad))], axis=1).astype(np.int64)


def histogram(column, triples, n_bins=0):
    sums = np.zeros((n_bins or int(column.max()) + 1, 3), np.int64)
    np.add.at(sums, column, triples)
    return sums


@dataclass
class Split:
    gain: float = 0.0
    feature: int = -1
    bin: int = 0
    missing_left: bool = False
    members: list[int] = field(default_factory=list)
    merit: float = 0.0

    def goes_left(self, columns):
        column = columns[self.feature]
        if self.members:
            return np.isin(column, self.members)
        return np.where(column == 0, self.missing_left, column <= self.bin)


@dataclass
class Node:
    rows: np.ndarray
    depth: int
    value: float
    cover: float
    best: Split
    key: int
    left: int = -1


def mix(state, word):
    x = ((state ^ word) + 0x9E3779B97F4A7C15 + (state << 7)) % 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ x >> shift) * factor % 2**64
    return x ^ x >> 31


class Grower:
    """One node at a time, each histogram from its own rows, and every cut tried."""

    def __init__(self, columns, is_categorical, triples, factors, options):
        self.columns, self.is_categorical, self.triples, self.options = columns, is_categorical, triples, options
        self.units = np.array([*factors, 1.0])
        squares = float((triples[:, 0] ** 2 >> 16).sum()) * 2**16 / factors[0] ** 2  # of rows with no counts
        self.category_cost = options["label_penalty"] * squares / (triples[:, 1].sum() / factors[1])

    def grow(self):
        """The nodes in the order of their making."""
        nodes = [self.node(np.arange(len(self.triples)), 0, 0)]
        for _ in range((self.options["max_leaves"] or len(self.triples)) - 1):
            leaves = [node for node in nodes if node.left < 0 and node.best.feature >= 0]
            if not leaves:
                break
            is_best_first = self.options["grow_policy"] == "lossguide"
            parent = max(leaves, key=lambda node: node.best.gain if is_best_first else -node.depth)
            parent.left, left = len(nodes), parent.best.goes_left(self.columns)[parent.rows]
            for number, side in enumerate((left, ~left), start=1):
                nodes.append(self.node(parent.rows[side], parent.depth + 1, mix(parent.key, number)))
        return nodes

    def node(self, rows, depth, key):
        triples, best = self.triples[rows], Split()
        total = triples.sum(axis=0) / self.units
        if depth < (self.options["max_depth"] or math.inf):
            for feature, column in enumerate(self.columns):
                search = self.split_labels if self.is_categorical[feature] else self.split_numbers
                sums = histogram(column[rows], triples, max(3, int(column.max()) + 1)) / self.units
                split = search(feature, sums, total, (mix(key, feature + 16) >> 11) / 2**53)
                best = split if split.merit > best.merit else best
        return Node(rows, depth, self.options["learning_rate"] * self.step(total), total[1], best, key)

    def step(self, sums):
        grad, hess, limit = sums[..., 0], sums[..., 1], self.options["max_delta_step"] or math.inf
        shrunk = np.sign(grad) * np.maximum(abs(grad) - self.options["reg_alpha"], 0)
        return np.clip(-shrunk / np.maximum(hess + self.options["reg_lambda"], 1e-100), -limit, limit)

    def saving(self, sums):
        grad, hess, step = sums[..., 0], sums[..., 1], self.step(sums)
        penalty = self.options["reg_alpha"] * abs(step) + self.options["reg_lambda"] * step**2 / 2
        return -2 * (grad * step + hess * step**2 / 2 + penalty)

    def gains(self, left, total, draw, cost=0.0):
        """Of each left child, or 0 where the split is not allowed; and the same with the lucky cut favoured."""
        right, own = total - left, self.saving(total)
        gains, smaller = self.saving(left) + self.saving(right) - own - cost, np.minimum(left, right)
        is_valid = smaller[:, 1] >= self.options["min_child_weight"]
        is_valid &= smaller[:, 2] >= max(1, self.options["min_child_samples"])
        gains = np.where(is_valid & (gains >= self.options["min_split_loss"]) & (gains > 1e-12 * own), gains, 0)
        is_lucky = is_valid & (is_valid.cumsum() - 1 == int(draw * is_valid.sum()))
        return gains, gains * (1 + is_lucky * self.options["split_noise"])

    def split_numbers(self, feature, sums, total, draw):
        with_missing = sums[:-1].cumsum(axis=0)
        lefts = np.concatenate([with_missing, with_missing - sums[0]])
        gains, merits = np.hstack([self.gains(half, total, draw) for half in np.split(lefts, 2)])
        at = merits.argmax()
        if not gains[at]:
            return Split()
        missing_right, low = divmod(at, len(with_missing))
        gap = np.flatnonzero([*sums[low + 1 : -1, 2], 1])[0]  # the cut goes in the middle of the empty bins
        missing_left = not missing_right if sums[0, 2] else 2 * lefts[at, 1] >= total[1]
        cut = low + gap // 2 if sums[1 : low + 1, 2].any() else 0
        return Split(gains[at], feature, cut, missing_left, merit=merits[at])

    def split_labels(self, feature, sums, total, draw):
        seen = np.flatnonzero(sums[:, 2])
        order = seen[np.argsort(sums[seen, 0] / (sums[seen, 1] + self.options["reg_lambda"]), kind="stable")]
        lefts = sums[order].cumsum(axis=0)
        gains, merits = self.gains(lefts, total, draw, self.category_cost * (len(seen) - 2))
        at = merits.argmax()
        left, right = order[: at + 1], order[at + 1 :]
        if 0 in left if 0 in seen else 2 * lefts[at, 1] > total[1]:
            left = right  # the right child has the missing values, or else is the heavier
        return Split(gains[at], feature, members=sorted(left.tolist()), merit=merits[at])


def tree_values(nodes, columns):
    """What a tree of `Grower.grow` adds to each row."""
    at = np.zeros(columns.shape[1], int)
    for number, node in enumerate(nodes):
        if node.left >= 0:
            at = np.where(at == number, node.left + ~node.best.goes_left(columns), at)
    return np.array([node.value for node in nodes])[at]


def forest_leaves(forest, frame):
    """The (rows, trees) leaves, by comparing each row's own values with the thresholds and the labels."""
    nodes = [dict(zip(forest.nodes.dtype.names, node, strict=True)) for node in forest.nodes.tolist()]

    def goes_left(node, row):
        cuts, cut = forest.cuts[node["feature"]], node["cut"]
        value = row[cuts.feature.name]
        if is_missing(value):
            return node["missing_left"]
        if cuts.feature.kind == "category":
            members = forest.set_bins[forest.set_starts[cut] : forest.set_starts[cut + 1]]
            return value in [cuts.feature.categories[at] for at in cuts.points[members - 1].tolist()]
        return cut > 0 and value <= cuts.points[cut - 1].item()

    def descend(root, row):
        at = 0
        while (node := nodes[root + at])["feature"] >= 0:
            at = node["left"] + (not goes_left(node, row))
        return at

    roots = forest.tree_starts[:-1].tolist()
    return np.array([[descend(root, row) for root in roots] for row in frame.iter_rows(named=True)])


def forest_scores(forest, leaves, base_scores):
    scores = np.repeat(base_scores[:, None], len(leaves), axis=1)
    for tree, root in enumerate(forest.tree_starts[:-1]):
        scores[tree % len(scores)] += forest.nodes["value"][root + leaves[:, tree]]
    return scores
