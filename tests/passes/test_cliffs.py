"""Ordinary programs whose first layout, or plain reading, would be many times slower than it need be."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.testing import run


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def compiled(program, target, **options):
    kernel = tl_core.compile(program, out_idx=-1, target=target, pass_configs=options)
    return kernel, "" if target == "cpu" else kernel.explain()


def test_a_short_axis_that_a_serial_loop_walks_stays_in_the_thread(target):
    @T.prim_func
    def program(A: T.Tensor((4, 4), "float32"), B: T.Tensor((4, 1024), "float32"), X: T.Tensor((4, 1024), "float32")):
        with T.Kernel(1, threads=128):
            a, b, x = (T.alloc_fragment(shape, "float32") for shape in ((4, 4), (4, 1024), (4, 1024)))
            T.copy(A, a)
            T.copy(B, b)
            for i, j in T.Parallel(4, 1024):
                x[i, j] = 0
                for k in T.serial(4):
                    x[i, j] += a[k, i] * b[k, j]
            T.copy(x, X)

    (kernel, notes), a, b = compiled(program, target), numbers(4, 4), numbers(4, 1024)
    assert_array_equal(run(kernel, a, b), a.T @ b)
    assert "goes through shared memory" not in notes


def test_half_of_an_accumulator_keeps_its_layout(target):
    @T.prim_func
    def program(A: T.Tensor((32, 32), "float16"), B: T.Tensor((32, 256), "float16"), C: T.Tensor((32, 256), "float32")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 256), "float16")
            c, half = T.alloc_fragment((32, 256), "float32"), T.alloc_shared((16, 256), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True, policy=T.GemmWarpPolicy.FullCol)
            for part in range(2):
                for i, j in T.Parallel(32, 256):
                    if i < 16:
                        half[i, j] = c[i + part * 16, j]
                T.copy(half, C[part * 16, 0])

    (kernel, notes), a, b = compiled(program, target), numbers(32, 32, dtype="f2"), numbers(32, 256, dtype="f2")
    assert_array_equal(run(kernel, a, b), a.astype("float32") @ b)
    assert "goes through shared memory" not in notes


@pytest.mark.parametrize("overwritten", [False, True])
def test_fragments_too_large_for_registers_are_computed_where_they_are_used(target, overwritten):
    @T.prim_func
    def program(X: T.Tensor((4, 2048), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            x, squares = T.alloc_fragment((4, 2048), "float32"), T.alloc_fragment((4, 2048), "float32")
            total = T.alloc_fragment((4,), "float32")
            T.fill(squares, 1)
            for i in T.serial(4):
                for j in T.Parallel(2048):
                    x[i, j] = X[i, j] + i
            if overwritten:
                T.clear(X)
            for i, j in T.Parallel(4, 2048):
                squares[i, j] += x[i, j] * x[i, j]
            T.reduce_sum(squares, total)
            T.copy(total, Y)

    (kernel, notes), x = compiled(program, target), numbers(4, 2048)
    expected = ((x + np.arange(4)[:, None]) ** 2 + 1).sum(1)
    assert_array_equal(run(kernel, x), expected)
    if "sm_" in target:  # AMD's threads have room for them
        assert ("inline x is True" in notes, "inline squares is True" in notes) == (not overwritten, True)


@pytest.mark.parametrize(("apart", "is_wide"), [(4, True), (3, False)])
def test_a_loop_that_stores_twice_to_one_tensor_takes_vectors_if_they_cannot_cross(target, apart, is_wide):
    @T.prim_func
    def program(X: T.Tensor((32, 8), "float32"), Y: T.Tensor((32, 8), "float32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            Y[tx, 7] = 0
            for j in T.vectorized(4):
                Y[tx, j] = X[tx, j]
                Y[tx, j + apart] = -X[tx, j]

    (kernel, notes), x, y = compiled(program, target), numbers(32, 8), np.zeros((32, 8))
    for j in range(4):
        y[:, j], y[:, j + apart] = x[:, j], -x[:, j]
    assert_array_equal(run(kernel, x), y)
    assert target == "cpu" or ("Y is accessed 16 bytes" in notes) == is_wide


@pytest.mark.parametrize("depth", [256, 250])
def test_a_load_with_a_ragged_twin_is_pipelined_where_the_sizes_divide(target, depth):
    @T.prim_func
    def program(A: T.Tensor((64, depth), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(8, num_stages=2):
                if (k + 1) * 32 <= depth:
                    T.copy(A[0, k * 32], a)
                else:
                    for i, j in T.Parallel(64, 32):
                        a[i, j] = T.if_then_else(k * 32 + j < depth, A[i, k * 32 + j], 1)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    (kernel, notes), a = compiled(program, target), numbers(64, depth, dtype="float16")
    assert_array_equal(run(kernel, a), a.astype("float32") @ a.T + 256 - depth)
    assert target == "cpu" or depth != 256 or re.search(r"in \d+ stages", notes) or "pipelined through" in notes


def test_threads_that_order_their_own_stores_and_only_read_through_a_pointer_need_no_barrier(target):
    if target == "cpu":
        pytest.skip("the interpreter runs no C++")
    prelude = "__device__ float peek(const float* at) { return *at; }"

    @T.prim_func
    def program(X: T.Tensor((256,), "float32"), To: T.Tensor((256,), "int32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64, prelude=prelude):
            for at in T.serial(T.get_thread_binding(), 256, 64):
                Y[To[at]] = T.call_extern("float32", "peek", T.address_of(X[at]))

    kernel, _ = compiled(program, target, **{"tl.disable_thread_storage_sync": True})
    x = numbers(256)
    assert_array_equal(run(kernel, x, np.arange(256, dtype="int32")[::-1].copy()), x[::-1])
    assert "tl_sync" not in kernel.get_kernel_source()


def test_a_large_fragment_that_carries_a_value_to_the_next_step_stays(target):
    @T.prim_func
    def program(X: T.Tensor((3, 1200), "float32"), Y: T.Tensor((3, 1200), "float32")):
        with T.Kernel(1, threads=1):
            previous = T.alloc_fragment((1200,), "float32")
            T.fill(previous, 7)
            for k in T.serial(3):
                T.copy(previous, Y[k, :])
                T.copy(X[k, :], previous)

    x = numbers(3, 1200)
    assert_array_equal(run(compiled(program, target)[0], x), [[7] * 1200, x[0], x[1]])
