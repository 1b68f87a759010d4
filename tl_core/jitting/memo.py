"""Keys for any arguments, and bounded tables of results."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tl_core.jitting.watch import watched
from tl_core.language.values import Value
from tl_core.runtime.frameworks import untraced
from tl_core.runtime.kernel import Kernel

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


class Entry(NamedTuple):
    result: Kernel
    unchanged: Callable[[], bool]
    """Whether all that its trace read is as it was."""


class Memo:
    """Remembers a function's kernels. Unlike `functools.cache`, it takes lists and dicts, and tells 1 from 1.0.

    A kernel is made again once something changes that the user's function `source` read.
    """

    def __init__(self, make: Callable[..., Kernel], source: Callable[..., Any]) -> None:
        self._make, self._source = make, source
        self.entries: dict[Hashable, Entry] = {}
        self.quick: dict[Hashable, tuple[Callable[..., Any], Callable[[], bool]]] = {}
        """By keys that are cheap to make, for the calls whose arguments are all plain."""

    def clear(self) -> None:
        self.entries.clear()
        self.quick.clear()

    def current(self, key: Hashable, args: Sequence[Any], kwargs: Mapping[str, Any], read: Iterable[Any]) -> Entry:
        """The entry, made anew if it is missing or stale. `read` has the arguments whose state the trace may read."""
        entry = self.entries.get(key)
        if entry is None or not entry.unchanged():
            result, unchanged = watched(lambda: self._make(*args, **kwargs), self._source, read)
            entry = remember(self.entries, key, Entry(result, unchanged or (lambda: True)))
        return entry

    def getter(self) -> Callable[..., Kernel]:
        """A function from the arguments to their kernel."""
        quick = self.quick

        @untraced
        def slowly(key: Hashable, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Kernel:
            values = [*args, *kwargs.values()]
            entry = self.current((frozen(values), *kwargs), args, kwargs, values)
            if all(map(is_plain, values)):
                remember(quick, key, (entry.result, entry.unchanged))
            return entry.result

        def get(*args: Any, **kwargs: Any) -> Any:
            values = (*args, *kwargs.values()) if kwargs else args
            key = (values, *map(type, values), *kwargs)
            try:
                kernel, unchanged = quick[key]
            except (KeyError, TypeError):
                pass
            else:
                if unchanged():
                    return kernel
            return slowly(key, args, kwargs)

        return get
