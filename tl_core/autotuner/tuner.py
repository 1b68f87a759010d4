"""A search as an object that is set up and then run."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from tvm.tirx import PrimFunc

from tl_core.autotuner.search import AutotuneResult, Config, Search
from tl_core.autotuner.trials import Trials
from tl_core.errors import ConfigError
from tl_core.jitting import Factory, Jitted
from tl_core.jitting.memo import remember
from tl_core.runtime import cache
from tl_core.runtime.kernel import compile

Configs = Iterable[Config] | Callable[..., Iterable[Config]]

_inputs: ContextVar[Sequence[Any] | None] = ContextVar("inputs", default=None)

_SCHEDULING = (
    "use_pipeline",
    "enable_grouped_compile",
    "group_compile_size",
    "benchmark_devices",
    "benchmark_multi_gpu",
)
"""How TileLang spreads its search over processes and GPUs. They do not change what it finds."""


@contextlib.contextmanager
def set_autotune_inputs(*inputs: object) -> Iterator[None]:
    """Searches in this block run their candidates on these inputs, and leave them as they were."""
    token = _inputs.set(list(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs))
    try:
        yield
    finally:
        _inputs.reset(token)


def get_autotune_inputs() -> Sequence[Any] | None:
    return _inputs.get()


class AutoTuner:
    """`AutoTuner.from_kernel(factory, configs).set_compile_args(...).set_profile_args(...).run()`."""

    def __init__(self, fn: Any, configs: Configs) -> None:
        jitted = fn if isinstance(fn, Jitted) else Factory(fn, {})
        self.fn, self.configs = jitted.function, configs if callable(configs) else list(configs)
        self.settings, self.search = dict(jitted.settings), Search()
        self.program_for: Callable[..., PrimFunc] = jitted.get_tir
        """Takes a setting as keywords."""
        self.inputs: Sequence[Any] | None = None
        self.results: dict[str, AutotuneResult] | None = None
        """If given, it keeps each result, and a search of the same programs gets that one, with no new check."""

    @classmethod
    def from_kernel(cls, kernel: object, configs: Configs) -> "AutoTuner":
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: object = ..., target: object = ..., **settings: object) -> "AutoTuner":
        """The keywords of `compile`."""
        settings |= {name: value for name, value in (("out_idx", out_idx), ("target", target)) if value is not ...}
        inspect.signature(compile).bind(None, **settings)
        self.settings |= settings
        return self

    def set_profile_args(self, **search: Any) -> "AutoTuner":
        """The fields of `Search`. The inputs of a `set_autotune_inputs` around this call are kept."""
        self.search, self.inputs = replace(self.search, **search), get_autotune_inputs() or self.inputs
        return self

    def generate_cache_key(
        self, parameters: Mapping[str, object], extra_parameters: Mapping[str, object]
    ) -> str | None:
        """The key of the stored timings. Replace this method to add to it, or to give None and store nothing."""
        return cache.key_of(sorted(extra_parameters.items()))

    def run(
        self, warmup: float | None = None, rep: float | None = None, timeout: float | None = None, **search: Any
    ) -> AutotuneResult:
        """Other keywords are fields of `Search`."""
        if search.pop("on_trial", None):
            raise ConfigError("a search takes no on_trial", hint="Read the result's `candidates` afterwards.")
        given = {"warmup": warmup, "rep": rep, **search}
        changes = {name: value for name, value in given.items() if value is not None and name not in _SCHEDULING}
        configs = self.configs() if callable(self.configs) else self.configs
        inputs = get_autotune_inputs() or self.inputs
        trials = Trials(replace(self.search, **changes), self.program_for, configs, self.settings, inputs)
        key = self.generate_cache_key(inspect.signature(self.fn).parameters, trials.key_parts())
        stored_as = None if key is None else cache.key_of("autotune", key)
        if self.results is None or key is None:
            return trials.run(stored_as)
        return self.results.get(key) or remember(self.results, key, trials.run(stored_as))

    def __call__(self) -> AutotuneResult:
        return self.run()
