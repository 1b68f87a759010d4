"""Compiling, checking and timing each candidate."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from tqdm.auto import tqdm
from tvm.tirx import PrimFunc

from tl_core.autotuner.building import build_all
from tl_core.backend.backend import Backend, GpuBackend
from tl_core.errors import ArgumentError, CompileError, ConfigError, DeviceError
from tl_core.profiler.supply import TensorSupplyType, supply
from tl_core.profiler.trial import Tolerance, Trial
from tl_core.runtime import cache, device
from tl_core.runtime.arguments import Tensor, describe
from tl_core.runtime.kernel import Kernel, kernel_from, recipe_for
from tl_core.runtime.signature import Signature
from tl_core.runtime.variants import Recipe

Config = Mapping[str, Any]
_COMPILE_ARGUMENTS = ("out_idx", "target", "pass_configs", "compile_flags")


class Candidate(NamedTuple):
    config: Config
    latency: float | None
    """In milliseconds."""
    skipped: str | None
    """Why it has no latency."""


@dataclass(frozen=True)
class AutotuneResult:
    kernel: Kernel
    config: Config
    latency: float
    ref_latency: float | None
    candidates: list[Candidate]


@dataclass(frozen=True)
class Search:
    """How to try candidates. The names are TileLang's, where it has them."""

    warmup: float = 25
    rep: float = 100
    ref_prog: Callable[..., Any] | None = None
    """Takes the kernel's inputs, and returns its outputs or writes what it writes."""
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None
    """Takes the kernel's results and the reference's, and raises `AssertionError` to reject them."""
    supply_type: TensorSupplyType | None = None
    supply_prog: Callable[[list[Any]], Sequence[Any]] | None = None
    """Makes the inputs, given the `name`, `dtype` and `shape` of each."""
    dynamic_symbolic_constraints: Mapping[str, int] | None = None
    executor: Executor | None = None
    """Where to compile. By default, in threads."""
    progress: bool = True
    timeout: float | None = field(default=None, repr=False)
    """It has no effect, since a running kernel cannot be stopped. Nor has `cache_input_tensors`."""
    cache_input_tensors: bool = field(default=True, repr=False)

    def run(
        self,
        program_for: Callable[[Config], PrimFunc],
        configs: Iterable[Config],
        settings: Mapping[str, Any],
        inputs: Sequence[Any] | None = None,
    ) -> AutotuneResult:
        """The fastest of `configs`. `settings` are keywords of `compile`. With no `inputs`, some are made up."""
        configs, recipes, outcomes = list(configs), {}, dict[int, float | str]()
        if not configs or not all(isinstance(config, Mapping) for config in configs):
            raise ConfigError(f"configs must be a list of dicts from argument names to values, not {configs!r}")
        arguments = {name: value for name, value in settings.items() if name in _COMPILE_ARGUMENTS}
        for number, config in enumerate(configs):
            try:
                recipes[number] = recipe_for(program_for(config), **arguments)
            except ConfigError:
                raise
            except (CompileError, AssertionError) as error:  # factories assert what their settings must satisfy
                outcomes[number] = getattr(error, "problem", None) or f"the program asserts otherwise: {error}"

        key, kernels = self._key(recipes, len(configs), inputs), dict[int, Kernel]()
        if stored := cache.read(key):
            outcomes, ref_latency = dict(enumerate(stored[0])), stored[1]
        else:
            kernels = self._compile(recipes, outcomes)
            ref_latency = self._measure(kernels, outcomes, inputs)
        candidates = [
            Candidate(config, None, outcome) if isinstance(outcome, str) else Candidate(config, outcome, None)
            for config, (_, outcome) in zip(configs, sorted(outcomes.items()))
        ]
        skipped = "".join(f"\n  {dict(each.config)}: {each.skipped}" for each in candidates if each.skipped)
        timed = [(each.latency, number) for number, each in enumerate(candidates) if each.latency is not None]
        if not timed:
            raise CompileError(f"none of the {len(configs)} settings works:{skipped}")
        if not stored:
            cache.write(key, ([outcomes[number] for number in range(len(configs))], ref_latency))
            if skipped and self.progress:
                print(f"Skipped settings:{skipped}", file=sys.stderr)
        latency, best = min(timed)
        kernel = kernels.get(best) or kernel_from(recipes[best])
        vars(kernel).update(config=configs[best], latency=latency, ref_latency=ref_latency, candidates=candidates)
        return AutotuneResult(kernel, configs[best], latency, ref_latency, candidates)

    def _key(self, recipes: Mapping[int, Recipe], count: int, inputs: Sequence[Any] | None) -> str:
        programs = [
            (number, each.digest, each.backend.name, each.key(each.rules.usual), each.rules.signature.returned)
            for number, each in recipes.items()
        ]
        options = [sorted(each.options.items()) for each in recipes.values()][:1]
        hardware = [_hardware(each.backend, inputs or ()) for each in list(recipes.values())[:1]]
        described = (describe(value, "") for value in inputs or ())
        shapes = [(tuple(each.size), tuple(each.stride)) if isinstance(each, Tensor) else each for each in described]
        functions = [_identity(each) for each in (self.ref_prog, self.manual_check_prog, self.supply_prog)]
        check = self.skip_check, self.rtol, self.atol, self.max_mismatched_ratio
        supplied = self.supply_type, self.dynamic_symbolic_constraints
        return cache.key_of("autotune", count, programs, options, hardware, shapes, functions, check, supplied)

    def _bar(self, items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
        return tqdm(items, label, total, disable=None if self.progress else True, leave=False)  # type: ignore[no-any-return]

    def _compile(self, recipes: Mapping[int, Recipe], outcomes: dict[int, float | str]) -> dict[int, Kernel]:
        kernels = {}
        with contextlib.nullcontext(self.executor) if self.executor else ThreadPoolExecutor() as executor:
            for number, built in self._bar(build_all(recipes, executor), len(recipes), "Compiling"):
                if isinstance(built, str):
                    outcomes[number] = built
                else:
                    kernels[number] = built
        return dict(sorted(kernels.items()))

    def _measure(
        self, kernels: Mapping[int, Kernel], outcomes: dict[int, float | str], given: Sequence[Any] | None
    ) -> float | None:
        """Fill in the outcomes, and return the reference's latency."""
        shapes, inputs, expected, ref_latency = None, given, None, None
        budget: dict[str, Any] = {"warmup": self.warmup, "rep": self.rep, "return_mode": "median"}
        for number, kernel in self._bar(kernels.items(), len(kernels), "Timing"):
            if given is None and shapes != (shapes := _inputs_of(kernel.signature)):
                inputs, expected = self._supply(kernel), None
            try:
                trial = Trial(kernel, inputs or ())
                if self.ref_prog and expected is None:
                    expected, ref_latency = trial.expected(self.ref_prog), trial.time(self.ref_prog, **budget)
                if expected is not None and not self.skip_check:
                    self._check(trial, expected)
                outcomes[number] = trial.time(**budget)
            except (AssertionError, ArgumentError, CompileError, DeviceError) as error:
                device.synchronize_all()  # raises if the kernel faulted, since then no later launch can work
                outcomes[number] = str(error) or "the check failed"
        return ref_latency

    def _supply(self, kernel: Kernel) -> Sequence[Any]:
        if self.supply_prog:
            return self.supply_prog([kernel.signature.parameters[position] for position in kernel.signature.inputs])
        return supply(kernel, self.supply_type, self.dynamic_symbolic_constraints)

    def _check(self, trial: Trial, expected: list[Any]) -> None:
        if self.manual_check_prog:
            self.manual_check_prog(trial.run(), expected)
        else:
            trial.check(expected, Tolerance(self.rtol, self.atol, self.max_mismatched_ratio))


def _hardware(backend: Backend, inputs: Sequence[Any]) -> str:
    if not isinstance(backend, GpuBackend):
        return "host"
    gpu = device.device_for(backend, inputs)
    return gpu.driver.device_name(gpu.index)


def _inputs_of(signature: Signature) -> list[Any]:
    return [
        (each.dtype, each.shape) for position, each in enumerate(signature.parameters) if position in signature.inputs
    ]


def _identity(value: Any, depth: int = 4) -> Any:
    """Enough of a function to notice that it was edited or swapped, and the same in every process."""
    if isinstance(value, int | float | str | bytes | None):
        return value
    if isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords, *value.keywords.values()]
    elif isinstance(value, FunctionType):
        parts = [value.__code__, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                parts.append(cell.cell_contents)
    elif isinstance(value, CodeType):
        parts = [value.co_code, *value.co_names, *value.co_consts]
    elif isinstance(value, MethodType):
        parts = [value.__func__]
    else:
        return getattr(value, "__name__", type(value).__name__)
    return [_identity(part, depth - 1) for part in parts] if depth else None
