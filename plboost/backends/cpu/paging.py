"""Going through an index a page at a time, while the next page is read ahead."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from plboost.backends.cpu.shards import Shards, make_shards, with_room
from plboost.backends.protocol import Tree
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import Page
from plboost.storage.arrays import read_ahead


class PageState(NamedTuple):
    """A page, with what the kernels keep for it. Its shards number rows from its base."""

    page: Page
    shards: Shards
    by_row: np.ndarray  # these two are empty unless trees are grown on it
    packed: np.ndarray
    is_first: bool
    is_last: bool


# What a pass over some of a tree's jobs or nodes will read of a page.
Needs = Callable[[PageState, Tree, np.ndarray], Iterable[np.ndarray]]


class Pages:
    def __init__(self, index: GradientIndex, n_threads: int, is_grown_on: bool) -> None:
        self.packed, self._room = np.empty(index.n_rows if is_grown_on else 0, np.int64), 0
        by_row = index.by_row(n_threads) if is_grown_on else [np.empty(0)] * len(index.pages)
        pieces = zip(index.pages, make_shards(index, n_threads, is_grown_on), by_row, strict=True)
        self.states = [
            PageState(page, shards, rows, self.packed[page.rows], page is index.pages[0], page is index.pages[-1])
            for page, shards, rows in pieces
        ]

    def with_room(self, tree: Tree) -> list[PageState]:
        if self._room < len(tree.nodes):
            self._room = len(tree.nodes)
            self.states = [state._replace(shards=with_room(state.shards, self._room)) for state in self.states]
        return self.states

    def each(self, needs: Needs, tree: Tree, batch: np.ndarray) -> Iterable[PageState]:
        # A single page is usually in memory, and may be so small that a generator would cost more than its rows.
        return self.states if len(self.with_room(tree)) == 1 else self._in_turn(needs, tree, batch)

    def _in_turn(self, needs: Needs, tree: Tree, batch: np.ndarray) -> Iterator[PageState]:
        for state, coming in zip([None, *self.states], [*self.states, None], strict=True):
            for array in needs(coming, tree, batch) if coming else ():
                read_ahead(array)
            if state:
                yield state


def to_build(state: PageState, tree: Tree, jobs: np.ndarray) -> Iterable[np.ndarray]:
    page, is_root = state.page, jobs["built"][0] == 0
    return page.columns, page.starts, page.entries, *(() if is_root else (state.by_row,))


def to_divide(state: PageState, tree: Tree, nodes: np.ndarray) -> Iterable[np.ndarray]:
    """Only the features that these nodes are split on."""
    parents = nodes[tree.nodes["left"][nodes] >= 0]
    lines = np.unique(state.shards.lines[tree.splits["feature"][parents]])
    return [state.page.columns[line] for line in lines[lines >= 0]]
