"""The items of the option `crosses`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

OPERATORS = ("+", "-", "*", "/", "&")


class Formula(NamedTuple):
    """A difference is a sum, and only a sum has weights other than 1."""

    operator: str
    names: tuple[str, ...]
    weights: tuple[float, ...] = (1.0, 1.0)

    @staticmethod
    def of(item: Any) -> "Formula":
        if isinstance(item, Mapping):
            return Formula("+", tuple(item), tuple(item.values()))
        first, operator, second = item
        return Formula("+", (first, second), (1.0, -1.0)) if operator == "-" else Formula(operator, (first, second))

    def __str__(self) -> str:
        if self.operator != "+":
            return f" {self.operator} ".join(self.names)
        terms = (
            f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):.12g} * '}{name}"
            for name, weight in zip(self.names, self.weights, strict=True)
        )
        return " ".join(terms).removeprefix("+ ")
