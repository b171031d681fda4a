"""The kinds of encoding, a file each. This is the only list of them; data/encoding.py says what each must offer."""

from plboost.encodings.arithmetic import Arithmetic
from plboost.encodings.pairs import PairStatistic
from plboost.data.column import Kind
from plboost.data.encoding import ColumnEncoding, Cross
from plboost.data.schema import Cuts
from plboost.encodings.calendar import Calendar
from plboost.encodings.quantities import Quantity
from plboost.encodings.target import Statistic
from plboost.encodings.words import Words

ENCODINGS: tuple[type[ColumnEncoding], ...] = (Calendar, Statistic, Quantity, Words)
CROSSES: tuple[type[Cross], ...] = (Arithmetic, PairStatistic)

_MOST_SPARE = 32


def may_be_encoded(cuts: Cuts) -> bool:
    return any(kind.may_encode(cuts) for kind in ENCODINGS)


def count_spare_lines(columns: list[Kind]) -> int:
    """For an index of columns of these kinds, so that their encodings can be added to it in place."""
    return min(sum(kind.usual_count for each in columns for kind in ENCODINGS if each in kind.kinds), _MOST_SPARE)
