"""A search of a kernel's schedules, which needs no change to the program and no list of settings.

Each round times the schedules that differ from the best so far in one choice, the likeliest first, and then all the
changes that helped at once. It ends when a round finds nothing, or the time is up.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tl_core.autotuner.building import build_all
from tl_core.autotuner.trials import hardware
from tl_core.errors import ArgumentError, CompileError, ConfigError, DeviceError
from tl_core.ir.dtypes import is_float
from tl_core.pipeline import Schedule, Variant
from tl_core.pipeline.choices import Value, likeliest_changes
from tl_core.profiler.trial import Trial, to_numpy
from tl_core.runtime import cache, device
from tl_core.runtime.archive import Build
from tl_core.runtime.kernel import Kernel, kernel_from
from tl_core.runtime.variants import Recipe

_NOISE = 0.02
"""The share of its time that a schedule must save to count as faster."""

_BUDGET: dict[str, Any] = {"warmup": 2, "rep": 10, "return_mode": "median"}
"""In milliseconds, for each candidate."""

_SUM_ORDER = {"float64": 1e-9, "float32": 1e-3}
"""How far the order of float sums may move a result, beside its size or the tensor's mean. Narrower floats get 2%."""

Change = tuple[str, str, Value]
"""A launch, a site and its value."""


def tune(kernel: Kernel, inputs: Sequence[object], seconds: float, executor: Executor | None) -> Kernel:
    recipe = kernel.recipe
    if not (isinstance(seconds, Real) and seconds >= 0):
        raise ConfigError(f"seconds must be a number that is not negative, not {seconds!r}")
    if not recipe.is_repeatable:
        raise ConfigError("a kernel that reaches tensors by address cannot be tuned, as they could not be restored")
    variant = kernel.variant_for(inputs)
    key = cache.key_of("tune", recipe.identity(variant), hardware(recipe.backend, inputs))
    if (found := cache.read(key, dict)) is None:
        pool = executor or ThreadPoolExecutor(os.cpu_count())
        try:
            found = _Search(kernel, inputs, variant, time.monotonic() + seconds, pool).run()
        finally:
            if executor is None:
                pool.shutdown(wait=False, cancel_futures=True)
        # That nothing was found says little if there was no time to look.
        if found is None:
            return kernel
        cache.write(key, found)
    if found == recipe.schedule_for(variant):
        return kernel
    faster = kernel_from(_with_schedule(recipe, variant, found), _other_builds(kernel, variant))
    faster.launcher.variants.serving(variant)  # so that an export has it
    return faster


def _with_schedule(recipe: Recipe, variant: Variant, schedule: Schedule) -> Recipe:
    return replace(recipe, tuned={**recipe.tuned, variant: schedule})


def _other_builds(kernel: Kernel, variant: Variant) -> list[Build]:
    return [build for build in kernel.launcher.variants.builds.values() if build.variant != variant]


def _changed(schedule: Schedule, changes: Iterable[Change]) -> Schedule:
    result = {name: dict(sites) for name, sites in schedule.items()}
    for name, site, value in changes:
        result.setdefault(name, {})[site] = value
    return result


class _Search:
    def __init__(self, kernel: Kernel, inputs: Sequence[object], variant: Variant, end: float, pool: Executor) -> None:
        self.recipe, self.inputs, self.variant, self.end, self.pool = kernel.recipe, inputs, variant, end, pool
        self.default = self.best = Trial(kernel, inputs)
        self.schedule = self.recipe.schedule_for(variant)
        self.expected = self.default.run()
        self.seen = {self._source(kernel)}
        self.latency = self.default.time(**_BUDGET)

    def run(self) -> Schedule | None:
        """The fastest schedule. None if that is the default, and the time ran out first."""
        start = self.schedule
        # A kernel whose results differ from run to run gives nothing to check a candidate against.
        improves = self._agrees(self.default)
        while improves and time.monotonic() < self.end:
            improves = self._round()
        # The best of many timings is a lucky one, so the two are timed afresh.
        if self.best is not self.default and self.best.time(**_BUDGET) < self.default.time(**_BUDGET) * (1 - _NOISE):
            return self.schedule
        return start if time.monotonic() < self.end else None

    def _round(self) -> bool:
        base, latency = self.schedule, self.latency
        choices = self.best.kernel.recipe.lower(self.variant).choices
        changes = [(name, choice.site, other.value) for name, choice, other in likeliest_changes(choices)]
        times = self._try([_changed(base, [change]) for change in changes])
        helpful = sorted((n for n in times if times[n] < latency * (1 - _NOISE)), key=lambda n: -times[n])
        if len(helpful) > 1:
            self._try([_changed(base, (changes[n] for n in helpful))])
        return self.schedule is not base

    def _try(self, schedules: list[Schedule]) -> dict[int, float]:
        """The milliseconds of those that compile, are new, and give the default's values."""
        recipes = {n: _with_schedule(self.recipe, self.variant, schedule) for n, schedule in enumerate(schedules)}
        times = {}
        with contextlib.closing(build_all(recipes, self.pool, self.variant)) as built:
            for number, kernel in tqdm(built, "Tuning", len(recipes), disable=None, leave=False):
                if time.monotonic() >= self.end:
                    break
                if isinstance(kernel, str) or self._source(kernel) in self.seen:
                    continue
                self.seen.add(self._source(kernel))
                try:
                    if not self._agrees(trial := Trial(kernel, self.inputs)):
                        continue
                    times[number] = trial.time(**_BUDGET, early_stop_baseline=2 * self.latency)
                except (ArgumentError, CompileError, DeviceError):
                    device.synchronize_all()  # raises if the kernel faulted, since then no later launch can work
                    continue
                if times[number] < self.latency * (1 - _NOISE):
                    self.best, self.latency, self.schedule = trial, times[number], schedules[number]
        return times

    def _source(self, kernel: Kernel) -> str:
        return kernel.launcher.variants.serving(self.variant).binary.source

    def _agrees(self, trial: Trial) -> bool:
        return all(map(_is_same_but_for_sum_order, trial.run(), self.expected))


def _is_same_but_for_sum_order(got: Any, expected: Any) -> bool:
    if expected is None:  # a tensor that the call left out
        return True
    dtype = str(expected.dtype).removeprefix("torch.")
    if dtype in ("float16", "bfloat16", "float32") and bool((got == expected).all()):  # this needs no copy to the host
        return True
    got, expected = to_numpy(got), to_numpy(expected)
    if not is_float(dtype):
        return np.array_equal(got, expected)
    share, finite = _SUM_ORDER.get(dtype, 0.02), np.abs(expected[np.isfinite(expected)], dtype=np.float64)
    return np.allclose(got, expected, share, share * finite.sum() / max(finite.size, 1), equal_nan=True)
