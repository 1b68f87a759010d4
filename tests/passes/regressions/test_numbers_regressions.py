"""Arithmetic: cases that the passes once got wrong."""

import numpy as np
import pytest

import tl_core.language as T
from tl_core.conformance.harness import integers, run, same


def test_hashes_wrap(target):
    @T.prim_func
    def program(X: T.Tensor((128,), "int32"), Keys: T.Tensor((128,), "int32"), Y: T.Tensor((6, 128), "int32")):
        with T.Kernel(1, threads=64):
            held = T.alloc_fragment((128,), "int32")
            T.copy(X, held)
            for i in T.Parallel(128):
                Y[0, i] = (i * 1103515245 + 12345) % 7
                Y[1, i] = held[i * 1103515245 // 6 % 128]
                Y[2, i] = X[(i * 3145728 + 2147483000) // 6 % 100]
                Y[3, i] = X[Keys[i] * 3 % 3]
                Y[4, i] = X[(Keys[i] & 0xFFFF) * 1103515245 >> 25]
                Y[5, i] = X[T.cast(T.cast(i, "int64") * 747796405, "int32") % 99]

    x, keys = np.arange(1, 129, dtype="int32"), integers(128, "int32", -(2**31), 2**31)
    i, y = np.arange(128, dtype="int32"), np.zeros((6, 128), "int32")
    run(target, program, x, keys, y)
    top = (keys & 0xFFFF) * 1103515245 >> 25
    same(y[0], (i * 1103515245 + 12345) % 7)
    same(y[1], x[i * 1103515245 // 6 % 128])
    same(y[2], x[(i * 3145728 + 2147483000) // 6 % 100])
    same(y[3], x[keys * 3 % 3])
    same(y[4], np.where(top >= 0, x[top], 0))
    same(y[5], x[i * 747796405 % 99])


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_a_float8_without_negative_zero_takes_negative_constants(target, dtype):
    @T.prim_func
    def program(Y: T.Tensor((32,), dtype)):
        with T.Kernel(1, threads=32):
            T.fill(Y, -1.5)

    run(target, program, y := np.zeros(32, dtype))
    same(y, -1.5)


def test_narrow_and_wide_integers_share_their_maximum(target):
    @T.prim_func
    def program(X: T.Tensor((32,), "int8"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                Y[i] = T.max(X[i], X[31 - i]) + T.max(i, 7)

    x, y = integers(32, "int8", -99, 99), np.zeros(32, "int32")
    run(target, program, x, y)
    same(y, np.maximum(x, x[::-1]) + np.maximum(np.arange(32), 7))


def test_a_hash_of_a_block_index_that_is_always_zero(target):
    @T.prim_func
    def kernel(X: T.Tensor((3, 24), "int32"), Y: T.Tensor((3,), "int32")):
        with T.Kernel(1, 3, threads=32) as (zero, block):
            T.use_swizzle(3)
            x = T.alloc_shared((3, 24), "int32")
            T.copy(X, x)
            Y[block] = x[(zero * 747796405) % 3, block // 2]

    x, y = np.arange(72, dtype="int32").reshape(3, 24), np.ones(3, "int32")
    run(target, kernel, x, y)
    same(y, [0, 0, 1])


def test_nested_conversions_of_a_local_element_are_no_declaration(target):
    @T.prim_func
    def program(X: T.Tensor((4,), "uint32"), Y: T.Tensor((2, 8), "int32")):
        with T.Kernel(8, threads=1) as block:
            own = T.alloc_local((4,), "uint32")
            for i in T.serial(4):
                own[i] = X[i]
            at = T.min(T.cast(X[0], "int32") & block, 3) & 3
            Y[0, block] = (T.cast(own[at], "int32") * 16777619 >> 7) & 3
            if T.cast(T.cast(T.cast(own[at], "int8"), "float32"), "float64") < 3:
                Y[1, block] = 1

    x, y = np.array([7, 200, 2, 77], "uint32"), np.zeros((2, 8), "int32")
    run(target, program, x, y)
    picked = x[np.minimum(np.arange(8), 3)]
    same(y[0], (picked.astype("int32") * 16777619 >> 7) & 3)
    same(y[1], picked.astype("int8") < 3)


def test_a_condition_that_converts_one_variable_twice_is_no_declaration(target):
    @T.prim_func
    def program(Y: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=8):
            t = T.get_thread_binding()
            if T.cast(T.pow(T.cast(t, "float32"), T.cast(t, "float32")), "float64") < 100:
                Y[t] = 1

    run(target, program, y := np.zeros(8, "int32"))
    same(y, np.arange(8) < 4)
