"""Habits of programs written for TileLang, which must not cost speed."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers
from tl_core.testing import run


@pytest.mark.parametrize("rows", [64, 48])
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_a_layout_wish_and_a_dead_fill_leave_the_loop_pipelined(architecture, rows):
    @T.prim_func
    def program(A: T.Tensor((64, 256), "float16"), B: T.Tensor((256, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.annotate_layout({b: tl_core.layout.make_swizzled_layout(b)})
            T.fill(a, 1)
            T.clear(c)
            for step in T.Pipelined(4, num_stages=2):
                T.copy(A[:rows, step * 64 : step * 64 + 64], a[:rows, :])
                T.copy(B[step * 64, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C)

    kernel = tl_core.compile(program, out_idx=-1, target=f"sim:{architecture}")
    text = kernel.explain()
    assert (len(re.findall(r"copy: .* in \d+ stages", text)), "fill: left out" in text) == (
        (2, True) if rows == 64 else (1, False)
    )
    a, b = integers((64, 256), "float16"), integers((256, 64), "float16", seed=1)
    assert_array_equal(run(kernel, a, b), np.where(np.arange(64)[:, None] < rows, a, 1).astype("float32") @ b)


def test_a_threads_own_gather_into_an_operand_stays_wide():
    @T.prim_func
    def program(X: T.Tensor((99, 64), "float16"), Rows: T.Tensor((64,), "int32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            thread, x, y = (
                T.get_thread_binding(),
                T.alloc_shared((64, 64), "float16"),
                T.alloc_fragment((64, 64), "float32"),
            )
            row = Rows[thread // 2]
            for part in T.serial(4):
                for lane in T.vectorized(8):
                    x[thread // 2, thread % 2 * 32 + part * 8 + lane] = X[row, thread % 2 * 32 + part * 8 + lane]
            T.gemm(x, x, y, transpose_B=True, clear_accum=True)
            T.copy(y, Y)

    kernel = tl_core.compile(program, out_idx=-1, target="sim:sm_90")
    assert "x is accessed 16 bytes at a time" in kernel.explain()
    x, rows = integers((99, 64), "float16"), np.arange(64, dtype="int32") * 7 % 99
    assert_array_equal(run(kernel, x, rows), x[rows].astype("float32") @ x[rows].T)


@pytest.mark.parametrize(("second", "kept"), [(176, True), (192, False)])
def test_warp_groups_may_ask_for_different_numbers_of_registers(second, kept):
    @T.prim_func
    def program(Y: T.Tensor((384,), "int32")):
        with T.Kernel(1, threads=384):
            thread = T.get_thread_binding()
            if thread < 128:
                T.inc_max_nreg(240)
            elif thread < 256:
                T.inc_max_nreg(second)
            else:
                T.dec_max_nreg(80)
            Y[thread] = thread

    kernel = tl_core.compile(program, out_idx=-1, target="sim:sm_90")
    assert ("left out" not in kernel.explain()) == kept
    assert_array_equal(run(kernel), np.arange(384))
