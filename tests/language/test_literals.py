"""Python's floats in programs: they keep their digits, fold as the kernel would compute, and divide as in Python."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.testing import run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@T.macro
def after_a_statement(x):
    count = T.alloc_var("int32", init=1)
    return 0.7 if x < -count else 0.9


def test_a_python_float_keeps_its_digits_until_it_meets_a_dtype(target):
    @T.prim_func
    def program(X: T.Tensor((3,), "float64"), Y: T.Tensor((13, 3), "float64")):
        with T.Kernel(3, threads=1) as i:
            Y[0, i] = X[i] * T.if_then_else(X[i] > 0, 0.1, 0.3)
            Y[1, i] = 0.1 if X[i] > 0 else 0.2 if X[i] < -1 else 1e300
            Y[2, i] = -T.Select(i == 1, 0.1, 2) / 3.0
            Y[3, i] = i * 0.1
            Y[4, i] = T.max(0.1, 0.2, X[i])
            Y[5, i] = X[i] * T.sqrt(2.0)
            Y[6, i] = T.alloc_var("float64", init=0.1 if i else 0.3)
            Y[7, i] = 0.1 if X[i] > 0 else after_a_statement(X[i])
            Y[8, i] = T.extract_lane(T.Broadcast(0.1, 2), 1)
            Y[9, i] = T.cast(0.1 if i else 0.3, "float32")
            Y[10, i] = T.float32(0.1) * (0.1 if i else 0.3)
            early = 0.1 if X[i] > 0 else 0.3
            doubled = early + early
            held = [0.1 if X[i] > 0 else 0.3]
            X[i] = -X[i]
            Y[11, i] = doubled
            Y[12, i] = held[0] * 3

    x, f32 = np.array([1.0, -1.0, -2.0]), np.float32
    signs = np.where(x > 0, 0.1, 0.3)
    expected = [
        *(x * signs, [0.1, 1e300, 0.2], [-2 / 3, -0.1 / 3, -2 / 3], [0, 0.1, 0.2], [1, 0.2, 0.2], x * 2**0.5),
        *([0.3, 0.1, 0.1], [0.1, 0.9, 0.7], [0.1] * 3, f32([0.3, 0.1, 0.1]), f32(0.1) * f32([0.3, 0.1, 0.1])),
        *(signs + signs, signs * 3),
    ]
    assert_array_equal(run(tl_core.compile(program, out_idx=1, target=target), x.copy()), np.array(expected))


def test_a_program_without_float64_gets_none():
    @T.prim_func
    def program(X: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                step = i * 0.1
                scale = step + 0.5 if X[i] > 0 else 0.3
                X[i] *= scale

    kernel = tl_core.compile(program, target="cuda:sm_90").get_kernel_source().partition("__global__")[2]
    assert "0.1f" in kernel
    assert "f64" not in kernel


def test_arithmetic_on_constants_needs_no_program():
    assert float(T.max_value(T.float4_e2m1fn) * 2**-126) == 6 * 2**-126
    assert float(1 / T.max_value("float8_e4m3fn")) == float(np.float32(1) / np.float32(448))
    assert float(-T.min_value("float16") + T.float16(32)) == np.inf
    assert int(T.max(T.float32(2.5), float("nan")) * 3) == 7
    assert T.max_value("float32") > 1e38


FLOATS = st.floats(width=16) | st.sampled_from([0.0, -0.0, 1.0, np.inf, -np.inf])
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.lt]


@given(FLOATS, FLOATS, st.sampled_from(OPERATORS), st.sampled_from(["float32", "float64"]))
def test_constants_fold_as_numpy_computes(a, b, function, dtype):
    held = np.dtype(dtype).type
    assert_array_equal(float(function(T.cast(a, dtype), T.cast(b, dtype))), float(function(held(a), held(b))))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floor_division_and_remainder_of_floats_agree_with_numpy(target, dtype):
    rng = np.random.default_rng(0)
    special = [0.0, -0.0, 1, -1, 6, 0.1, -0.1, 0.2, 1e4, np.inf, -np.inf, np.nan]
    pairs = np.r_[[(a, b) for a in special for b in special], rng.normal(size=(112, 2)) * [100, 1]].T.astype(dtype)

    @T.prim_func
    def program(X: T.Tensor((2, 256), dtype), Y: T.Tensor((3, 256), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(256):
                Y[0, i], Y[1, i] = divmod(X[0, i], X[1, i])
                Y[2, i] = X[0, i] % 64 % 24 % 7 // 2 // 1 // 1

    found, (a, b) = run(tl_core.compile(program, out_idx=1, target=target), pairs.copy()), pairs
    expected = np.array([a // b, a % b, a % 64 % 24 % 7 // 2])
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def test_every_way_to_store_e5m2_infinity_keeps_it(target):
    infinity = T.infinity("float8_e5m2")

    @T.prim_func
    def program(Y: T.Tensor((4, 64), "float8_e5m2")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((64,), "float8_e5m2")
            T.fill(Y[0, :], infinity)
            T.fill(tile, -infinity)
            T.copy(tile, Y[1, :])
            for i in T.Parallel(64):
                Y[2, i] = infinity if i % 2 else tile[i]
                Y[3, i] = T.if_then_else(i % 2 == 1, infinity, 0)

    found = run(tl_core.compile(program, out_idx=0, target=target)).astype("float32")
    assert_array_equal(found[:, :2], [[np.inf] * 2, [-np.inf] * 2, [-np.inf, np.inf], [0, np.inf]])


def tfloat32(x):
    return ((x.view("uint32") + 0x1000) & 0xFFFFE000).view("float32")


def test_tfloat32_tiles_split_a_float32_product(target):
    @T.prim_func
    def program(A: T.Tensor((64, 32), "float32"), C: T.Tensor((64, 64), "float32"), H: T.Tensor((64, 32), T.tfloat32)):
        with T.Kernel(1, threads=128):
            high, low = T.alloc_shared((64, 32), T.tfloat32), T.alloc_shared((64, 32), "tfloat32")
            total = T.alloc_fragment((64, 64), "float32")
            T.copy(A, high)
            for i, k in T.Parallel(64, 32):
                rounded = T.cast(A[i, k], T.tfloat32)
                low[i, k] = A[i, k] - T.cast(rounded, "float32")
            T.gemm(high, low, total, transpose_B=True, clear_accum=True)
            T.gemm(low, high, total, transpose_B=True)
            T.gemm(high, high, total, transpose_B=True)
            T.copy(total, C)
            T.copy(high, H)

    a = np.random.default_rng(0).normal(size=(64, 32)).astype("float32")
    a[0, 0] = 1 + 2**-11  # a tie
    kernel = tl_core.compile(program, out_idx=[1, 2], target=target)
    product, high = run(kernel, a)
    assert_array_equal(high, tfloat32(a))
    assert_allclose(product, a.astype("float64") @ a.T, atol=5e-5)
    assert ("tf32" in kernel.explain()) == ("sm_" in target)


@pytest.mark.parametrize("argument", range(6))
def test_im2col_takes_only_integers(argument):
    arguments = [0, 0, 3, 1, 1, 1]
    arguments[argument] = 1.5
    with pytest.raises(tl_core.CompileError, match="integer"):

        @T.prim_func
        def program(X: T.Tensor((1, 8, 8, 4), "float32")):
            with T.Kernel(1, threads=32):
                T.im2col(X, T.alloc_shared((16, 4), "float32"), *arguments)
