"""What the terms of a column say about the target. Learning from a sample of rows bounds time and memory."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from plboost.collective.communicator import Communicator
from plboost.data.census import text_bytes
from plboost.data.column import Column
from plboost.data.schema import Feature
from plboost.encodings.outcomes import N_FOLDS, ratios
from plboost.encodings.text.ridge import Ridge
from plboost.encodings.text.splitting import Rule, is_alone, split
from plboost.encodings.text.vocabulary import Occurrences, Vocabulary, common_terms, map_texts
from plboost.index.pages import stored
from plboost.numerics.maths import exact_sum, log

if TYPE_CHECKING:
    from plboost.training.training_rows import TrainingRows

MOST_SCORES = 32
_COUNTED, _REGRESSED = 1 << 21, 1 << 24  # occurrences of terms, in the two samples
_MOST_FOR_GRAMS = 1 << 22  # bytes; more text has enough of each word
_LONG_WORD = 24  # bytes, on average, in a script without spaces
_MOST_TELLING, _MOST_COMMON, _COMMON_SHARE = 64, {"words": 16, "tags": 64}, 0.01
_LARGEST_WEIGHT = 255


class Findings(NamedTuple):
    vocabulary: Vocabulary
    names: list[str]  # of the scores
    weights: np.ndarray  # int16, by (fold, term, score); the last fold is of all rows
    flagged: list[int]  # the terms that deserve a feature of their own
    folds: np.ndarray


def study(feature: Feature, column: Column, mask: np.ndarray | None, rows: "TrainingRows") -> Findings:
    assert feature.terms
    comm, sample = rows.comm, rows.sample
    given = rows.global_folds()
    folds = (rows.keys % N_FOLDS if given is None else given).astype(np.uint8)
    n_bytes = 1 + comm.global_sum(text_bytes(column, mask))
    rule, n_terms = _choose_rule(feature, column, sample(_COUNTED / 8 / n_bytes)[1], n_bytes, comm)
    chosen, counted = sample(_COUNTED / n_terms)
    counts, n_counted = common_terms(column, counted, rule, comm), comm.global_sum(np.count_nonzero(chosen))
    vocabulary, shares = Vocabulary(feature.terms, list(counts)), np.array([*counts.values()]) / max(1, n_counted)
    if not counts:
        return Findings(vocabulary, [], np.zeros((N_FOLDS + 1, 0, 0), np.int16), [], folds)

    n_scores = min(max(len(rows.task.target.classes or ()), len(rows.data.targets.values)), MOST_SCORES)
    chosen, regressed = sample(_REGRESSED / n_terms / max(1, n_scores / 2))
    found = _gather(column, regressed, vocabulary, rows)
    expected = rows.global_outcomes().expected[chosen]
    ridge = Ridge(found, folds[chosen], expected, 1 - log(shares), comm, rows.n_threads)
    total = exact_sum(expected, comm)
    sizes, names, weights, evidence = ridge.sums(expected)[:, -1] * (1 - shares), [], [], np.zeros(len(shares))
    for name, excess in rows.global_outcomes().excesses(MOST_SCORES):
        noise = exact_sum(np.square(excess := excess[chosen]), comm) / (total or 1.0)
        evidence = np.maximum(evidence, ratios(np.square(ridge.sums(excess)[:, -1]), sizes * noise))
        solution = ridge.solve(excess).T
        names.append(name)
        weights.append(np.rint(solution * (_LARGEST_WEIGHT / (np.abs(solution).max() or 1.0))).astype(np.int16))
    flagged = _choose_flags(vocabulary.terms, rule, shares, evidence, len(names))
    return Findings(vocabulary, names, np.ascontiguousarray(np.stack(weights, axis=2)), flagged, folds)


def _choose_rule(
    feature: Feature, column: Column, probe: np.ndarray, n_bytes: int, comm: Communicator
) -> tuple[Rule, float]:
    """Also about how many terms it finds in the whole column."""
    assert feature.terms
    words = Rule(feature.terms)
    n_words = sum(
        map_texts(lambda texts, _: sum(len(block.hashes) for block in split(texts, words)), column, probe)
    )
    per_word = (1 + comm.global_sum(text_bytes(column, probe))) / (1 + comm.global_sum(n_words))
    if feature.terms == "tags":
        return words, n_bytes / per_word
    has_grams = n_bytes <= _MOST_FOR_GRAMS or per_word > _LONG_WORD
    return Rule("words", True, has_grams), n_bytes * (2 / per_word + has_grams)


def _gather(column: Column, mask: np.ndarray, vocabulary: Vocabulary, rows: "TrainingRows") -> list[Occurrences]:
    def find(texts: pa.LargeStringArray, _: int) -> Occurrences:
        found = vocabulary.find(texts)
        return found._replace(terms=stored(found.terms.astype(np.uint16), rows.data.index.storage))

    return map_texts(find, column, mask, rows.n_threads)


def _choose_flags(
    terms: list[str], rule: Rule, shares: np.ndarray, evidence: np.ndarray, n_scores: int
) -> list[int]:
    """Words that tell more than chance would, and the commonest, which may matter together with other features."""
    are_words = np.array([rule.terms == "tags" or _is_word(term) for term in terms]) & (shares < 1)
    chance = 2 * float(log(float(1 + n_scores * np.count_nonzero(are_words))))
    telling = [
        at for at in np.argsort(-evidence, kind="stable").tolist() if are_words[at] and evidence[at] > chance
    ]
    common = np.argsort(-shares, kind="stable")
    common = common[are_words[common] & (shares[common] >= _COMMON_SHARE)].tolist()
    return sorted({*telling[:_MOST_TELLING], *common[: _MOST_COMMON[rule.terms]]})


def _is_word(term: str) -> bool:
    """Two ideographs count as one too."""
    words = term.split(" ")
    is_pair = len(words) == 4 and all(len(word) == 1 and is_alone(word) for word in words[1:3])
    return not words[0] and not words[-1] and (len(words) == 3 or is_pair)
