"""The compiler's choices: recorded, replayed, varied, and taken back."""

import json
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from benchmarks import programs
from tests.fuzz.checking import check, has_barriers
from tests.fuzz.programs import generate
from tl_core import hookimpl, plugins
from tl_core.pipeline import Alternative, Pass, Phase, lower
from tl_core.pipeline.choices import recorded
from tl_core.runtime.kernel import recipe_for
from tl_core.testing import run

HOPPER = "sim:sm_90"


def gemm():
    return programs.gemm(128, 128, 256, tile=(64, 64, 32), dtype="float16")


def multiplies(kernel):
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 128, 256)).astype("float16")
    run(kernel, a, np.ascontiguousarray(b.T), c := np.zeros((128, 128), "float16"))
    assert_array_equal(c, a.astype("float32") @ b.T)


def test_a_schedule_is_plain_data_and_gives_the_same_kernel():
    kernel = tl_core.compile(gemm(), target=HOPPER)
    schedule = json.loads(json.dumps(kernel.schedule))
    again = tl_core.compile(gemm(), target=HOPPER, schedule=schedule)
    assert (again.schedule, again.get_kernel_source()) == (kernel.schedule, kernel.get_kernel_source())
    assert "specialize-warps/producer is True, and not False, as the consumers" in kernel.explain()


def test_every_alternative_is_another_kernel_with_the_same_values():
    kernel = tl_core.compile(gemm(), target=HOPPER)
    others = [tl_core.compile(gemm(), target=HOPPER, schedule=each) for each in kernel.alternatives()]
    assert [other.schedule for other in others] == list(kernel.alternatives())
    assert len({each.get_kernel_source() for each in [kernel, *others]}) > 4
    for other in others:
        multiplies(other)


def test_the_cache_tells_schedules_apart():
    usual = tl_core.compile(gemm(), target="cuda:sm_90")
    (name,) = usual.schedule
    plain = tl_core.compile(gemm(), target="cuda:sm_90", schedule={name: {"specialize-warps/producer": False}})
    assert plain.binary != usual.binary
    assert "as the schedule says so" in plain.explain()


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ([1], "maps each launch"),
        ({"other": {}}, "the schedule is for 'other'"),
        ({"main": {"specialize-warps/stage": 2}}, "no choice 'specialize-warps/stage'[\\s\\S]*specialize-warps/stages"),
        ({"main": {"specialize-warps/stages": 99}}, "cannot be 99[\\s\\S]*It can be"),
        ({"main": {"specialize-warps/producer": 1}}, "cannot be 1"),
    ],
)
def test_a_schedule_that_does_not_fit_says_why(schedule, message):
    with pytest.raises(tl_core.ConfigError, match=message):
        tl_core.compile(gemm().with_attr("name", "main"), target=HOPPER, schedule=schedule)


def test_a_plugin_gets_its_choices_recorded_and_taken_back():
    def greedy(func, ctx):
        sizes = [Alternative(size, 1 / size, "it is slower", {"widgets": size}) for size in (1, 2, 4, 8)]
        if (taken := ctx.choose("left", sizes) + ctx.choose("right", sizes)) > 9:
            ctx.run_short("widgets", taken - 9, "there are only 9 widgets")
        return func

    class Plugin:
        @hookimpl
        def tl_passes(self, target):
            return [Pass("greedy", Phase.NORMALIZE, greedy)]

    program = gemm().with_attr("name", "main")
    with plugins.registered(Plugin()):
        kernel = tl_core.compile(program, target="cpu")
        assert kernel.schedule == {"main": {"greedy/left": 4, "greedy/right": 4}}
        assert "greedy/left is 4, and not 8, as there are only 9 widgets" in kernel.explain()
        with pytest.raises(tl_core.ConfigError, match="cannot be 8, as there are only 9 widgets"):
            tl_core.compile(program, target="cpu", schedule={"main": {"greedy/left": 8, "greedy/right": 8}})


def test_random_schedules_agree_with_the_interpreter(target):
    for number in range(4):
        text = generate(Random(f"{target} {number}"), barriers=has_barriers(target)) + f"schedule_seed = {number}\n"
        (outcome,) = check(text, [target])
        assert not outcome.problem, f"{outcome.problem}\n{text}"


@T.prim_func
def running_sums(X: T.Tensor((4, 4096), "int32"), Y: T.Tensor((4, 4096), "int32"), Total: T.Tensor((1,), "int32")):
    with T.Kernel(1, threads=128):
        x = T.alloc_fragment((4096,), "int32")
        for row in T.Pipelined(4, num_stages=2):
            T.copy(X[row, :], x)
            for i in T.Parallel(4096):
                T.atomic_add(Total[0], x[i])
            T.cumsum(x)
            T.copy(x, Y[row, :])


def test_prefetches_scans_atomics_and_loads_are_choices_that_keep_the_values():
    kernel = tl_core.compile(running_sums, target=HOPPER)
    sites = {"prefetch/x", "expand-tile-ops/scan run", "atomic-reduce/combine Total", "lower-tiles/bytes in flight"}
    x, varied = np.random.default_rng(0).integers(-9, 9, (4, 4096), "int32"), set()
    for schedule in kernel.alternatives():
        changed = {site for site, _ in schedule["running_sums"].items() - kernel.schedule["running_sums"].items()}
        if changed & sites - varied:
            varied |= changed
            other = tl_core.compile(running_sums, target=HOPPER, schedule=schedule)
            run(other, x, y := np.zeros_like(x), total := np.zeros(1, "int32"))
            assert_array_equal(y, x.cumsum(1))
            assert total == x.sum()
    assert varied >= sites


def test_a_default_follows_the_costs_of_the_target():
    recipe = recipe_for(running_sums, target="cuda:sm_90")
    usual = recipe.backend.target
    for target, prefetched in [(usual, True), (replace(usual, costs=replace(usual.costs, prefetched_bytes=64)), False)]:
        choices = lower(running_sums, target, recipe.rules.usual).choices
        assert recorded(choices)["running_sums"]["prefetch/x"] is prefetched
