"""`T.fmul` and `T.ieee_*` round once each, whatever the toolchain would like to do."""

import re

import numpy as np
import pytest

import tl_core
import tl_core.language as T

FAST = {"tl.enable_fast_math": True}


def rounding_each_step(dtype):
    @T.prim_func
    def program(X: T.Tensor((3, 256), dtype), Y: T.Tensor((6, 256), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(256):
                a, b, c = X[0, i], X[1, i], X[2, i]
                Y[0, i] = T.fmul(a, b) + c
                Y[1, i] = T.ieee_sub(T.ieee_add(a * b, c), a)
                Y[2, i] = T.ieee_fdiv(a, b)
                Y[3, i] = T.ieee_frcp(a)
                Y[4, i] = T.ieee_fsqrt(a)
                Y[5, i] = T.ieee_frsqrt(a)

    return program


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_bits_are_those_of_ieee_arithmetic_under_fast_maths(target, dtype):
    a, b, c = x = np.random.default_rng(0).uniform(0.5, 2, (3, 256)).astype(dtype)
    kernel = tl_core.compile(rounding_each_step(dtype), out_idx=1, target=target, pass_configs=FAST)
    expected = [a * b + c, a * b + c - a, a / b, 1 / a, np.sqrt(a), (1 / np.sqrt(a.astype("float64"))).astype(dtype)]
    np.testing.assert_array_equal(tl_core.testing.run(kernel, x), expected)


@pytest.mark.parametrize("target", ["cuda:sm_90", pytest.param("hip:gfx942", marks=pytest.mark.rocm)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_toolchain_fuses_only_plain_products(target, dtype):
    def fuses(formula):
        @T.prim_func
        def program(X: T.Tensor((3,), dtype)):
            with T.Kernel(1, threads=1):
                X[0] = formula(X[0], X[1], X[2])

        return bool(re.search(r"\bfma\.rn|\bv_fmac?_f", tl_core.compile(program, target=target).get_assembly()))

    assert fuses(lambda a, b, c: a * b + c)
    assert not fuses(lambda a, b, c: T.fmul(a, b) + c)
    assert not fuses(lambda a, b, c: T.ieee_add(a * b, c))
