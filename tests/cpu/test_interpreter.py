"""The rules of meaning that only the interpreter states, and its own faults and speed."""

import time
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from tl_cpu import numbers

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers, run


def one_block(body, threads=64, blocks=1):
    """Run a macro on an array of zeros."""

    @T.prim_func
    def program(Out: T.Tensor((64,), "int32")):
        with T.Kernel(blocks, threads=threads):
            body(Out, T.get_thread_binding())

    out = np.zeros(64, "int32")
    run("cpu", program, out)
    return out


def test_all_threads_read_before_any_writes():
    @T.macro
    def body(Out, me):
        Out[me] = me
        Out[me] = Out[(me + 1) % 64]
        Out[0] += 100

    assert_array_equal(one_block(body), [101, *range(2, 64), 0])


def test_what_the_block_does_happens_once_if_any_thread_asks():
    @T.macro
    def body(Out, me):
        if me % 5 == 3:
            T.atomic_add(Out[0:32], 1)
            for i in T.Parallel(32):
                Out[32 + i] += 2
        if me > 64:
            T.fill(Out, 9)

    assert_array_equal(one_block(body), [1] * 32 + [2] * 32)


def test_parallel_steps_take_turns_on_their_threads_own_variables():
    @T.macro
    def body(Out, me):
        total = T.alloc_var("int32")
        for i, j in T.Parallel(10, 30):
            total += i * 30 + j
        T.atomic_add(Out[0], total)

    assert one_block(body)[0] == sum(range(300))


def test_a_tile_op_waits_for_threads_that_a_barrier_holds():
    @T.macro
    def body(Out, me):
        done = T.alloc_barrier(32)
        if me < 32:
            for step in T.serial(3):
                if me == 0:
                    T.barrier_wait(done, 0)
                T.atomic_add(Out[:], step + 1)
        else:
            T.barrier_arrive(done)

    assert_array_equal(one_block(body), 6)


def test_a_block_may_wait_for_a_later_one():
    @T.macro
    def body(Out, me):
        block = T.get_block_binding()
        while T.atomic_load(Out[0]) != 2 - block:
            pass
        Out[1 + block] = Out[0] + 10
        T.atomic_store(Out[0], 3 - block)

    assert_array_equal(one_block(body, threads=1, blocks=3)[:4], [3, 12, 11, 10])


@T.macro
def past_a_tile(Out, me):
    tile = T.alloc_shared((4, 8), "int32")
    tile[Out[me] + me // 15, 2] = 1


@T.macro
def region_past_a_tile(Out, me):
    tile = T.alloc_fragment((8,), "int32")
    T.copy(tile[Out[0] + 5], Out[0:4])


@T.macro
def threads_disagree(Out, me):
    tile = T.alloc_shared((8,), "int32")
    T.copy(Out[me // 32], tile)


@T.macro
def deadlock(Out, me):
    barrier = T.alloc_barrier(65)
    T.barrier_wait(barrier, 0)


@T.macro
def absent_lane(Out, me):
    if me < 16:
        Out[me] = T.shfl_xor(me, 16)


@T.macro
def broken_promise(Out, me):
    Out[me] = 0
    T.assume(me < 63)


@T.macro
def half_the_grid(Out, me):
    if T.get_block_binding() == 0:
        T.sync_grid()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (past_a_tile, r"index \(4, 2\) is outside tile, whose shape is \(4, 8\)"),
        (region_past_a_tile, r"\[5:9\] is outside tile"),
        (threads_disagree, "threads disagree"),
        (deadlock, "deadlock"),
        (absent_lane, "thread 0 reads from thread 16"),
        (broken_promise, "T.assume does not hold"),
        (half_the_grid, "1 of 2 blocks wait"),
    ],
)
def test_a_fault_names_the_users_line(body, message):
    with pytest.raises(tl_core.DeviceError, match=message) as caught:
        one_block(body, blocks=2)
    assert (caught.value.file, caught.value.line) == (__file__, body.function.__code__.co_firstlineno + 3)


@given(st.lists(st.tuples(st.integers(-1, 4), st.integers(-9, 9)), min_size=24, max_size=24))
def test_atomics_that_share_an_element_take_turns(updates):
    @T.prim_func
    def program(X: T.Tensor((24, 2), "int32"), Cells: T.Tensor((4,), "float16"), Old: T.Tensor((24,), "float16")):
        with T.Kernel(1):
            for i in T.Parallel(24):
                Old[i] = T.atomic_add(Cells[X[i, 0]], X[i, 1], return_prev=True)

    cells, old, totals, expected = np.zeros(4, "float16"), np.ones(24, "float16"), [0] * 4, []
    run("cpu", program, np.array(updates, "int32"), cells, old)
    for cell, value in updates:
        expected.append(totals[cell] if 0 <= cell < 4 else 0)
        if 0 <= cell < 4:
            totals[cell] += value
    assert (cells.tolist(), old.tolist()) == (totals, expected)


def test_narrowing_rounds_once():
    just_over_a_tie = np.array([1 + 2**-8 + 2**-40, -(1 + 2**-8 + 2**-40)])
    assert numbers.cast(just_over_a_tie, "bfloat16").tolist() == [1 + 2**-7, -(1 + 2**-7)]
    assert float(numbers.cast(np.int64(2**62 + 2**54 + 1), "bfloat16")) == 2**62 + 2**55


@given(st.floats(1, 1e6), st.floats(1, 1e6))
def test_fma_keeps_the_whole_product(a, b):
    found = numbers.MATH["fma"](np.float64(a), np.float64(b), np.float64(-(a * b)))
    assert found == Fraction(a) * Fraction(b) - Fraction(a * b)


def test_a_large_gemm_is_quick():
    n = 1024

    @T.prim_func
    def program(A: T.Tensor((n, n), "float16"), B: T.Tensor((n, n), "float16"), C: T.Tensor((n, n), "float32")):
        with T.Kernel(n // 64, n // 64) as (column, row):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(n // 32, num_stages=3):
                T.copy(A[row * 64, k * 32], a)
                T.copy(B[k * 32, column * 64], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[row * 64, column * 64])

    a, b, c = integers((n, n), "float16"), integers((n, n), "float16", seed=1), np.zeros((n, n), "float32")
    started = time.thread_time()
    run("cpu", program, a, b, c)
    assert time.thread_time() - started < 3
    assert_array_equal(c, a.astype("float32") @ b.astype("float32"))
