"""`autotune`: a `jit` function that searches for the arguments that a call leaves out."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from tvm.tirx import PrimFunc

from tl_core.autotuner.search import PASS_CONFIGS, AutotuneResult, Config, Search
from tl_core.autotuner.trials import recipe_of
from tl_core.autotuner.tuner import AutoTuner, Configs
from tl_core.errors import CompileError, ConfigError, suggestion
from tl_core.jitting import Eager, Jitted
from tl_core.jitting.dispatch import Dispatcher, Omitted, as_described
from tl_core.jitting.memo import Memo, frozen, is_array, remember
from tl_core.jitting.methods import Decorated
from tl_core.jitting.recording import recorded
from tl_core.runtime.frameworks import untraced
from tl_core.runtime.kernel import Kernel, kernel_from


def autotune(
    configs: Configs, *, do_not_specialize: Sequence[str] | None = None, **search: Any
) -> Callable[[Any], "Autotuned"]:
    """Goes above `@jit`. A call searches `configs` for the arguments that it does not give.

    `configs` is a list of dicts, or a function of the call's arguments that gives one. Calls that differ only in the
    arguments named in `do_not_specialize` share one search, which may also choose those. See `Search` for the rest.
    """
    Search(**search)
    listed = configs if callable(configs) else list(configs)
    return functools.partial(Autotuned, configs=listed, do_not_specialize=do_not_specialize, **search)


@dataclass(eq=False)
class Autotuned(Search, Decorated):
    """A dataclass with the fields of TileLang's `AutoTuneImpl`, which libraries extend."""

    jit_impl: Jitted
    configs: Configs
    do_not_specialize: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.jitted = jitted = self.jit_impl
        if not isinstance(jitted, Jitted):
            raise ConfigError(f"@autotune goes above @jit, but it was given {jitted!r}")
        self._winners: dict[Hashable, Kernel] = {}
        memo = Memo(functools.partial(self._tune, {}))  # a call that must trace again need not search again
        call = (
            Dispatcher(_open_signature(jitted), jitted.template, memo).call
            if isinstance(jitted, Eager)
            else memo.getter()
        )
        self._decorate(jitted.function, jitted.binding, call)

    def __reduce__(self) -> Any:
        if self._by_name() is self:
            return self.__qualname__
        return functools.partial(type(self), **{each.name: getattr(self, each.name) for each in fields(self)}), ()

    def get_tunner(self) -> AutoTuner:
        """A tuner for one search. The spelling is TileLang's."""
        search = {each.name: getattr(self, each.name) for each in fields(Search)}
        return AutoTuner(self.jitted, self.configs).set_profile_args(**search)

    @untraced
    def compile(self, /, *args: object, **kwargs: object) -> Kernel:
        """The fastest kernel, with the attributes `config`, `latency`, `ref_latency` and `candidates`."""
        return self._tune(None, *args, **kwargs)

    def _tune(self, results: dict[str, AutotuneResult] | None, /, *args: object, **kwargs: object) -> Kernel:
        jitted, shared = self.jitted, set(self.do_not_specialize or ())
        positional = [name for name, each in jitted.signature.parameters.items() if each.kind < each.VAR_POSITIONAL]
        given = dict(zip(positional, args)) | kwargs
        jitted.chosen_target()
        configs = self._open_configs(self._configs(args, kwargs, given), given.keys() - shared)
        if configs == [{}]:
            return jitted.compile(*args, **kwargs)

        def program_for(**config: object) -> PrimFunc:
            leading = [config.pop(name, value) for name, value in zip(positional, args)]
            return jitted.get_tir(*leading, *args[len(leading) :], **kwargs | config)

        taken = jitted.template.parameters if isinstance(jitted, Eager) else ()
        deciding = {name: as_described(value, name) for name, value in given.items() if name not in shared}
        key = frozen([deciding, args[len(positional) :], configs])
        if shared and key in self._winners and (kernel := self._like(self._winners[key], program_for)):
            return kernel
        tuner = self.get_tunner()
        tuner.configs, tuner.program_for, tuner.results = configs, program_for, results
        defaults = {
            name: each.default for name, each in jitted.signature.parameters.items() if each.default is not each.empty
        }
        values = defaults | given
        if taken and tuner.inputs is None and values.keys() >= set(taken):
            tuner.inputs = [values[name] for name in taken if values[name] is not None]
        kernel = tuner.run().kernel
        return remember(self._winners, key, kernel) if shared else kernel

    def _like(self, winner: Kernel, program_for: Callable[..., PrimFunc]) -> Kernel | None:
        """The setting that won for other arguments, if it suits these."""
        try:
            kernel = kernel_from(recipe_of(program_for, winner.config, self.jitted.settings))
        except (CompileError, AssertionError):
            return None
        vars(kernel).update(winner.get_tuner_result(), candidates=vars(winner)["candidates"])
        return kernel

    def _configs(
        self, args: Sequence[object], kwargs: Mapping[str, object], given: Mapping[str, object]
    ) -> Iterable[Config]:
        if not callable(self.configs):
            return self.configs
        wanted = inspect.signature(self.configs).parameters
        takes_any = any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in wanted.values())
        if not takes_any and given.keys() >= {name for name, each in wanted.items() if each.default is each.empty}:
            args, kwargs = (), {name: given[name] for name in wanted if name in given}
        with recorded(self.configs, *(value for value in (*args, *kwargs.values()) if not is_array(value))):
            return list(self.configs(*args, **kwargs))

    def _open_configs(self, configs: Iterable[Config], settled: set[str]) -> list[Config]:
        """What the settings say of the other arguments, each once."""
        names = self.jitted.signature.parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in names.values())
        open_ones: list[Config] = []
        for config in configs:
            for name in () if takes_any else config.keys() - {*names, PASS_CONFIGS}:
                raise ConfigError(f"{self.__name__} has no argument {name!r}", hint=suggestion(name, names))
            if (rest := {name: value for name, value in config.items() if name not in settled}) not in open_ones:
                open_ones.append(rest)
        return open_ones


def _open_signature(jitted: Eager) -> inspect.Signature:
    """Every compile-time argument may be left out, and so may all that follow one."""
    parameters, optional = [], False
    for each in jitted.signature.parameters.values():
        fixed = each.name not in jitted.template.parameters
        optional = optional or fixed
        is_single = each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        is_open = is_single and (fixed or (optional and each.default is each.empty))
        parameters.append(each.replace(default=Omitted) if is_open else each)
    return jitted.signature.replace(parameters=parameters)
