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


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("leaves", [False, True])
def test_a_gemm_clears_what_each_step_ends_by_clearing(target, steps, leaves):
    @T.prim_func
    def program(A: T.Tensor((3, 64, 64), "float16"), C: T.Tensor((2, 64, 64), "float32"), n: T.int32):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), "float16")
            part, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(part)
            T.clear(total)
            for k in T.Pipelined(n, num_stages=2):
                T.copy(A[k, :, :], a)
                T.gemm(a, a, part, transpose_B=True)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += part[i, j] * (k + 1)
                if leaves and k == 2:
                    break
                T.clear(part)
            T.copy(total, C[0, :, :])
            T.copy(part, C[1, :, :])

    a, c = integers((3, 64, 64), "float16"), np.ones((2, 64, 64), "float32")
    run(tl_core.compile(program, target=target), a, c, steps)
    products = np.einsum("kid,kjd->kij", *[a.astype("float32")] * 2)
    assert_array_equal(c[0], np.einsum("kij,k->ij", products[:steps], np.arange(1, steps + 1)))
    assert_array_equal(c[1], products[2] * (leaves and steps == 3))
    is_left_to_gemm = "clears its accumulator" in tl_core.compile(program, target="cuda:sm_90").explain()
    assert is_left_to_gemm != leaves


@pytest.mark.parametrize("rows", [192, 150])
def test_a_masked_last_step_leaves_the_loops_loads_to_tma(target, rows):
    @T.prim_func
    def program(A: T.Tensor((192, 64), "float16"), C: T.Tensor((64, 64), "float32"), n: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(n // 64, num_stages=2):
                T.copy(A[k * 64, 0], a)
                T.gemm(a, a, c, transpose_A=True)
            if n % 64 != 0:
                for i, j in T.Parallel(64, 64):
                    a[i, j] = T.if_then_else(i < n % 64, A[n // 64 * 64 + i, j], 0)
                T.gemm(a, a, c, transpose_A=True)
            T.copy(c, C)

    a, c = integers((192, 64), "float16"), np.zeros((64, 64), "float32")
    run(tl_core.compile(program, target=target), a, c, rows)
    assert_array_equal(c, a[:rows].T.astype("float32") @ a[:rows])
    assert "copy: by TMA in" in tl_core.compile(program, target="cuda:sm_90").explain()


@pytest.mark.parametrize(
    ("blocks", "shared", "bounds"), [(100, 1, "128, 1"), (9999, 25000, "128, 2"), (9999, 1, "128")]
)
def test_the_toolchain_hears_of_few_blocks_on_an_sm(blocks, shared, bounds):
    @T.prim_func
    def program(X: T.Tensor((blocks, shared), "float32")):
        with T.Kernel(blocks, threads=128) as block:
            tile = T.alloc_shared((shared,), "float32")
            T.copy(X[block, :], tile)
            for i in T.Parallel(shared):
                X[block, i] = tile[shared - 1 - i] * 2

    assert f"__launch_bounds__({bounds})" in tl_core.compile(program, target="cuda:sm_90").get_kernel_source()


@pytest.mark.parametrize("is_followed", [False, True])
@pytest.mark.parametrize(
    ("hint", "wins", "size"),
    [
        ({"coalesced_width": 1}, False, 2),
        ({"coalesced_width": 8}, True, 16),
        ({"loop_layout": T.Fragment((64, 64), forward_thread_fn=lambda i, j: i % 4 * 16 + j // 4)}, False, 8),
        ({"loop_layout": T.Fragment((64, 64), forward_thread_fn=lambda i, j: i // 8 * 8 + j // 8)}, True, 16),
    ],
)
def test_a_loops_hint_is_a_choice(target, hint, wins, size, is_followed):
    @T.prim_func
    def program(X: T.Tensor((64, 64), "float16"), Y: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=64):
            x = T.alloc_fragment((64, 64), "float16")
            T.copy(X, x, **hint)
            for i, j in T.Parallel(64, 64, **hint):
                Y[i, j] = x[i, j] + i

    site = "infer-layouts/loop hints"
    schedule = None if target == "cpu" else {"program": {site: is_followed}}
    x, y = integers((64, 64), "float16"), np.zeros((64, 64), "float16")
    run(tl_core.compile(program, target=target, schedule=schedule), x, y)
    assert_array_equal(y, x + np.arange(64)[:, None])
    assert tl_core.compile(program, target="cuda:sm_90").schedule["program"][site] == wins
    assembly = tl_core.compile(program, target="cuda:sm_90", schedule={"program": {site: True}}).get_assembly()
    assert {
        int(n or 1) * int(bits) // 8 for n, bits in re.findall(r"ld.global.nc(?:.v(\d))?.[a-z](\d+)", assembly)
    } == {size}


@pytest.mark.parametrize("drift", [0, 1])
def test_steps_that_store_on_from_a_loaded_start_need_no_barrier(target, drift):
    @T.prim_func
    def program(Start: T.Tensor((1,), "int32"), Y: T.Tensor((12, 32), "int32")):
        with T.Kernel(1, threads=128):
            start = T.alloc_var("int32", init=Start[0])
            for step in T.serial(8):
                row = start + step
                for i in T.Parallel(32):
                    Y[row, (i + step) % 32] = step * 100 + i
                if drift:
                    start -= drift

    y, expected = np.zeros((12, 32), "int32"), np.zeros((12, 32), "int32")
    for step in range(8):
        expected[3 + step * (1 - drift)] = np.roll(step * 100 + np.arange(32), step)
    run(tl_core.compile(program, target=target), np.array([3], "int32"), y)
    assert (y == expected).all()
    source = tl_core.compile(program, target="cuda:sm_90").get_kernel_source()
    assert ("tl_sync_threads" in source) == bool(drift)


@pytest.mark.parametrize("width", [0, 4.0])
def test_a_loops_hint_that_is_no_use_is_left_out(target, width):
    @T.prim_func
    def program(Y: T.Tensor((2, 64), "int32")):
        with T.Kernel(2, threads=64) as block:
            layout = T.Fragment((64,), forward_thread_fn=lambda i: (i + block) % 64)
            for i in T.Parallel(64, coalesced_width=width, loop_layout=layout):
                Y[block, i] = i

    run(tl_core.compile(program, target=target), y := np.zeros((2, 64), "int32"))
    assert (y == np.arange(64)).all()
