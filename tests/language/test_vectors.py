"""Vector dtypes, ramps, and short slices as values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers
from tl_core.testing import run


def result(program, target, *inputs):
    return run(tl_core.compile(program, out_idx=-1, target=target), *inputs)


def test_slices_ramps_and_views_move_vectors(target):
    @T.prim_func
    def program(X: T.Tensor((32, 4), "float16"), Y: T.Tensor((5, 32, 4), "float16")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            row = X[thread, 0:4]
            Y[0, 31 - thread, 0:4] = row
            for half in T.unroll(2):
                pair = T.Ramp(2 * half, 1, 2)
                Y[1, thread, pair] = T.fma2(X[thread, pair], X[thread, pair], T.Broadcast(T.float16(1), 2))
            Y[2, thread, :] = T.Shuffle([row, T.max2(row, 0)], [3, 2, 5, 4])
            Y[3, thread, T.Ramp(3, -1, 4)] = T.Select(row > 0, row, -2 * row)
            T.view(Y, (5, 32), T.float16x4)[4, thread] = T.view(X, (32,), "float16x4")[31 - thread] + row

    x = integers((32, 4), "float16")
    mixed = np.concatenate([x, np.maximum(x, 0)], 1)[:, [3, 2, 5, 4]]
    expected = [x[::-1], x * x + 1, mixed, np.where(x > 0, x, -2 * x)[:, ::-1], x[::-1] + x]
    assert_array_equal(result(program, target, x), expected)


def test_a_named_slice_keeps_the_values_that_it_had(target):
    @T.prim_func
    def program(X: T.Tensor((32, 8), "int32"), Y: T.Tensor((32, 8), "int32")):
        with T.Kernel(1, threads=32):
            x, thread = T.alloc_shared((32, 8), "int32"), T.get_thread_binding()
            T.copy(X, x)
            low = x[thread, 0:4]
            x[thread, 0:4] = x[thread, 4:8]
            x[thread, 4:8] = low
            T.copy(x, Y)

    x = integers((32, 8), "int32")
    assert_array_equal(result(program, target, x), np.roll(x, 4, 1))


def test_vectors_are_reinterpreted_from_the_lowest_lane_and_cast_lane_by_lane(target):
    @T.prim_func
    def program(X: T.Tensor((32,), T.int16x2), Y: T.Tensor((32, 7), "int32")):
        with T.Kernel(1, threads=32):
            thread, held = T.get_thread_binding(), T.alloc_local((1,), T.int16x2)
            held[0] = X[thread]
            word = T.reinterpret(held[0], "int32")
            Y[thread, 0] = word
            Y[thread, 1:5] = T.cast(T.reinterpret(word, "int8x4"), "int32x4")
            Y[thread, 5:7] = T.float32x2(held[0]) * 2

    x = np.random.default_rng(0).integers(-(2**15), 2**15, (32, 2), "int16")
    expected = np.concatenate([x.view("int32"), x.view("int8"), 2 * x.astype("int32")], 1)
    assert_array_equal(result(program, target, x.ravel()), expected)


def test_lanes_past_the_end_of_a_tensor_are_guarded_one_by_one(target):
    @T.prim_func
    def program(X: T.Tensor((10,), "float32"), Y: T.Tensor((14,), "float32")):
        with T.Kernel(1, threads=4):
            lanes = T.Ramp(4 * T.get_thread_binding(), 1, 4)
            Y[lanes] = X[lanes] + 1

    x = integers(10, "float32")
    assert_array_equal(result(program, target, x), np.pad(x, (0, 4)) + 1)


def test_an_aligned_vector_is_one_access():
    @T.prim_func
    def program(X: T.Tensor((32, 4), "float32"), Y: T.Tensor((32, 4), "float32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            Y[31 - thread, 0:4] = X[thread, 0:4] * 2

    assembly = tl_core.compile(program, target="cuda:sm_90").get_assembly()
    accesses = [line for line in assembly.splitlines() if ".global" in line and "cvta" not in line]
    assert len(accesses) == 2 and all(".v4." in line for line in accesses)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda X: X[0:2] + X[0:4], "2 and 4 lanes cannot be combined"),
        (lambda X: bool(X[0:2] > 0), "a condition is one value"),
        (lambda X: T.reinterpret(X[0:2], "int32"), "64 bits"),
        (lambda X: T.extract_lane(X[0:2], 2), "a lane"),
        (lambda X: X.__setitem__(0, X[0:2]), "cannot hold 2 lanes"),
    ],
)
def test_lanes_that_do_not_fit_are_refused(misuse, message):
    with pytest.raises(tl_core.CompileError, match=message):

        @T.prim_func
        def program(X: T.Tensor((8,), "float32")):
            with T.Kernel(1):
                misuse(X)


def test_a_vector_dtype_packs_its_arguments(target):
    @T.prim_func
    def program(X: T.Tensor((2,), "float32"), Y: T.Tensor((2,), "bfloat16")):
        with T.Kernel(1, threads=1):
            Y[0:2] = T.bfloat16x2(X[1], X[0])

    kernel = tl_core.compile(program, out_idx=-1, target=target)
    assert tl_core.testing.run(kernel, np.array([3, 5], "float32")).tolist() == [5, 3]
