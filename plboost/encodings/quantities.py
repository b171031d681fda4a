"""The numbers inside a text: "190Nm@ 2,000rpm" has 190 and 2000."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from plboost.data.column import Column, Place
from plboost.data.encoding import ColumnEncoding, Learned, Row, RowEncoder
from plboost.data.schema import Cuts, Feature
from plboost.data.text import SAMPLE
from plboost.encodings.text.vocabulary import distinct_texts, map_texts
from plboost.runtime.resources import default_threads
from plboost.storage.container import require

if TYPE_CHECKING:
    import polars as pl

    from plboost.training.training_rows import TrainingRows

# Part of the model format. A number starts a word, so "mp3" has none.
_START = r"(?:.*?[^0-9A-Za-z.,-])??"
_SKIPPED = r"[0-9][0-9.,]*(?:[^0-9.,].*?)??[^0-9A-Za-z.,]"
_NUMBER = r"(?P<number>{sign}[0-9]+(?:,[0-9]{{3}})*(?:\.[0-9]+)?)"
_PATTERNS = {
    "number 1": f"(?s)^{_START}{_NUMBER.format(sign='-?')}",
    "number 2": f"(?s)^{_START}-?{_SKIPPED}{_NUMBER.format(sign='')}",
}
_LEAST_SHARE = 0.25  # of the texts, that have such a number
_LARGEST = 1e38


@dataclass(frozen=True)
class Quantity(ColumnEncoding):
    name: str

    tag, kinds, usual_count = "quantity", ("category",), 0

    @classmethod
    def may_encode(cls, cuts: Cuts) -> bool:
        return cuts.feature.terms == "words"

    @classmethod
    def learn(cls, cuts: Cuts, rows: TrainingRows) -> Iterator[Learned]:
        column, comm = rows.data.values(cuts.feature)[0], rows.comm
        mask = rows.sample(SAMPLE / rows.data.targets.global_count())[1]
        sample = pa.chunked_array(map_texts(lambda texts, _: texts.drop_null(), column, mask), pa.large_string())
        for each in map(cls, _PATTERNS):
            n_numbers = len(each._extract(sample.combine_chunks()).drop_null())
            if comm.global_sum(n_numbers) > _LEAST_SHARE * comm.global_sum(len(sample)):
                yield Learned(each)

    @classmethod
    def compute(cls, encodings: Sequence[Self], column: Column, rows: np.ndarray | None) -> Iterator[Column]:
        for each in encodings:
            if column.dictionary is None:
                numbers = pa.chunked_array(map_texts(each._extract, column, rows, default_threads()), pa.float32())
            else:
                numbers = each._extract(distinct_texts(column)).take(column.array)
                numbers = numbers if rows is None else numbers.filter(rows)
            yield Column(column.place, "number", numbers)

    @classmethod
    def row_encoder(cls, encodings: Sequence[Self], place: Place, positions: Mapping[Place, int]) -> RowEncoder:
        at, patterns = positions[place], [re.compile(_PATTERNS[each.name]) for each in encodings]

        def extract(pattern: re.Pattern[str], text: Any) -> float:
            if text != text or not (found := pattern.match(text)):
                return math.nan
            return float(np.float32(min(max(float(found["number"].replace(",", "")), -_LARGEST), _LARGEST)))

        def encode(row: Row) -> list[float]:
            return [extract(pattern, row[at]) for pattern in patterns]

        return encode

    def _extract(self, texts: pa.LargeStringArray, _: int = 0) -> pa.FloatArray:
        import pyarrow.compute as pc

        digits = pc.replace_substring(pc.extract_regex(texts, _PATTERNS[self.name]).flatten()[0], ",", "")
        numbers = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return pa.array(numbers.clip(-_LARGEST, _LARGEST).astype(np.float32), from_pandas=True)

    def save(self, origin: Feature) -> tuple[dict[str, Any], bytes]:
        return {self.tag: self.name}, b""

    @classmethod
    def load(cls, described: dict[str, Any], tables: IO[bytes], origin: Feature) -> Self:
        require(described[cls.tag] in _PATTERNS and origin.terms == "words", "a quantity is misdescribed")
        return cls(described[cls.tag])

    def expression(self, values: pl.Expr, origin: Feature) -> pl.Expr:
        import polars as pl

        digits = values.str.extract(_PATTERNS[self.name]).str.replace_all(",", "", literal=True)
        return digits.cast(pl.Float64).clip(-_LARGEST, _LARGEST).cast(pl.Float32)
