"""Many divisions by one number take its reciprocal, and give the same bits."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tl_core
import tl_core.language as T
from tl_core.testing import run

SITE = "share-divisors/by a reciprocal"
ROWS, COLUMNS = 64, 16
ODD = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -3e-39, 1e-30, 3e38, 1e-13, -1.0, 16777215.0]


@functools.cache
def dividing(target, in_place=True, **pass_configs):
    @T.prim_func
    def kernel(X: T.Tensor((ROWS, COLUMNS), "float32"), S: T.Tensor((ROWS,), "float32")):
        with T.Kernel(1, threads=ROWS):
            row = T.get_thread_binding()
            x, y = T.alloc_local((COLUMNS,), "float32"), T.alloc_local((COLUMNS,), "float32")
            scale = S[row]
            T.copy(X[row, :], x)
            result = x if in_place else y
            for j in T.unroll(COLUMNS):
                result[j] = x[j] / scale
            T.copy(result, X[row, :])

    return tl_core.compile(kernel, target=target, pass_configs=pass_configs)


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32), reach=st.sampled_from([2, 39, 79, 127]), in_place=st.booleans())
def test_quotients_are_rounded_correctly(target, seed, reach, in_place):
    random = np.random.default_rng(seed)

    def numbers(*shape):
        found = np.ldexp(random.uniform(1, 2, shape), random.integers(-reach, reach, shape))
        return np.where(random.random(shape) < 0.04, random.choice(ODD, shape), found).astype("float32")

    x, scales = numbers(ROWS, COLUMNS) * random.choice(np.float32([-1, 1]), (ROWS, COLUMNS)), numbers(ROWS)
    with np.errstate(all="ignore"):
        expected = x / scales[:, None]
    run(dividing(target, in_place), x, scales)
    np.testing.assert_array_equal(x, expected)
    assert (np.signbit(x) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("is_fast", [False, True])
def test_it_is_for_exact_divisions(is_fast):
    schedule = dividing("cuda:sm_90", **{"tl.enable_fast_math": is_fast}).schedule
    assert schedule["kernel"].get(SITE, False) != is_fast


def test_a_dividend_that_an_earlier_step_changes_is_left_alone(target):
    @T.prim_func
    def kernel(X: T.Tensor((9,), "float32"), scale: T.float32):
        with T.Kernel(1, threads=1):
            x = T.alloc_local((9,), "float32")
            T.copy(X, x)
            for j in T.unroll(8):
                x[j + 1] = x[j] / scale
            T.copy(x, X)

    run(tl_core.compile(kernel, target=target), x := np.ones(9, "float32"), 2.0**-30)
    np.testing.assert_array_equal(x, [*2.0 ** np.arange(0, 121, 30), *[np.inf] * 4])
