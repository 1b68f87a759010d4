"""Memory-bound programs, written the plain way, reach wide and early accesses."""

import re

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers, run, same


def on_hopper(program):
    return tl_core.compile(program, target="cuda:sm_90")


def global_accesses(program):
    """The sizes in bytes of the loads, and of the stores."""
    found = re.findall(r"\b(ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", on_hopper(program).get_assembly())
    return [{int(lanes or 1) * int(bits) // 8 for op, lanes, bits in found if op == kind} for kind in ("ld", "st")]


def one_each(by_thread):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(X: T.Tensor((n,), "float16"), Y: T.Tensor((n,), "float16")):
        with T.Kernel(T.ceildiv(n, 256), threads=256) as block:
            if by_thread:
                at = block * 256 + T.get_thread_binding()
                Y[at] += X[at]
            else:
                for i in T.Parallel(256):
                    Y[block * 256 + i] += X[block * 256 + i]

    return kernel


@pytest.mark.parametrize("by_thread", [False, True])
@pytest.mark.parametrize("n", [0, 1, 1024, 3333])
def test_small_blocks_are_merged(target, by_thread, n):
    x, y = integers(n, "float16"), np.ones(n + 8, "float16")
    run(target, one_each(by_thread), x, y[:n])
    same(y, np.append(x + 1, np.ones(8)))
    assert "each block does the work of 4" in on_hopper(one_each(by_thread)).explain()
    assert all(16 in sizes for sizes in global_accesses(one_each(by_thread)))


@pytest.mark.parametrize("rows", [1, 21])
def test_blocks_of_a_short_row_are_merged_with_their_tiles(target, rows):
    m = T.dynamic("m")

    @T.prim_func
    def kernel(X: T.Tensor((m, 128), "float16"), Order: T.Tensor((m,), "int32"), Y: T.Tensor((m, 128), "float16")):
        with T.Kernel(m, threads=128) as block:
            row = Order[block]
            x, peak = T.alloc_fragment((128,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[row, :], x)
            T.reduce_max(x, peak, dim=0)
            for j in T.Parallel(128):
                Y[block, j] = x[j] - peak[0] + row

    x, order = integers((rows, 128), "float16", -100, 100), np.arange(rows, dtype="int32")[::-1].copy()
    run(target, kernel, x, order, y := np.zeros_like(x))
    same(y, x[order] - x[order].max(1, keepdims=True) + order[:, None])
    assert "each block does the work of 8" in on_hopper(kernel).explain()
    assert "shared memory: 0 of" in on_hopper(kernel).explain()


def test_a_merged_block_stops_at_the_end_of_the_grid(target):
    @T.prim_func
    def kernel(Y: T.Tensor((1024,), "int32"), blocks: T.int32):
        with T.Kernel(blocks, threads=32) as block:
            Y[block * 32 + T.get_thread_binding()] = 1

    y = np.zeros(1024, "int32")
    run(target, kernel, y, 19)
    same(y, np.arange(1024) < 19 * 32)


def test_threads_that_read_each_other_keep_their_block(target):
    m = T.dynamic("m")

    @T.prim_func
    def kernel(Y: T.Tensor((m, 128), "int32")):
        with T.Kernel(m, threads=128) as block:
            me = T.get_thread_binding()
            Y[block, me] = Y[block, 127 - me]

    y = integers((9, 128), "int32")
    expected = y[:, ::-1].copy()
    run(target, kernel, y)
    same(y, expected)
    assert "does the work of" not in on_hopper(kernel).explain()


@pytest.mark.parametrize("rows", [8, T.dynamic("rows")], ids=["static", "run-time"])
def test_interleaved_pairs_move_in_whole_vectors(target, rows):
    @T.prim_func
    def kernel(X: T.Tensor((rows, 256), "float16"), Y: T.Tensor((rows, 256), "float16")):
        with T.Kernel(T.ceildiv(rows, 8), threads=64) as block:
            for i, j in T.Parallel(8, 128):
                row = block * 8 + i
                a, b = X[row, 2 * j], X[row, 2 * j + 1]
                Y[row, 2 * j] = a - b
                Y[row, 2 * j + 1] = a + b

    x = integers((rows if isinstance(rows, int) else 13, 256), "float16")
    run(target, kernel, x, y := np.zeros_like(x))
    same(y, np.stack([x[:, ::2] - x[:, 1::2], x[:, ::2] + x[:, 1::2]], -1).reshape(x.shape))
    assert global_accesses(kernel) == [{16}, {16}]


def test_a_store_is_not_joined_across_a_load_of_it(target):
    @T.prim_func
    def kernel(Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            Y[2 * me] = me
            Y[2 * me + 1] = Y[2 * me] + 100

    run(target, kernel, y := np.zeros(64, "int32"))
    same(y, np.arange(64) // 2 + np.arange(64) % 2 * 100)


def test_a_threads_plain_loop_takes_vectors(target):
    @T.prim_func
    def kernel(X: T.Tensor((32, 96), "float32"), Y: T.Tensor((32, 96), "float32"), Sums: T.Tensor((32, 4), "float32")):
        with T.Kernel(1, threads=32):
            me, total = T.get_thread_binding(), T.alloc_var("float32")
            for k in T.serial(96):
                Y[me, k] = X[me, 95 - k]
                total += X[me, k]
            for k in T.serial(4):
                Sums[me, k] = total

    x, y, sums = integers((32, 96), "float32"), np.zeros((32, 96), "float32"), np.zeros((32, 4), "float32")
    run(target, kernel, x, y, sums)
    same(y, x[:, ::-1])
    same(sums, np.tile(x.sum(1, keepdims=True), 4))
    assert global_accesses(kernel) == [{16}, {16}]


def test_a_transposed_fragment_leaves_along_rows(target):
    @T.prim_func
    def kernel(X: T.Tensor((64, 64), "float16"), Y: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((64, 64), "float16")
            T.copy(X, x)
            for i, j in T.Parallel(64, 64):
                Y[j, i] = x[i, j]

    run(target, kernel, x := integers((64, 64), "float16"), y := np.zeros((64, 64), "float16"))
    same(y, x.T)
    assert global_accesses(kernel) == [{16}, {16}]


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_a_loop_loads_its_next_fragment_early(target, steps):
    @T.prim_func
    def kernel(X: T.Tensor((40, 64), "float16"), Y: T.Tensor((64,), "float32"), count: T.int32):
        with T.Kernel(1, threads=64):
            x, sums = T.alloc_fragment((8, 64), "float32"), T.alloc_fragment((64,), "float32")
            T.clear(sums)
            for step in T.Pipelined(count, num_stages=2):
                T.copy(X[step * 8, 0], x)
                T.reduce_sum(x, sums, dim=0, clear=False)
            T.copy(sums, Y)

    run(target, kernel, x := integers((40, 64), "float16"), y := np.ones(64, "float32"), steps)
    same(y, x[: steps * 8].sum(0, dtype="float32"))
    assert "started one step ahead" in on_hopper(kernel).explain()


@pytest.mark.parametrize("tile", [128, 4096])
def test_steps_far_past_a_tensor_of_long_rows(target, tile):
    m = T.dynamic("m")

    @T.prim_func
    def kernel(X: T.Tensor((m, 1 << 20), "int8"), Y: T.Tensor((m,), "int8")):
        with T.Kernel(T.ceildiv(m, tile), threads=128) as block:
            for i in T.Parallel(tile):
                Y[block * tile + i] = X[block * tile + i, 5]

    x = np.zeros((3, 1 << 20), "int8")
    x[:, 5] = 1, 2, 3
    run(target, kernel, x, y := np.zeros(3, "int8"))
    same(y, [1, 2, 3])
