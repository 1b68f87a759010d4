"""Access widths follow from contiguity and alignment, and a shared tile suits its writer and its reader."""

import re

import numpy as np
import pytest
from tl_passes_std.analysis.tables import evaluate
from tvm.ir import TensorLoad

import tl_core
import tl_core.language as T
from benchmarks import programs
from tests.passes import samples
from tl_core.conformance.harness import integers, run, same
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, scope_of
from tl_core.testing.passes import assert_ir, run_pass


def widths(kernel, *inputs):
    """The widest access to each buffer, in bytes."""
    found = re.findall(r"(\w+) is accessed (\d+) bytes", kernel.explain(*inputs))
    return {name: int(size) for name, size in sorted(found, key=lambda pair: int(pair[1]))}


@pytest.mark.parametrize(("n", "dtype"), [(2053, "float32"), (1027, "float16"), (3, "int64")])
def test_a_ragged_tail_is_right_and_nothing_past_it_is_written(target, n, dtype):
    x, y = integers(n, dtype), np.full(n + 16, 99, dtype)
    run(target, samples.doubling(n, dtype), x, y[:n])
    same(y, np.concatenate([x * 2, np.full(16, 99)]))


@pytest.mark.parametrize("n", [2053, T.dynamic("n")], ids=["static", "run-time"])
def test_a_ragged_tail_keeps_a_vector_interior(n):
    after = run_pass(samples.doubling(n), "vectorize", "cuda:sm_90").after
    assert_ir(after, "if ...:\nY[ramp(..., 1, 4)] = ...\nelse:\nfor lane in unroll(4):\nif ...:\nY[...] = ...")
    assembly = tl_core.compile(samples.doubling(n), target="cuda:sm_90").get_assembly()
    assert re.search(r"ld\.global\S*\.v4", assembly) and re.search(r"st\.global\S*\.v4", assembly)


def test_the_width_follows_the_real_alignment(target):
    @T.prim_func
    def kernel(
        Aligned: T.Tensor((16, 128), "float16"),
        Pitched: T.Tensor((16, 132), "float16"),
        Shifted: T.Tensor((16, 130), "float16"),
        Spaced: T.Tensor((16, 257), "float16"),
        Y: T.Tensor((16, 128), "float16"),
    ):
        with T.Kernel(1, threads=64):
            for i in T.serial(T.get_thread_binding() // 16, 16, 4):
                for lane in T.vectorized(8):
                    j = T.get_thread_binding() % 16 * 8 + lane
                    Y[i, j] = Aligned[i, j] + Pitched[i, j] + Shifted[i, j + 2] + Spaced[i, j * 2]

    a, b, c, d, y = (integers((16, n), "float16", seed=seed) for seed, n in enumerate([128, 132, 130, 257, 128]))
    run(target, kernel, a, b, c, d, y)
    same(y, a + b[:, :128] + c[:, 2:130] + d[:, :256:2])
    expected = {"Aligned": 16, "Pitched": 8, "Shifted": 4, "Spaced": 2, "Y": 16}
    assert widths(tl_core.compile(kernel, target="cuda:sm_90")) == expected


def test_a_loop_wider_than_the_hardware_is_split(target):
    @T.prim_func
    def kernel(X: T.Tensor((32, 96), "float64"), Y: T.Tensor((32, 96), "int8")):
        with T.Kernel(1, threads=32):
            for j in T.vectorized(96):
                Y[T.get_thread_binding(), j] = X[T.get_thread_binding(), j]

    x, y = integers((32, 96), "float64", -128, 128), np.zeros((32, 96), "int8")
    run(target, kernel, x, y)
    same(y, x)
    assert widths(tl_core.compile(kernel, target="cuda:sm_90")) == {"X": 16, "Y": 16}


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_a_ragged_transpose(target, dtype):
    x, y = integers((80, 144), dtype, -128, 128), np.zeros((144, 80), dtype)
    run(target, programs.transpose(80, 144, dtype), x, y)
    same(y, x.T)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
@pytest.mark.parametrize("target", ["cuda:sm_90", "cuda:sm_80", "hip:gfx942"])
def test_a_transposed_tile_has_no_bank_conflicts(target, dtype):
    kernel = tl_core.compile(programs.transpose(256, 256, dtype), target=target)
    assert "conflicts" not in kernel.explain()
    assert (widths(kernel)["X"], widths(kernel)["Y"]) == (16, 16)


@pytest.mark.parametrize(("dtype", "size", "most"), [("bfloat16", 2, 1), ("float32", 4, 1)])
def test_the_banks_that_a_transpose_reads(dtype, size, most):
    """Counted from the IR, and not by the pass's own model."""

    def worst(func):
        launch, ways = Launch.of(func), []
        for read in (node for node in find(launch.body, TensorLoad) if scope_of(node.source) == Scope.SHARED):
            for others in range(4):
                offsets = evaluate(read.indices[0], {launch.thread: np.arange(32) + 32 * others}, others)
                ways.append(np.bincount(np.unique(offsets * size // 4) % 32).max())
        return max(ways)

    step = run_pass(programs.transpose(128, 128, dtype), "apply-swizzles", "cuda:sm_90")
    assert worst(step.before) >= 8
    assert worst(step.after) <= most
