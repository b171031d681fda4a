"""The trees of a model, in flat arrays."""

from dataclasses import dataclass, field

import numpy as np

from plboost.data.column import Place
from plboost.data.encoding import Cross
from plboost.data.schema import Cuts
from plboost.runtime.cached import cached_property

# Packed and little-endian: this is also the layout in the file.
NODE = np.dtype(
    [
        ("value", "<f8"),  # what the node adds to the raw score if it is a leaf
        ("gain", "<f8"),
        ("cover", "<f8"),  # the sum of its training rows' Hessians
        ("feature", "<i4"),  # -1 at a leaf
        ("left", "<i4"),  # counted from the tree's root, and after the node itself; the right child follows
        ("cut", "<i4"),  # numbers: bins 1 to `cut` go left; categories: the number of the set that goes left
        ("missing_left", "u1"),  # never for categories
    ]
)


@dataclass(frozen=True)
class Forest:
    """A round is a tree for each output in turn, or else one *shared* tree, with a vector in each leaf.

    Callers are *shown* a shared tree once per output. Its nodes' values are 0, and their gains and covers are those
    of each copy.
    """

    cuts: list[Cuts]  # in name order, with only the points and encodings that some split uses
    nodes: np.ndarray
    tree_starts: np.ndarray  # of each tree's nodes, and the end of the last
    set_starts: np.ndarray  # likewise of each set's bins
    set_bins: np.ndarray
    shared: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # the numbers of those trees
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))  # (their leaves, outputs)

    @property
    def n_trees(self) -> int:
        return len(self.tree_starts) - 1

    @cached_property
    def is_shared(self) -> np.ndarray:
        """For each tree."""
        return np.bincount(self.shared, minlength=self.n_trees) > 0

    @cached_property
    def copies(self) -> np.ndarray:
        """How often each tree is shown."""
        return np.where(self.is_shared, self.vectors.shape[1], 1)

    @cached_property
    def shown_starts(self) -> np.ndarray:
        """The number that each tree is first shown by, and then how many are shown."""
        return np.append(0, self.copies.cumsum())

    @property
    def n_shown(self) -> int:
        return self.n_trees + len(self.shared) * (self.vectors.shape[1] - 1)

    @cached_property
    def has_vector(self) -> np.ndarray:
        """Which nodes are leaves of shared trees. Their vectors are in this order."""
        return np.repeat(self.is_shared, np.diff(self.tree_starts)) & (self.nodes["feature"] < 0)

    @cached_property
    def n_bins(self) -> np.ndarray:
        return np.array([cuts.n_bins for cuts in self.cuts])

    @cached_property
    def plain(self) -> list[Cuts]:
        """Those of the user's features, without their encodings."""
        return [cuts for cuts in self.cuts if cuts.feature.encoding is None]

    @cached_property
    def positions(self) -> dict[Place, int]:
        """In `plain`."""
        return {cuts.feature.place: at for at, cuts in enumerate(self.plain)}

    @cached_property
    def origins(self) -> np.ndarray:
        """For each feature, the position in `plain` of the one that it is or comes from. Then -1, for leaves."""
        return np.append(np.cumsum([cuts.feature.encoding is None for cuts in self.cuts]) - 1, -1)

    @cached_property
    def crosses(self) -> dict[int, Cross]:
        """By feature."""
        encodings = enumerate(cuts.feature.encoding for cuts in self.cuts)
        return {at: each for at, each in encodings if isinstance(each, Cross)}

    @cached_property
    def players(self) -> np.ndarray:
        """As `origins`, but each cross has a number of its own, after those of the plain features."""
        players = self.origins.copy()
        players[list(self.crosses)] = len(self.plain) + np.arange(len(self.crosses))
        return players

    @cached_property
    def are_categorical(self) -> np.ndarray:
        """For each feature. Then False, for leaves."""
        return np.array([cuts.feature.kind == "category" for cuts in self.cuts] + [False])

    @cached_property
    def is_set(self) -> np.ndarray:
        """Which nodes split on categories. Their sets are numbered in this order."""
        return self.are_categorical[self.nodes["feature"]]

    @cached_property
    def left(self) -> np.ndarray:
        """Each node's left child, counted from the start of the forest; meaningless at a leaf."""
        return self.nodes["left"] + np.repeat(self.tree_starts[:-1], np.diff(self.tree_starts))

    def set_members(self) -> tuple[np.ndarray, np.ndarray]:
        """All pairs of a set and one of its bins."""
        return np.repeat(np.arange(len(self.set_starts) - 1), np.diff(self.set_starts)), self.set_bins
