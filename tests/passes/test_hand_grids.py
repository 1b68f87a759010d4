"""How blocks work together by hand: tile schedulers, dependent launches, global memory and clusters."""

import numpy as np
import pytest

import tl_core.language as T
from tests.passes.by_hand import HOPPER, fault_of, run, text_at
from tl_core.conformance.harness import integers, same


@pytest.mark.parametrize("target", ["cpu", HOPPER])
def test_a_tile_scheduler_walks_in_strips(target):
    @T.prim_func
    def program(Y: T.Tensor((2, 3), "int32")):
        with T.Kernel(2, threads=32) as block:
            T.annotate_ws_schedule(T.WSSchedule(1, [T.WSRole("all", warps_lo=0, warps_hi=1)], [], []))
            tiles = T.PersistentTileScheduler(2, 3, num_workers=2, swizzle_size=2)
            tiles.init(block)
            with T.ws_op("tiles"):
                while tiles.valid():
                    Y[tiles.m_idx, tiles.n_idx] = tiles.linear_idx * 10 + tiles.current_iter
                    tiles.next_tile()

    same(run(program, target)[1], np.array([[0, 10, 42], [21, 31, 52]], "int32"))


def test_a_dependent_launch_reads_nothing_early(target):
    @T.prim_func
    def program(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            T.pdl_sync()
            T.pdl_trigger()
            Y[T.get_thread_binding()] = X[T.get_thread_binding()] + 1

    kernel, got = run(program, target, x := integers((64,), "int32"))
    same(got, x + 1)
    if target.endswith("sm_90"):
        assert "tl_griddep_wait();" in kernel.get_kernel_source() and "__restrict__ X" not in kernel.get_kernel_source()


def test_raw_loads_and_stores(target):
    @T.prim_func
    def program(X: T.Tensor((32, 16), "float16"), Y: T.Tensor((32, 16), "float16")):
        with T.Kernel(1, threads=32):
            tile, tx = T.alloc_shared((32, 16), "float16"), T.get_thread_binding()
            T.prefetch_l2(X[tx, 8], "evict_last")
            T.sts128(tile[tx, 0], T.ldg128(X[tx, 0], pred=tx % 2 == 0))
            T.sts64(tile[tx, 8], T.ldg64(X[tx, 12]))
            T.sts32(tile[tx, 12], T.ldg32(X[tx, 8]))
            T.sts32(tile[tx, 14], 0)
            T.stg256(Y[tx, 0], T.ldg256(X[tx, 0]))
            T.stg128(Y[tx, 0], T.lds128(tile[31 - tx, 0]))
            T.stg128(Y[tx, 8], T.lds128(tile[tx, 8]), pred=tx < 16)

    x = integers((32, 16), "float16")
    wanted = x.copy()
    wanted[:, :8] = (x[:, :8] * (np.arange(32) % 2 == 0)[:, None])[::-1]
    wanted[:16, 8:] = x[:16, [12, 13, 14, 15, 8, 9, 8, 9]] * (np.arange(8) < 6)
    same(run(program, target, x)[1], wanted)


def exchange(meets=True):
    @T.prim_func
    def program(X: T.Tensor((2, 4, 64), "float32"), Y: T.Tensor((2, 4, 64), "float32")):
        with T.ClusterKernel(2, 4, cluster_dims=(1, 2), threads=64) as (bx, by):
            own, received = T.alloc_shared(64, "float32"), T.alloc_shared(64, "float32")
            T.copy(X[bx, by, :], own)
            T.copy_cluster(own, received, dst_block=1 - T.block_rank_in_cluster())
            if meets:
                T.cluster_sync()
            else:
                T.cluster_arrive_relaxed()
                T.cluster_wait()
            T.copy(received, Y[bx, by, :])

    return program


def test_blocks_of_a_cluster_write_each_others_tiles(hopper):
    same(run(exchange(), hopper, x := integers((2, 4, 64), "float32"))[1], x[:, [1, 0, 3, 2]])


def test_a_race_between_blocks_of_a_cluster_is_reported():
    fault = fault_of(exchange(meets=False), integers((2, 4, 64), "float32"))
    assert "race on shared memory" in fault.problem and "of another block" in fault.problem
    assert "T.copy(received" in text_at(fault.place) and "T.copy_cluster" in text_at(fault.other)


def test_multicast_and_barriers_of_other_blocks(hopper):
    @T.prim_func
    def program(X: T.Tensor((4, 8, 32), "float32"), Y: T.Tensor((4, 8, 32), "float32")):
        with T.Kernel(4, cluster_dims=4, threads=32) as block:
            tile, passed = T.alloc_shared((8, 32), "float32"), T.alloc_shared((8, 32), "float32")
            full, arrived = T.alloc_barrier(32), T.alloc_cluster_barrier(1)
            T.tma_copy(X[block, :, :], tile, barrier=full, cluster_mask=0b0110)
            T.barrier_arrive(full)
            T.barrier_wait(full, 0)
            T.copy_cluster(tile, passed, dst_block=(block + 1) % 4, remote_barrier=arrived)
            T.barrier_wait(arrived, 0)
            T.copy(passed, Y[block, :, :])

    same(run(program, hopper, x := integers((4, 8, 32), "float32"))[1], x[[3, 0, 1, 1]])


def handed_on(order):
    @T.prim_func
    def program(flag: T.Tensor((1,), "int32"), Y: T.Tensor((2, 32), "int32")):
        with T.Kernel(2, threads=32) as block:
            tx = T.get_thread_binding()
            if block == 0:
                Y[0, tx] = tx
                T.atomic_add(flag[0], 1, memory_order=order[0])
            else:
                while T.atomic_load(flag[0], memory_order=order[1]) < 32:
                    pass
                Y[1, tx] = Y[0, 31 - tx]

    return program


def test_a_race_between_blocks_in_global_memory_is_reported():
    same(run(handed_on(("release", "acquire")), HOPPER, np.zeros(1, "int32"))[1][1], np.arange(32, dtype="int32")[::-1])
    fault = fault_of(handed_on(("relaxed", "relaxed")), np.zeros(1, "int32"))
    assert "race on global memory" in fault.problem and "of Y after a write by block 0, 0, 0" in fault.problem
    assert "Y[1, tx] =" in text_at(fault.place) and "Y[0, tx] =" in text_at(fault.other)
