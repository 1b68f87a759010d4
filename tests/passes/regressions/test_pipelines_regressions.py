"""Pipelined loops: cases that the passes once got wrong."""

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tests.fuzz.checking import has_barriers
from tests.passes.regressions.products import multiplied, product
from tl_core.conformance.harness import integers, run, same


def test_a_pipeline_works_out_its_bound_once(target):
    same(*multiplied(target, product()))


def test_instructions_get_their_swizzles_with_the_pass_off(target):
    same(*multiplied(target, product(), **{"tl.disable_passes": ["swizzle"]}))


def test_a_tile_op_under_a_data_dependent_branch_follows_a_pipeline(target):
    @T.macro
    def epilogue(sums):
        if sums[0, T.get_thread_binding() % 64] != 0:
            for i, j in T.Parallel(64, 64):
                sums[i, j] += 1

    got, wanted = multiplied(target, product(epilogue))
    same(got, wanted + 1)


def test_a_tile_in_a_ring_is_folded_along_the_right_axis(target):
    @T.prim_func
    def program(X: T.Tensor((3, 32, 32), "float32"), Sums: T.Tensor((3, 32), "float32"), Y: T.Tensor((3, 32, 32))):
        with T.Kernel(1, threads=64):
            x, running = T.alloc_shared((32, 32), "float32"), T.alloc_shared((32, 32), "float32")
            sums = T.alloc_fragment((32,), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[k, :, :], x)
                T.reduce_sum(x, sums, dim=1)
                T.cumsum(x, running, dim=0)
                T.copy(sums, Sums[k, :])
                T.copy(running, Y[k, :, :])

    x, sums, y = integers((3, 32, 32), "float32"), np.zeros((3, 32), "float32"), np.zeros((3, 32, 32), "float32")
    run(target, program, x, sums, y)
    same(sums, x.sum(2))
    same(y, x.cumsum(1))


def test_blocks_that_leave_a_loop_at_different_steps_form_no_cluster(target):
    @T.prim_func
    def program(A: T.Tensor((64, 136), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(2, threads=128) as bx:
            a, b = T.alloc_shared((64, 16), "float16"), T.alloc_shared((16, 32), "float16")
            sums = T.alloc_fragment((64, 32), "float32")
            T.clear(sums)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[0, k * 16], a)
                T.copy(B[k * 16, bx * 32], b)
                T.gemm(a, b, sums)
                if bx == 0:
                    break
            T.copy(sums, C[0, bx * 32])

    a, b, c = integers((64, 136), "float16"), integers((128, 64), "float16", seed=1), np.zeros((64, 64), "float32")
    run(target, program, a, b, c)
    a, b = a.astype("float32"), b.astype("float32")
    same(c, np.hstack([a[:, :16] @ b[:16, :32], a[:, :128] @ b[:, 32:]]))


def test_clearing_a_reducer_drops_its_updates(target):
    @T.prim_func
    def program(X: T.Tensor((3, 64), "int32"), Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=64):
            total = T.alloc_reducer((1,), "int32")
            for k in T.serial(3):
                T.clear(total)
                for j in T.Parallel(64):
                    total[0] += X[k, j]
            T.finalize_reducer(total, Y)

    x, y = integers((3, 64), "int32", 1, 99), np.zeros(1, "int32")
    run(target, program, x, y)
    same(y, x[2].sum())


def test_a_pipeline_reads_no_tile_past_its_break(target):
    @T.prim_func
    def program(X: T.Tensor((8, 64), "int32"), Y: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, threads=64):
            pages, row = T.alloc_shared((3,), "int32"), T.alloc_shared((64,), "int32")
            T.copy(X[0, 0:3], pages)
            for k in T.Pipelined(64, num_stages=3):
                T.copy(X[pages[k], :], row)
                T.copy(row, Y[k, :])
                if k == 2:
                    break

    x, y = integers((8, 64), "int32", 0, 8), np.zeros((3, 64), "int32")
    run(target, program, x, y)
    same(y, x[x[0, :3]])


@pytest.mark.parametrize("off", [[], ["specialize-warps"]])
def test_a_slot_is_stored_before_it_is_filled_again(target, off):
    @T.prim_func
    def program(A: T.Tensor((64, 640), "float16"), Seen: T.Tensor((64, 640), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, sums = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for k in T.Pipelined(10, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, sums, transpose_B=True)
                T.copy(a, Seen[0, k * 64])
            T.copy(sums, C)

    a, seen, c = integers((64, 640), "float16"), np.zeros((64, 640), "float16"), np.zeros((64, 64), "float32")
    tl_core.testing.run(tl_core.compile(program, target=target, pass_configs={"tl.disable_passes": off}), a, seen, c)
    same(seen, a)
    same(c, a.astype("float32") @ a.astype("float32").T)


def test_no_barrier_falls_within_a_warp_groups_turn(target):
    @T.prim_func
    def program(Q: T.Tensor((128, 256), "float16"), V: T.Tensor((48, 256), "float16"), Y: T.Tensor((128, 256))):
        with T.Kernel(1, threads=256):
            q, p = T.alloc_shared((128, 256), "float16"), T.alloc_fragment((128, 16), "float16")
            keys, items = T.alloc_shared((16, 256), "float16"), T.alloc_shared((16, 256), "float16")
            scores, sums = T.alloc_fragment((128, 16), "float32"), T.alloc_fragment((128, 256), "float32")
            T.copy(Q, q)
            T.clear(sums)
            for k in T.Pipelined(3, num_stages=2):
                T.fill(keys, k)
                T.gemm(q, keys, scores, transpose_B=True, clear_accum=True)
                T.copy(scores, p)
                T.copy(V[k * 16, 0], items)
                T.gemm(p, items, sums)
            T.copy(sums, Y)

    if not has_barriers(target):
        pytest.skip("the tiles need more than 64 KB")
    q, v, y = integers((128, 256), "float16", -1, 2), integers((48, 256), "float16"), np.zeros((128, 256), "float32")
    run(target, program, q, v, y)
    same(y, np.outer(q.sum(1), np.repeat([0, 1, 2], 16)) @ v.astype("float64"))
