"""The ways that numbers, dates and times are commonly written, each with the Polars call that parses it."""

import re
from functools import cache
from typing import NamedTuple

FEWEST_DISTINCT = 20  # fewer serve well enough as categories
_LEAST_SHARE = 0.8  # of the distinct values


class Form(NamedTuple):
    kind: str
    pattern: str
    parser: str  # what follows `pl.col(name)`

    def matches(self, text: str) -> bool:
        return bool(_compiled(self.pattern).fullmatch(text))


_FLOAT = ".cast(pl.Float64, strict=False)"
_NUMBER = r"[-+]?(0|[1-9]\d*|\d*\.\d+|\d+\.)([eE][-+]?\d+)?"  # leading zeros mark a code
_GROUPED = r"[-+]?(\d{1,3}(,\d{3})+|0|[1-9]\d*)(\.\d+)?"
WHOLE, DECIMAL = Form("numbers", r"[-+]?(0|[1-9]\d*)", _FLOAT), Form("numbers", _NUMBER, _FLOAT)
_CONTINENTAL = Form(
    "numbers",
    r"[-+]?([1-9]\d{0,2}([. \xa0]\d{3})+|0|[1-9]\d*)(,\d+)?",
    rf'.str.replace_all(r"[.\s]", "").str.replace(",", "."){_FLOAT}',
)
_NUMBERS = [
    *(WHOLE, DECIMAL, Form("numbers", rf"\s*{_NUMBER}\s*", f".str.strip_chars(){_FLOAT}")),
    *(Form("numbers", _GROUPED, f'.str.replace_all(",", ""){_FLOAT}'), _CONTINENTAL),
    Form("numbers", rf"-?[$€£¥]?\s*{_GROUPED}\s*[$€£¥%]?", rf'.str.replace_all(r"[$€£¥%,\s]", ""){_FLOAT}'),
]
_FIELDS = {"Y": r"[12]\d{3}", "m": "(0?[1-9]|1[0-2])", "d": r"(0?[1-9]|[12]\d|3[01])", "b": "[A-Za-z]{3}"}
_FIELDS |= {"B": "[A-Za-z]{3,9}", "p": "[AP]M", ".f": r"(\.\d+)?", "#z": r"(Z|[-+]\d\d(:?\d\d)?)"}
_FIELDS |= dict.fromkeys("HI", r"\d\d?") | dict.fromkeys("yMS", r"\d\d")
_DATES = [
    *(joint.join(order.split()) for order in ("%Y %m %d", "%m %d %Y", "%d %m %Y") for joint in "-/."),
    *("%m/%d/%y", "%d/%m/%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCKS = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p"]
_AFTER_DATES = [
    "",
    *(f"{joint}{clock}{zone}" for clock in _CLOCKS for joint in " T" for zone in ("", "%#z", " %#z", " UTC")),
]
_MAY_HAVE_FORM = re.compile(
    r"[\d\s.,+\-eE$€£¥%]*\d[\d\s.,+\-eE$€£¥%]*|\w{1,9}[-/.: ]\w{1,9}[-/.:,] ?\d\d.{0,25}|\d+ \w+ \d{4}.{0,25}"
)


def may_have_form(text: str) -> bool:
    """A quick look, which spares most columns the rest."""
    return bool(_MAY_HAVE_FORM.fullmatch(text))


def find_form(distinct: list[str]) -> Form | None:
    """The first of the forms that match the most values, if those are nearly all."""
    if len(distinct) < FEWEST_DISTINCT:
        return None
    glance = distinct[:: len(distinct) // FEWEST_DISTINCT]
    if 2 * sum(map(may_have_form, glance)) < len(glance):
        return None
    dates = [date for date in _DATES if any(map(_compiled(_pattern(date)).match, glance))]
    formats = [*(date + rest for date in dates for rest in _AFTER_DATES), *_CLOCKS]
    forms = [form for form in (*_NUMBERS, *map(_time_form, formats)) if any(map(form.matches, glance))]
    counts = {form: sum(map(form.matches, distinct)) for form in forms}
    best = max(counts, key=counts.__getitem__, default=WHOLE)
    if best == DECIMAL and counts.get(_CONTINENTAL) == counts[best] and counts.get(WHOLE):
        return _CONTINENTAL  # 994 beside 1.001
    return best if counts.get(best, 0) >= _LEAST_SHARE * len(distinct) else None


def _time_form(format: str) -> Form:
    method = "time" if format in _CLOCKS else "date" if format in _DATES else "datetime"
    kind = "dates" if method == "date" else "times"
    return Form(kind, _pattern(format), f'.str.to_{method}("{format}", strict=False)')


def _pattern(format: str) -> str:
    return re.sub(r"%([.#]?\w)|(\.)", lambda field: _FIELDS[field[1]] if field[1] else r"\.", format)


_compiled = cache(re.compile)
