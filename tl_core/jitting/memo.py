"""Keys for any arguments, and bounded tables of results."""

import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tl_core.jitting.recording import Recording
from tl_core.language.values import Value
from tl_core.runtime.frameworks import DYNAMO, is_compiling, untraced
from tl_core.runtime.kernel import Kernel

Kept = TypeVar("Kept")

MAX_REMEMBERED = 4096
"""Sets of arguments for each function. Then all are forgotten, and come back from the disk cache."""
MAX_STATES = 4
"""Kernels for one set of arguments, so that a flag that is switched back and forth costs no trace."""


def remember(table: dict[Any, Kept], key: Hashable, value: Kept) -> Kept:
    if len(table) >= MAX_REMEMBERED:
        table.clear()
    table[key] = value
    return value


def is_plain(value: object) -> bool:
    """Whether the value, with its type, is told from all others by `==`. Not so 0.0 and -0.0, or (1,) and (1.0,)."""
    if isinstance(value, float):
        return value != 0 and value == value
    return _FREEZERS[type(value)] is None


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def frozen(values: Iterable[object]) -> Hashable:
    """A key for any values."""
    key: list[Hashable] = []
    for value in values:
        kind: Any = type(value)
        freeze = _FREEZERS[kind]
        key += (kind, value if freeze is None else freeze(value))
    return tuple(key)


class Unkeyed:
    """In a key, it stands for a value that has none, such as an array. Nothing equals it, so such a call is traced."""

    def __init__(self, _: object) -> None:
        pass


class _Freezers(dict[type, Callable[[Any], Hashable] | None]):
    """For each type, what makes a key of a value. None if the value is its own."""

    def __missing__(self, kind: object) -> Callable[[Any], Hashable] | None:
        return remember(self, kind, _freezer(kind))


def _freezer(kind: Any) -> Callable[[Any], Hashable] | None:
    if issubclass(kind, Mapping):
        return lambda value: (frozen(value), frozen(value.values()))
    if issubclass(kind, tuple | list | set | frozenset):
        return frozen
    if issubclass(kind, Value):
        return lambda value: (str(value.expr), str(value.dtype))
    if issubclass(kind, float | complex | np.inexact):
        return repr
    if dataclasses.is_dataclass(kind):  # its `==` is that of a tuple, or its fields may change
        names = [field.name for field in dataclasses.fields(kind)]
        if "__slots__" in vars(kind):
            return lambda value: frozen([getattr(value, name) for name in names])
        return lambda value: (*vars(value), frozen(vars(value).values()))
    return None if issubclass(kind, Hashable) and not hasattr(kind, "__dlpack__") else Unkeyed


_FREEZERS = _Freezers()


def _is_unkeyed(key: object) -> bool:
    return any(map(_is_unkeyed, key)) if type(key) is tuple else type(key) is Unkeyed


class Entry(NamedTuple):
    result: Kernel
    unchanged: Callable[[], bool]
    """Whether all that its trace read is as it was."""


class Memo:
    """Remembers a function's kernels. Unlike `functools.cache`, it takes lists and dicts, and tells 1 from 1.0.

    A kernel is made again once something changes that `make` read in its `recorded` blocks.
    """

    def __init__(self, make: Callable[..., Kernel]) -> None:
        self._make = make
        self.entries: dict[Hashable, list[Entry]] = {}
        self.quick: dict[Hashable, Any] = {}
        """By keys that are cheap to make, for the calls whose arguments are all plain."""
        self.unknown: str | None = None
        """Why the latest kernel could not be remembered."""

    def clear(self) -> None:
        self.entries.clear()
        self.quick.clear()

    def find(self, key: Hashable) -> Entry | None:
        for entry in self.entries.get(key, ()):
            if entry.unchanged():
                return entry
        return None

    def keep(self, key: Hashable, entry: Entry) -> None:
        others = [each for each in self.entries.get(key, ()) if each is not entry]
        remember(self.entries, key, [entry, *others][:MAX_STATES])

    @untraced
    def make(self, key: Hashable, args: Sequence[object], kwargs: Mapping[str, object]) -> Entry:
        recording = Recording("an argument is an array, or cannot be hashed" if _is_unkeyed(key) else None)
        with recording.collecting():
            kernel = self._make(*args, **kwargs)
        entry, self.unknown = Entry(kernel, recording.test()), recording.unknown
        if self.unknown is None:
            self.keep(key, entry)
        return entry

    def getter(self) -> Callable[..., Kernel]:
        """A function from the arguments to their kernel."""
        quick = self.quick

        def get(*args: object, **kwargs: object) -> Any:
            if DYNAMO in sys.modules and is_compiling():
                return get_untraced(*args, **kwargs)
            values = (*args, *kwargs.values()) if kwargs else args
            if quick:  # it stays empty if the function takes a dataclass, which is slow to hash
                try:
                    kernel, unchanged = quick[(values, *map(type, values), *kwargs)]
                except (KeyError, TypeError):
                    pass
                else:
                    if unchanged():
                        return kernel
            key = frozen(values), *kwargs
            entry = self.find(key) or self.make(key, args, kwargs)
            if all(map(is_plain, values)):
                remember(quick, (values, *map(type, values), *kwargs), entry)
            return entry.result

        get_untraced = untraced(get)
        return get
