"""Examples made ready for any number of fits: divided, checked and binned."""

from dataclasses import replace
from functools import cached_property

from plboost.data.column import in_name_order
from plboost.data.examples import Examples
from plboost.data.schema import match_columns
from plboost.errors import DataError
from plboost.index.gradient_index import GradientIndex, build_index, index_by
from plboost.objectives.targets import TargetSchema
from plboost.options import Options
from plboost.runtime.threads import default_threads
from plboost.training.holdout import split_examples

_MOST_ROWS = 2**32 - 1


class Prepared:
    """The indexes are built on first use, so that a fit can check its target and options before."""

    def __init__(
        self,
        train: Examples,
        valid: Examples | float | None,
        target: TargetSchema,
        categorical: set[str],
        options: Options,
    ) -> None:
        self.train, self.target = _counted(train, "train on"), target
        if isinstance(valid, float):
            self.train, valid = split_examples(self.train, valid, options["seed"])
        self.valid = None if valid is None else _counted(valid, "validate on")
        self.feature_names = [column.name for column in train.features]
        self._categorical, self._max_bin = categorical, options["max_bin"]
        self._n_threads = options.get("n_threads") or default_threads()

    @cached_property
    def indexes(self) -> tuple[GradientIndex, GradientIndex | None]:
        train, valid, n_threads = self.train, self.valid, self._n_threads
        index = build_index(
            in_name_order(train.features),
            train.rows,
            train.weights(),
            categorical=self._categorical,
            max_bin=self._max_bin,
            n_threads=n_threads,
        )
        valid_index = None
        if valid is not None:
            columns = match_columns([cuts.feature for cuts in index.cuts], valid.features)
            valid_index = index_by(index.cuts, columns, valid.rows, n_threads)
            self.valid = replace(valid, features=[])
        self.train = replace(train, features=[])  # the values are not needed again
        return index, valid_index


def _counted(examples: Examples, purpose: str) -> Examples:
    examples = examples.weighted()
    if not len(examples):
        raise DataError(f"there are no rows to {purpose}\n\nPass at least one whose weight is not 0.")
    if len(examples) > _MOST_ROWS:
        raise DataError(f"{len(examples):,} rows are too many to {purpose}\n\nThe limit is {_MOST_ROWS:,}.")
    return examples
