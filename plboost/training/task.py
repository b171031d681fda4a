"""`Task`: the objective, the target and the metrics, resolved once and checked against the options."""

from dataclasses import dataclass, replace
from typing import Any, cast

from plboost.collective.communicator import ALONE
from plboost.data.limits import MOST_TREES
from plboost.data.raw import RawData, TargetSchema
from plboost.data.schema import find_features
from plboost.errors import OptionError
from plboost.metrics import Metric, find_metrics, stopping_metrics
from plboost.model import trend
from plboost.model.ensemble import Ensemble, Record
from plboost.objectives.objective import Objective
from plboost.objectives.registry import OBJECTIVES, kind_of
from plboost.objectives.targets import Targets, holds_classes, read_targets, with_classes, with_labels
from plboost.options import DECLARED, Options
from plboost.options.crosses import Formula
from plboost.options.params import Params
from plboost.training.data import BinnedData
from plboost.training.splitting import check_splits, splitter_of_bins
from plboost.training.splitting.splitter import Splitter


@dataclass(frozen=True)
class Task:
    objective: Objective
    target: TargetSchema
    metrics: list[Metric]
    feature_names: list[str]  # in the frame's order
    init: Ensemble | None  # the model to train on from

    @property
    def rounds_before(self) -> int:
        return self.init.n_rounds if self.init else 0

    @property
    def history_before(self) -> list[Record]:
        """Without the rounds that ran past that model's best: this fit takes their numbers."""
        return [record for record in self.init.history if record.round <= self.rounds_before] if self.init else []

    def targets_of(self, raw: RawData) -> Targets:
        targets = read_targets(raw, self.target)
        self.objective.check(targets, [column.name for column in raw.targets])
        return targets

    def for_stopping(self, params: Params, held: Targets) -> "Task":
        """With a last metric that can decide, on these held-out rows, when to stop."""
        return replace(self, metrics=stopping_metrics(params.metric, self.objective, held))

    def splitter(self, data: BinnedData, n_threads: int) -> Splitter:
        """Rows with the same bins are told apart by the scores that they start from."""
        ties = list(self.init.scores_of(data.raw, data.targets)) if self.init else []
        return splitter_of_bins(data, bool(self.target.classes), ties, n_threads)


def resolve(raw: RawData, params: Params, init: Ensemble | None) -> tuple[Task, Params]:
    """The task, and the parameters with the objective and its own defaults."""
    name, target = params.objective, raw.schema
    if init is None and holds_classes(raw, name):
        target = with_classes(raw, name, params.positive)
    return resolve_as(default_objective(target) if name == "auto" else name, target, raw, params, init)


def resolve_as(
    name: Any, target: TargetSchema, raw: RawData, params: Params, init: Ensemble | None
) -> tuple[Task, Params]:
    """The part of `resolve` that looks at no row."""
    if name == "binary" and isinstance(target.name, list):
        target = with_labels(raw)
    target, kind = target if init is None else _continued(target, init.target, params), kind_of(name)
    _check_objective(kind, raw, params)
    params = params.choose(**kind.defaults).replace(objective=name)
    if params.positive is not None and target.classes:
        params = params.replace(positive=target.classes[1])
    objective = kind(target, params)
    metrics = find_metrics(params.metric, objective)
    _check_rounds(objective, params, has_valid=bool(params.valid) or raw.valid is not None)
    _check_crosses(raw, params)
    _check_constraints(raw, params)
    if params.trend is not None:
        _check_trend(raw, params.trend, kind)
    check_splits(raw, params, has_folds=any(map(raw.is_categorical, raw.features)))
    if {each.subsample for each in params.of_members() if each.sampling_method != "uniform"} == {1}:
        raise OptionError("`sampling_method` has no effect while all rows are used\n\nSet `subsample` below 1.")
    names = init.feature_names if init else [column.name for column in raw.features]
    return Task(objective, target, metrics, names, init), params


def default_objective(target: TargetSchema) -> str:
    if target.classes:
        return "binary" if len(target.classes) == 2 else "multiclass"
    return "cox" if "event" in target.roles else "squared_error"


def inherit(given: Options, init: Ensemble) -> Options:
    """The options of a fit that trains on from a model: those left out are the model's."""
    earlier: dict[str, Any] = init.options | {role: name for role, name in init.target.roles.items() if name}
    del earlier["n_estimators"]
    asked = {name: value for name, value in given.items() if name != "objective" or value != "auto"}
    if "n_estimators" in asked:
        earlier.pop("effort", None)
    if "members" in asked and not earlier.get("crosses"):
        earlier.pop("crosses", None)
    if "members" in earlier:  # whose own values would override those that are asked for
        earlier["members"] = [{name: own[name] for name in own if name not in asked} for own in earlier["members"]]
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
    if merged.get("trend") != earlier.get("trend"):
        raise OptionError(f"`trend` must be that of `init_model`, {earlier.get('trend')!r}\n\nLeave it out.")
    if merged["subsample"] == 1 and "sampling_method" not in asked:
        del merged["sampling_method"]
    return cast(Options, merged)


def _continued(target: TargetSchema, earlier: TargetSchema, params: Params) -> TargetSchema:
    if (isinstance(target.name, list) or isinstance(earlier.name, list)) and target.name != earlier.name:
        raise OptionError(f"`target` is {target.name!r}, but `init_model` predicts {earlier.name!r}")
    if earlier.classes and params.positive not in (None, earlier.classes[1]):
        raise OptionError(f"`positive` must be that of `init_model`, {earlier.classes[1]!r}\n\nLeave it out.")
    return replace(target, classes=earlier.classes, dtype=earlier.dtype)


def _check_objective(kind: type[Objective], raw: RawData, params: Params) -> None:
    """No option or column is ignored: what this objective cannot use is an error that says which can."""
    target = raw.schema
    for name in (each for each in DECLARED if each in params.given):
        is_own = name != "objective" and DECLARED[name].group == "Objective"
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
    for name in ("interval", "positive") if isinstance(target.name, list) else ():
        if params.get(name) is not None:
            raise OptionError(f"`{name}` takes one `target`, not a list\n\nFit a model for each.")
    if kind.needs_all_rows and raw.comm is not ALONE:
        raise OptionError(
            f"objective {kind.name!r} cannot be trained on a cluster, because each row's gradient depends on all "
            "others\n\nUse `objective='aft'`, or fit on one machine."
        )


def _check_rounds(objective: Objective, params: Params, has_valid: bool) -> None:
    if (n_trees := (params.n_estimators or 1) * objective.n_outputs) > MOST_TREES:
        raise OptionError(
            f"`n_estimators` times {objective.n_outputs} outputs is {n_trees:,} trees, and the limit is "
            f"{MOST_TREES:,}\n\nLower it, and raise `learning_rate`."
        )
    if params.effort is not None and params.n_estimators is not None and not params.repeats_a_model:
        raise OptionError(
            "`effort` has no effect beside `n_estimators`, which leaves plboost nothing to choose\n\n"
            "Leave out one of the two."
        )
    if params.early_stopping_rounds is not None and params.n_estimators is not None and not has_valid:
        raise OptionError(
            "`early_stopping_rounds` needs rows to score\n\nPass `valid`, or leave out `n_estimators`."
        )


def _check_trend(raw: RawData, name: str, kind: type[Objective]) -> None:
    if kind.name == "rank":
        raise OptionError(
            "`trend` is not for objective 'rank', whose scores only order the rows of one query\n\nLeave it out."
        )
    found = [raw.features[at] for at in find_features(raw.features, name, "trend")]
    if found[0].name != name:
        raise OptionError(
            f"`trend` names {name!r}, which holds several features\n\nName one, as {found[0].name!r}."
        )
    if found[0].kind not in trend.KINDS or raw.is_categorical(found[0]):
        raise OptionError(
            f"`trend` names {name!r}, whose values have no order\n\nName a feature that holds times or numbers."
        )


def _check_crosses(raw: RawData, params: Params) -> None:
    """A model's options may be used on other features, and its members then do without the crosses of those."""
    of_members = [each for member in params.members or [] for each in member.get("crosses", [])]
    if of_members and params.crosses == []:
        raise OptionError(
            "`crosses=[]` turns crosses off, but `members` has some\n\nLeave out `members`, or pass `members=[{}]`."
        )
    for option, crosses in (("crosses", params.crosses), ("members", [] if params.repeats_a_model else of_members)):
        for name in (name for each in crosses or [] for name in Formula.of(each).names):
            find_features(raw.features, name, option)


def _check_constraints(raw: RawData, params: Params) -> None:
    features = raw.features
    for group in params.interaction_constraints or []:
        for name in group:
            find_features(features, name, "interaction_constraints")
    for name, sign in (params.monotone_constraints or {}).items():
        for at in find_features(features, name, "monotone_constraints"):
            if sign and raw.is_categorical(features[at]):
                raise OptionError(
                    f"`monotone_constraints` names {features[at].name!r}, whose categories have no order\n\n"
                    "Turn it into numbers first; for an Enum, `to_physical()` gives its order."
                )
