"""Dividing rows into parts by their content: in the same way for any order, and on any number of machines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.numerics.hashing import absorb, digest, separate_duplicates
from plboost.runtime.cached import cached_method
from plboost.training.splitting.ranks import apportion, count_each, ordered_keys

_VALUE_BANDS, _WEIGHT_BANDS, _FEWEST_IN_BAND = 32, 8, 32
_MOST_BANDED = 2**20  # rows; chance alone balances more of them
_BUNDLE_BITS, _FEW_GROUPS = 12, 1024
_LAST_KEY, _WHOLE = 2**64 - 1, 2**20


@dataclass
class Splitter:
    """What decides the parts of this machine's rows."""

    comm: Communicator
    labels: np.ndarray  # the number of the class or event, or 0
    values: np.ndarray | None  # a target that is not a class
    weights: np.ndarray | None
    hashes: Callable[[], np.ndarray]
    ties: Sequence[np.ndarray] = ()  # tell apart rows that have the same hash
    groups: np.ndarray | None = None  # equal for rows that stay together
    times: np.ndarray | None = None  # equal within a group
    groups_are_queries: bool = False

    @cached_method
    def global_count(self) -> int:
        return self.comm.global_sum(len(self.labels))

    def kfold(self, n_folds: int, seed: int) -> np.ndarray:
        """Each row's fold, whatever its time. One is empty only if there are fewer rows or groups than folds."""
        strata, sizes = self._strata()
        if self.groups is not None:
            return self._share_groups(strata, sizes, np.ones(n_folds), digest("folds", seed))
        # As if the rows, stratum after stratum, were dealt in turn.
        dealt = (np.cumsum(sizes)[:, None] + np.arange(n_folds)[::-1]) // n_folds
        return apportion(self._keys(digest("folds", seed)), strata, np.diff(dealt, axis=0, prepend=0), self.comm)

    def hold_out(self, fraction: float, seed: int) -> np.ndarray:
        """A mask of about that fraction of the rows. Unless time decides, each class keeps a row to train on."""
        shares = np.array([1 - fraction, fraction])
        if self.times is not None:
            return self.periods(shares) == 1
        if self.groups_are_queries:
            queries, numbers = self._queries()
            return queries.hold_out(fraction, seed)[numbers]
        strata, sizes = self._strata()
        if self.groups is not None:
            return self._share_groups(strata, sizes, shares, digest("holdout", seed), keeps_labels=True) == 1
        held = np.diff(np.rint(np.cumsum(sizes) * fraction).astype(np.int64), prepend=0).reshape(sizes.shape)
        lost = np.flatnonzero((held == sizes).all(axis=1) & sizes.any(axis=1))
        held[lost, held[lost].argmax(axis=1)] -= 1
        quotas = np.column_stack([held.ravel(), (sizes - held).ravel()])
        return apportion(self._keys(digest("holdout", seed)), strata, quotas, self.comm) == 0

    def periods(self, shares: np.ndarray) -> np.ndarray:
        """Each row's period, in order of time. None is empty; if times are too few for that, all rows get 0."""
        assert self.times is not None
        keys, comm = ordered_keys(self.times), self.comm

        def least(among: np.ndarray | bool) -> int:
            return min(comm.allgather(int(keys.min(where=among, initial=_LAST_KEY))))

        def greatest(among: np.ndarray | bool) -> int:
            return max(comm.allgather(int(keys.max(where=among, initial=0))))

        keys -= least(True)
        keys <<= 64 - max(greatest(True).bit_length(), 1)  # so that the leading bits tell most times apart
        periods = self._by_rank(keys, shares)
        # A time that many rows share can swallow a period. Its start then moves on, or back if it cannot.
        starts, limit = [0], greatest(True)
        for period in range(1, len(shares)):
            starts.append(least((periods >= period) & (keys > starts[-1])))
        for period in range(len(shares) - 1, 0, -1):
            starts[period] = min(starts[period], limit)
            limit = greatest(keys < starts[period])
        periods[:] = 0
        for start in starts[1:] if starts[1] else ():
            periods += keys >= start
        return periods

    def _queries(self) -> tuple["Splitter", np.ndarray]:
        """The queries as if they were rows, since a metric counts each once, and each row's number among them."""
        assert self.groups is not None
        distinct, numbers = np.unique(self.groups, return_inverse=True)
        hashes = np.zeros(len(distinct), np.uint64)
        absorb(hashes, distinct)
        return Splitter(self.comm, np.zeros(len(hashes), bool), None, None, hashes.copy), numbers

    def _keys(self, salt: int) -> np.ndarray:
        hashes = self.hashes()
        absorb(hashes, salt)
        return separate_duplicates(hashes, self.ties, self.comm)

    def _by_rank(self, keys: np.ndarray, shares: np.ndarray) -> np.ndarray:
        ends = np.cumsum(shares)
        quotas = np.diff(np.rint(ends / ends[-1] * self.global_count()).astype(np.int64), prepend=0)
        return apportion(keys, None, quotas[None], self.comm)

    def _strata(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's stratum, and their (labels, bands) sizes. Bands are by the rank of the target and weight."""
        comm, strata, n_bands = self.comm, self.labels, 1
        n_labels = max(comm.allgather(int(strata.max(initial=0)))) + 1
        for values, most in ((self.values, _VALUE_BANDS), (self.weights, _WEIGHT_BANDS)):
            count = min(most, self.global_count() // _FEWEST_IN_BAND)
            if values is not None and count > 1 and self.global_count() <= _MOST_BANDED:
                strata = strata.astype(np.uint32) * count + self._by_rank(ordered_keys(values), np.ones(count))
                n_bands *= count
        return strata, count_each(strata, n_labels * n_bands, comm).reshape(n_labels, n_bands)

    def _share_groups(
        self, strata: np.ndarray, sizes: np.ndarray, shares: np.ndarray, salt: int, keeps_labels: bool = False
    ) -> np.ndarray:
        bundles, n_bundles = self._bundles(salt)
        cells = bundles.astype(np.min_scalar_type(-n_bundles * sizes.size - 1)) * sizes.size
        np.add(cells, strata, out=cells, casting="unsafe")
        counts = count_each(cells, n_bundles * sizes.size, self.comm).reshape(n_bundles, *sizes.shape)
        return _balance(counts, shares, keeps_labels)[bundles]

    def _bundles(self, salt: int) -> tuple[np.ndarray, int]:
        """Each row's bundle, and their number. A bundle is one group if they are few, and else many by chance."""
        assert self.groups is not None
        keys = np.full(len(self.groups), salt, np.uint64)
        absorb(keys, self.groups)
        bundles = np.right_shift(keys, 64 - _BUNDLE_BITS, out=np.empty(len(keys), np.uint16), casting="unsafe")
        if np.count_nonzero(count_each(bundles, 1 << _BUNDLE_BITS, self.comm)) > _FEW_GROUPS:
            return bundles, 1 << _BUNDLE_BITS
        return number_distinct(keys, self.comm)


def number_distinct(keys: np.ndarray, comm: Communicator) -> tuple[np.ndarray, int]:
    """Each key's place among the distinct ones of all machines, which must be few, and their number."""
    distinct = np.unique(np.concatenate(comm.allgather(np.unique(keys))))
    return distinct.searchsorted(keys).astype(np.min_scalar_type(len(distinct))), len(distinct)


def _balance(counts: np.ndarray, shares: np.ndarray, keeps_labels: bool) -> np.ndarray:
    """A part for each bundle, from their (bundles, labels, bands) counts.

    Large bundles go first, each to the part that is least full of what it holds. With `keeps_labels`, one that
    is part 0's last chance of a label goes there.
    """
    by_label, sizes = counts.sum(axis=2), counts.sum(axis=(1, 2))
    counts = np.column_stack([counts.reshape(len(counts), -1), sizes])
    totals, available = np.maximum(counts.sum(axis=0), 1), by_label.sum(axis=0)
    loads = np.zeros((len(shares), len(totals)), np.int64)
    parts = np.zeros(len(counts), np.min_scalar_type(len(shares)))
    # Sizes count only to a power of two, which leaves the order of similar bundles to the seed.
    order = np.argsort(-np.frexp(sizes)[1], kind="stable")[: np.count_nonzero(sizes)]
    for turn, bundle in enumerate(order.tolist()):
        # Shares of each stratum's total, as integers, whose sums have no order.
        own, fullness = -(-counts[bundle] * _WHOLE // totals), (2 * loads + counts[bundle]) * _WHOLE // totals
        part = np.argmin(fullness @ own / shares)
        if len(order) - turn <= np.count_nonzero(loads[:, -1] == 0):
            part = np.argmin(loads[:, -1])
        if keeps_labels and part:
            if ((by_label[bundle] == available) & (available > 0)).any():
                part = np.intp(0)
            else:
                available -= by_label[bundle]
        parts[bundle] = part
        loads[part] += counts[bundle]
    return parts
