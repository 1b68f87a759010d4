"""Branches, loops and returns: cases that the passes once got wrong."""

import numpy as np
import pytest
from tvm import tirx

import tl_core.language as T
from tests.passes.regressions.products import product
from tl_core.conformance.harness import integers, run, same
from tl_core.ir.nodes import expr, rewrite


def test_tile_ops_under_divergence_see_the_running_threads_values(target):
    @T.prim_func
    def program(X: T.Tensor((8, 96), "int32"), Rows: T.Tensor((1,), "int32"), Y: T.Tensor((7, 96), "int32")):
        with T.Kernel(1, threads=96):
            tx = T.get_thread_binding()
            if X[0, tx] == 40:
                row = Rows[0]
                T.copy(X[row, :], Y[0, :])
                left = T.alloc_var("int32", init=2)
                while left > 0:
                    T.copy(X[left, :], Y[left, :])
                    left -= 1
            for k in T.serial(tx % 4):
                for j in T.Parallel(96):
                    Y[3 + k, j] = X[k, j] + k
            if X[0, tx] < 0:
                T.fill(Y[6, :], 1)

    x, y = np.arange(8 * 96, dtype="int32").reshape(8, 96), np.zeros((7, 96), "int32")
    run(target, program, x, np.array([5], "int32"), y)
    same(y, [x[5], x[1], x[2], x[0], x[1] + 1, x[2] + 2, x[0] * 0])


def test_many_early_returns_make_no_deep_nest(target):
    @T.macro
    def step(Stop, Y, number):
        if Stop[0] == number:
            T.thread_return()
        Y[T.get_thread_binding()] += 1

    @T.prim_func
    def program(Stop: T.Tensor((1,), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            [step(Stop, Y, number) for number in list(range(250))]

    y = np.zeros(32, "int32")
    run(target, program, np.array([233], "int32"), y)
    same(y, 233)


def test_threads_that_left_a_loop_learn_its_variables(target):
    @T.prim_func
    def program(X: T.Tensor((8, 64), "int32"), Y: T.Tensor((2, 8, 64), "int32")):
        with T.Kernel(1, threads=64):
            row = T.alloc_var("int32")
            for k in T.serial(4):
                if T.get_thread_binding() < 20 * k:
                    break
                T.copy(X[row, :], Y[0, row, :])
                for j in T.Parallel(64):
                    Y[1, row, j] = row
                row += 2

    x, y = integers((8, 64), "int32", 1, 99), np.zeros((2, 8, 64), "int32")
    run(target, program, x, y)
    rows = np.arange(8)[:, None]
    same(y, [x * (rows % 2 == 0), np.broadcast_to(rows * (rows % 2 == 0), (8, 64))])


def test_a_loop_of_run_time_size_may_be_longer_than_its_fragment(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((8,), "int32"), Y: T.Tensor((2, n), "int32")):
        with T.Kernel(1, threads=64):
            table = T.alloc_fragment((8,), "int32")
            T.copy(X, table)
            for i in T.Parallel(n):
                Y[0, i] = table[i % 4 + 4]
            for i in T.Parallel(n):
                Y[1, i] = T.if_then_else(i < 8, table[i], 7)

    x, y = integers(8, "int32", 1, 99), np.zeros((2, 100), "int32")
    run(target, program, x, y)
    same(y, [np.tile(x[4:], 25), [*x, *[7] * 92]])


def test_a_vectorized_loop_gathers_inside_a_parallel_one(target):
    @T.prim_func
    def program(X: T.Tensor((256, 4), "float32"), Y: T.Tensor((4, 256), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(256):
                for e in T.vectorized(4):
                    Y[e, i] = X[i, 3 - e] + X[255 - i, e * 3 % 4]

    x, y = integers((256, 4), "float32"), np.zeros((4, 256), "float32")
    run(target, program, x, y)
    same(y, (x[:, ::-1] + x[::-1, [0, 3, 2, 1]]).T)


def test_an_error_at_a_rebuilt_node_leaves_the_heap_alone():
    def rule(node):
        if isinstance(node, tirx.For):
            raise KeyError("mine")
        return tirx.Evaluate(expr(1))

    body = product().body
    for _ in range(200):
        with pytest.raises(KeyError, match="mine"):
            rewrite(body, (tirx.Evaluate, tirx.For), rule)


@pytest.mark.parametrize(("kind", "first"), [("store", 5), ("place", 128), ("operand", 128), ("fetch", 128)])
def test_all_threads_read_an_index_or_an_operand_before_any_writes(target, kind, first):
    @T.prim_func
    def kernel(Y: T.Tensor((8,), "int32"), Seen: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            if kind == "store":
                Y[Y[0]] = 5
            elif kind == "place":
                T.atomic_add(Y[Y[0]], 1)
            elif kind == "operand":
                T.atomic_add(Y[0], Y[0] + 1)
            else:
                Seen[T.atomic_add(Y[Y[0]], 1, return_prev=True)] = 1

    y, seen = np.zeros(8, "int32"), np.zeros(128, "int32")
    run(target, kernel, y, seen)
    same(y, [first, *[0] * 7])
    assert seen.sum() == 128 * (kind == "fetch")
