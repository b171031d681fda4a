"""`Params`: the options that decide a model."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from plboost.options import DECLARED, NAMING_DATA, OF_ONE_RUN
from plboost.options.durations import read_duration

_NAMES = [name for name in DECLARED if name in ("valid", "gap") or name not in (*NAMING_DATA, *OF_ONE_RUN)]
_UNSAVED = ("valid", "gap", "sparse_threshold", "early_stopping_rounds")  # the rounds and index have settled them


class Params(Mapping[str, Any]):
    """Frozen. Each is an attribute, which is None where it has no value.

    `valid` is here only as a fraction or a duration.
    `given` names those that the user set, which plboost never chooses.
    """

    given: frozenset[str]

    def __init__(self, options: Mapping[str, Any], given: Collection[str] | None = None) -> None:
        values = {name: options.get(name, DECLARED[name].default) for name in _NAMES}
        valid = values["valid"]
        values["valid"] = valid if isinstance(valid, float) or read_duration(valid) else None
        if given is None:  # asking for "auto" is leaving the objective out
            given = [name for name in options if name != "objective" or options[name] != "auto"]
        vars(self).update(values, given=frozenset(given))

    def replace(self, **changes: Any) -> "Params":
        return Params({**self, **changes}, self.given)

    def choose(self, **choices: Any) -> "Params":
        """As `replace`, for those that the user left out."""
        return self.replace(**{name: value for name, value in choices.items() if name not in self.given})

    def saved(self) -> dict[str, Any]:
        """What a model records."""
        return {name: value for name, value in self.items() if name not in _UNSAVED}

    @property
    def repeats_a_model(self) -> bool:
        """Whether all that a model records was given, as by `**model.options`."""
        return self.given >= Params({}).saved().keys()

    @property
    def holds_out(self) -> bool:
        """Whether a fit chooses rows to hold out."""
        return bool(self.valid or self.interval or not self.n_estimators)

    def __getitem__(self, name: str) -> Any:
        if (value := vars(self)[name]) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in _NAMES if vars(self)[name] is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("Params are frozen: use `replace`")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
