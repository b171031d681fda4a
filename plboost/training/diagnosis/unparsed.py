"""Finding numbers and dates that arrived as text. Nothing is parsed for the model: the user is told how to."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from plboost.data.column import Column
from plboost.data.raw import RawData
from plboost.data.schema import Feature
from plboost.errors import listing
from plboost.options.params import Params
from plboost.training.data import BinnedData
from plboost.training.diagnosis.text_forms import DECIMAL, FEWEST_DISTINCT, WHOLE, Form, find_form, may_have_form
from plboost.training.task import Task

_RUNS, _RUN = 16, 64  # of rows, in a sample
_LENGTH = 50  # the characters that are looked at
_FEWEST_CLASSES = 50  # of whole numbers
_GAPS = {"", "-", "--", "?", ".", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "missing", "\\n"}


def in_target(task: Task, raw: RawData, params: Params) -> str | None:
    classes, name = task.target.classes or [], raw.target.name
    if raw.target.kind != "category" or "objective" in params.given or not (form := find_form(classes)):
        return None
    offending = [text for text in classes if not form.matches(text)]
    are_codes = {str(code) for code in range(len(classes) + 1)}.issuperset(classes)
    if form == WHOLE and not offending and (are_codes or len(classes) < _FEWEST_CLASSES):
        return None
    return (
        f"target {name!r} is text, so it is learned as {len(classes):,} classes, but it looks like "
        f"{_evidence(form, classes, offending)}\n\nParse it with `pl.col({name!r}){form.parser}`, and drop the "
        "rows that become null. If they are classes, set `objective='multiclass'`."
    )


def in_features(task: Task, rows: BinnedData) -> str | None:
    raw, findings, calls = rows.raw, [], []
    comm, formless = raw.comm, {cuts.feature.place for cuts in rows.index.cuts if _is_formless(cuts.feature)}
    for column in [*raw.features, *raw.survey.unread] if not task.init else ():
        if column.kind != "category" or column.name in raw.categorical or column.place in formless:
            continue
        sample = [pair for part in comm.allgather(_sample(column, rows)) for pair in part]
        if not (form := find_form(texts := sorted({text for text, _ in sample}))):
            continue
        offending = sorted(set().union(*comm.allgather(_offending(column, form))))
        # Plain numbers may be codes: whole ones always, and others if each occurs many times.
        may_be_codes = form == WHOLE or (form == DECIMAL and len(sample) > 4 * len(texts))
        if not may_be_codes or any(text.strip().lower() in _GAPS for text in offending) or _order_matters(sample):
            findings.append(
                f"column {column.name!r} is text, but it looks like {_evidence(form, texts, offending)}"
            )
            calls.append(f"`{_selected(column)}{form.parser}`")
    if not findings:
        return None
    return (
        f"{'; '.join(findings[:8])}. As categories, such values have no order, and new ones mean nothing\n\n"
        f"Parse with {' and '.join(calls[:8])}. To keep a column as categories, name it in `categorical=`."
    )


def _is_formless(feature: Feature) -> bool:
    """Whether its categories show that no sample of its rows can have a form."""
    if feature.terms or not 0 < len(feature.categories) <= _RUNS * _RUN:
        return False
    texts = (text[:_LENGTH] for text in feature.categories)
    return len(feature.categories) < FEWEST_DISTINCT or not any(map(may_have_form, texts))


def _evidence(form: Form, texts: Iterable[str], offending: list[str]) -> str:
    examples = listing([text for text in texts if form.matches(text)][:3])
    return f"{form.kind} ({examples})" + f", apart from {listing(offending, 5)}" * bool(offending)


def _selected(column: Column) -> str:
    steps = (
        f".struct.field({step[1:]!r})" if step[0] == "." else f".arr.get({step[1:-1]})" for step in column.place[1:]
    )
    return f"pl.col({column.source!r}){''.join(steps)}" + ".cast(pl.String)" * (column.dictionary is not None)


def _texts(column: Column, start: int, n_rows: int) -> list[str | None]:
    values = column.slice(start, n_rows).array.to_pylist()
    return values if column.dictionary is None else [column.dictionary.get(code) for code in values]


def _sample(column: Column, rows: BinnedData) -> list[tuple[str, float]]:
    """Short texts in runs that are spread over the rows, each with its row's target."""
    if column.dictionary and not any(map(may_have_form, islice(column.dictionary.values(), _RUNS * _RUN))):
        return []  # which spares a saved dataset from decoding the column
    starts = np.arange(0, len(column), max(_RUN, len(column) // _RUNS))
    counted, targets, sample = rows.raw.rows, rows.targets.values[0], []
    for start in starts.tolist():
        at = start if counted is None else int(np.count_nonzero(counted[:start]))
        for row, text in enumerate(_texts(column, start, _RUN), start):
            if counted is None or counted[row]:
                sample += [] if text is None else [(text[:_LENGTH], float(targets[at]))]
                at += 1
    return sample


def _offending(column: Column, form: Form) -> set[str]:
    """A few of the values that are not of the form. One may be all that kept the column from being parsed."""
    found = set[str]()
    for texts in _distinct_in_blocks(column):
        found.update(text[:_LENGTH] for text in texts if text is not None and not form.matches(text))
        if len(found) > 5:
            break
    return found


def _distinct_in_blocks(column: Column) -> Iterator[Iterable[str | None]]:
    if column.dictionary is not None:
        yield column.dictionary.values()
        return
    for start in range(0, len(column), 1 << 16):
        # Of string views, pyarrow's `unique` turns a null into "".
        yield column.array.slice(start, 1 << 16).cast("large_string").unique().to_pylist()


def _order_matters(sample: list[tuple[str, float]]) -> bool:
    """Whether ten ranges of the numbers explain the target better than ranges of arbitrary codes could."""
    numbers, targets = np.array([(float(text), target) for text, target in sample if DECIMAL.matches(text)]).T
    distinct, ranks = np.unique(numbers, return_inverse=True)
    ranges, targets = ranks * 10 // len(distinct), targets - targets.mean()
    between = np.sum(np.square(np.bincount(ranges, targets)) / np.bincount(ranges))
    return bool(between > (0.05 + 30 / len(distinct)) * np.square(targets).sum())
