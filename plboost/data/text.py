"""Which columns of categories are also read as words, and how a list of tags is held."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

Terms = Literal["words", "tags"]

TAG_SEPARATOR = "\x1f"  # a row's tags are one text: distinct, sorted, and joined by this
FEWEST_ROWS = 5  # a model keeps no word or tag that is in fewer
SAMPLE, SAMPLED_LENGTH = 2000, 300  # the distinct values that decide, and the characters of each

# Thai to Myanmar, Khmer, kana, Han, Hangul and emoji
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3\U0001f000-\U0001faff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\s|,;{_UNSPACED}]+")  # a code such as "AB-12" is one
_SLUG = re.compile(r"[^\W\d_]{3,}(?:[-_/.:+][^\W\d_]+)+")
_QUANTITY = re.compile(r"(?:^|\s)-?\d[\d.,]{0,8}(?<!\d{7})\s*([^\W\d_]{1,12}(?!\w)|[%°])")
_SEPARATOR = re.compile(r"[\s|,;]")
_FEWEST_SHARED, _LEAST_PHRASES = 4, 0.3


def looks_like_text(distinct: Sequence[str]) -> bool:
    """Whether many values are phrases or lists that share words, or are numbers with a unit. Codes are neither."""
    sample = [text[:SAMPLED_LENGTH].lower() for text in distinct[:: 1 + len(distinct) // SAMPLE]]
    units = Counter(found[1] for found in map(_QUANTITY.search, sample) if found)
    if sum(count for _, count in units.most_common(3)) > 0.7 * len(sample):
        return True
    if sum(1 for text in sample if _may_have_words(text)) <= _LEAST_PHRASES * len(sample):
        return False
    words = [_words(text) for text in sample]
    shared = {word for word, count in Counter(word for own in words for word in own).items() if count > 1}
    n_phrases = sum(len(own) > 1 and not shared.isdisjoint(own) for own in words)
    return len(shared) >= _FEWEST_SHARED and n_phrases > _LEAST_PHRASES * len(sample)


def are_kept(values: list[str], counts: np.ndarray, fewest: int) -> np.ndarray:
    """Which values of a text column stay categories: those of enough rows that have no rare word."""
    pairs = zip(values, counts.tolist(), strict=True)
    parts = [set(re.split(r"[ -/:-@]+", text)) if count >= fewest else set() for text, count in pairs]
    rows = Counter[str]()
    for own, count in zip(parts, counts.tolist(), strict=True):
        rows.update(dict.fromkeys(own, count))
    return np.array([bool(own) and all(rows[part] >= FEWEST_ROWS for part in own) for own in parts], bool)


def _may_have_words(text: str) -> bool:
    """Several, that is. A quick look, which spares a column of codes the rest."""
    return not text.isascii() or bool(_SEPARATOR.search(text) or _SLUG.fullmatch(text))


def _words(text: str) -> set[str]:
    """In a delimited list, anything is a word. Elsewhere it must start with a letter, as few parts of a code do."""
    if _SLUG.fullmatch(text):
        return set(re.split(r"[\W_]", text))
    is_list = re.search(r"[|;]|, |[^\d],|,(?!\d{3}\b|\d+$)", text)
    return {token for token in _TOKEN.findall(text) if is_list or token[0].isalpha() or not token.isascii()}
