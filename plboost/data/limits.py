"""How large the data and the model may be. docs/limits.md gives the reasons."""

from collections.abc import Sequence

from plboost.data.schema import Cuts
from plboost.errors import DataError

MOST_ROWS = 2**32 - 2  # on one machine, as in a Polars frame
MOST_FEATURES = 2**20
MOST_CATEGORIES = 2**28  # of one feature
MOST_BINS = 2**31 - 1  # of all features
MOST_CLASSES = 10_000
MOST_TREES = 10**7  # of one fit
MOST_NODES = 2**31 - 1  # of all trees


def require_at_most(most: int, count: int, what: str, fix: str) -> None:
    if count > most:
        raise DataError(f"{count:,} {what} are too many: the limit is {most:,}\n\n{fix}")


def check_rows(count: int) -> None:
    require_at_most(MOST_ROWS, count, "rows", "Sample them, or divide them among machines with `plboost.dask`.")


def check_nodes(count: int) -> None:
    require_at_most(MOST_NODES, count, "nodes in the model", "Lower `n_estimators`, or set `max_leaves`.")


def check_cuts(cuts: Sequence[Cuts]) -> None:
    for feature in (each.feature for each in cuts):
        fix = "Merge the rare ones, or leave it out with `features=`."
        require_at_most(MOST_CATEGORIES, len(feature.categories), f"categories in {feature.name!r}", fix)
    require_at_most(MOST_BINS, sum(each.n_bins for each in cuts), "bins", "Lower `max_bin`, or use fewer features.")
