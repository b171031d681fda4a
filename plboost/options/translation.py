"""Answering another library's options with the call that says the same in ours."""

import difflib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from plboost.options.other_names import OUR_NAMES, WITHOUT_EQUIVALENT
from plboost.options.other_values import converted, metric_for

if TYPE_CHECKING:
    from plboost.options import Option

_BEST_FIRST = ("num_leaves", "num_leaf", "max_leaf", "max_leaf_nodes")
_OBJECTIVES_OF = {
    "quantiles": ["quantile"],
    "huber_slope": ["huber"],
    "tweedie_variance_power": ["tweedie"],
    "aft_distribution": ["aft"],
    "aft_scale": ["aft"],
    "class_weight": ["auto", "binary", "multiclass"],
}


class Translation:
    """`options` are ours, and pass their checks. `left_out` has the rest of what was given, with the reasons."""

    def __init__(self, given: Mapping[str, Any], declared: Mapping[str, "Option"]) -> None:
        self._given, self._declared = {name: value for name, value in given.items() if value is not None}, declared
        self._unknown = [name for name in given if name not in declared]
        self._sources: dict[str, str] = {}  # for each of `options`, the name that it was given by
        self.options: dict[str, Any] = {}
        self.left_out = {name: "" for name in self._unknown if given[name] is None}
        # Others depend on the objective, and our own name wins over another for the same option.
        for name in sorted(self._given, key=lambda name: (self._ours(name) != "objective", name not in declared)):
            self._add(name, self._given[name])
        self._reconcile()

    def advice(self, opening: str = "frame.boost.fit(target, ", renamed: Mapping[str, str] = {}) -> str:
        """The call to paste, and what it lacks. `renamed` is for an estimator's own names of options."""
        arguments = [f"{renamed.get(name, name)}={_source(name, value)}" for name, value in self.options.items()]
        lines = []
        ours = [renamed.get(name, name) for name, source in self._sources.items() if [source] == self._unknown]
        if ours:
            lines.append(f"Use `{ours[0]}`.")
        if self._sources.get("max_leaves") in _BEST_FIRST:
            lines.append(
                "Best-first growth is `grow_policy='lossguide'`, and `max_depth=0` sets no limit on depth."
            )
        call = (opening + ", ".join(arguments)).removesuffix(", ")
        lines = [" ".join([*lines, "In plboost, the call is:"]), "", f"    {call})", ""]
        if useless := [f"`{name}`" for name, reason in self.left_out.items() if not reason]:
            lines.append(f"Dropped, having no equivalent or no use here: {', '.join(useless)}.")
        lines += [f"Dropped `{name}`: {reason}" for name, reason in self.left_out.items() if reason]
        if any(self._ours(name) is None and name not in WITHOUT_EQUIVALENT for name in self._unknown):
            lines.append(f"The options are {', '.join(renamed.get(name, name) for name in self._declared)}.")
        return "\n".join(lines).rstrip()

    def _ours(self, name: str) -> str | None:
        if name in self._declared or name in OUR_NAMES or name in WITHOUT_EQUIVALENT:
            return name if name in self._declared else OUR_NAMES.get(name)
        # A typo. Among so many names of theirs, only a very close one is more than chance.
        close = difflib.get_close_matches(name, self._declared, 1, 0.8) or difflib.get_close_matches(
            name, OUR_NAMES, 1, 0.9
        )
        return OUR_NAMES.get(close[0], close[0]) if close else None

    def _add(self, name: str, value: Any) -> None:
        ours, objective = self._ours(name), self.options.get("objective", "auto")
        if name == "alpha" and objective in ("quantile", "huber") and not self._is_xgboost():
            ours = "quantiles" if objective == "quantile" else "huber_slope"
        if ours == "metric":
            value = self._metrics(name, value, objective)
        found = converted(name, ours, value, self._given) if ours else {}
        if found is None or not all(self._fits(name, *each) for each in found.items()):
            option = self._declared.get(ours or "")
            reason = option and f"its value does not carry over. See `{ours}`: {option.description}"
            self.left_out.setdefault(name, reason or "")
            return
        if not found:
            self.left_out[name] = ""
        for key, each in found.items():
            if key not in self.options:
                self.options[key], self._sources[key] = each, name
            elif key == ours and repr(each) != repr(self.options[key]):
                self.left_out[name] = f"`{self._sources[key]}` sets the same option."

    def _is_xgboost(self) -> bool:
        """There `alpha` is the L1 penalty under every objective."""
        return str(self._given.get("objective")).startswith("reg:")

    def _metrics(self, name: str, value: Any, objective: Any) -> Any:
        asked = (
            value.split(",")
            if isinstance(value, str)
            else sorted(value, key=str)
            if isinstance(value, set)
            else value
        )
        pairs = [
            (each, metric_for(each, objective)) for each in (asked if isinstance(asked, list | tuple) else [asked])
        ]
        if lost := [repr(each) for each, ours in pairs if ours is None]:
            self.left_out[name] = f"{', '.join(lost)}, for which this objective has no metric."
        kept = [ours for _, ours in pairs if ours is not None]
        return kept[0] if len(kept) == 1 else kept

    def _fits(self, theirs: str, name: str, value: Any) -> bool:
        """Their arrays, functions and models have other forms than ours, so only plain values carry over."""
        if (option := self._declared.get(name)) is None or not (theirs == name or _is_literal(value)):
            return False
        if name in ("features", "categorical", "text") and isinstance(value, list | tuple):
            return all(isinstance(each, str) for each in value) or theirs == name
        if theirs != name and name == "valid":
            return isinstance(value, float) and 0 < value < 1
        if theirs != name and (option.group == "Columns" or not option.check):
            return isinstance(value, str)
        return option.check is None or option.check.accepts(value)

    def _reconcile(self) -> None:
        """They ignore an option that has no effect, where we refuse it."""
        options, objective = self.options, self.options.get("objective", "auto")
        if self._sources.get("max_leaves") in _BEST_FIRST:
            options.setdefault("grow_policy", "lossguide")
            options.setdefault("max_depth", 0)
        idle = {
            name: "it is for another objective."
            for name, own in _OBJECTIVES_OF.items()
            if isinstance(objective, str) and objective not in own
        }
        if options.get("subsample", 1) == 1 and options.get("sampling_method") != "uniform":
            idle["sampling_method"] = "`sampling_method` needs `subsample` below 1."
        if "n_estimators" in options and "valid" not in options:
            idle["early_stopping_rounds"] = (
                "beside `n_estimators`, `early_stopping_rounds` needs `valid`, such as 0.2."
            )
        for name in idle:
            if options.pop(name, None) is not None:
                self.left_out[self._sources.pop(name)] = idle[name]
        if objective == "rank":
            options.setdefault("group", ...)


def _is_literal(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_literal, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_literal, value))
    if getattr(value, "shape", None) == ():  # a NumPy scalar
        value = value.item()
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _source(name: str, value: Any) -> str:
    """Python that gives the value. A frame or a function has none, so a variable of the option's name stands in."""
    return repr(_plain(value)) if _is_literal(value) else name


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.item() if hasattr(value, "item") else value
