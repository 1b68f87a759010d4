"""Code that the vendor's toolchain would get wrong, or take far too long over."""

import numpy as np

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers, run, same
from tl_core.testing.passes import assert_ir, run_pass


def clamp_then_compare():
    @T.prim_func
    def kernel(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32"), top: T.int32):
        with T.Kernel(1, threads=64):
            me = T.get_thread_binding()
            held = T.max(T.min(X[me], top), 0)
            if held != top:
                Y[me] = held

    return kernel


def test_a_clamped_integer_compared_with_its_bound(target):
    x, y = np.arange(-32, 32, dtype="int32"), np.full(64, -1, "int32")
    run(target, clamp_then_compare(), x, y, 5)
    same(y, np.where(x < 5, x.clip(0), -1))


def test_ptxas_cannot_fuse_that_clamp():
    assembly = tl_core.compile(clamp_then_compare(), target="cuda:sm_90").get_assembly()
    assert assembly.index("min.s32") < assembly.index("lop3.b32") < assembly.index("max.s32")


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
