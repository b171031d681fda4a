"""Every option: its type, its default, its check and its description, declared once."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, cast

from plboost.errors import OptionError, listing
from plboost.options import checks
from plboost.options.checks import Check
from plboost.options.other_names import XGBOOST_OBJECTIVES
from plboost.options.translation import Translation

if TYPE_CHECKING:
    import polars as pl

    from plboost import Model


Metric = str | Callable[..., float]


@dataclass(frozen=True)
class Option:
    group: str
    default: Any
    check: Check | None  # None where the value can only be judged beside the data
    description: str


_OBJECTIVE = checks.either(
    checks.one_of(
        *("auto", "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"),
        *("binary", "multiclass", "rank", "cox", "aft"),
        spellings=XGBOOST_OBJECTIVES,
    ),
    checks.FUNCTION,
)


class Options(TypedDict, total=False):
    """The keyword arguments of `fit`. Passing None is the same as leaving one out."""

    features: Annotated[
        "str | Sequence[str] | pl.Expr | None",
        Option(
            "Columns",
            None,
            checks.SELECTION,
            "Names or a selector. By default, all columns that no other role reads.",
        ),
    ]
    categorical: Annotated[
        "str | Sequence[str] | pl.Expr | None",
        Option("Columns", None, checks.SELECTION, "Columns to read as categories: names or a selector."),
    ]
    text: Annotated[
        "str | Sequence[str] | pl.Expr | None",
        Option(
            "Columns",
            None,
            checks.SELECTION,
            "Columns of categories to read as words too: names or a selector. Left out, the data decides.",
        ),
    ]
    weight: Annotated[
        "str | pl.Expr | None",
        Option("Columns", None, None, "How many times each row counts: a name or an expression."),
    ]
    offset: Annotated[
        str | None,
        Option("Columns", None, None, "A column that is added to the raw score, at prediction too."),
    ]
    exposure: Annotated[
        str | None,
        Option("Columns", None, None, "A column whose log is the offset."),
    ]
    group: Annotated[
        "str | pl.Expr | None",
        Option("Columns", None, None, "The query that each row belongs to, for `rank`."),
    ]
    event: Annotated[
        "str | pl.Expr | None",
        Option("Columns", None, None, "True where the time was observed, false where it is censored."),
    ]

    objective: Annotated[
        str | Callable[..., Any],
        Option("Objective", "auto", _OBJECTIVE, "The loss, or a function `(target, raw) -> (gradient, hessian)`."),
    ]
    positive: Annotated[
        object,
        Option("Objective", None, checks.LABEL, "The label of a binary target that becomes `classes[1]`."),
    ]
    class_weight: Annotated[
        Mapping[Any, float] | Literal["balanced"] | None,
        Option("Objective", None, checks.CLASS_WEIGHT, "Factors on the weights, by label, or `balanced`."),
    ]
    quantiles: Annotated[
        float | Sequence[float],
        Option("Objective", None, checks.QUANTILES, "For `quantile`: one, or a list. 0.5 by default."),
    ]
    interval: Annotated[
        float,
        Option(
            "Objective",
            None,
            checks.real("between 0 and 1, such as 0.9", lambda v: 0 < v < 1),
            "For regression and counts: the share of rows that the output `interval` is to cover.",
        ),
    ]
    huber_slope: Annotated[
        float,
        Option("Objective", None, checks.POSITIVE, "For `huber`: where it turns linear. 1 with `n_estimators`."),
    ]
    tweedie_variance_power: Annotated[
        float,
        Option(
            "Objective",
            None,
            checks.real("between 1 and 2", lambda v: 1 <= v <= 2),
            "For `tweedie`. 1.5 by default.",
        ),
    ]
    aft_distribution: Annotated[
        Literal["normal", "logistic", "extreme"],
        Option(
            "Objective",
            None,
            checks.one_of("normal", "logistic", "extreme"),
            "For `aft`: the noise in the log of the time. `normal` by default.",
        ),
    ]
    aft_scale: Annotated[
        float,
        Option("Objective", None, checks.POSITIVE, "For `aft`: the scale of that noise. 1 by default."),
    ]

    n_estimators: Annotated[
        int,
        Option(
            "Boosting",
            None,
            checks.integer(1, 10**7),
            "The number of rounds. If it is left out, it and the other options left out are chosen for the data.",
        ),
    ]
    effort: Annotated[
        Literal["fast", "normal", "best"],
        Option(
            "Boosting",
            None,
            checks.one_of("fast", "normal", "best"),
            "With `n_estimators` left out: how much time to spend on a better model. `normal` by default.",
        ),
    ]
    learning_rate: Annotated[
        float,
        Option("Boosting", 0.1, checks.POSITIVE, "The factor on every leaf's value."),
    ]
    members: Annotated[
        Sequence[Mapping[str, Any]],
        Option(
            "Boosting",
            None,
            checks.MEMBERS,
            "Average one model for each dict, which changes some options for it. They take the rounds in turn.",
        ),
    ]
    crosses: Annotated[
        Sequence[Sequence[str] | Mapping[str, float]],
        Option("Boosting", None, checks.CROSSES, "Sums, products, ratios and pairs of features to split on too."),
    ]
    trend: Annotated[
        str | None,
        Option("Boosting", None, checks.FEATURE, "A time or number in which the raw score gets a fitted slope."),
    ]
    metric: Annotated[
        Metric | Sequence[Metric] | None,
        Option("Boosting", None, checks.METRICS, "What `history` records. Early stopping follows the last one."),
    ]
    early_stopping_rounds: Annotated[
        int | None,
        Option("Boosting", None, checks.integer(1), "Stop after this many rounds with no improvement on `valid`."),
    ]
    init_model: Annotated[
        "Model | str | os.PathLike[str] | None",
        Option("Boosting", None, None, "A model, or its file, to add the rounds to."),
    ]
    callbacks: Annotated[
        Sequence[Callable[[Any], object]],
        Option("Boosting", None, checks.CALLBACKS, "Functions called after each round. Returning True stops."),
    ]
    checkpoint: Annotated[
        str | os.PathLike[str],
        Option("Boosting", None, checks.PATH, "A file that the fit saves to, and resumes from."),
    ]
    seed: Annotated[
        int,
        Option("Boosting", 0, checks.integer(0), "Varies every random choice."),
    ]

    valid: Annotated[
        Any,
        Option(
            "Holding out",
            None,
            checks.VALID,
            "Rows to score but never train on: a frame, a fraction, a Boolean marker or a last stretch like `4w`.",
        ),
    ]
    split_by: Annotated[
        "str | pl.Expr | None",
        Option("Holding out", None, None, "Rows that share its value stay together in hold-outs and folds."),
    ]
    split_time: Annotated[
        "str | pl.Expr | None",
        Option("Holding out", None, None, "A column of times or numbers. The later rows are held out."),
    ]
    gap: Annotated[
        float | timedelta | str | None,
        Option("Holding out", None, checks.GAP, "With `split_time`: how long before a hold-out its training ends."),
    ]

    max_bin: Annotated[
        int,
        Option(
            "Index",
            256,
            checks.integer(3, 65536),
            "The most bins per feature, the one for missing values included.",
        ),
    ]
    sparse_threshold: Annotated[
        float,
        Option(
            "Index",
            0.2,
            checks.real("from 0 to 1", lambda v: 0 <= v <= 1),
            "Columns with less than this share outside their commonest bin are stored sparsely, if 16 or more are.",
        ),
    ]
    tree_method: Annotated[
        Literal["hist", "approx"],
        Option(
            "Index",
            "hist",
            checks.one_of("hist", "approx"),
            "Cuts are found once, or again each round, weighted by the Hessian.",
        ),
    ]

    grow_policy: Annotated[
        Literal["depthwise", "lossguide"],
        Option(
            "Trees", "depthwise", checks.one_of("depthwise", "lossguide"), "Level by level, or the best leaf first."
        ),
    ]
    multi_strategy: Annotated[
        Literal["one_output_per_tree", "multi_output_tree"],
        Option(
            "Trees",
            None,
            checks.one_of("one_output_per_tree", "multi_output_tree"),
            "A tree for each output, which is the default with `n_estimators`, or one with a vector in each leaf.",
        ),
    ]
    max_depth: Annotated[
        int,
        Option(
            "Trees", 6, checks.integer(0), "The most splits from root to leaf, under both policies. 0: no limit."
        ),
    ]
    max_leaves: Annotated[
        int,
        Option("Trees", 0, checks.integer(0), "The most leaves in a tree. 0: no limit."),
    ]
    min_child_weight: Annotated[
        float,
        Option("Trees", 1.0, checks.NON_NEGATIVE, "The least sum of weighted Hessians in a child."),
    ]
    min_child_samples: Annotated[
        int,
        Option("Trees", 0, checks.integer(0), "The least number of rows in a child, whatever their weights."),
    ]
    min_split_loss: Annotated[
        float,
        Option("Trees", 0.0, checks.NON_NEGATIVE, "The least gain of a split."),
    ]
    reg_lambda: Annotated[
        float,
        Option("Trees", 1.0, checks.NON_NEGATIVE, "The L2 penalty on leaf values."),
    ]
    reg_alpha: Annotated[
        float,
        Option("Trees", 0.0, checks.NON_NEGATIVE, "The L1 penalty on leaf values."),
    ]
    max_delta_step: Annotated[
        float,
        Option("Trees", 0.0, checks.NON_NEGATIVE, "The largest leaf value, before the learning rate. 0: no limit."),
    ]
    label_penalty: Annotated[
        float,
        Option(
            "Trees",
            0.0,
            checks.NON_NEGATIVE,
            "Lowers the gain of a categorical split. At 1, by all that sorting them gains by chance.",
        ),
    ]

    subsample: Annotated[
        float,
        Option("Sampling", 1.0, checks.SHARE, "The share of the rows that each tree is grown on."),
    ]
    sampling_method: Annotated[
        Literal["uniform", "gradient_based"],
        Option(
            "Sampling",
            "uniform",
            checks.one_of("uniform", "gradient_based"),
            "Equal chances, or higher ones for large gradients.",
        ),
    ]
    colsample_bytree: Annotated[
        float,
        Option("Sampling", 1.0, checks.SHARE, "The share of the features that each tree may use."),
    ]
    colsample_bylevel: Annotated[
        float,
        Option("Sampling", 1.0, checks.SHARE, "The share of the tree's features for each depth."),
    ]
    colsample_bynode: Annotated[
        float,
        Option("Sampling", 1.0, checks.SHARE, "The share of the depth's features for each node."),
    ]
    split_noise: Annotated[
        float,
        Option(
            "Sampling",
            0.0,
            checks.NON_NEGATIVE,
            "In each node, a random cut of each feature competes with its gain times 1 plus this.",
        ),
    ]

    monotone_constraints: Annotated[
        Mapping[str, int],
        Option("Constraints", None, checks.MONOTONE, "By feature: 1 to only raise the score, -1 to only lower it."),
    ]
    interaction_constraints: Annotated[
        Sequence[Sequence[str]],
        Option("Constraints", None, checks.GROUPS, "Groups of features. A path stays within one group."),
    ]

    device: Annotated[
        str,
        Option("Resources", "cpu", checks.DEVICE, "`cpu`, `cuda`, `cuda:N`, or `auto`: a GPU for large jobs."),
    ]
    n_threads: Annotated[
        int | None,
        Option("Resources", None, checks.integer(1, 1024), "By default, the cores that the process may use."),
    ]
    max_cached_hist_node: Annotated[
        int | None,
        Option("Resources", None, checks.integer(1), "The most histograms in memory. By default, 256 MiB of them."),
    ]
    memory_limit: Annotated[
        int | str | None,
        Option(
            "Resources",
            None,
            checks.BYTES,
            "What the fit may add to the process: bytes, `2GB` or `2GiB`. By default, most of what is free.",
        ),
    ]
    temp_dir: Annotated[
        str | os.PathLike[str] | None,
        Option("Resources", None, checks.PATH, "The folder for what does not fit in memory."),
    ]
    progress: Annotated[
        bool | None,
        Option("Resources", None, checks.FLAG, "Show a bar. By default, on long fits in a terminal or notebook."),
    ]


DECLARED: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()}
NAMING_DATA = [name for name, option in DECLARED.items() if option.group in ("Columns", "Holding out")]
# Those that belong to one run, on one machine.
OF_ONE_RUN = {"callbacks", "checkpoint", "init_model"}
OF_ONE_RUN |= {name for name, option in DECLARED.items() if option.group == "Resources"}
OF_ONE_MEMBER = ["learning_rate", "crosses"]
OF_ONE_MEMBER += [name for name, option in DECLARED.items() if option.group in ("Trees", "Sampling")]


def check_options(given: Mapping[str, Any]) -> Options:
    """The options that were set, each checked on its own and in its plain Python form."""
    if unknown := [f"`{name}`" for name in given if name not in DECLARED]:
        advice = Translation(given, DECLARED).advice()
        raise OptionError(f"unknown option{'s' * (len(unknown) > 1)} {', '.join(unknown)}\n\n{advice}")
    checked = {}
    for name, value in given.items():
        if value is not None:
            rule = DECLARED[name].check
            if rule and not rule.accepts(value):
                hint = checks.beyond_range(value) or DECLARED[name].description
                if name in (translation := Translation(given, DECLARED)).options:  # it is another library's value
                    hint += f"\n\n{translation.advice()}"
                raise OptionError(f"`{name}` must be {rule.expected}, not {value!r}\n\n{hint}")
            checked[name] = rule.convert(value) if rule else value
    if "members" in checked:
        checked["members"] = list(map(_check_member, checked["members"]))
    return cast(Options, checked)


def _check_member(given: Mapping[str, Any]) -> dict[str, Any]:
    if stray := [name for name in given if name not in OF_ONE_MEMBER]:
        raise OptionError(
            f"`members` sets {stray[0]!r}, in which members cannot differ\n\n"
            f"They may set {listing(OF_ONE_MEMBER, 30)}."
        )
    try:
        return dict(sorted(check_options(given).items()))
    except OptionError as error:
        raise OptionError(f"in `members`, {str(error).splitlines()[0]}\n\nChange it in {given!r}.") from None


def with_pairs(options: Mapping[str, Any]) -> dict[str, Any]:
    """For JSON, whose keys must be text: `class_weight` as a list of pairs."""
    weights = options.get("class_weight")
    return {**options, "class_weight": list(weights.items())} if isinstance(weights, dict) else dict(options)


def without_pairs(options: Mapping[str, Any]) -> dict[str, Any]:
    weights = options.get("class_weight")
    return {**options, "class_weight": dict(weights)} if isinstance(weights, list) else dict(options)
