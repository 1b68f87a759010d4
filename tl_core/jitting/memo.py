"""Keys for any arguments, and bounded tables of results."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from tl_core.jitting.watch import Watched, watched
from tl_core.language.values import Value

MAX_REMEMBERED = 4096
"""Sets of arguments for each function. Then all are forgotten, and come back from the disk cache."""


def remember(table: dict[Any, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= MAX_REMEMBERED:
        table.clear()
    table[key] = value
    return value


def current(
    table: dict[Hashable, Watched], key: Hashable, make: Callable[[], Any], source: Any, given: Iterable[Any]
) -> Watched:
    """The table's entry, made anew if it is missing or if something that `source` may read has changed."""
    entry = table.get(key)
    if entry is None or not (entry[1] is None or entry[1]()):
        entry = remember(table, key, watched(make, source, given))
    return entry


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
    """Remembers a function's results. Unlike `functools.cache`, it takes lists and dicts, and tells 1 from 1.0.

    A result is made again once the arguments' attributes, or the globals of the user's function `source`, change.
    """

    def __init__(self, function: Callable[..., Any], source: Any) -> None:
        self._function, self._source = function, source
        self._quick: dict[Hashable, Watched] = {}
        self._exact: dict[Hashable, Watched] = {}

    def get(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = (*args, *kwargs.values()) if kwargs else args
        key: Hashable = (values, *map(type, values), *kwargs)
        try:
            result, unchanged = self._quick[key]
        except (KeyError, TypeError):
            pass
        else:
            if unchanged is None or unchanged():
                return result
        table, key = (self._quick, key) if all(map(is_plain, values)) else (self._exact, frozen([args, kwargs]))
        return current(table, key, lambda: self._function(*args, **kwargs), self._source, values)[0]
