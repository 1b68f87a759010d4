"""Shuffles and votes that only some lanes reach, and copies that arrive at their barrier."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.testing import run

LANE = np.arange(64) % 32


def output(program, target, *arrays, **options):
    return run(tl_core.compile(program, out_idx=-1, target=target, **options), *arrays)


def test_a_vote_on_the_right_of_or_counts_the_lanes_that_evaluate_it(target):
    @T.prim_func
    def program(Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            lane = tx % 32
            if tx >= 32:
                Y[tx] = T.cast(T.match_any_sync(lane // 2), "int32") if lane < 6 else -1
                T.thread_return()
            Y[tx] = lane >= 6 or T.all_sync(lane < 6)

    assert output(program, target).tolist() == [1] * 32 + [3, 3, 12, 12, 48, 48] + [-1] * 26


def test_a_mask_lets_part_of_a_warp_shuffle_and_vote(target):
    @T.prim_func
    def program(Y: T.Tensor((2, 64), "int32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            total = T.alloc_var("int32", tx)
            Y[1, tx] = 0
            if tx % 32 < 16:
                for step in T.serial(4):
                    total += T.shfl_xor(total, 1 << step, mask=0xFFFF)
                T.sync_warp(0xFFFF)
                if tx % 4 == 1:
                    Y[1, tx] = T.ballot_sync(tx % 8 == 1, T.activemask())
            Y[0, tx] = total

    tx = np.arange(64)
    expected = [np.where(LANE < 16, 120 + tx // 32 * 512, tx), np.where((LANE < 16) & (tx % 4 == 1), 0x202, 0)]
    assert_array_equal(output(program, target), expected)


@pytest.mark.parametrize("first", [0, 64])
def test_a_copy_arrives_once_when_it_is_told_to(target, first):
    if "gfx" in target:
        pytest.skip("no barriers")

    @T.prim_func
    def program(X: T.Tensor((4, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=128):
            tx, rows = T.get_thread_binding(), T.alloc_shared((4, 64), "float32")
            loaded, total = T.alloc_barrier([1] * 4), T.alloc_var("float32", 0)
            if tx >= first:
                for k in T.serial(4):
                    T.tma_copy(X[k, :], rows[k, :], barrier=loaded[k], annotations={"emit_arrive": 1})
            for k in T.serial(4):
                T.barrier_wait(loaded[k], 0)
                total += rows[k, tx % 64]
            if tx < 64:
                Y[tx] = total

    x = np.arange(256, dtype="float32").reshape(4, 64)
    assert_array_equal(output(program, target, x), x.sum(0))


def test_each_warp_makes_a_copy_of_its_own(target):
    if "gfx" in target:
        pytest.skip("no barriers")

    @T.prim_func
    def program(X: T.Tensor((4, 64), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            tx, rows, loaded = T.get_thread_binding(), T.alloc_shared((4, 64), "float32"), T.alloc_barrier([32] * 4)
            warp = tx // 32
            T.tma_copy(X[3 - warp, :], rows[warp, :], barrier=loaded[warp], leader_scope_threads=32)
            T.barrier_arrive(loaded[warp])
            T.barrier_wait(loaded[warp], 0)
            Y[tx] = rows[warp, tx % 32 * 2]

    x = np.arange(256, dtype="float32").reshape(4, 64)
    assert_array_equal(output(program, target, x), x[::-1, ::2].ravel())


def test_an_annotation_that_would_change_a_result_is_refused():
    with pytest.raises(tl_core.CompileError, match="dst_block"):

        @T.prim_func
        def program(X: T.Tensor((64,), "float32")):
            with T.Kernel(1):
                T.copy(X, T.alloc_shared((64,), "float32"), annotations={"dst_block": 1})
