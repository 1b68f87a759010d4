"""The decorator, and the two kinds of function that it makes."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tvm.tirx import PrimFunc

from tl_core.errors import ArgumentError, CompileError, ConfigError
from tl_core.jitting.dispatch import as_described, eager_dispatcher
from tl_core.jitting.memo import Memo, remember
from tl_core.language.eager import Template
from tl_core.runtime import cache
from tl_core.runtime.frameworks import untraced
from tl_core.runtime.kernel import Kernel, compile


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

        def one(config: Any) -> Kernel:
            return self.compile(**config) if isinstance(config, Mapping) else self.compile(*config)

        with ThreadPoolExecutor(num_workers) as pool:
            return list(pool.map(one, configs))


class Factory(Jitted):
    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        super().__init__(function, settings)
        self._memo = Memo(self.compile, function)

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
        self._call = eager_dispatcher(self.signature, template, self._for_call)
        # `compile` is given the arguments by name, even those that a call may only give by position.
        listed = self.signature.parameters.values()
        self.signature = self.signature.replace(
            parameters=[each.replace(kind=max(each.kind, each.POSITIONAL_OR_KEYWORD)) for each in listed]
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def _for_call(self, arguments: dict[str, Any]) -> Kernel:
        if self.settings["out_idx"] not in (None, [], ()):
            problem = f"a call of {self.function.__name__} passes all its tensors, so it cannot have out_idx"
            raise ConfigError(problem, hint="Make its results with T.empty, and return them.")
        return self.compile(**arguments)

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """Tensors may be left out, if keywords give the values of the `T.const`s in their shapes."""
        constants = {name: kwargs.pop(name) for name in list(kwargs) if name not in self.signature.parameters}
        bound = self.signature.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        arguments, taken = dict(bound.arguments), self.template.parameters
        for name in self.signature.parameters.keys() - arguments.keys() - set(taken):
            raise ArgumentError(f"{self.function.__name__} needs the argument {name!r}")
        arguments |= {name: as_described(arguments[name], name) for name in taken if name in arguments}
        return self.template.build(arguments, constants)
