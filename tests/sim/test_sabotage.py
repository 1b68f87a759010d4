"""A compiler that is broken on purpose does not get past the simulator."""

import linecache

import numpy as np
import pytest
from tl_cuda import cuda_ops
from tl_sim import SimulationError
from tvm import tirx
from tvm.ir import Call

import tl_core
from benchmarks import more_programs, programs
from tl_core import hookimpl, plugins
from tl_core.conformance.harness import integers
from tl_core.ir import ops, thread_ops
from tl_core.ir.nodes import find, rewrite, sequence
from tl_core.ir.op import op_of, with_args
from tl_core.pipeline import Pass, Phase

SIMULATORS = ["sim:sm_80", "sim:sm_90", "sim:gfx90a", "sim:gfx942"]


def gemm_is_right(target, damage=None, **pass_configs):
    """With `damage` done to the lowered function."""

    def damaged(func, ctx):
        changed = damage(func)
        assert not changed.same_as(func), "there was nothing to damage"
        return changed

    class Saboteur:
        @hookimpl
        def tl_passes(self):
            return [Pass("zz-sabotage", Phase.THREAD, damaged, after=("hoist-broadcast",))] if damage else []

    program = programs.gemm(128, 128, 576, "float16", tile=(128, 128, 64), stages=2)
    with plugins.registered(Saboteur()):
        kernel = tl_core.compile(program, target=target, pass_configs=pass_configs)
    x, w, y = integers((128, 576), "float16"), integers((576, 128), "float16", seed=1), np.zeros((128, 128), "float16")
    kernel(x, w, y)
    return np.array_equal(y, x @ w)


def without(op):
    return lambda func: rewrite(func, tirx.Evaluate, lambda stmt: sequence([]) if op_of(stmt) is op else stmt)


def blamed_line(error):
    assert error.file == programs.__file__
    return linecache.getline(error.file, error.line).strip()


@pytest.mark.parametrize("target", SIMULATORS)
def test_dropping_the_barrier_pass_is_caught(target):
    assert gemm_is_right(target)
    with pytest.raises(SimulationError, match=r"race on shared memory|uninitialised shared memory") as caught:
        gemm_is_right(target, **{"tl.disable_passes": ("place-barriers",)})
    assert blamed_line(caught.value).startswith(("T.copy", "T.gemm"))


@pytest.mark.parametrize(
    ("target", "op", "words"),
    [
        ("sim:sm_80", thread_ops.ASYNC_WAIT, "does not wait for a cp.async"),
        ("sim:sm_90", ops.BARRIER_WAIT, "race|uninitialised|missing wait"),
        ("sim:sm_90", thread_ops.MMA_WAIT, "does not wait for a wgmma"),
        ("sim:sm_90", cuda_ops.BULK_WAIT, "TMA store"),
        ("sim:sm_90", cuda_ops.PROXY_FENCE, "no proxy fence"),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_dropping_a_wait_is_caught(target, op, words):
    with pytest.raises(SimulationError, match=words) as caught:
        gemm_is_right(target, without(op))
    assert blamed_line(caught.value).startswith(("T.copy", "T.gemm"))


def test_a_tensor_map_without_its_swizzle_is_caught():
    def unswizzled(call):
        return with_args(call, list(call.args), swizzle=0) if op_of(call) is thread_ops.TENSOR_MAP else call

    assert not gemm_is_right("sim:sm_90", lambda func: rewrite(func, Call, unswizzled))


@pytest.mark.parametrize("target", ["sim:sm_80", "sim:gfx90a", "sim:gfx942"])
def test_one_access_without_its_swizzle_is_caught(target):
    def damage(func):
        first = find(func.body, tirx.BitwiseXor)[0]
        return rewrite(func, tirx.BitwiseXor, lambda node: node.a if node.same_as(first) else node)

    try:
        assert not gemm_is_right(target, damage)
    except SimulationError as error:
        assert "shared memory" in error.problem


def test_freeing_a_slot_before_ordinary_reads_are_fenced_is_caught():
    """Without the fence, an H200 gets about a quarter of large float64 products wrong."""

    class Saboteur:
        @hookimpl
        def tl_passes(self):
            drop = without(cuda_ops.PROXY_FENCE)
            return [Pass("zz-sabotage", Phase.THREAD, lambda func, ctx: drop(func), after=("hoist-broadcast",))]

    program = more_programs.gemm(64, 64, 256, "float64", "float64", tile=(64, 64, 16), threads=128)
    x, w, y = integers((64, 256), "float64"), integers((256, 64), "float64", seed=1), np.zeros((64, 64))
    tl_core.compile(program, target="sim:sm_90")(x, w, y)
    assert np.array_equal(y, x @ w)
    with plugins.registered(Saboteur()), pytest.raises(SimulationError, match="no proxy fence"):
        tl_core.compile(program, target="sim:sm_90")(x, w, y)
