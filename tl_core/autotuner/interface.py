"""The two ways to ask for a search: a decorator, and an object."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from tl_core.autotuner.search import AutotuneResult, Config, Search
from tl_core.errors import ConfigError, suggestion
from tl_core.jitting import Eager, Factory, Jitted
from tl_core.jitting.dispatch import eager_dispatcher
from tl_core.jitting.memo import Memo
from tl_core.runtime.frameworks import untraced
from tl_core.runtime.kernel import Kernel, compile

Configs = Iterable[Config] | Callable[..., Iterable[Config]]

_inputs: ContextVar[Sequence[Any] | None] = ContextVar("inputs", default=None)


class _Tuned:
    """Stands for an argument that the caller left to the search."""


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Searches in this block run their candidates on these inputs, and leave them as they were."""
    token = _inputs.set(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


def autotune(configs: Configs, **search: Any) -> Callable[[Any], "Autotuned"]:
    """Goes above `@jit`. A call searches `configs` for the arguments that it does not give.

    `configs` is a list of dicts, or a function of the call's arguments that gives one. See `Search` for the rest.
    """
    return functools.partial(
        Autotuned, configs=configs if callable(configs) else list(configs), search=Search(**search)
    )


class Autotuned:
    def __init__(self, jitted: Any, configs: Configs, search: Search) -> None:
        if not isinstance(jitted, Jitted):
            raise ConfigError(f"@autotune goes above @jit, but it was given {jitted!r}")
        functools.update_wrapper(self, jitted.function)
        self.jitted, self.configs, self.search = jitted, configs, search
        if isinstance(jitted, Eager):
            self._call = eager_dispatcher(self._open_signature(jitted), jitted.template, self._for_eager_call)
        else:
            memo = Memo(self.compile, jitted.function)
            self._call = lambda *args, **kwargs: memo.get(args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    @untraced
    def compile(self, *args: Any, **kwargs: Any) -> Kernel:
        """The fastest kernel, with the attributes `config`, `latency`, `ref_latency` and `candidates`."""
        jitted, names = self.jitted, self.jitted.signature.parameters
        given = {*list(names)[: len(args)], *kwargs}
        configs = list(self._configs(args, kwargs))
        if not any(each.kind is each.VAR_KEYWORD for each in names.values()):
            for name in {name for config in configs for name in config} - names.keys():
                raise ConfigError(f"{jitted.function.__name__} has no argument {name!r}", hint=suggestion(name, names))
        open_ones: list[Config] = []
        for config in configs:
            if (rest := {name: value for name, value in config.items() if name not in given}) not in open_ones:
                open_ones.append(rest)
        if open_ones == [{}]:
            return jitted.compile(*args, **kwargs)
        inputs = _inputs.get()
        if isinstance(jitted, Eager) and inputs is None and given >= set(jitted.template.parameters):
            values = dict(zip(names, args)) | kwargs
            inputs = [values[name] for name in jitted.template.parameters if values[name] is not None]
        return self.search.run(
            lambda config: jitted.get_tir(*args, **kwargs, **config), open_ones, jitted.settings, inputs
        ).kernel

    def _configs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterable[Config]:
        if not callable(self.configs):
            return self.configs
        wanted = inspect.signature(self.configs).parameters
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in wanted.values()):
            return self.configs(*args, **kwargs)
        values = dict(zip(self.jitted.signature.parameters, args)) | kwargs
        if values.keys() >= {name for name, each in wanted.items() if each.default is each.empty}:
            return self.configs(**{name: values[name] for name in wanted if name in values})
        return self.configs(*args, **kwargs)

    @staticmethod
    def _open_signature(jitted: Eager) -> inspect.Signature:
        """Every compile-time argument may be left out, and so may all that follow one."""
        parameters, optional = [], False
        for each in jitted.signature.parameters.values():
            fixed = each.name not in jitted.template.parameters
            optional = optional or fixed
            parameters.append(
                each.replace(default=_Tuned) if fixed or (optional and each.default is each.empty) else each
            )
        return jitted.signature.replace(parameters=parameters)

    def _for_eager_call(self, arguments: dict[str, Any]) -> Kernel:
        return self.compile(**{name: value for name, value in arguments.items() if value is not _Tuned})


class AutoTuner:
    """`AutoTuner.from_kernel(factory, configs).set_compile_args(...).set_profile_args(...).run()`."""

    def __init__(self, fn: Any, configs: Iterable[Config]) -> None:
        self._jitted = fn if isinstance(fn, Jitted) else Factory(fn, {})
        self._configs, self._settings, self._search = list(configs), dict(self._jitted.settings), Search()

    @classmethod
    def from_kernel(cls, kernel: Any, configs: Iterable[Config]) -> "AutoTuner":
        return cls(kernel, configs)

    def set_compile_args(self, **settings: Any) -> "AutoTuner":
        """The keywords of `compile`."""
        inspect.signature(compile).bind(None, **settings)
        self._settings |= settings
        return self

    def set_profile_args(self, **search: Any) -> "AutoTuner":
        """The fields of `Search`."""
        self._search = replace(self._search, **search)
        return self

    def run(
        self, warmup: float | None = None, rep: float | None = None, timeout: float | None = None
    ) -> AutotuneResult:
        budgets = {name: value for name, value in (("warmup", warmup), ("rep", rep)) if value is not None}
        search = replace(self._search, **budgets)  # type: ignore[arg-type]
        return search.run(lambda config: self._jitted.get_tir(**config), self._configs, self._settings, _inputs.get())
