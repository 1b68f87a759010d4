"""Notices a change in what a function reads besides its arguments' values: globals, closures and attributes.

What it may read is worked out from its text. Each name that it mentions is followed, into the user's other functions
and objects too; of an object, only the attributes that some followed function mentions.
"""

import ast
import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from numbers import Number
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from tl_core.errors import CompileError
from tl_core.language.source import code_objects, definition
from tl_core.runtime.frameworks import untraced

_LIBRARIES = sys.stdlib_module_names | {"tl_core"}
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}
_CALLED_UNNAMED = frozenset({"__call__", "__init__", "__getitem__", "__iter__", "__wrapped__"})
_MAX_ARRAY_BYTES = 1 << 16
_MAX_OBJECTS = 2000
"""A function that leads to more is taken to have changed at every call."""
_ABSENT = object()

_Read = Callable[[], Any]
Watched = tuple[Any, Callable[[], bool] | None]
"""A result, and a test of whether it still holds. There is no test if nothing can change."""


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _module_of(value: ModuleType | type) -> str:
    return value.__name__ if isinstance(value, ModuleType) else value.__module__


def _mentions(function: FunctionType) -> tuple[set[str], set[str]]:
    """The globals and the attributes that it may read. Its code alone leaves out the annotations in its body."""
    codes: list[CodeType] = list(code_objects(function.__code__))
    coded = {name for code in codes for name in code.co_names}
    try:
        parts = [part for statement in definition(function).body for part in ast.walk(statement)]
    except CompileError:  # a lambda, or one with no source
        return coded, coded
    own = {name for code in codes for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)} - coded
    texts = {part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)}
    names = {part.id for part in parts if isinstance(part, ast.Name)} - own
    return names, texts | {part.attr for part in parts if isinstance(part, ast.Attribute)}


def _contents(cell: Any) -> Any:
    with suppress(ValueError):  # not assigned yet
        return cell.cell_contents
    return _ABSENT


class _Survey:
    """Finds every read, and how to compare what it gives: an object by identity, a container's copy by equality."""

    def __init__(self, function: Any, arguments: Iterable[Any]) -> None:
        self.reads: list[tuple[_Read, Callable[[Any, Any], bool]]] = []
        self._home = _package(getattr(function, "__module__", None))
        self._attributes = set(_CALLED_UNNAMED)
        self._objects: list[tuple[Any, set[str]]] = []
        seen: dict[int, Any] = {}
        pending = [function, *arguments]
        while pending and len(seen) <= _MAX_OBJECTS:
            while pending:
                value = pending.pop()
                if not isinstance(value, Number | str | bytes | None) and id(value) not in seen:
                    seen[id(value)] = value
                    pending += self._parts(value)
            for owner, done in self._objects:
                for name in self._attributes - done:
                    pending += self._attribute(owner, name)
                done |= self._attributes
        self.is_complete = not pending

    def _is_library(self, module: str | None) -> bool:
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return _package(module) != self._home and (_package(module) in _LIBRARIES or bool(_INSTALLED.search(file)))

    def _watch(self, read: _Read) -> Iterator[Any]:
        value = read()
        if not (isinstance(value, ModuleType) and self._is_library(value.__name__)):
            self.reads.append((read, operator.is_))
            yield value

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, dict | list | set):
            self.reads.append((value.copy, _equal))
        if isinstance(value, dict | list | set | tuple | frozenset):
            yield from list(value.values() if isinstance(value, dict) else value)  # another thread may change it
        elif isinstance(value, np.ndarray):
            if value.nbytes <= _MAX_ARRAY_BYTES:
                self.reads.append((value.tobytes, _equal))
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif type(value) in _WRAPPERS:
            yield from (getattr(value, name) for name in _WRAPPERS[type(value)])
        elif not isinstance(value, ModuleType | type) or not self._is_library(_module_of(value)):
            self._objects.append((value, set()))
            if hasattr(value, "__dict__"):  # it may gain an attribute that was looked for
                self.reads.append((vars(value).__len__, _equal))

    def _function(self, function: FunctionType) -> Iterator[Any]:
        yield vars(function).get("__wrapped__")
        if self._is_library(function.__globals__.get("__name__")):
            return
        names, attributes = _mentions(function)
        self._attributes |= attributes
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for name in names & function.__globals__.keys():
            yield from self._watch(functools.partial(function.__globals__.get, name))
        for cell in function.__closure__ or ():
            yield from self._watch(functools.partial(_contents, cell))

    def _attribute(self, owner: Any, name: str) -> Iterator[Any]:
        read, found = functools.partial(getattr, owner, name, _ABSENT), inspect.getattr_static(owner, name, _ABSENT)
        if found is _ABSENT:
            # A `__getattr__`, as in torch.nn.Module, may keep it elsewhere, or make it anew, or raise anything.
            with suppress(Exception):
                if hasattr(type(owner), "__getattr__") and read() is read() is not _ABSENT:
                    yield from self._watch(read)
            return
        is_stored = not isinstance(owner, type) and name in getattr(owner, "__dict__", ())
        if is_stored or isinstance(found, MemberDescriptorType) or not hasattr(type(found), "__get__"):
            yield from self._watch(read)
        else:
            yield found  # a method or a property, which is read and not run


def _equal(a: Any, b: Any) -> bool:
    try:
        return bool(a == b)
    except (CompileError, RuntimeError, ValueError):  # one array or device value has replaced another
        return False


@untraced
def watched(make: Callable[[], Any], function: Any, arguments: Iterable[Any]) -> Watched:
    """`make()`, which holds while all that the user's function and its arguments lead to stays as it is."""
    survey = _Survey(function, arguments)
    if not survey.is_complete:
        return make(), lambda: False
    before = [(read, matches, read()) for read, matches in survey.reads]
    result = make()
    # What the function changes by itself, such as a log of its calls, is not an input.
    reads = [(read, matches, value) for read, matches, value in before if matches(read(), value)]

    def unchanged() -> bool:
        for read, matches, value in reads:  # noqa: SIM110 - a generator would double the cost of each call
            if not matches(read(), value):
                return False
        return True

    return result, unchanged if reads else None
