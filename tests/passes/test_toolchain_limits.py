"""Code that the vendor's toolchain would get wrong, or take far too long over."""

import numpy as np
import pytest
from tl_cuda import clamps, nvrtc

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers, run, same
from tl_core.testing.passes import assert_ir, run_pass


@T.macro
def by_branches(x, top):
    held = T.alloc_var("int32", init=x)
    if held > top:
        held = top
    if held < 0:
        held = 0
    return held


CLAMPS = {
    "min and max": lambda x, top: T.max(T.min(x, top), 0),
    "selections": lambda x, top: T.if_then_else((low := T.if_then_else(x < top, x, top)) < 0, 0, low),
    "branches": by_branches,
}


def clamp_then_compare(clamp):
    @T.prim_func
    def kernel(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32"), top: T.int32):
        with T.Kernel(1, threads=64):
            me = T.get_thread_binding()
            held = clamp(X[me], top)
            if held != top:
                Y[me] = held

    return kernel


@pytest.mark.parametrize("clamp", CLAMPS.values(), ids=CLAMPS)
def test_a_clamped_integer_compared_with_its_bound(target, clamp):
    x, y = np.arange(-32, 32, dtype="int32"), np.full(64, -1, "int32")
    run(target, clamp_then_compare(clamp), x, y, 5)
    same(y, np.where(x < 5, x.clip(0), -1))


@pytest.mark.parametrize("clamp", CLAMPS.values(), ids=CLAMPS)
def test_a_cubin_that_fuses_that_clamp_gives_way_to_ptx(clamp):
    image = tl_core.compile(clamp_then_compare(clamp), target="cuda:sm_90").binary
    if nvrtc.identity().startswith("NVRTC 13.0"):
        assert image.index(b"min.s32") < image.index(b"max.s32") < image.index(b"prmt.b32") < image.index(b"setp")
    else:
        assert b"prmt.b32" in image or not clamps.are_fused(image)


@pytest.mark.parametrize("clamp", [T.min, T.max, lambda x, top: T.clamp(x, 0, top - 1)])
def test_other_clamps_keep_their_cubin(clamp):
    assert tl_core.compile(clamp_then_compare(clamp), target="cuda:sm_90").binary.startswith(b"\x7fELF")


def test_ptx_for_the_driver_keeps_clamps_apart():
    ptx = tl_core.compile(clamp_then_compare(by_branches), target="cuda:sm_80").get_assembly()
    assert (ptx.count("prmt"), clamps.kept_apart(ptx).count(b"prmt")) == (0, 1)


def test_a_branch_on_a_clamp_that_all_threads_share(target):
    @T.prim_func
    def kernel(Y: T.Tensor((4,), "int32"), first: T.int32):
        with T.Kernel(4, threads=32) as block:
            if T.max(block - first, 0) != 0:
                Y[block] = 1

    assert tl_core.compile(kernel, target="cuda:sm_90").binary
    y = np.zeros(4, "int32")
    run(target, kernel, y, 1)
    same(y, [0, 0, 1, 1])


def one_busy_thread():
    @T.prim_func
    def kernel(X: T.Tensor((24, 40), "int32"), Y: T.Tensor((24, 40), "int32")):
        with T.Kernel(1, threads=1):
            for i in T.unroll(24):
                for j in T.unroll(40):
                    if X[i, j] > 0:
                        Y[i, j] = X[i, j]

    return kernel


def test_a_huge_unrolled_nest_is_left_rolled(target):
    step = run_pass(one_busy_thread(), "limit-unrolling", "cuda:sm_90")
    assert_ir(step.before, "for i in unroll...\nfor j in unroll...")
    assert_ir(step.after, "for i in ...rolled...\nfor j in unroll...")
    x, y = integers((24, 40), "int32"), np.zeros((24, 40), "int32")
    run(target, one_busy_thread(), x, y)
    same(y, x.clip(0))


def chained_gemms(made_in_the_loop):
    @T.prim_func
    def kernel(Q: T.Tensor((128, 64), "float16"), K: T.Tensor((192, 64), "float16"), Y: T.Tensor((128, 64))):
        with T.Kernel(1, threads=128):
            q, p = T.alloc_fragment((128, 64), "float16"), T.alloc_fragment((128, 64), "float16")
            held, keys = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            scores, sums = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment((128, 64), "float32")
            T.copy(Q, held if made_in_the_loop else q)
            T.clear(sums)
            for k in T.Pipelined(3, num_stages=2):
                if made_in_the_loop:
                    T.copy(held, q)
                T.copy(K[k * 64, 0], keys)
                T.gemm(q, keys, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(128, 64):
                    p[i, j] = T.cast(scores[i, j], "int32") % 7
                T.gemm(p, keys, sums)
            T.copy(sums, Y)

    return kernel


def test_an_operand_in_registers_lasts_through_a_loop(target):
    q, k, y = integers((128, 64), "float16"), integers((192, 64), "float16"), np.zeros((128, 64), "float32")
    run(target, chained_gemms(made_in_the_loop=False), q, k, y)
    same(y, q.astype("float64") @ k.T % 7 @ k)


@pytest.mark.parametrize(("made_in_the_loop", "rewritten"), [(False, 32), (True, 0)])
def test_ptxas_sees_that_loop_write_its_operand(made_in_the_loop, rewritten):
    assembly = tl_core.compile(chained_gemms(made_in_the_loop), target="cuda:sm_90").get_assembly()
    assert assembly.count(", 0, 0x3210;") == rewritten


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("clears", [0, 1])
def test_a_gemm_that_may_clear_keeps_all_its_rows(target, dtype, clears):
    wide = "float64" if dtype == "float64" else "float32"

    @T.prim_func
    def kernel(A: T.Tensor((64, 16), dtype), B: T.Tensor((16, 64), dtype), C: T.Tensor((64, 64), wide), clear: T.int32):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 16), dtype), T.alloc_shared((16, 64), dtype)
            sums = T.alloc_fragment((64, 64), wide)
            T.copy(A, a)
            T.copy(B, b)
            T.copy(C, sums)
            T.gemm(a, b, sums, clear_accum=clear > 0)
            T.copy(sums, C)

    a, b, c = integers((64, 16), dtype), integers((16, 64), dtype), integers((64, 64), wide)
    expected = a.astype("float64") @ b + (not clears) * c
    run(target, kernel, a, b, c, clears)
    same(c, expected)


@pytest.mark.parametrize(("threads", "columns"), [(384, 256), (512, 256), (1024, 128)])
def test_a_wgmma_fits_the_registers_of_a_large_block(target, threads, columns):
    rows = threads // 2

    @T.prim_func
    def kernel(A: T.Tensor((rows, 64), "float16"), B: T.Tensor((64, columns), "float16"), C: T.Tensor((rows, columns))):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((rows, 16), "float16"), T.alloc_shared((16, columns), "float16")
            sums = T.alloc_fragment((rows, columns), "float32")
            T.clear(sums)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 16], a)
                T.copy(B[k * 16, 0], b)
                T.gemm(a, b, sums)
            T.copy(sums, C)

    assert "gemm: wgmma" in tl_core.compile(kernel, target="cuda:sm_90").explain()
    a, b, c = integers((rows, 64), "float16"), integers((64, columns), "float16"), np.zeros((rows, columns), "float32")
    run(target, kernel, a, b, c)
    same(c, a.astype("float32") @ b)
