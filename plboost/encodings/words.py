"""Words and tags: whether a row has a certain one, how many it has, and an out-of-fold linear score over all."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from plboost.data.column import Column, Place
from plboost.data.encoding import ColumnEncoding, Learned, Row, RowEncoder
from plboost.data.schema import Cuts, Feature
from plboost.data.text import Terms
from plboost.encodings.text.learning import MOST_SCORES, study
from plboost.encodings.text.scoring import score, score_one
from plboost.encodings.text.splitting import BOUNDARIES, GRAM, normalised
from plboost.encodings.text.vocabulary import Vocabulary
from plboost.numerics.maths import exact_sum
from plboost.runtime.resources import default_threads
from plboost.storage.container import require

if TYPE_CHECKING:
    import polars as pl

    from plboost.training.training_rows import TrainingRows

_CLEAR = 3.0  # standard errors, by which a score must follow the target out of fold


@dataclass(frozen=True)
class Words(ColumnEncoding):
    """With `weights` it is a score, with one term alone its presence, and with none the number of words."""

    name: str
    kind: Terms
    terms: tuple[str, ...] = field(default=(), repr=False)
    weights: bytes = field(default=b"", repr=False)  # little-endian int16

    tag, kinds, usual_count, uses_target = "words", ("category",), 0, True

    def __hash__(self) -> int:
        return hash((self.name, self.weights))

    @property
    def is_whole(self) -> bool:  # type: ignore[override]
        return not self.weights

    @property
    def is_presence(self) -> bool:
        return bool(self.terms) and not self.weights

    @classmethod
    def may_encode(cls, cuts: Cuts) -> bool:
        return bool(cuts.feature.terms)

    @classmethod
    def learn(cls, cuts: Cuts, rows: TrainingRows) -> Iterator[Learned]:
        feature, kind, (column, mask) = cuts.feature, cuts.feature.terms, rows.data.values(cuts.feature)
        assert kind
        vocabulary, names, weights, flagged, folds = study(feature, column, mask, rows)
        scores, flags, n_words = score(column, mask, vocabulary, weights, flagged, rows.n_threads, folds)
        has_count = kind == "tags"
        for at, (_, excess) in enumerate(rows.global_outcomes().excesses(MOST_SCORES)):
            has_count = has_count or abs(_agreement(n_words, excess, rows)) > _CLEAR + 1
            if names and _agreement(scores[at], excess, rows) > _CLEAR and (own := weights[-1, :, at]).any():
                terms = tuple(vocabulary.terms[term] for term in np.flatnonzero(own).tolist())
                yield Learned(
                    cls(f"{kind}' {names[at]}", kind, terms, own[own != 0].astype("<i2").tobytes()), scores[at]
                )
        for term, flag in zip((vocabulary.terms[at] for at in flagged), flags, strict=True):
            word = term[1:-1].replace(BOUNDARIES[kind], "")
            yield Learned(cls(f"{kind[:-1]} '{word}'", kind, (term,)), flag)
        if has_count:
            yield Learned(cls(f"{kind[:-1]} count", kind), n_words)

    @classmethod
    def compute(cls, encodings: Sequence[Self], column: Column, rows: np.ndarray | None) -> Iterator[Column]:
        vocabulary, weights, flagged = _together(tuple(encodings))
        scored = score(column, rows, vocabulary, weights, list(flagged.values()), default_threads())
        scores, flags = iter(scored.scores), dict(zip(flagged, scored.flags, strict=True))
        for each in encodings:
            yield next(scores) if each.weights else flags[each.terms[0]] if each.terms else scored.n_words

    @classmethod
    def row_encoder(cls, encodings: Sequence[Self], place: Place, positions: Mapping[Place, int]) -> RowEncoder:
        at, (vocabulary, weights, flagged) = positions[place], _together(tuple(encodings))

        def encode(row: Row) -> list[float]:
            if (text := row[at]) != text:
                return [math.nan] * len(encodings)
            own, terms, n_words = score_one(text, vocabulary, weights[0])
            scores = iter(own)
            return [
                next(scores) if each.weights else flagged[each.terms[0]] in terms if each.terms else n_words
                for each in encodings
            ]

        return encode

    def save(self, origin: Feature) -> tuple[dict[str, Any], bytes]:
        return {self.tag: self.name, "terms": self.terms, "is_score": bool(self.weights)}, self.weights

    @classmethod
    def load(cls, described: dict[str, Any], tables: IO[bytes], origin: Feature) -> Self:
        name, terms, is_score = described[cls.tag], described["terms"], described["is_score"]
        require(
            origin.terms and isinstance(name, str) and name and isinstance(terms, list), "words are misdescribed"
        )
        assert origin.terms
        boundary, weights = BOUNDARIES[origin.terms], tables.read(2 * len(terms)) if is_score is True else b""
        are_terms = all(
            isinstance(term, str) and (len(term) == GRAM or (len(term) > 2 and term[0] == term[-1] == boundary))
            for term in terms
        )
        require(are_terms and len(set(terms)) == len(terms), "a term is misspelled")
        require(len(weights) == 2 * len(terms) if is_score else len(terms) < 2, "a term has no weight")
        return cls(name, origin.terms, tuple(terms), weights)

    def expression(self, values: pl.Expr, origin: Feature) -> pl.Expr:
        import polars as pl

        from plboost.unstable import occurrences

        text = normalised(values, self.kind)
        n_boundaries = text.str.count_matches(BOUNDARIES[self.kind], literal=True)
        if not self.weights:
            return text.str.contains(self.terms[0], literal=True) if self.terms else n_boundaries - 1
        terms, weights = list(self.terms), np.frombuffer(self.weights, "<i2").tolist()
        found = occurrences(text, terms)
        sums = found.list.eval(pl.element().replace_strict(terms, weights, return_dtype=pl.Int64)).list.sum()
        return (sums / n_boundaries.cast(pl.Float64).sqrt()).cast(pl.Float32)


def terms_in_use(cuts: Sequence[Cuts]) -> dict[str, set[str]]:
    """By column, those that some features are computed from."""
    found: dict[str, set[str]] = {}
    for feature in (each.feature for each in cuts):
        if isinstance(feature.encoding, Words):
            found.setdefault(feature.name, set()).update(feature.encoding.terms)
    return found


@lru_cache(maxsize=32)
def _together(encodings: tuple[Words, ...]) -> tuple[Vocabulary, np.ndarray, dict[str, int]]:
    """One vocabulary for a column's encodings, their scores' weights in it, and the terms that they flag."""
    terms = list(dict.fromkeys(term for each in encodings for term in each.terms))
    numbers, scores = {term: at for at, term in enumerate(terms)}, [each for each in encodings if each.weights]
    weights = np.zeros((1, len(terms), len(scores)), np.int16)
    for at, each in enumerate(scores):
        weights[0, [numbers[term] for term in each.terms], at] = np.frombuffer(each.weights, "<i2")
    flagged = {term: numbers[term] for each in encodings if not each.weights for term in each.terms}
    return Vocabulary(encodings[0].kind, terms), weights, flagged


def _agreement(column: Column, excess: np.ndarray, rows: TrainingRows) -> float:
    """The covariance of a column and the target, in standard errors."""
    values, present = column.view()
    comm, values = rows.comm, values[present].astype(np.float64)
    products = (values - exact_sum(values, comm) / max(1, comm.global_sum(len(values)))) * excess[present]
    return exact_sum(products, comm) / (math.sqrt(exact_sum(np.square(products), comm)) or 1.0)
