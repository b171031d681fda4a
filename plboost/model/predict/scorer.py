"""Scoring columns with a forest, on as many threads as are worth starting."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from plboost.data.column import Column
from plboost.index.binning import Binner, Readers
from plboost.model.editing import of_output
from plboost.model.forest import Forest
from plboost.model.predict.bitvector import LANES, BitVectorPredictor
from plboost.model.predict.vectors import VectorPredictor
from plboost.model.predict.walk import TreeWalker
from plboost.model.trend import Trend
from plboost.runtime.cached import cached_property
from plboost.runtime.resources import default_threads
from plboost.runtime.threads import parallel_map

_LEAST_WORK = 75_000_000  # rows times nodes that pay for a thread: about half a millisecond
_PART = 16  # times that much work in each of a thread's parts
_MOST_PARTS = 8  # per thread: with several, threads end together
_MOST_WORK = 2_000_000_000  # in one kernel call, during which Ctrl-C is not heard
_MOST_ROWS = 65536  # in one call, so that the link finds its scores in the cache
_FEWEST_CODED = 32768  # rows, for threads to share the coding of texts
_MOST_SCORES = 1 << 21  # in a block

_running: list[None] = []  # an entry per call: Polars runs many at once, and they share the cores


class Scorer:
    """Holds nothing that a call changes, so any number of threads can use it at once."""

    def __init__(self, forest: Forest, base_scores: np.ndarray, trend: Trend | None = None) -> None:
        self.forest, self.base_scores, self.trend = forest, base_scores, trend
        # The trend's feature, among all and among the plain ones.
        self.trend_at, self.trend_plain = (
            [each.feature.key for each in cuts].index((trend.feature, "")) if trend else -1
            for cuts in (forest.cuts, forest.plain)
        )
        self.used = np.flatnonzero(np.bincount(forest.nodes["feature"] + 1)[1:])
        self._binner = Binner([forest.cuts[feature] for feature in self.used])

    @cached_property
    def walk(self) -> TreeWalker:
        return TreeWalker(self.forest, self.used)

    @cached_property
    def _fastest(self) -> VectorPredictor | BitVectorPredictor | TreeWalker:
        if len(self.forest.shared):
            return VectorPredictor(self.forest, self.used)
        if BitVectorPredictor.suits(self.forest, self.used):
            return BitVectorPredictor(self.forest, self.used)
        return self.walk

    def scores(
        self,
        columns: Sequence[Column],
        offsets: np.ndarray | None = None,
        link: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """The (outputs, rows) scores of one matched column per feature."""
        method, scores = self._fastest, np.empty((len(self.base_scores), len(columns[0])))

        def score(readers: Readers, start: int, stop: int) -> None:
            scores[:, start:stop] = self.base_scores[:, None] + (0.0 if offsets is None else offsets[start:stop])
            if self.trend:
                scores[:, start:stop] += self.trend.scores(columns[self.trend_at].slice(start, stop - start))
            method.add_scores(readers, start, stop, scores)
            if link:
                scores[:, start:stop] = link(scores[:, start:stop])

        self.in_parts(score, columns)
        return scores

    def blocks(
        self, columns: Sequence[Column], offsets: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows with their `scores`, for a caller that keeps less than a score per output."""
        n_rows, step = len(columns[0]), max(LANES, _MOST_SCORES // len(self.base_scores))
        for start in range(0, max(1, n_rows), step):
            rows = slice(start, start + step)
            own = columns if n_rows <= step else [column.slice(start, step) for column in columns]
            yield rows, self.scores(own, None if offsets is None else offsets[rows])

    def of_each_output(self) -> Iterator["Scorer"]:
        for output, base in enumerate(self.base_scores):
            trend = self.trend and replace(self.trend, slopes=self.trend.slopes[output : output + 1])
            yield Scorer(of_output(self.forest, output, len(self.base_scores)), np.array([base]), trend)

    def leaves(self, columns: Sequence[Column]) -> np.ndarray:
        """The (rows, trees) leaves, each as its node's number in its tree. The trees are those that are shown."""
        leaves = self.stored_leaves(columns)
        return leaves.repeat(self.forest.copies, axis=1) if len(self.forest.shared) else leaves

    def stored_leaves(self, columns: Sequence[Column]) -> np.ndarray:
        walk, leaves = self.walk, np.empty((len(columns[0]), self.forest.n_trees), np.int32)
        self.in_parts(partial(walk.find_leaves, leaves=leaves), columns)
        return leaves

    def bind(self, columns: Sequence[Column], n_threads: int = 1) -> tuple[Readers, object]:
        """As `Binner.bind`, of the features that are used."""
        return self._binner.bind([columns[feature] for feature in self.used.tolist()], n_threads)

    def in_parts(
        self, work: Callable[[Readers, int, int], None], columns: Sequence[Column], extra_cost: int = 0
    ) -> None:
        n_rows, cost = (
            len(columns[0]),
            len(self.forest.nodes)
            + 4 * self.forest.n_shown * bool(len(self.forest.shared))
            + 100 * len(self.used)
            + extra_cost,
        )
        worthwhile = n_rows * cost // _LEAST_WORK
        with fair_threads(worthwhile) as n_threads:
            readers, _owners = self.bind(columns, n_threads if n_rows >= _FEWEST_CODED else 1)
            n_parts = n_threads * min(1 + worthwhile // (_PART * n_threads), _MOST_PARTS) if n_threads > 1 else 1
            step = (min(n_rows // n_parts, _MOST_ROWS, _MOST_WORK // cost) // LANES + 1) * LANES
            parallel_map(lambda at: work(readers, at, min(at + step, n_rows)), range(0, n_rows, step), n_threads)


@contextmanager
def fair_threads(most: int) -> Iterator[int]:
    """A call's share of the cores, beside the others that are under way."""
    _running.append(None)
    try:
        yield max(1, min(most, default_threads() // len(_running))) if most > 1 else 1
    finally:
        _running.pop()
