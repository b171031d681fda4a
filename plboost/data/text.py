"""Which columns of categories are also read as words, and how a list of tags is held."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

Terms = Literal["words", "tags"]

TAG_SEPARATOR = "\x1f"  # a row's tags are one text: distinct, sorted, and joined by this
FEWEST_ROWS = 5  # a model keeps no word or tag that is in fewer, nor such a value of a text column
SAMPLE, SAMPLED_LENGTH = 2000, 300  # the distinct values that decide, and the characters of each

_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Myanmar, Khmer, kana and Han
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_QUANTITY = re.compile(r"(?:^|\s)-?\d[\d.,]*\s*(?:[^\W\d_]+(?:\W|$)|[%°])")


def looks_like_text(distinct: Sequence[str]) -> bool:
    """Whether many values have a word in common with some others, or are numbers with a unit.

    Ids and codes do neither: a prefix such as "user" is in all of them.
    """
    sample = [text[:SAMPLED_LENGTH].lower() for text in distinct[:: 1 + len(distinct) // SAMPLE]]
    words = [set(_WORD.findall(text)) for text in sample]
    counts = Counter(word for own in words for word in own)
    shared = {word for word, count in counts.items() if 1 < count < 0.9 * len(sample) and _is_wordy(word)}
    n_phrases = sum(len(own) > 1 and not shared.isdisjoint(own) for own in words)
    return n_phrases > 0.3 * len(sample) or sum(bool(_QUANTITY.search(text)) for text in sample) > len(sample) / 2


def _is_wordy(word: str) -> bool:
    """It may end in digits, as "mp3" does. Few parts of hexadecimal ids are like that, and shared too."""
    return word.rstrip("0123456789").isalpha() or not word.isascii()
