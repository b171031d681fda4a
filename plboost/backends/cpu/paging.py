"""Going through an index a page at a time, while the next page is read ahead."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from plboost.backends.cpu.shards import Shards, make_shards, with_room
from plboost.backends.protocol import Tree
from plboost.index.gradient_index import GradientIndex
from plboost.runtime.storage import read_ahead


class Pages:
    """Each page has shards of its own, which number rows from its base."""

    def __init__(self, index: GradientIndex, n_threads: int, is_grown_on: bool) -> None:
        self.index, self.shards = index, make_shards(index, n_threads, is_grown_on)

    def each(self, tree: Tree, needs: Callable[[int], Iterable[np.ndarray]]) -> Iterator[tuple[int, Shards]]:
        """The pages' numbers and shards. `needs` gives what will be read of the page of some number."""
        if self.shards[0].spans.shape[1] < len(tree.nodes):
            self.shards = [with_room(shards, len(tree.nodes)) for shards in self.shards]
        if len(self.shards) > 1:  # a single page is usually in memory
            _read_ahead(needs(0))
        for number, shards in enumerate(self.shards):
            if number + 1 < len(self.shards):
                _read_ahead(needs(number + 1))
            yield number, shards

    def to_divide(self, tree: Tree, nodes: np.ndarray) -> Iterator[tuple[int, Shards]]:
        """The same for a pass that reads only the features that these nodes are split on."""

        def columns(number: int) -> list[np.ndarray]:
            shards, parents = self.shards[number], nodes[tree.nodes["left"][nodes] >= 0]
            lines = np.unique(shards.lines[tree.splits["feature"][parents]])
            return [shards.columns[line] for line in lines[lines >= 0]]

        return self.each(tree, columns)


def _read_ahead(arrays: Iterable[np.ndarray]) -> None:
    for array in arrays:
        read_ahead(array)
