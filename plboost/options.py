"""Every option: its type, its default, its check and its description, declared once."""

import difflib
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, cast

from plboost.errors import DeviceError, OptionError, listing

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Check:
    expected: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


@dataclass(frozen=True)
class Option:
    group: str
    default: Any
    check: Check | None  # None where the value can only be judged beside the data
    description: str


def _is_number(value: Any, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _integer(low: int, high: int = 2**63 - 1) -> Check:
    expected = f"an integer from {low} to {high:,}" if high < 2**63 - 1 else f"an integer of at least {low}"
    return Check(expected, lambda v: _is_number(v, numbers.Integral) and low <= v <= high, int)


def _real(expected: str, accepts: Callable[[float], bool]) -> Check:
    return Check(f"a number {expected}", lambda v: _is_number(v) and abs(v) < 1e100 and accepts(v), float)


def _one_of(*names: str, spellings: Mapping[str, str] = {}) -> Check:
    known = {name: name for name in names} | dict(spellings)
    return Check(f"one of {listing(names, 20)}", lambda v: isinstance(v, str) and v in known, known.get)


_NON_NEGATIVE = _real("of at least 0", lambda v: v >= 0)
_POSITIVE = _real("above 0", lambda v: v > 0)
_FLAG = Check("True or False", lambda v: isinstance(v, bool))
_LABEL = Check(
    "one of the target's labels",
    lambda v: isinstance(v, str | numbers.Number) or getattr(v, "shape", None) == (),
    lambda v: v.item() if hasattr(v, "item") else v,
)
_METRICS = Check(
    "a metric's name or a list of them",
    lambda v: (
        isinstance(v, str) or (isinstance(v, list | tuple) and bool(v) and all(isinstance(m, str) for m in v))
    ),
    lambda v: v if isinstance(v, str) else list(v),
)
_DEVICE = Check(
    "'cpu', 'cuda', 'cuda:N' or 'auto'",
    lambda v: isinstance(v, str) and bool(re.fullmatch(r"cpu|auto|cuda(:\d+)?", v)),
)
_OBJECTIVE = _one_of(
    "auto",
    "squared_error",
    "binary",
    "multiclass",
    spellings={
        "reg:squarederror": "squared_error",
        "binary:logistic": "binary",
        "multi:softprob": "multiclass",
        "multi:softmax": "multiclass",
    },
)


class Options(TypedDict, total=False):
    """The keyword arguments of `fit`. Passing None is the same as leaving one out."""

    features: Annotated[
        "str | Sequence[str] | pl.Expr | None",
        Option("Columns", None, None, "Names or a selector. By default, all columns that no other role reads."),
    ]
    categorical: Annotated[
        "str | Sequence[str] | pl.Expr | None",
        Option("Columns", None, None, "Numeric columns to read as labels: names or a selector."),
    ]
    weight: Annotated[
        "str | pl.Expr | None",
        Option("Columns", None, None, "How many times each row counts: a name or an expression."),
    ]

    objective: Annotated[
        str,
        Option("Objective", "auto", _OBJECTIVE, "The loss. `auto` goes by the target's dtype."),
    ]
    positive: Annotated[
        object,
        Option("Objective", None, _LABEL, "The label of a binary target that becomes `classes[1]`."),
    ]

    n_estimators: Annotated[
        int,
        Option(
            "Boosting", None, _integer(1, 10**7), "The number of rounds. By default it is found on held-out rows."
        ),
    ]
    learning_rate: Annotated[
        float,
        Option("Boosting", 0.1, _POSITIVE, "The factor on every leaf's value."),
    ]
    metric: Annotated[
        "str | Sequence[str] | None",
        Option("Boosting", None, _METRICS, "What `history` records. Early stopping follows the last one."),
    ]
    early_stopping_rounds: Annotated[
        int | None,
        Option("Boosting", None, _integer(1), "Stop after this many rounds with no improvement on `valid`."),
    ]
    seed: Annotated[
        int,
        Option("Boosting", 0, _integer(0), "Varies every random choice."),
    ]

    valid: Annotated[
        Any,
        Option(
            "Holding out", None, None, "Rows to score but never train on: a frame, a fraction or a Boolean marker."
        ),
    ]

    max_bin: Annotated[
        int,
        Option("Index", 256, _integer(3, 65536), "The most bins per feature, the one for missing values included."),
    ]
    tree_method: Annotated[
        Literal["hist"],
        Option("Index", "hist", _one_of("hist"), "Cuts are found once, before the first round."),
    ]

    grow_policy: Annotated[
        Literal["depthwise", "lossguide"],
        Option("Trees", "depthwise", _one_of("depthwise", "lossguide"), "Level by level, or the best leaf first."),
    ]
    max_depth: Annotated[
        int,
        Option("Trees", 6, _integer(0), "The most splits from root to leaf, under both policies. 0: no limit."),
    ]
    max_leaves: Annotated[
        int,
        Option("Trees", 0, _integer(0), "The most leaves in a tree. 0: no limit."),
    ]
    min_child_weight: Annotated[
        float,
        Option("Trees", 1.0, _NON_NEGATIVE, "The least sum of weighted Hessians in a child."),
    ]
    min_child_samples: Annotated[
        int,
        Option("Trees", 0, _integer(0), "The least number of rows in a child, whatever their weights."),
    ]
    min_split_loss: Annotated[
        float,
        Option("Trees", 0.0, _NON_NEGATIVE, "The least gain of a split."),
    ]
    reg_lambda: Annotated[
        float,
        Option("Trees", 1.0, _NON_NEGATIVE, "The L2 penalty on leaf values."),
    ]
    reg_alpha: Annotated[
        float,
        Option("Trees", 0.0, _NON_NEGATIVE, "The L1 penalty on leaf values."),
    ]
    max_delta_step: Annotated[
        float,
        Option("Trees", 0.0, _NON_NEGATIVE, "The largest leaf value, before the learning rate. 0: no limit."),
    ]

    device: Annotated[
        str,
        Option("Resources", "cpu", _DEVICE, "Where to train. This version has the CPU alone."),
    ]
    n_threads: Annotated[
        int | None,
        Option("Resources", None, _integer(1, 1024), "By default, the cores that the process may use."),
    ]
    max_cached_hist_node: Annotated[
        int | None,
        Option("Resources", None, _integer(1), "The most histograms in memory. By default, 256 MiB of them."),
    ]
    progress: Annotated[
        bool | None,
        Option("Resources", None, _FLAG, "Show a bar. By default, on long fits in a terminal or notebook."),
    ]


DECLARED: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()}

# What XGBoost, LightGBM, CatBoost and scikit-learn call our options.
_PEER_NAMES = {
    "features": "feature_name feature_names",
    "categorical": "categorical_feature categorical_features cat_features enable_categorical",
    "weight": "sample_weight weights weight_column",
    "objective": "loss loss_function application",
    "n_estimators": "num_boost_round num_round num_rounds num_iterations num_trees iterations max_iter n_rounds",
    "learning_rate": "eta shrinkage_rate",
    "metric": "eval_metric metrics scoring feval",
    "early_stopping_rounds": "early_stopping_round early_stopping n_iter_no_change od_wait",
    "seed": "random_state random_seed",
    "valid": "eval_set evals valid_sets validation_fraction",
    "max_bin": "max_bins border_count",
    "max_depth": "depth",
    "max_leaves": "num_leaves max_leaf_nodes",
    "min_child_weight": "min_sum_hessian_in_leaf min_hessian",
    "min_child_samples": "min_data_in_leaf min_samples_leaf min_data",
    "min_split_loss": "gamma min_split_gain min_gain_to_split",
    "reg_lambda": "lambda lambda_l2 l2_leaf_reg l2_regularization",
    "reg_alpha": "alpha lambda_l1",
    "device": "device_type task_type gpu_id",
    "n_threads": "n_jobs nthread num_threads thread_count",
    "max_cached_hist_node": "histogram_pool_size",
    "progress": "verbose verbosity verbose_eval silent",
}
_OURS = {theirs: ours for ours, names in _PEER_NAMES.items() for theirs in names.split()}


def check_options(given: Mapping[str, Any]) -> Options:
    """The options that were set, each checked on its own and in its plain Python form."""
    checked = {}
    for name, value in given.items():
        if name not in DECLARED:
            raise OptionError(f"unknown option `{name}`\n\n{_suggestion(name)}")
        if value is not None:
            check = DECLARED[name].check
            if check and not check.accepts(value):
                raise OptionError(f"`{name}` must be {check.expected}, not {value!r}")
            checked[name] = check.convert(value) if check else value
    if checked.get("device", "").startswith("cuda"):
        raise DeviceError("this version of plboost has no CUDA backend\n\nUse `device='cpu'`.")
    return cast(Options, checked)


def with_defaults(options: Options) -> Options:
    defaults = {name: option.default for name, option in DECLARED.items() if option.default is not None}
    return cast(Options, defaults | dict(options))


def learning_options(options: Options) -> dict[str, Any]:
    """Those that a model records: none that names data or resources, or that `n_estimators` has settled."""
    given: dict[str, Any] = dict(options)
    left_out = ("Columns", "Holding out", "Resources")
    names = [name for name, option in DECLARED.items() if option.group not in left_out]
    return {name: given[name] for name in names if name in given and name != "early_stopping_rounds"}


def _suggestion(name: str) -> str:
    close = difflib.get_close_matches(name, [*DECLARED, *_OURS], n=1, cutoff=0.8)
    if close:
        return f"Use `{_OURS.get(close[0], close[0])}`."
    return f"The options are {', '.join(DECLARED)}."
