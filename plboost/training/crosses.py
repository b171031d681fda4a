"""Adding the crosses that `crosses` asks for to a fit's gradient index."""

from collections.abc import Iterator, Sequence
from typing import cast

from plboost.data.encoding import Cross
from plboost.data.schema import Cuts, find_features
from plboost.encodings import CROSSES
from plboost.errors import OptionError, listing
from plboost.options.crosses import Formula
from plboost.options.params import Params
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData
from plboost.training.task import Task
from plboost.training.training_rows import Added, TrainingRows, with_encodings

_FIX = "Arithmetic takes numbers that vary, and `&` takes categories that repeat. Leave that cross out."


class Crossable:
    """Which plain features may be crossed, so that the constraints hold exactly."""

    def __init__(self, data: BinnedData, params: Params) -> None:
        self.cuts = {cuts.feature.name: cuts for cuts in data.index.cuts if not cuts.feature.encoding}
        features, groups = [cuts.feature for cuts in self.cuts.values()], params.interaction_constraints

        def named(names: Sequence[str], option: str) -> set[str]:
            return {features[at].name for name in names for at in find_features(features, name, option)}

        signs = params.monotone_constraints or {}
        self._monotone = named([name for name in signs if signs[name]], "monotone_constraints")
        self._groups = (
            [set(self.cuts)] if groups is None else [named(each, "interaction_constraints") for each in groups]
        )

    def objection(self, operator: str, names: Sequence[str]) -> str | None:
        """Why these cannot be crossed, and the fix."""
        kind = next(each for each in CROSSES if operator in each.operators)
        for name in names:
            if name not in self.cuts:
                return f"{name!r} is not a feature\n\nThe features are {listing(self.cuts, 20)}."
            if not kind.may_cross(self.cuts[name]):
                return f"{name!r} cannot be crossed in that way\n\n{_FIX}"
            if name in self._monotone:
                return (
                    f"{name!r} is in `monotone_constraints`, which a cross would break\n\nLeave out one of the two."
                )
        if not any(group.issuperset(names) for group in self._groups):
            return "no group of `interaction_constraints` has all of its features\n\nLeave out one of the two."
        return None


def check_crosses(data: BinnedData, params: Params) -> None:
    """Those of `members` are not checked: they come from `model.options`, which may be used on other features."""
    crossable = Crossable(data, params) if params.crosses else None
    for formula in map(Formula.of, params.crosses or ()):
        if crossable and (objection := crossable.objection(formula.operator, formula.names)):
            raise OptionError(f"`crosses` has {str(formula)!r}, but {objection}")


def add_crosses(task: Task, data: EncodedData, params: Params, context: RunContext) -> EncodedData:
    """Those that cannot apply are left out."""
    if not params.crosses:
        return data
    crossable, asked = (
        Crossable(data, params),
        {(each.names[0], str(each)): each for each in map(Formula.of, params.crosses)},
    )
    formulas = [each for each in asked.values() if not crossable.objection(each.operator, each.names)]
    rows = TrainingRows(task, data, params, context)
    return EncodedData(with_encodings(rows, _learn(rows, formulas, crossable.cuts)))


def _learn(rows: TrainingRows, formulas: list[Formula], by_name: dict[str, Cuts]) -> Iterator[Added]:
    for kind in CROSSES:
        if not (own := [formula for formula in formulas if formula.operator in kind.operators]):
            continue
        learned = list(kind.learn(own, rows))
        crosses = [cast(Cross, each.encoding) for each in learned]
        features = [by_name[name].feature for name in {name for formula in own for name in formula.names}]
        parts = [[each.out_of_fold for each in learned if each.out_of_fold is not None]] if kind.uses_target else []
        for part in rows.data.parts[len(parts) :]:
            columns = {feature.place: part.column(feature) for feature in features}
            parts.append([each.stored(part.index.storage) for each in kind.compute(crosses, columns)])
        for each, *values in zip(crosses, *parts, strict=True):
            yield Added(by_name["".join(each.places[0])].feature.encoded(each), True, values)
