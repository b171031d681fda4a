"""What the grower and a backend say to each other.

The grower decides which nodes grow. A backend owns all that has the size of the data (bins, gradients,
scores, the rows of each node, histograms) and does the arithmetic, for a batch of nodes at a time.
Gradients and Hessians are integers, so every sum is exact and all backends must agree to the bit.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numba import int64, uint64

from plboost.metrics.pointwise import RowLoss
from plboost.numerics.hashing import draw
from plboost.runtime.jit import inline
from plboost.runtime.steps import Program

Part = Literal["train", "valid"]

NODE = np.dtype(
    [
        ("grad", "i8"),
        ("hess", "i8"),
        ("count", "i8"),  # rows, over all shards; kept only under `min_child_samples`
        ("size", "i8"),  # picks the sibling to build: its Hessian, unless the backend puts its rows here
        ("lower", "f8"),  # bounds on the step, in integer units
        ("upper", "f8"),
        ("value", "f8"),  # what the node adds to the score if it is a leaf
        ("priority", "f8"),
        ("key", "u8"),  # a hash of the path from the root
        ("parent", "i4"),
        ("left", "i4"),  # -1 without a split; the right child is left + 1
        ("depth", "i4"),
        ("slot", "i4"),  # of its histogram, or -1
        ("batch", "i4"),  # the last that it was part of
        ("number", "i4"),  # its place in the finished tree
        ("is_ready", "?"),  # its children's best splits are known, or not needed
        ("is_partitioned", "?"),
        ("is_kept", "?"),  # its split is part of the finished tree
    ],
    align=True,
)

# Numbers: bins 1 to `bin` go left. Categories: the bins in the node's set go left, and missing never does.
SPLIT = np.dtype(
    [
        ("gain", "f8"),
        ("merit", "f8"),  # what splits are compared by: the gain, and for a lucky cut a multiple of it
        ("left_grad", "i8"),
        ("left_hess", "i8"),
        ("left_count", "i8"),
        ("feature", "i4"),  # -1 if no split is worth making
        ("bin", "i4"),
        ("is_set", "?"),
        ("missing_left", "?"),
    ],
    align=True,
)

# The regularisation of one tree, in its integer units.
SPLIT_PARAMS = np.dtype(
    [
        *((name, "f8") for name in ("l2", "l1", "min_gain")),
        ("category_cost", "f8"),  # comes off a gain for each of the node's categories beyond two
        ("luck", "f8"),  # if above 1, the factor on one of each feature's valid cuts: see `lucky_cut`
        *((name, "i8") for name in ("min_hess", "min_count")),
    ]
)

# Build the histogram of one node. If `derived` is not negative, that node is its sibling and holds their
# parent's histogram, from which the built one is to be subtracted. If it is `FLEETING`, the histogram will be
# searched and then dropped, so it needs only the features that are `allowed`.
FLEETING = -2
JOB = np.dtype([("built", "i4"), ("derived", "i4")])
MOST_JOBS = 1024  # in a batch
SQUARE_SHIFT = 16
BUCKETS = 4  # projections of the gradients that a shared tree is split on
_FIRST_SALT = 16  # the lower ones make the keys of children and of column samples


class Tree(NamedTuple):
    """The tree that is being grown. It may have nodes that were tried ahead of time and are not kept."""

    nodes: np.ndarray
    splits: np.ndarray  # each node's best
    sets: np.ndarray  # (nodes, words) uint64: a bit for each bin of a category feature
    params: np.ndarray  # one SPLIT_PARAMS


class SplitConstraints(NamedTuple):
    """Which splits may be chosen. While a tree grows, only the content of `allowed` changes.

    Interaction constraints are groups of features. The backend keeps for each node a bit for each group that
    holds all the features on its path, and the node may use the features of those groups. Narrowing the
    features alone would be wrong: with {a, b}, {b, c} and {a, c}, any two may meet, but not all three.
    """

    features: np.ndarray  # those that this tree may use, ascending; only theirs are in the histograms
    allowed: np.ndarray  # (2 * jobs, features): sampled for each job's built and derived node; no rows if all are
    monotone: np.ndarray  # per feature: -1, 0 or 1
    group_starts: np.ndarray  # feature `f` is in `groups[group_starts[f] : group_starts[f + 1]]`
    groups: np.ndarray
    group_words: int  # the 64-bit words in a node's bit field; 0 without constraints


class Totals(NamedTuple):
    """Of the rows that a tree is grown on."""

    grad: int
    hess: int
    rows: int


class Magnitudes(NamedTuple):
    """Of the gradients and of the Hessians: the sum of the integers, and the largest before scaling."""

    sums: tuple[int, int]
    maxima: tuple[float, float]
    squares: int  # the sum of the integer gradients' squares, each shifted right by SQUARE_SHIFT

    @property
    def chance_gain(self) -> float:
        """What a split that is blind to the target gains on average, in integer units."""
        return (self.squares << SQUARE_SHIFT) / max(self.sums[1], 1)


class Sample(NamedTuple):
    """Which rows a tree is grown on. A row is drawn by a hash of its own key and this one.

    With no `threshold`, its chance is `rate`. Otherwise its chance is its magnitude over the threshold, if
    that is below 1, and its gradient and Hessian are divided by the chance. A row's magnitude is the next
    integer above the length of (gradient, `balance` * Hessian).
    """

    key: int
    rate: float
    balance: float = 0.0
    threshold: float = 0.0


class Programs(NamedTuple):
    """A backend's methods in a form that a kernel can call, with the length of a batch and the output."""

    search: Program  # `build_histograms` and `find_splits`
    partition: Program
    add_tree: Program
    gains_by_batches: bool = True  # or else a node at a time is as quick, and none need be split in vain
    few_rows: int = -1  # a node of so few keeps no histogram: building both of its children's is quicker


class Projection(NamedTuple):
    """A bucket's gradient is the sum of its outputs', each times its sign. Its Hessian is the sum of theirs.

    Floats are added in the order of the outputs. The first `min(outputs, BUCKETS)` buckets all have one.
    """

    buckets: np.ndarray  # per output
    signs: np.ndarray


class Backend(Protocol):
    def lanes(self, most: int) -> Sequence["Backend"]:
        """Backends of one thread each, in which different outputs' trees grow at once. None if that would not pay.

        They share this one's scores, and what its `start_round` computes.
        """

    def scores(self, part: Part) -> np.ndarray:
        """The raw scores, (outputs, rows). The caller must not change them."""

    def metric(self, part: Part, loss: RowLoss) -> float | None:
        """To the bit what metrics/pointwise.py gives for the scores, or None to leave it to that code."""

    def start_round(self, given: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        """Do what the gradients of all outputs share, before any of their scores changes.

        `given` are the (outputs, rows) gradients and Hessians of an objective that the host computes.
        """

    def quantize(self, output: int, grad_scale: float, hess_scale: float) -> Magnitudes:
        """Compute one output's weighted gradients and Hessians, scale them and round them to integers."""

    def measure(self, balance: float, threshold: float) -> tuple[int, int]:
        """The sum of the rows' magnitudes that are below a threshold, and the number of the others."""

    def start_tree(self, sample: Sample | None = None) -> Totals:
        """Put the rows, or a sample of them, in the root."""

    def programs(
        self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray, parents: np.ndarray, kept: np.ndarray
    ) -> Programs | None:
        """For a tree whose batches will be the first so many of these. None if the methods must be called."""

    def build_histograms(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
        """Fill the slot of each job's built node."""

    def read_histograms(self, slots: np.ndarray) -> np.ndarray:
        """(slots, bins, 2 or 3): gradients, Hessians and any counts. The next call may overwrite this copy."""

    def write_histograms(self, slots: np.ndarray, histograms: np.ndarray) -> None:
        """Put others in their place, between `build_histograms` and `find_splits`."""

    def find_splits(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
        """After `build_histograms` of the same jobs: subtract, then write the best split of each job's nodes.

        Equal merits go to the first feature, then to missing values on the left, then to the lowest bin.
        """

    def partition(self, tree: Tree, parents: np.ndarray) -> None:
        """Divide each parent's rows between its children."""

    def add_tree(self, tree: Tree, kept: np.ndarray, output: int) -> None:
        """Add the leaves' values to the scores of all rows. `kept` lists the nodes, parents first."""

    def find_leaves(self, tree: Tree, kept: np.ndarray) -> np.ndarray:
        """In place of `add_tree`, when leaves are to be refitted: each training row's leaf, by its number."""

    def add_leaves(self, values: np.ndarray, output: int) -> None:
        """After `find_leaves`, add to the scores of all rows the values of their leaves."""


class SharedBackend(Backend, Protocol):
    """Grows trees that all outputs share. Its histograms are (slots, bins, 2 or 3, BUCKETS).

    `quantize` ignores its output, and rounds all buckets at one scale. To the grower, and to row sampling, a row's
    Hessian is the sum of its buckets', and its magnitude that of theirs. The gradients of nodes and splits are 0.

    A split gains the sum of what it gains in each bucket, but nothing in one where it breaks a monotone constraint.
    Bounds on the steps are left to the leaves. Only a cut that follows a bin with rows can be lucky. Categories
    are sorted by each bucket in turn, and of equal merits the first bucket's wins.
    """

    def project(self, projection: Projection) -> None:
        """Say what `quantize` is to compute from now on."""

    def largest_derivatives(self) -> np.ndarray:
        """After `quantize`: the (outputs, 2) largest magnitudes of the unweighted gradients and Hessians."""

    def sum_leaves(self, tree: Tree, kept: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """In place of `add_tree`: the (outputs, nodes, 2) sums of the gradients and Hessians in each leaf.

        They are of all rows, drawn or not, and are rounded as `quantize` rounds, at these (outputs, 2) scales.
        """

    def add_vectors(self, values: np.ndarray) -> None:
        """After `sum_leaves` or `find_leaves`, add the (outputs, nodes) values of their leaves to all scores."""


def extended(array: np.ndarray, length: int) -> np.ndarray:
    """What is kept per node, with room for more nodes."""
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


@inline
def best_step(grad: float, hess: float, params: Any, lower: float, upper: float) -> float:
    """The step that minimises a node's regularised loss, within bounds. Only an empty sample has no Hessian."""
    shrunk = grad - min(max(grad, -params.l1), params.l1)
    return min(max(-shrunk / max(hess + params.l2, 1.0), lower), upper)


@inline
def lucky_cut(node: Any, feature: int, n_valid: int) -> int:
    """Which of a feature's valid cuts is favoured in a node."""
    return int64(draw(node.key, uint64(feature + _FIRST_SALT)) * n_valid)


@inline
def can_split(node: Any, params: Any) -> bool:
    return node.hess >= 2 * params.min_hess and node.count >= 2 * params.min_count
