"""`functools.cached_property`, without the lock that Python 3.11 shares among all instances of a class.

Under that lock, concurrent fits would wait for each other, and the machines of a cluster in one process for ever.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

Value = TypeVar("Value")

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


def cached_method(method: Callable[[Any], Value]) -> Callable[[Any], Value]:
    """In place of a cached property, for a value that takes a round trip to other machines: the call shows."""
    slot = f"_{method.__name__}"

    @functools.wraps(method)
    def call(self: Any) -> Value:
        return vars(self)[slot] if slot in vars(self) else vars(self).setdefault(slot, method(self))

    return call
