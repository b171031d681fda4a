"""What a model remembers of its columns, and the rules for matching new ones to it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from plboost.data.column import Column, Kind, Place, Placed, number_category
from plboost.data.encoding import ColumnEncoding, Cross, Encoding, cross, encode
from plboost.data.text import Terms
from plboost.errors import DataError, OptionError, listing
from plboost.runtime.cached import cached_property

OTHER_CODES = "(other)"  # the category of all category codes that an imported model does not name
NEARLY_ZERO = float(np.float32(1e-35))  # LightGBM takes anything up to this size for zero
FEW_CATEGORIES = 32  # a column of no more is never encoded

_DESCRIPTIONS = {
    "number": "numbers",
    "category": "categories (String, Categorical or Enum)",
    "tags": "tags (a List)",
    "datetime": "dates or datetimes without a time zone",
    "instant": "datetimes with a time zone",
    "duration": "durations",
    "time": "times of day",
}


@dataclass(frozen=True)
class Feature(Placed):
    """One input of the trees, as it was at training."""

    place: Place
    kind: Kind
    has_missing: bool
    tick: int = 1
    zone: str | None = None
    categories: list[str] = field(default_factory=list)  # every category seen, sorted; none if `is_left_out`
    takes_numbers: bool = False  # its categories were numbers, named by `categorical`
    terms: Terms | None = None  # what its texts are split into; `categories` are then only the common ones
    # The rules of imported models.
    takes_codes: bool = False  # its categories are category codes, and an unknown one is not a missing value
    zero_is_missing: bool = False
    encoding: Encoding | None = None  # if set, it is a number computed from the plain features of its `places`
    # Known during a fit, and in no model file.
    is_id: bool = field(default=False, compare=False)  # most rows have a category of their own

    @property
    def is_left_out(self) -> bool:
        """Whether it is a column of ids that no tree uses, which is neither stored nor read."""
        return self.kind == "category" and not self.categories and not self.terms

    @property
    def key(self) -> tuple[str, str]:
        """Features are in this order."""
        return self.name, self.encoding.name if self.encoding else ""

    @property
    def places(self) -> tuple[Place, ...]:
        """Of the plain features that it is, or comes from. Its own is the first."""
        return self.encoding.places if isinstance(self.encoding, Cross) else (self.place,)

    def encoded(self, encoding: Encoding) -> "Feature":
        return Feature(self.place, "number", has_missing=True, encoding=encoding)

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.categories)

    @cached_property
    def _are_rounded(self) -> bool:
        """Whether its wide categories were Float64 values, as they are in every model of the first release."""
        wide = [
            int(category) for category in self.categories if len(category) > 15 and category.lstrip("-").isdecimal()
        ]
        return bool(wide) and all(float(number) == number for number in wide)

    def match(self, column: Column) -> Column:
        """The column if it can stand for this feature, or an empty one if there is nothing to read."""
        if column.digits is not None and self.takes_numbers and self._are_rounded:
            column = replace(column, digits=None)
        given, own = "tags" if column.is_tags else column.kind, "tags" if self.terms == "tags" else self.kind
        if given == own or (given == "number" and self.takes_numbers):
            return self.recoded(column)
        if self.kind == "empty" or column.count_missing() == len(column):
            return Column(column.place, "empty", column.array, stride=column.stride)
        zones = {self.kind, column.kind} == {"datetime", "instant"}
        fix = "Use `dt.replace_time_zone` to make them agree." if zones else "Cast it as it was at training."
        raise DataError(
            f"column {self.name!r} holds {_DESCRIPTIONS[given]}, "
            f"but the model was trained on {_DESCRIPTIONS[own]}\n\n{fix}"
        )

    def recoded(self, column: Column) -> Column:
        """The column as the library that the model was imported from would read it."""
        if self.zero_is_missing and column.kind == "number":
            values, present = column.read()
            present &= (abs(values) > NEARLY_ZERO) if values.dtype.kind == "f" else (values != 0)
            return Column(column.place, "number", pa.chunked_array([pa.array(values, mask=~present)]))
        if self.takes_codes and (column := column.as_codes()).dictionary:
            return replace(column, dictionary={at: self._code(text) for at, text in column.dictionary.items()})
        return column

    def recoded_value(self, value: float | str) -> float | str:
        """One number or category that is not missing, as `recoded` and `Column.as_codes` read it."""
        if not isinstance(value, str):
            if self.zero_is_missing and abs(value) <= NEARLY_ZERO:
                return math.nan
            value = number_category(value) if self.kind == "category" else value
        return self._code(str(value)) if self.takes_codes else value

    def is_familiar(self, value: float | str) -> bool:
        """Whether `require_familiar` would accept one value of a row."""
        if value != value:
            return self.has_missing
        return self.kind != "category" or bool(self.terms) or value in self._known

    def _code(self, category: str) -> str:
        try:
            code = category if category == OTHER_CODES else f"{float(category) // 1 + 0.0:.0f}"
        except ValueError:
            raise DataError(
                f"column {self.name!r} holds categories such as {category!r}, but the imported model knows only "
                "their "
                "codes\n\nImport it with `labels=`, or pass the codes."
            ) from None
        return code if code in self._known else OTHER_CODES

    def require_familiar(self, column: Column) -> None:
        """Refuse what training never saw: a missing value where there was none, or a new category."""
        advice = "\n\nWith `strict=False`, such rows take the side of missing values at each split."
        if not self.has_missing and (count := column.count_missing()):
            raise DataError(f"column {self.name!r} has {count} missing values, but had none at training{advice}")
        if self.kind == "category" and column.kind != "empty" and not self.terms:
            unseen = [category for category in column.as_codes().categories() if category not in self._known]
            if unseen:
                raise DataError(
                    f"column {self.name!r} has {len(unseen)} categories not seen at training: "
                    f"{listing(unseen)}{advice}"
                )


def match_columns(features: Sequence[Feature], columns: Iterable[Column]) -> list[Column]:
    """For each feature, the column that stands for it. Encoded features follow their plain one."""
    given, plain, matched = {column.place: column for column in columns}, dict[Place, Column](), dict[int, Column]()
    own, crosses = defaultdict[Place, dict[int, ColumnEncoding]](dict), dict[int, Cross]()
    for at, feature in enumerate(features):
        if (encoding := feature.encoding) is None:
            plain[feature.place] = matched[at] = feature.match(given[feature.place])
            origin = at
            continue
        if features[origin].categories:
            plain[feature.place] = matched[origin] = matched[origin].as_codes()
        if isinstance(encoding, ColumnEncoding):
            own[feature.place][at] = encoding
        elif isinstance(encoding, Cross):
            crosses[at] = encoding
    for place, encodings in own.items():
        matched.update(zip(encodings, encode(plain[place], list(encodings.values())), strict=True))
    matched.update(zip(crosses, cross(list(crosses.values()), plain), strict=True))
    return [matched[at] for at in range(len(features))]


def find_features(features: Sequence[Placed], name: str, option: str) -> list[int]:
    """The positions of the feature of that name, or of all that come from a Struct or Array of that name."""
    found = [at for at, feature in enumerate(features) if name in (feature.name, feature.source)]
    if not found:
        names = [feature.name for feature in features]
        raise OptionError(
            f"`{option}` names {name!r}, which is not a feature\n\nThe features are {listing(names, 20)}."
        )
    return found


@dataclass(frozen=True)
class Cuts:
    """How a feature's values become bins. Bin 0 is for missing values.

    Numbers and times: `points` are ascending thresholds, and a value's bin is 1 plus the number of
    thresholds below it. They are float64, or int64 or uint64 where float64 would round.
    Categories: `points` are ascending positions in `Feature.categories`, and the category at `points[i]` has bin
    `i + 1`. Every other category shares bin 0.
    """

    feature: Feature
    points: np.ndarray

    @property
    def n_bins(self) -> int:
        return len(self.points) + (1 if self.feature.kind == "category" else 2)

    @property
    def has_many_categories(self) -> bool:
        """In an index: whether some categories have no bin, so that statistics must speak for them."""
        return len(self.feature.categories) > max(FEW_CATEGORIES, len(self.points)) and not self.feature.takes_codes

    @cached_property
    def category_bins(self) -> dict[str, int]:
        return {self.feature.categories[at]: number for number, at in enumerate(self.points.tolist(), start=1)}
