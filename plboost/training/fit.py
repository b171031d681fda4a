"""A fit, step by step."""

from plboost.data.examples import Examples
from plboost.errors import OptionError
from plboost.model.ensemble import Ensemble, Record
from plboost.objectives.metrics import find_metrics
from plboost.objectives.objective import Classification, Objective, make_objective
from plboost.objectives.targets import TargetSchema, holds_classes
from plboost.options import Options, learning_options, with_defaults
from plboost.training.assembly import make_forest
from plboost.training.boosting import Binned, boost
from plboost.training.holdout import choose_binned
from plboost.training.prepared import Prepared

_PATIENCE = 30
_HELD_OUT = 0.2
_FEWEST_HELD_OUT, _ROUNDS_WITHOUT_HOLDOUT = 10, 100


def fit(data: Prepared, given: Options) -> Ensemble:
    options = with_defaults(given)
    objective, target = _choose_objective(data.train, data.target, options)
    options["objective"] = objective.name
    _check_stopping(objective, options, has_valid=data.valid is not None)

    targets = target.encode(data.train)
    valid_targets = None if data.valid is None else target.encode(data.valid)
    index, valid_index = data.indexes
    valid = None if valid_index is None or valid_targets is None else (valid_index, valid_targets)

    search: list[Record] = []
    if "n_estimators" not in options:
        options.setdefault("early_stopping_rounds", _PATIENCE)
        if valid is None:
            options["n_estimators"], search = _find_rounds(objective, (index, targets), options)
            del options["early_stopping_rounds"]
    boosted = boost(objective, (index, targets), valid, options)
    options["n_estimators"] = boosted.n_rounds

    forest, history = make_forest(boosted.trees, index), search + boosted.history
    return Ensemble(forest, boosted.base_scores, data.feature_names, target, learning_options(options), history)


def _choose_objective(train: Examples, target: TargetSchema, options: Options) -> tuple[Objective, TargetSchema]:
    name = options["objective"]
    if name in ("binary", "multiclass") or (name == "auto" and holds_classes(train)):
        target = target.with_classes(train, name, options.get("positive"))
    if name == "auto":
        name = "squared_error" if not target.classes else "binary" if len(target.classes) == 2 else "multiclass"
    if "positive" in options:
        if name != "binary" or not target.classes:
            raise OptionError(f"`positive` is for objective 'binary', not {name!r}\n\nLeave it out.")
        options["positive"] = target.classes[1]
    return make_objective(name, target), target


def _check_stopping(objective: Objective, options: Options, has_valid: bool) -> None:
    find_metrics(options.get("metric"), objective)
    if "early_stopping_rounds" in options and "n_estimators" in options and not has_valid:
        raise OptionError(
            "`early_stopping_rounds` needs rows to score\n\nPass `valid`, or leave out `n_estimators`."
        )


def _find_rounds(objective: Objective, rows: Binned, options: Options) -> tuple[int, list[Record]]:
    """The best round of a fit that holds some rows out, and that fit's history."""
    index, targets = rows
    held = choose_binned(index, targets, isinstance(objective, Classification), _HELD_OUT, options["seed"])
    if held.sum() < _FEWEST_HELD_OUT:
        return _ROUNDS_WITHOUT_HOLDOUT, []
    trial = boost(
        objective, (index.take(~held), targets.take(~held)), (index.take(held), targets.take(held)), options
    )
    return trial.n_rounds, [record._replace(set="holdout") for record in trial.history]
