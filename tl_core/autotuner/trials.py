"""Compiling, checking and timing each candidate.

Timings are stored, but no verdict of a check is believed again: nothing could tell that the reference, or anything that
it reads, is still the same. So a stored winner is checked anew, and the losers too if the reference's answer changed.
"""

import contextlib
import hashlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

from tqdm.auto import tqdm
from tvm.tirx import PrimFunc

from tl_core.autotuner.building import build_all
from tl_core.autotuner.search import PASS_CONFIGS, AutotuneResult, Candidate, Config, Search
from tl_core.backend.backend import Backend, GpuBackend
from tl_core.errors import ArgumentError, CompileError, ConfigError, DeviceError
from tl_core.profiler.params import params_of
from tl_core.profiler.supply import supply
from tl_core.profiler.trial import Tolerance, Trial, to_numpy
from tl_core.runtime import cache, device
from tl_core.runtime.arguments import Tensor, describe
from tl_core.runtime.kernel import Kernel, kernel_from, recipe_for
from tl_core.runtime.variants import Recipe

_UNFIT = (AssertionError, ArgumentError, CompileError, DeviceError)


class _Findings(NamedTuple):
    outcomes: Sequence[float | str]
    """For each setting, its latency or why it has none."""
    ref_latency: float | None
    answer: str | None
    """A digest of the reference's results for the winner's inputs."""
    rejected: bool
    """Whether some setting failed the check."""


def recipe_of(program_for: Callable[..., PrimFunc], config: Config, settings: Mapping[str, Any]) -> Recipe:
    program = program_for(**{name: value for name, value in config.items() if name != PASS_CONFIGS})
    options = {**(settings.get(PASS_CONFIGS) or {}), **(config.get(PASS_CONFIGS) or {})}
    return recipe_for(
        program,
        settings.get("out_idx"),
        settings.get("target"),
        options,
        *map(settings.get, ("compile_flags", "schedule")),
    )


class Trials:
    """One search. `settings` are keywords of `compile`. With no `inputs`, some are made up."""

    def __init__(
        self,
        search: Search,
        program_for: Callable[..., PrimFunc],
        configs: Iterable[Config],
        settings: Mapping[str, object],
        inputs: Sequence[object] | None,
    ) -> None:
        self.search, self.configs, self._given = search, list(configs), inputs
        if not self.configs or not all(isinstance(config, Mapping) for config in self.configs):
            raise ConfigError(f"configs must be a list of dicts from argument names to values, not {self.configs!r}")
        self._recipes: dict[int, Recipe] = {}
        self._refusals: dict[int, str] = {}
        for number, config in enumerate(self.configs):
            try:
                self._recipes[number] = recipe_of(program_for, config, settings)
            except ConfigError:
                raise
            except CompileError as error:
                self._refusals[number] = error.problem
            except (AssertionError, ValueError) as error:  # how factories say what their settings must satisfy
                self._refusals[number] = f"the program asserts otherwise: {error}"
        self._shapes: object = None
        self._supplied: Sequence[Any] = ()
        self._expected: list[Any] | None = None

    def key_parts(self) -> dict[str, object]:
        """All that the timings depend on."""
        search, recipes = self.search, self._recipes
        programs = [
            (
                number,
                each.digest,
                each.backend.name,
                each.key(each.rules.usual),
                each.rules.signature.returned,
                sorted(each.options.items()),
            )
            for number, each in recipes.items()
        ]
        first = next(iter(recipes.values()), None)
        is_made_by_user = self._given is None and search.supply_prog is not None
        inputs = self._inputs(first) if first and is_made_by_user else self._given or ()
        return {
            "programs": (len(self.configs), programs),
            "hardware": first and hardware(first.backend, inputs),
            "inputs": [_essence(value, with_integers=is_made_by_user) for value in inputs],
            "supply": (search.supply_type, search.dynamic_symbolic_constraints),
            "check": (bool(search.ref_prog), search.skip_check, search.rtol, search.atol, search.max_mismatched_ratio),
            "timer": (search.backend, search.early_stop),
        }

    def run(self, key: str | None) -> AutotuneResult:
        stored = cache.read(key, tuple) if key else None
        if stored and (confirmed := self._confirm(_Findings(*stored))):
            return self._result(*confirmed)
        findings, kernels = self._measure(self._compile())
        skipped = "".join(f"\n  {dict(each.config)}: {each.skipped}" for each in self._listed(findings) if each.skipped)
        if (best := _fastest(findings.outcomes)) is None:
            raise CompileError(f"none of the {len(self.configs)} settings works:{skipped}")
        if key:
            cache.write(key, findings)
        if skipped and self.search.progress:
            print(f"Skipped settings:{skipped}", file=sys.stderr)
        return self._result(findings, best, kernels[best])

    def _listed(self, findings: _Findings) -> list[Candidate]:
        return [
            Candidate(config, None, outcome) if isinstance(outcome, str) else Candidate(config, outcome, None)
            for config, outcome in zip(self.configs, findings.outcomes)
        ]

    def _result(self, findings: _Findings, best: int, kernel: Kernel) -> AutotuneResult:
        config, latency, candidates = dict(self.configs[best]), float(findings.outcomes[best]), self._listed(findings)
        vars(kernel.update_tuner_result(latency, config, findings.ref_latency))["candidates"] = candidates
        return AutotuneResult(kernel, config, latency, findings.ref_latency, candidates)

    def _confirm(self, stored: _Findings) -> tuple[_Findings, int, Kernel] | None:
        """The stored findings, their winner and its kernel, if today's reference agrees with them."""
        if (best := _fastest(stored.outcomes)) is None:
            return None
        kernel = kernel_from(self._recipes[best])
        if self.search.ref_prog is None:
            return stored, best, kernel
        try:
            trial = self._checked(best, kernel)
        except _UNFIT:
            return None
        if (answer := self._answer(trial)) != stored.answer or self.search.manual_check_prog:
            if stored.rejected:
                return None
            stored = stored._replace(ref_latency=trial.time(self.search.ref_prog, **self._budget), answer=answer)
        return stored, best, kernel

    def _bar(self, items: Iterable[object], total: int, label: str) -> Iterable[Any]:
        return tqdm(items, label, total, disable=None if self.search.progress else True, leave=False)  # type: ignore[no-any-return]

    def _compile(self) -> dict[int, Kernel | str]:
        given = self.search.executor
        with contextlib.nullcontext(given) if given else ThreadPoolExecutor() as executor:
            return dict(self._bar(build_all(self._recipes, executor), len(self._recipes), "Compiling"))

    def _measure(self, built: Mapping[int, Kernel | str]) -> tuple[_Findings, dict[int, Kernel]]:
        search = self.search
        kernels = {number: each for number, each in sorted(built.items()) if not isinstance(each, str)}
        reasons = self._refusals | {number: each for number, each in built.items() if isinstance(each, str)}
        outcomes: list[float | str] = [reasons.get(number, "") for number in range(len(self.configs))]
        ref_latency, rejected = None, False
        for number, kernel in self._bar(kernels.items(), len(kernels), "Timing"):
            try:
                trial, best = self._checked(number, kernel), _fastest(outcomes)
                if search.ref_prog and ref_latency is None:
                    ref_latency = trial.time(search.ref_prog, **self._budget)
                limit = (
                    float(outcomes[best]) * search.early_stop_factor if search.early_stop and best is not None else None
                )
                outcomes[number] = trial.time(**self._budget, early_stop_baseline=limit)
            except _UNFIT as error:
                device.synchronize_all()  # raises if the kernel faulted, since then no later launch can work
                outcomes[number], rejected = str(error) or "the check failed", True
        answer = None
        if search.ref_prog and (best := _fastest(outcomes)) is not None:
            answer = self._answer(Trial(kernels[best], self._inputs(self._recipes[best])))
        return _Findings(outcomes, ref_latency, answer, rejected), kernels

    @cached_property
    def _budget(self) -> dict[str, Any]:
        search = self.search
        return {"warmup": search.warmup, "rep": search.rep, "backend": search.backend, "return_mode": "median"}

    def _inputs(self, recipe: Recipe) -> Sequence[Any]:
        """Settings whose parameters agree share their inputs, and so the reference's results."""
        if self._given is not None:
            return self._given
        search, signature = self.search, recipe.rules.signature
        wanted = [signature.parameters[position] for position in signature.inputs]
        if (shapes := [(each.dtype, each.shape, each.strides) for each in wanted]) != self._shapes:
            if search.supply_prog:
                params = params_of(signature, recipe.program)
                self._supplied = search.supply_prog([params[position] for position in signature.inputs])
            else:
                self._supplied = supply(recipe.rules, search.supply_type, search.dynamic_symbolic_constraints)
            self._shapes, self._expected = shapes, None
        return self._supplied

    def _reference(self, trial: Trial) -> list[Any]:
        if self._expected is None:
            assert self.search.ref_prog is not None
            self._expected = trial.expected(self.search.ref_prog)
        return self._expected

    def _answer(self, trial: Trial) -> str:
        return _digest(each for each in self._reference(trial) if each is not None)

    def _checked(self, number: int, kernel: Kernel) -> Trial:
        search, trial = self.search, Trial(kernel, self._inputs(self._recipes[number]))
        if search.ref_prog is None or search.skip_check:
            return trial
        expected = self._reference(trial)
        if search.manual_check_prog:
            search.manual_check_prog(trial.run(), expected)
        else:
            trial.check(expected, Tolerance(search.rtol, search.atol, search.max_mismatched_ratio))
        return trial


def _fastest(outcomes: Sequence[float | str]) -> int | None:
    timed = [(outcome, number) for number, outcome in enumerate(outcomes) if not isinstance(outcome, str)]
    return min(timed)[1] if timed else None


def hardware(backend: Backend, inputs: Sequence[object]) -> str:
    if not isinstance(backend, GpuBackend):
        return "host"
    gpu = device.device_for(backend, inputs)
    return gpu.driver.device_name(gpu.index)


def _digest(arrays: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(to_numpy(array).tobytes())
    return digest.hexdigest()


def _essence(value: object, with_integers: bool) -> object:
    """What of an input decides how long a kernel takes. Integers may be lengths or offsets."""
    tensor = describe(value, "")
    if not isinstance(tensor, Tensor):
        return tensor
    contents = _digest([value]) if with_integers and tensor.dtype_name in ("int32", "int64") else None
    return tuple(tensor.size), tuple(tensor.stride), contents
