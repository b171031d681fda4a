"""What is to be learned: the objective, the target and the options, checked against each other."""

from dataclasses import dataclass, replace
from typing import Any, cast

from plboost.collective.communicator import ALONE, Communicator
from plboost.data.column import Column
from plboost.data.limits import MOST_TREES
from plboost.data.schema import find_features
from plboost.errors import OptionError
from plboost.metrics import find_metrics
from plboost.model.ensemble import Ensemble, Record
from plboost.objectives.objective import Objective
from plboost.objectives.registry import OBJECTIVES, kind_of
from plboost.objectives.targets import TargetSchema, holds_classes
from plboost.options import DECLARED, Options, thread_count, with_defaults
from plboost.training.data import BinnedData
from plboost.training.prepared import Inputs
from plboost.training.splitting import check_splits, splitter_of_bins
from plboost.training.splitting.splitter import Splitter


@dataclass(frozen=True)
class Task:
    objective: Objective
    target: TargetSchema
    feature_names: list[str]  # in the frame's order
    init: Ensemble | None  # the model to train on from
    excluded: frozenset[tuple[str, str]] = frozenset()  # the keys of features that trees must not split on

    @property
    def rounds_before(self) -> int:
        return self.init.n_rounds if self.init else 0

    @property
    def history_before(self) -> list[Record]:
        """Without the rounds that ran past that model's best: this fit takes their numbers."""
        return [record for record in self.init.history if record.round <= self.rounds_before] if self.init else []

    def splitter(self, rows: BinnedData, options: Options) -> Splitter:
        """For dividing the rows. Those with the same bins are told apart by the scores that they start from."""
        ties = list(self.init.scores_of(rows.raw, rows.targets)) if self.init else []
        return splitter_of_bins(rows, bool(self.target.classes), ties, thread_count(options))


def resolve(data: Inputs, given: Options) -> tuple[Task, Options]:
    """The task, and the options with their defaults."""
    name, target = given.get("objective", "auto"), data.target
    if data.init is None and holds_classes(data.train, target, name):
        target = target.with_classes(data.train, name, given.get("positive"))
    return resolve_as(default_objective(target) if name == "auto" else name, target, data, given)


def resolve_as(name: Any, target: TargetSchema, data: Inputs, given: Options) -> tuple[Task, Options]:
    """The part of `resolve` that looks at no row."""
    if data.init is not None:
        target = _continued(target, data.init.target, given)
    kind = kind_of(name)
    _check_objective(kind, target, given, data.train.comm)
    options = with_defaults(cast(Options, {**kind.defaults, **given, "objective": name}))
    if "positive" in options and target.classes:
        options["positive"] = target.classes[1]
    objective = kind(target, options)
    find_metrics(options.get("metric"), objective)
    _check_rounds(objective, options, has_valid=data.valid is not None)
    _check_constraints(data, options)
    check_splits(options, has_statistics=any(_is_categorical(data, column) for column in data.train.features))
    if options["sampling_method"] != "uniform" and options["subsample"] == 1:
        raise OptionError("`sampling_method` has no effect while all rows are used\n\nSet `subsample` below 1.")
    names = data.init.feature_names if data.init else [column.name for column in data.train.features]
    return Task(objective, target, names, data.init), options


def default_objective(target: TargetSchema) -> str:
    if target.classes:
        return "binary" if len(target.classes) == 2 else "multiclass"
    return "cox" if "event" in target.roles else "squared_error"


def inherit(given: Options, init: Ensemble) -> Options:
    """The options of a fit that trains on from a model: those left out are the model's."""
    earlier: dict[str, Any] = init.options | {role: name for role, name in init.target.roles.items() if name}
    del earlier["n_estimators"]
    asked = {name: value for name, value in given.items() if name != "objective" or value != "auto"}
    merged = earlier | asked
    if lost := [role for role in init.target.roles if role not in merged]:
        raise OptionError(f"the `{lost[0]}` of `init_model` was an expression\n\nPass it again.")
    if merged["objective"] == "custom":
        raise OptionError("`init_model` was trained with a function as its objective\n\nPass that as `objective`.")
    if (now := kind_of(merged["objective"]).name) != init.objective.name:
        raise OptionError(
            f"`objective` is {now!r}, but that of `init_model` is {init.objective.name!r}\n\nLeave it out."
        )
    if merged.get("quantiles") != earlier.get("quantiles"):
        raise OptionError(
            f"`quantiles` must be those of `init_model`, {earlier.get('quantiles')!r}\n\nLeave it out."
        )
    if merged["subsample"] == 1 and "sampling_method" not in asked:
        del merged["sampling_method"]
    return cast(Options, merged)


def _continued(target: TargetSchema, earlier: TargetSchema, options: Options) -> TargetSchema:
    if (isinstance(target.name, list) or isinstance(earlier.name, list)) and target.name != earlier.name:
        raise OptionError(f"`target` is {target.name!r}, but `init_model` predicts {earlier.name!r}")
    if earlier.classes and options.get("positive", earlier.classes[1]) != earlier.classes[1]:
        raise OptionError(f"`positive` must be that of `init_model`, {earlier.classes[1]!r}\n\nLeave it out.")
    return replace(target, classes=earlier.classes, dtype=earlier.dtype)


def _check_objective(kind: type[Objective], target: TargetSchema, given: Options, comm: Communicator) -> None:
    """No option or column is ignored: what this objective cannot use is an error that says which can."""
    for name in given:
        is_own = name not in ("objective", "warn") and DECLARED[name].group == "Objective"
        if (is_own or name in target.roles) and not kind.takes(name):
            users = [repr(user) for user, other in OBJECTIVES.items() if other.takes(name) and user != "custom"]
            raise OptionError(
                f"`{name}` is not for objective {kind.name!r}\n\nLeave it out, or set `objective` to "
                f"{' or '.join(users)}."
            )
    if "group" in kind.roles and "group" not in target.roles:
        raise OptionError(
            "objective 'rank' needs `group`\n\nName the column that says which query a row belongs to."
        )
    if isinstance(target.name, list) and not kind.takes_several_targets:
        raise OptionError(f"objective {kind.name!r} takes one `target`, not a list\n\nFit a model for each.")
    if kind.needs_all_rows and comm is not ALONE:
        raise OptionError(
            f"objective {kind.name!r} cannot be trained on a cluster, because each row's gradient depends on all "
            "others\n\nUse `objective='aft'`, or fit on one machine."
        )


def _check_rounds(objective: Objective, options: Options, has_valid: bool) -> None:
    if (n_trees := options.get("n_estimators", 1) * objective.n_outputs) > MOST_TREES:
        raise OptionError(
            f"`n_estimators` times {objective.n_outputs} outputs is {n_trees:,} trees, and the limit is "
            f"{MOST_TREES:,}\n\nLower it, and raise `learning_rate`."
        )
    if "early_stopping_rounds" in options and "n_estimators" in options and not has_valid:
        raise OptionError(
            "`early_stopping_rounds` needs rows to score\n\nPass `valid`, or leave out `n_estimators`."
        )


def _check_constraints(data: Inputs, options: Options) -> None:
    features = data.train.features
    for group in options.get("interaction_constraints", []):
        for name in group:
            find_features(features, name, "interaction_constraints")
    for name, sign in options.get("monotone_constraints", {}).items():
        for at in find_features(features, name, "monotone_constraints"):
            if sign and _is_categorical(data, features[at]):
                raise OptionError(
                    f"`monotone_constraints` names {features[at].name!r}, whose categories have no order\n\n"
                    "Turn it into numbers first; for an Enum, `to_physical()` gives its order."
                )


def _is_categorical(data: Inputs, feature: Column) -> bool:
    return feature.kind == "category" or feature.name in data.categorical
