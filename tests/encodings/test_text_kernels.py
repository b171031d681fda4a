"""The kernels of words and tags, against plain Python, NumPy and their Polars expressions."""

import re
from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plboost.collective.communicator import ALONE
from plboost.data.column import Column
from plboost.encodings.quantities import Quantity
from plboost.encodings.text import ridge
from plboost.encodings.text.splitting import Rule, normalised, split
from plboost.encodings.text.vocabulary import Vocabulary, common_terms
from plboost.encodings.words import Words

TEXTS = st.lists(st.none() | st.text("abAB ß,.-12東京★é😀\x1f\n", max_size=14), min_size=1, max_size=12)


def column(texts):
    return Column(("t",), "category", pa.chunked_array(pl.Series(texts, dtype=pl.String)))


def terms_of(texts, rule):
    return [
        [block.spell(term) for term in range(*block.starts[row : row + 2])]
        for block in split(pa.array(texts, pa.large_string()), rule)
        for row in range(len(block.n_words))
    ]


def in_polars(texts, expression):
    return pl.DataFrame({"t": texts}, {"t": pl.String}).select(expression(pl.col("t"))).to_series().to_list()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Mario Kart: DS", "mario kart ds"),
        ("a|b, c;d_e", "a b c d e"),
        ("STRASSE Straße ΟΔΟΣ οδος", "strasse strasse οδοσ οδοσ"),
        ("東京タワー。ok", "東 京 タ ワ ー ok"),
        ("नमस्ते, दुनिया!", "नमस्ते दुनिया"),
        ("good❤️😀$5", "good ❤ 😀 5"),
        ("ILIK \u0131l\u0131k \u0130zmir", "ilik ilik izmir"),
        (" ?! ", ""),
    ],
)
def test_the_splitting_rule_is_fixed(text, words):
    assert terms_of([text], Rule("words")) == [[f" {word} " for word in words.split()]]


def test_polars_normalises_every_character_alike():
    codes = [*range(0xD800), *range(0xE000, 0x10000), 0x10400, 0x1EFFF, 0x1F000, 0x3FFFF, 0x40000, 0x10FFFF]
    texts = [f"a{chr(code)}b" for code in codes]
    expected = [text.split(" ")[1:-1] for text in in_polars(texts, lambda t: normalised(t, "words"))]
    assert [[term[1:-1] for term in terms] for terms in terms_of(texts, Rule("words"))] == expected


@given(TEXTS)
def test_terms_are_words_pairs_and_grams(texts):
    plain = in_polars([text or "" for text in texts], lambda t: normalised(t, "words"))
    for found, text in zip(terms_of(texts, Rule("words", True, True)), plain, strict=True):
        parts = [text[start:stop] for start in range(len(text)) for stop in range(start + 3, len(text) + 1)]
        assert Counter(found) == Counter(p for p in parts if len(p) == 4 or re.fullmatch(r" [^ ]+ ([^ ]+ )?", p))


@given(TEXTS, st.sampled_from([Rule("words"), Rule("words", True), Rule("words", True, True), Rule("tags")]))
def test_expressions_give_what_the_kernels_do(texts, rule):
    terms = tuple(sorted({term for own in terms_of([*texts, "ab ba"], rule) for term in own}))[::2]
    weights = np.arange(-3, len(terms) - 3).astype("<i2").tobytes()
    encodings = [Words("a", rule.terms, terms, weights), Words("b", rule.terms, terms[:1]), Words("c", rule.terms)]
    for own in (encodings, [Quantity("number 1"), Quantity("number 2")]):
        for values in (column(texts), column(texts).as_codes()):
            for each, computed in zip(own, type(own[0]).compute(own, values, None), strict=True):
                assert computed.array.to_pylist() == in_polars(texts, lambda t, each=each: each.expression(t, None))


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("74 bhp", [74, None]),
        ("190Nm@ 2,000rpm", [190, 2000]),
        ("12.5@ 1500-2500", [12.5, 1500]),
        ("-5 °C", [-5, None]),
        ("mp3 player, 16 GB", [16, None]),
        ("1.5", [1.5, None]),
        ("none", [None, None]),
    ],
)
def test_numbers_inside_a_text(text, numbers):
    found = Quantity.compute([Quantity("number 1"), Quantity("number 2")], column([text]), None)
    assert [each.array[0].as_py() for each in found] == numbers


def test_a_vocabulary_counts_rows_and_not_occurrences():
    texts = ["a b"] * 5 + ["c c c c c c"] * 4 + ["c d", None]
    assert common_terms(column(texts), np.arange(11) != 9, Rule("words"), ALONE) == {" a ": 5, " b ": 5}


def test_ridge_solves_each_fold(monkeypatch):
    monkeypatch.setattr(ridge, "_STEPS", 14)
    rng, words = np.random.default_rng(0), [f" w{k} " for k in range(10)]
    texts = ["".join(rng.choice(words, rng.integers(5))) for _ in range(200)]
    folds, weights, y = rng.integers(5, size=200).astype(np.uint8), rng.uniform(0.5, 2, 200), rng.normal(size=200)
    found, rarity = Vocabulary("words", words).find(pa.array(texts, pa.large_string())), rng.uniform(1, 3, 10)
    solution = ridge.Ridge([found._replace(terms=found.terms.astype(np.uint16))], folds, weights, rarity, ALONE, 1)
    counts = np.array([[text.count(word) for word in words] for text in texts])
    x = counts / np.sqrt(counts.sum(axis=1, keepdims=True) + 1)
    penalty = 1.5 * np.mean(weights * (counts @ rarity**2) / (counts.sum(axis=1) + 1)) / rarity**2
    for lane, actual in enumerate(solution.solve(y * weights).T):
        own = x.T * weights * (folds != lane)
        np.testing.assert_allclose(actual, np.linalg.solve(own @ x + np.diag(penalty), own @ y), atol=1e-7)
