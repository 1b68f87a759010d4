"""The state that some code can have read: a guard for each place in it.

Python code gets at state through its globals, its closure and its defaults, and from there through attributes and the
contents of containers. So when code starts to run, those first values are reached, and the attribute names in it are
looked up in everything reached so far or later. Code that computes a name has all attributes watched. A native object
whose state cannot be seen raises `Unknown`.
"""

import builtins
import collections
import contextvars
import dis
import functools
import gc
import importlib.util
import operator
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tl_core.jitting import fixed, guards
from tl_core.jitting.guards import ABSENT, Guard, Written
from tl_core.language.source import code_objects

_MAX_WATCHED = 20_000
"""Places and elements. Checking more would take about as long as a trace."""
_MAX_ARRAY_BYTES = 1 << 16
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE

_COMPUTING_NAMES = (getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller)
_ALL_ATTRIBUTES = {"__dict__", "__getattribute__", "__reduce_ex__", "__getstate__"}
_PARTS: dict[Any, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}
_LRU_CACHE = type(functools.cache(len))
_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values())


class Unknown(Exception):
    """What the trace depends on cannot be told. The text says why."""


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    imports: tuple[tuple[str, int], ...]
    """Each with the number of its leading dots."""


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    def operands(*kinds: str) -> set[str]:
        return {step.argval for step in steps if step.opname in kinds}

    attributes = operands("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
    attributes |= {"__dict__"} if operands("MATCH_CLASS") else set()
    imports = [(step.argval, steps[at - 2].argval) for at, step in enumerate(steps) if step.opname == "IMPORT_NAME"]
    return _Names(frozenset(operands("LOAD_GLOBAL", "LOAD_NAME")), frozenset(attributes), tuple(imports))


def _function_in(value: object) -> FunctionType | None:
    for kind in (classmethod, staticmethod):
        value = value.__func__ if isinstance(value, kind) else value
    return value if type(value) is FunctionType else None


def _has_native_state(kind: type) -> bool:
    natives = types.WrapperDescriptorType, types.MethodDescriptorType
    methods = (each for each in vars(kind).values() if type(each) in natives)
    return kind.__basicsize__ > object.__basicsize__ and any(each.__objclass__ is kind for each in methods)


def _slot(descriptor: Any, owner: object) -> object:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return ABSENT


def _layout(tensor: Any) -> object:
    return tensor.shape, tensor.dtype, tensor.device, tensor.stride()


def _bytes_of(array: np.ndarray) -> object:
    return array.shape, array.dtype, array.tobytes()


class _Place(NamedTuple):
    look: Callable[[], Guard]
    before: Guard


class Reach:
    """Each place is first looked at before the code that can reach it runs, so a trace's own writes are told apart."""

    def __init__(self) -> None:
        self.tensors: set[int] = set()
        """The ids of PyTorch's tensors. Only their layout is watched."""
        self._places: dict[Hashable, _Place] = {}
        self._size = 0
        self._seen: dict[int, object] = {}
        self._pending: list[object] = []
        self._names: set[str] = {"_value_"}  # an enum's, which `enum` reads
        self._computes_names = False
        self._owners: list[tuple[Any, bool, Callable[[str], None]]] = []
        """A namespace, whether a computed name counts as any name in it, and what looks a name up there."""
        self._closed: list[Any] = []
        """The namespaces where a new name may change what a lookup finds."""
        self._imports: set[str] = set()
        self._ran: set[int] = set()
        self._functions: dict[int, list[FunctionType]] = collections.defaultdict(list)
        """By the id of their code, those that were reached and have not run."""
        self._methods: dict[int, set[str]] = collections.defaultdict(set)
        """By the id of their code, the names of reached classes' methods. Python may call one that no code names."""
        self._nested: dict[int, CodeType] = {}

    def knows(self, code: CodeType) -> bool:
        """Whether it is the code of a function that was reached, or is written inside code that ran."""
        return any(id(code) in table for table in (self._functions, self._nested, self._methods))

    def add(self, *values: object) -> None:
        self._pending += values
        while self._pending:
            value = self._pending.pop()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)

    def enter_function(self, code: CodeType) -> None:
        """A function starts: Python runs it, or the tracer does."""
        if id(code) in self._ran:
            return
        self._mention(self._methods.get(id(code), ()))
        self.add()
        if not self.knows(code):
            raise Unknown(f"it runs {code.co_name} of {code.co_filename}, by a way that cannot be followed")
        self._ran.add(id(code))
        self._nested |= {id(inner): inner for inner in code_objects(code)}
        for function in self._functions.pop(id(code), ()):
            self._function_state(function)
        self.add()

    def enter_code(self, code: CodeType, namespace: dict[str, Any], is_traced: bool) -> None:
        """Python starts to run some code. The tracer's is one expression, and it tells of each global by itself."""
        names = _Names(frozenset(), frozenset(code.co_names), ())
        if not is_traced or dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
            names = _names_in(code)
        for name in () if is_traced else names.globals:
            self.read_global(namespace, name)
        for name, level in names.imports:
            module = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
            self._imports |= {module, module.partition(".")[0]}
        self.read_imports()
        self._mention([*names.attributes, *(each for each in code.co_consts if type(each) is str)])
        self.add()

    def read_imports(self) -> None:
        for name in self._imports & sys.modules.keys():
            self._item(sys.modules, name)
        self.add()

    def read_global(self, namespace: dict[str, Any], name: str) -> None:
        if name in namespace or not fixed.is_library(namespace.get("__name__")):
            self._item(namespace, name)
        if name not in namespace:
            value = vars(builtins).get(name)
            if getattr(value, "__module__", None) not in ("builtins", "io", "_io"):
                self._item(vars(builtins), name)
            self._pending.append(value)

    def read_environment(self, environment: Any, key: str | None) -> None:
        """One variable, or with no key all. Its own lookup would take as long as the rest of a warm call."""
        data = environment._data
        if key is None:
            self._watch((id(data), None), lambda: guards.answer(data.copy))
        else:
            stored = environment.encodekey(key)
            self._watch((id(data), stored), lambda: guards.answer(data.get, stored))

    def ask_again(self, getter: Callable[[], object]) -> None:
        self._watch((id(getter), None), lambda: guards.answer(getter))

    def guards(self) -> list[Guard]:
        """For after the trace. What it has stored is reached too."""
        self.read_imports()
        found: dict[Hashable, Guard] = {}
        while unseen := [key for key in self._places if key not in found]:
            for key in unseen:
                look, before = self._places[key]
                now = look()
                found[key] = now if before.holds() else Written.guard(key, now)
            self.add()
        return [*found.values(), *(guards.lacks(namespace, self._names) for namespace in self._closed)]

    def _watch(self, key: Hashable, look: Callable[[], Guard], size: int = 1) -> None:
        if key not in self._places:
            self._size += size
            if self._size > _MAX_WATCHED:
                raise Unknown(f"it can reach more than {_MAX_WATCHED} values")
            Written.settle(key)
            self._places[key] = _Place(look, look())

    def _watch_value(self, key: Hashable, look: Callable[[], Guard]) -> None:
        """For a guard whose last operand is the value that it found."""

        def look_and_reach() -> Guard:
            guard = look()
            self._pending += guard.operands[-1:] if " is " in guard.test else ()
            return guard

        self._watch(key, look_and_reach)

    def _item(self, mapping: object, key: str, owner: object = None) -> None:
        self._watch_value((id(mapping if owner is None else owner), key), lambda: guards.item(mapping, key))

    def _attribute(self, owner: object, name: str) -> None:
        self._watch_value((id(owner), name), lambda: guards.attribute(owner, name))

    def _contents(self, owner: Any, *views: Any, may_grow: bool = False) -> None:
        def look() -> Guard:
            self._pending += [item for view in views for item in tuple(view)]
            return guards.contents(views, may_grow)

        self._watch((id(owner), None), look, 1 + len(owner))

    def _mention(self, names: Iterable[str]) -> None:
        if not (new := set(names) - self._names):
            return
        self._names |= new
        for namespace, _, look_up in self._owners:
            for name in new & namespace.keys():
                look_up(name)
        if new & _ALL_ATTRIBUTES:
            self._compute_names()

    def _compute_names(self) -> None:
        if not self._computes_names:
            self._computes_names = True
            for owner in self._owners:
                self._look_in(*owner)

    def _look_in(self, namespace: Any, is_small: bool, look_up: Callable[[str], None]) -> None:
        names = self._names & namespace.keys()
        if is_small and self._computes_names:
            names |= {name for name in list(namespace) if not str(name).startswith("__")}
            self._watch((id(namespace), len), lambda: guards.answer(len, namespace))
        for name in names:
            look_up(name)

    def _own(self, namespace: object, is_small: bool, look_up: Callable[[str], None] | None = None) -> None:
        self._owners.append((namespace, is_small, look_up or functools.partial(self._item, namespace)))
        self._look_in(*self._owners[-1])

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in (int, float, str, bool, type(None)):
            return
        if any(value is each for each in _COMPUTING_NAMES) or kind is operator.attrgetter:
            self._compute_names()
        elif kind is FunctionType:
            self._function(value)
        elif issubclass(kind, type):
            self._class(value)
        elif issubclass(kind, ModuleType):
            self._module(value)
        elif fixed.is_fixed(kind.__module__):  # a macro or a jit function holds one of the user's
            self._pending += filter(_function_in, getattr(value, "__dict__", {}).values())
        elif kind is _LRU_CACHE:
            self._lru_cache(value)
        elif value is os.environ or value is os.environb:
            self._pending.append(kind)
        elif not (fixed.is_under(kind.__module__, fixed.OUTPUT_MODULES) or value is sys.stdout or value is sys.stderr):
            self._native_state(value)
            self._instance(value)

    def _function(self, function: FunctionType) -> None:
        self._pending.append(vars(function).get("__wrapped__"))
        if not fixed.is_fixed(function.__globals__.get("__name__")):
            self._own(vars(function), is_small=bool(vars(function)))
            if id(function.__code__) in self._ran:
                self._function_state(function)
            else:
                self._functions[id(function.__code__)].append(function)

    def _function_state(self, function: FunctionType) -> None:
        if fixed.is_library(function.__globals__.get("__name__")) and not function.__closure__:
            return
        self._attribute(function, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name)
        for cell in function.__closure__ or ():
            self._attribute(cell, "cell_contents")

    def _module(self, module: ModuleType) -> None:
        namespace = vars(module)
        if fixed.is_fixed(module.__name__):  # only what someone else has put there is watched

            def look_up(name: str) -> None:
                self._pending.append(value := namespace[name])
                if _function_in(value) and not fixed.is_fixed(value.__globals__.get("__name__")):
                    self._item(namespace, name)

            self._own(namespace, False, look_up)
            return
        is_library = fixed.is_library(module.__name__)
        self._own(namespace, not is_library)
        self._closed += [] if is_library else [namespace]
        self._pending += [type(module), namespace.get("__getattr__")]

    def _class(self, kind: type) -> None:
        if kind.__flags__ & _IMMUTABLE_TYPE or fixed.is_fixed(kind.__module__):
            return
        namespace, is_library = vars(kind), fixed.is_library(kind.__module__)
        for name, value in list(namespace.items()):
            if function := _function_in(value):
                self._methods[id(function.__code__)].add(name)
        self._own(namespace, not is_library, lambda name: self._item(namespace, name, kind))
        if not is_library:
            self._watch((id(kind), len), lambda: guards.answer(len, namespace))
        self._pending += [*kind.__bases__, type(kind)]

    def _instance(self, value: object) -> None:
        kind = type(value)
        if not kind.__flags__ & _IMMUTABLE_TYPE:
            self._watch_value((id(value), type), lambda: guards.identity(type, value))
        if kind.__dictoffset__ or isinstance(value, threading.local):
            self._attribute_table(value)
        descriptors = {name: each for base in kind.__mro__ if "__slots__" in vars(base) for name, each in _slots(base)}

        def look_up(name: str) -> None:
            get = functools.partial(_slot, descriptors[name])
            self._watch_value((id(value), name), lambda: guards.identity(get, value))

        if descriptors:
            self._own(descriptors, True, look_up)

    def _attribute_table(self, value: object) -> None:
        namespace = value.__dict__
        self._watch((id(value), "__dict__"), lambda: guards.attribute(value, "__dict__"))
        if namespace is value or isinstance(value, types.SimpleNamespace):  # native code compares and prints it whole
            self._contents(namespace, namespace.keys(), namespace.values())
        else:
            self._own(namespace, True)
            self._closed.append(namespace)

    def _native_state(self, value: Any) -> None:
        kind, torch = type(value), sys.modules.get("torch")
        if issubclass(kind, tuple | frozenset):
            self._size += len(value)
            self._pending += (tuple if issubclass(kind, tuple) else frozenset).__iter__(value)
        elif issubclass(kind, dict):
            base: Any = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
            self._contents(value, base.keys(value), base.values(value))
            self._pending.append(value.default_factory if issubclass(kind, collections.defaultdict) else None)
        elif kind is types.MappingProxyType:
            self._contents(value, value.keys(), value.values())
        elif issubclass(kind, (list, set, collections.deque, bytearray, *_VIEWS)):
            self._contents(value, value)
        elif parts := next((names for each, names in _PARTS.items() if issubclass(kind, each)), None):
            found = [getattr(value, name) for name in parts]
            self._pending += [each for each in found if not isinstance(each, ModuleType)]
            if issubclass(kind, functools.partial) and type(value.func) is types.BuiltinFunctionType:
                require_pure(value.func)  # a profile hook sees no call that native code makes
        elif kind is contextvars.ContextVar:
            self._watch_value((id(value), None), lambda: guards.identity(value.get, ABSENT))
        elif issubclass(kind, weakref.ref):
            self._watch_value((id(value), None), lambda: guards.identity(weakref.ref.__call__, value))
        elif issubclass(kind, np.ndarray) and value.nbytes <= _MAX_ARRAY_BYTES and not value.dtype.hasobject:
            self._watch((id(value), None), lambda: guards.answer(_bytes_of, value))
        elif torch and issubclass(kind, torch.Tensor):
            self.tensors.add(id(value))
            self._watch((id(value), None), lambda: guards.answer(_layout, value))
        elif not issubclass(kind, types.SimpleNamespace | threading.local):
            if not any(_full_name(base) in fixed.STATELESS_TYPES for base in kind.__mro__[:-1] or kind.__mro__):
                for base in filter(_has_native_state, kind.__mro__):
                    raise Unknown(f"it can reach a {_full_name(base)}, whose state cannot be watched")

    def _lru_cache(self, cached: Any) -> None:
        """New entries change no answer that it gave. Only the garbage collector is told where it keeps them."""
        own = vars(cached)
        *_, table = (each for each in gc.get_referents(cached) if type(each) is dict and each is not own)

        def look() -> Guard:
            self._pending += [each for each in gc.get_referents(cached) if each is not table and each is not own]
            self._pending += table.values() if cached.cache_info().maxsize is None else ()
            return guards.contents([table.keys(), table.values()], may_grow=True)

        self._watch((id(table), None), look, 1 + len(table))


def _slots(kind: type) -> Iterator[tuple[str, Any]]:
    return ((name, each) for name, each in vars(kind).items() if type(each) is types.MemberDescriptorType)


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def native_name(function: Any) -> str:
    """Such as "math.sqrt". A method is named after the class that defines it."""
    owner, name = function.__self__, function.__name__
    if owner is None or isinstance(owner, ModuleType) or function.__module__:
        return f"{function.__module__ or 'builtins'}.{name}"
    classes = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    native = [each for each in classes if name in vars(each) and not _function_in(vars(each)[name])]
    return f"{_full_name(native[0] if native else type(owner))}.{name}"


def require_pure(function: object) -> None:
    name = native_name(function)
    is_listed = fixed.is_under(name, fixed.PURE_MODULES) and not fixed.is_under(name, fixed.IMPURE)
    owner = name.rpartition(".")[0]
    if not (is_listed or name in fixed.PURE_FUNCTIONS or owner in fixed.STATELESS_TYPES or fixed.is_fixed(name)):
        raise Unknown(f"it calls {name}, whose answer may change")
