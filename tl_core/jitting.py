"""`jit`: a function that compiles its program when first called with new arguments."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tvm.tirx import PrimFunc

from tl_core.errors import ArgumentError, CompileError
from tl_core.language.eager import Described, Template
from tl_core.language.values import Value
from tl_core.runtime import cache
from tl_core.runtime.arguments import Tensor, describe
from tl_core.runtime.frameworks import untraced
from tl_core.runtime.kernel import Kernel, compile

MAX_REMEMBERED = 4096
"""Sets of arguments for each function. Then all are forgotten, and come back from the disk cache."""


def jit(
    function: Any = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: str | None = "auto",
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: str | Sequence[str] | None = None,
    **others: Any,
) -> Any:
    """Decorates a factory, whose calls then give kernels, or an eager function, whose calls run one.

    The keywords are those of `compile`.
    """
    others.pop("debug_root_path", None)
    settings = {"out_idx": out_idx, "target": target, "pass_configs": pass_configs, "compile_flags": compile_flags}
    inspect.signature(compile).bind(None, **others)

    def decorate(function: Any) -> Any:
        if isinstance(function, PrimFunc):
            return compile(function, **settings, **others)  # type: ignore[arg-type]
        template = Template.of(function)
        return Factory(function, settings | others) if template is None else Eager(template, settings | others)

    return decorate if function is None else decorate(function)


class Jitted:
    """What `jit` returns. Each method takes the function's own arguments."""

    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function, self.signature = function, inspect.signature(function)
        self.settings = settings
        """The keywords for `compile`."""
        self._kernels: dict[str, Kernel] = {}

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The program, without compiling it."""
        raise NotImplementedError

    @untraced
    def compile(self, *args: Any, **kwargs: Any) -> Kernel:
        program = self.get_tir(*args, **kwargs)
        digest = cache.program_digest(program)
        return self._kernels.get(digest) or remember(self._kernels, digest, compile(program, **self.settings))

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(self, configs: Iterable[Any], num_workers: int | None = None) -> list[Kernel]:
        """A kernel for each dict of keywords or tuple of arguments, compiled in parallel."""
        with ThreadPoolExecutor(num_workers) as pool:
            return list(
                pool.map(
                    lambda each: self.compile(**each) if isinstance(each, Mapping) else self.compile(*each), configs
                )
            )


class Factory(Jitted):
    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        super().__init__(function, settings)
        self._memo = Memo(self.compile)

    def __call__(self, *args: Any, **kwargs: Any) -> Kernel:
        return self._memo.get(args, kwargs)  # type: ignore[no-any-return]

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        program = self.function(*args, **kwargs)
        if not isinstance(program, PrimFunc):
            hint = "End it with `return main`, where main is decorated with @T.prim_func."
            raise CompileError(f"{self.function.__name__} must return a program, not {program!r}", hint=hint)
        return program


class Eager(Jitted):
    def __init__(self, template: Template, settings: Mapping[str, Any]) -> None:
        super().__init__(template.function, settings)
        self.template = template
        self._call = eager_dispatcher(self.signature, template, lambda arguments: self.compile(**arguments))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """Tensors may be left out, if keywords give the values of the `T.const`s in their shapes."""
        constants = {name: kwargs.pop(name) for name in list(kwargs) if name not in self.signature.parameters}
        bound = self.signature.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        arguments, taken = dict(bound.arguments), self.template.parameters
        for name in self.signature.parameters.keys() - arguments.keys() - set(taken):
            raise ArgumentError(f"{self.function.__name__} needs the argument {name!r}")
        arguments |= {name: _described(arguments[name], name) for name in taken if name in arguments}
        return self.template.build(arguments, constants)


def _described(value: Any, name: str) -> Any:
    tensor = describe(value, name)
    return (
        Described(tuple(tensor.size), tensor.dtype_name, tuple(tensor.stride)) if isinstance(tensor, Tensor) else value
    )


def remember(table: dict[Any, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= MAX_REMEMBERED:
        table.clear()
    table[key] = value
    return value


def _is_plain(value: Any) -> bool:
    """Whether the value, with its type, is told from all others by `==`. Not so 0.0 and -0.0, or (1,) and (1.0,)."""
    if isinstance(value, float):
        return value != 0 and value == value
    return isinstance(value, Hashable) and not isinstance(value, tuple | frozenset | Value) and not _is_array(value)


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


def _frozen(value: Any) -> Hashable:
    """A key for any value. One that could change unseen gets a key that nothing equals."""
    if isinstance(value, Mapping):
        return type(value), _frozen(list(value.items()))
    if isinstance(value, tuple | list | set | frozenset):
        return type(value), *map(_frozen, value)
    if isinstance(value, Value):
        return Value, str(value.expr), str(value.dtype)
    if isinstance(value, float):
        return float, repr(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value), _frozen([getattr(value, field.name) for field in dataclasses.fields(value)])
    return (type(value), value) if _is_plain(value) else object()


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
        if all(map(_is_plain, values)):
            return remember(self._quick, key, self._function(*args, **kwargs))
        exact = _frozen([args, kwargs])
        return self._exact.get(exact) or remember(self._exact, exact, self._function(*args, **kwargs))


def eager_dispatcher(
    signature: inspect.Signature, template: Template, make: Callable[[dict[str, Any]], Kernel]
) -> Callable[..., Any]:
    """A function of this signature that runs the kernel for its arguments. `make` gives a kernel that it lacks.

    It is generated, because binding arguments in general costs more than a launch.
    """
    names, taken = list(signature.parameters), template.parameters
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in signature.parameters.values()):
        raise CompileError(f"the eager function {template.function.__name__} cannot take *args or **kwargs")
    quick: dict[Hashable, Callable[..., Any]] = {}
    exact: dict[Hashable, Kernel] = {}

    @untraced
    def slowly(key: Hashable, arguments: dict[str, Any]) -> Any:
        fixed = [value for name, value in arguments.items() if name not in taken]
        described = (_described(arguments[name], name) for name in taken)
        full = _frozen(fixed), *(each if isinstance(each, Described) else each is None for each in described)
        kernel = exact.get(full) or remember(exact, full, make(arguments))
        kept = [name in kernel.prim_func.attrs["parameters"] for name in taken] if taken else []  # type: ignore[union-attr]
        run = kernel if all(kept) else lambda *values: kernel(*(value for value, keep in zip(values, kept) if keep))
        if all(map(_is_plain, fixed)):
            remember(quick, key, run)
        return run(*(arguments[name] for name in taken))

    parts = [f"_getattr({name}, 'shape', {name} is None), _getattr({name}, 'dtype', None)" for name in taken]
    parts += [f"{name}, _type({name})" for name in names if name not in taken]
    plain = [each.replace(annotation=each.empty, default=each.empty) for each in signature.parameters.values()]
    source = f"""
def call{inspect.Signature(plain)}:
    _key = ({"".join(f"{part}, " for part in parts)})
    try:
        _run = _quick[_key]
    except (KeyError, TypeError):
        _run = None
    if _run is not None:
        try:
            return _run({", ".join(taken)})
        except _ArgumentError:  # the key has no strides, and the program may depend on them
            pass
    return _slowly(_key, {{{", ".join(f"{name!r}: {name}" for name in names)}}})
"""
    helpers = {"getattr": getattr, "type": type, "quick": quick, "slowly": slowly, "ArgumentError": ArgumentError}
    namespace: dict[str, Any] = {f"_{name}": helper for name, helper in helpers.items()}
    exec(source, namespace)
    call, defaults = (
        namespace["call"],
        [each for each in signature.parameters.values() if each.default is not each.empty],
    )
    call.__defaults__ = tuple(each.default for each in defaults if each.kind is not each.KEYWORD_ONLY)
    call.__kwdefaults__ = {each.name: each.default for each in defaults if each.kind is each.KEYWORD_ONLY}
    call.__name__ = call.__qualname__ = template.function.__name__
    return call  # type: ignore[no-any-return]
