"""Keys for any arguments, and bounded tables of results."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from tl_core.language.values import Value

MAX_REMEMBERED = 4096
"""Sets of arguments for each function. Then all are forgotten, and come back from the disk cache."""


def remember(table: dict[Any, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= MAX_REMEMBERED:
        table.clear()
    table[key] = value
    return value


def is_plain(value: Any) -> bool:
    """Whether the value, with its type, is told from all others by `==`. Not so 0.0 and -0.0, or (1,) and (1.0,)."""
    if dataclasses.is_dataclass(value):  # its `==` is that of a tuple, or its fields may change
        return isinstance(value, type)
    if isinstance(value, float):
        return value != 0 and value == value
    return isinstance(value, Hashable) and not isinstance(value, tuple | frozenset | Value) and not _is_array(value)


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


def frozen(value: Any) -> Hashable:
    """A key for any value. One that could change unseen gets a key that nothing equals."""
    if isinstance(value, Mapping):
        return type(value), frozen(list(value.items()))
    if isinstance(value, tuple | list | set | frozenset):
        return type(value), *map(frozen, value)
    if isinstance(value, Value):
        return Value, str(value.expr), str(value.dtype)
    if isinstance(value, float):
        return float, repr(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value), frozen([getattr(value, field.name) for field in dataclasses.fields(value)])
    return (type(value), value) if is_plain(value) else object()


class Memo:
    """Remembers a function's results. Unlike `functools.cache`, it takes lists and dicts, and tells 1 from 1.0."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._quick: dict[Hashable, Any] = {}
        self._exact: dict[Hashable, Any] = {}

    def get(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = (*args, *kwargs.values()) if kwargs else args
        key = (values, *map(type, values), *kwargs)
        try:
            return self._quick[key]
        except (KeyError, TypeError):
            pass
        if all(map(is_plain, values)):
            return remember(self._quick, key, self._function(*args, **kwargs))
        exact = frozen([args, kwargs])
        return self._exact.get(exact) or remember(self._exact, exact, self._function(*args, **kwargs))
