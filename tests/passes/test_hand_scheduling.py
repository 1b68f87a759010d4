"""A program's own asynchronous copies, waits and barriers are kept, and the simulator reports their faults."""

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tests.passes.by_hand import HOPPER, fault_of, run, text_at
from tl_core.conformance.harness import integers, same


def double_buffered(pending=1, by="tile"):
    @T.prim_func
    def program(X: T.Tensor((4, 32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=64):
            stages, total = T.alloc_shared((2, 32, 32), "float32"), T.alloc_fragment((32, 32), "float32")

            @T.macro
            def start(k):
                if by == "tile":
                    T.async_copy(X[k, :, :], stages[k % 2, :, :])
                elif by == "view":
                    T.async_copy(T.reshape(X, (4, 1024))[k, :], T.reshape(stages, (2, 1024))[k % 2, :])
                else:
                    for n in T.unroll(4):
                        row, column = n * 8 + T.get_thread_binding() // 8, T.get_thread_binding() % 8 * 4
                        T.ptx_cp_async(
                            T.access_ptr(stages[k % 2, row, column], "w"), T.access_ptr(X[k, row, column]), 4
                        )
                    T.ptx_commit_group()

            T.clear(total)
            start(0)
            for k in T.serial(4):
                if k < 3:
                    start(k + 1)
                else:
                    T.ptx_commit_group()
                T.ptx_wait_group(pending)
                for i, j in T.Parallel(32, 32):
                    total[i, j] += stages[k % 2, j, i] * (k + 1)
            T.copy(total, Y)

    return program


@pytest.mark.parametrize("by", ["tile", "view", "thread"])
def test_copies_run_on_until_the_programs_wait(target, by):
    x = integers((4, 32, 32), "float32")
    kernel, got = run(double_buffered(by=by), target, x)
    same(got, np.einsum("kji,k->ij", x, np.arange(1, 5, dtype="float32")))
    if "sm_" in target:
        assert "tl_async_copy_16(" in kernel.get_kernel_source() and "tl_async_wait_1(" in kernel.get_kernel_source()


@pytest.mark.parametrize("stored", [(1024,), (32, 32)])
def test_a_copy_that_some_threads_start_lands_for_all(target, stored):
    @T.prim_func
    def program(X: T.Tensor(stored, "float32"), Y: T.Tensor((1024,), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((1024,), "float32")
            T.clear(tile)
            if T.get_thread_binding() >= 32:
                T.async_copy(T.reshape(X, (1024,)), tile)
                T.ptx_wait_group(0)
            T.sync_threads()
            for i in T.Parallel(1024):
                Y[i] = tile[1023 - i]

    x = integers(stored, "float32", -99, 99)
    same(run(program, target, x)[1], x.ravel()[::-1])


def test_a_copy_from_an_address_runs_on(target):
    @T.prim_func
    def program(Table: T.Tensor((1,), T.ptr), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((256,), "float32")
            T.async_copy(T.make_tensor(Table[0], (256,), "float32"), tile)
            T.ptx_wait_group(0)
            for i in T.Parallel(256):
                Y[i] = tile[255 - i]

    assert "tl_async_copy_16(" in tl_core.compile(program, target="cuda:sm_90").get_kernel_source()
    if target.startswith(("cuda", "hip")):
        pytest.skip("it passes the address of an array")
    memory = integers((260,), "float32", -99, 99)
    for x in (memory[:256], memory[1:257]):
        same(run(program, target, np.array([x.ctypes.data], "int64"))[1], x[::-1])


@pytest.mark.parametrize(("stored", "seen"), [((2, 16, 64), (32, 64)), ((32, 64), (2, 16, 64)), ((4, 8, 64), (32, 64))])
def test_tma_loads_a_view_box_by_box(target, stored, seen):
    @T.prim_func
    def program(X: T.Tensor(seen, "float16"), Y: T.Tensor(stored, "float16")):
        with T.Kernel(1, threads=128):
            tile, landed = T.alloc_shared(stored, "float16"), T.alloc_barrier(128)
            T.tma_copy(X, T.view(tile, seen), barrier=landed)
            T.mbarrier_arrive(landed)
            T.mbarrier_wait_parity(landed, 0)
            T.copy(tile, Y)

    kernel, got = run(program, target, x := integers(seen, "float16", -99, 99))
    same(got, x.reshape(stored))
    assert ("by TMA" in kernel.explain()) == target.endswith("sm_90")


def test_a_wait_that_leaves_the_needed_copy_under_way_is_reported():
    fault = fault_of(double_buffered(pending=2), integers((4, 32, 32), "float32"))
    assert "does not wait for a cp.async" in fault.problem
    assert "total[i, j] +=" in text_at(fault.place) and "T.async_copy" in text_at(fault.other)


def test_a_program_with_no_wait_gets_copies_that_end_with_their_statement():
    @T.prim_func
    def program(X: T.Tensor((32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((32, 32), "float32")
            T.async_copy(X, tile)
            T.transpose(tile, Y)

    same(run(program, HOPPER, x := integers((32, 32), "float32"))[1], x.T)


def test_a_producers_copies_hold_its_barrier(hopper):
    @T.prim_func
    def program(A: T.Tensor((64, 64), "float16"), rows: T.Tensor((64,), "int32"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=256):
            a, sums = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            full, tx = T.alloc_barrier(128), T.get_thread_binding()
            if tx < 128:
                T.barrier_wait(full, 0)
                T.gemm(a, a, sums, transpose_B=True, clear_accum=True)
                T.copy(sums, C)
            else:
                for n in T.serial(4):
                    row = n * 16 + (tx - 128) // 8
                    source = rows[row]
                    with T.attr("default", "async_scope", 1):
                        for lane in T.vectorized(8):
                            a[row, tx % 8 * 8 + lane] = A[source, tx % 8 * 8 + lane]
                T.cp_async_barrier_noinc(full)

    a, rows = integers((64, 64), "float16"), np.arange(64, dtype="int32") * 5 % 64
    kernel, got = run(program, hopper, a, rows)
    same(got, a[rows].astype("float32") @ a[rows].astype("float32").T)
    assert "tl_async_copy_16(" in kernel.get_kernel_source()


def test_a_roles_plain_loads_are_in_flight_together(hopper):
    @T.prim_func
    def program(X: T.Tensor((2, 12, 32), "float32"), Y: T.Tensor((32, 16), "float32")):
        with T.Kernel(1, threads=64):
            a, b, full = T.alloc_shared((16, 32), "float32"), T.alloc_shared((16, 32), "float32"), T.alloc_barrier(32)
            if T.get_thread_binding() < 32:
                T.copy(X[0, 0, 0], a)
                for i, j in T.Parallel(16, 32):
                    b[i, j] = T.if_then_else(i < 5, X[1, i, j], 2)
                T.barrier_arrive(full)
            else:
                T.barrier_wait(full, 0)
                for j, i in T.Parallel(32, 16):
                    Y[j, i] = a[i, j] + b[i, j]

    x, wanted = integers((2, 12, 32), "float32"), np.full((16, 32), 2, "float32")
    wanted[:5] = x[1, :5]
    wanted[:12] += x[0]
    kernel, got = run(program, hopper, x)
    same(got, wanted.T)
    assert kernel.get_kernel_source().count("  tl_async_wait_0();") == 1


def stored_behind(pending=1):
    @T.prim_func
    def program(X: T.Tensor((4, 16, 32), "float32"), Y: T.Tensor((4, 16, 32), "float32")):
        with T.Kernel(1, threads=64):
            stages = T.alloc_shared((2, 16, 32), "float32")
            for k in T.serial(4):
                T.tma_store_wait(pending)
                for i, j in T.Parallel(16, 32):
                    stages[k % 2, i, j] = X[k, i, j] + k
                T.tma_copy(stages[k % 2, :, :], Y[k, :, :], eviction_policy="evict_first")

    return program


def test_stores_run_on_until_the_programs_wait(target):
    kernel, got = run(stored_behind(), target, x := integers((4, 16, 32), "float32"))
    same(got, x + np.arange(4, dtype="float32")[:, None, None])
    if target.endswith("sm_90"):
        assert "tl_bulk_store_3d_evict_first(" in kernel.get_kernel_source()


def test_a_tile_that_a_store_still_reads_is_reported():
    fault = fault_of(stored_behind(pending=2), integers((4, 16, 32), "float32"))
    assert "does not wait for a TMA store" in fault.problem and "T.tma_copy" in text_at(fault.other)


@pytest.mark.parametrize("first", [16, -8])
def test_a_role_stores_by_tma_a_tile_that_another_fills(hopper, first):
    @T.prim_func
    def program(X: T.Tensor((3, 16, 32), "float32"), at: T.Tensor((1,), "int32"), Y: T.Tensor((64, 32), "float32")):
        with T.Kernel(1, threads=160):
            tile, full, free = T.alloc_shared((16, 32), "float32"), T.alloc_barrier(128), T.alloc_barrier(32)
            if T.get_thread_binding() < 128:
                for k in T.serial(3):
                    T.barrier_wait(free, (k + 1) % 2)
                    T.copy(X[k, :, :], tile)
                    T.barrier_arrive(full)
            else:
                T.clear(Y)
                for k in T.serial(3):
                    T.barrier_wait(full, k % 2)
                    T.tma_copy(tile, Y[at[0] + k * 12, 0])
                    T.barrier_arrive(free)
                for j in T.Parallel(32):
                    Y[20, j] = 7

    x, wanted = integers((3, 16, 32), "float32"), np.zeros((72, 32), "float32")
    for k in range(3):
        wanted[8 + first + k * 12 :][:16] = x[k]
    wanted[28] = 7
    kernel, got = run(program, hopper, x, np.array([first], "int32"))
    same(got, wanted[8:])
    assert "tl_bulk_store_2d(" in kernel.get_kernel_source()


@pytest.mark.parametrize("target", ["cpu", HOPPER])
def test_a_role_claims_its_work_and_votes_on_a_branch(target):
    @T.prim_func
    def program(X: T.Tensor((3, 64), "int32"), claims: T.Tensor((1,), "int32"), Y: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, threads=96):
            rows, full = T.alloc_shared((3, 64), "int32"), T.alloc_barrier([32] * 3)
            if T.get_thread_binding() < 64:
                for k in T.serial(3):
                    row, has_seven = T.alloc_fragment(64, "int32"), T.alloc_var("bool")
                    T.barrier_wait(full[k], 0)
                    T.copy(rows[k, :], row)
                    has_seven = rows[k, T.get_thread_binding()] == 7
                    if has_seven:
                        T.fill(row, -1)
                    T.copy(row, Y[k, :])
            else:
                work = T.alloc_var("int32")
                while True:
                    if T.get_lane_idx() == 0:
                        work = T.atomic_add(claims[0], 1, return_prev=True)
                    work = T.shfl_sync(work, 0)
                    if work == 3:
                        break
                    T.tma_copy(X[work, :], rows[work, :], barrier=full[work])
                    T.barrier_arrive(full[work])

    x = np.arange(192, dtype="int32").reshape(3, 64) - 100
    same(run(program, target, x, np.zeros(1, "int32"))[1], np.where((x == 7).any(1, keepdims=True), -1, x))


def ring(first_parity=0, extra_bytes=0):
    @T.prim_func
    def program(X: T.Tensor((4, 8, 32), "float32"), Y: T.Tensor((4, 8, 32), "float32")):
        with T.Kernel(1, threads=64):
            tile, full, free = T.alloc_shared((8, 32), "float32"), T.alloc_barrier(1), T.alloc_barrier(32)
            if T.get_thread_binding() == 0:
                for k in T.serial(4):
                    T.barrier_wait(free, (k + 1) % 2)
                    T.tma_copy(X[k, :, :], tile, barrier=full)
                    T.mbarrier_arrive_expect_tx(full, extra_bytes)
            if T.get_thread_binding() >= 32:
                for k in T.serial(4):
                    T.barrier_wait(full, (k + first_parity) % 2)
                    T.copy(tile, Y[k, :, :])
                    T.barrier_arrive(free)

    return program


@pytest.mark.parametrize("target", ["cpu", HOPPER])
def test_a_count_of_bytes_arrives(target):
    same(run(ring(), target, x := integers((4, 8, 32), "float32"))[1], x)


def test_a_wrong_phase_is_reported():
    fault = fault_of(ring(first_parity=1), integers((4, 8, 32), "float32"))
    assert "wrong phase" in str(fault) and "first_parity" in text_at(fault.doubted)


def test_too_many_bytes_are_reported():
    fault = fault_of(ring(extra_bytes=64), integers((4, 8, 32), "float32"))
    assert "wrong byte count" in fault.problem and "expect 1088 bytes, and its TMA loads bring 1024" in fault.problem
    assert "extra_bytes" in text_at(fault.place)


def test_a_phase_that_never_ends_is_reported():
    @T.prim_func
    def program(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=64):
            done = T.alloc_barrier(64)
            T.barrier_arrive(done)
            T.barrier_wait(done, 0)
            T.barrier_wait(done, 1)

    fault = fault_of(program)
    assert "phase 1, which has 0 of its 64 arrivals" in fault.problem and "done, 1" in text_at(fault.place)
