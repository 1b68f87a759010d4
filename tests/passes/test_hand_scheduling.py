"""A program's own asynchronous copies, waits and clusters are kept, and the simulator reports their faults."""

import linecache

import numpy as np
import pytest
from tl_sim import SimulationError

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers, same
from tl_core.layout import make_half_bank_swizzled_layout

HOPPER = "sim:sm_90"


@pytest.fixture
def hopper(target):
    if not target.endswith("sm_90"):
        pytest.skip("only Hopper has it")
    return target


def run(program, target, *inputs):
    """The kernel, and its last tensor after a call."""
    kernel = tl_core.compile(program, [-1], target)
    if not target.startswith(("cuda", "hip")):
        return kernel, kernel(*inputs)
    import torch

    return kernel, kernel(*(torch.from_numpy(each).cuda() for each in inputs)).cpu().numpy()


def fault_of(program, *inputs):
    with pytest.raises(SimulationError) as caught:
        run(program, HOPPER, *inputs)
    return caught.value


def text_at(place):
    return linecache.getline(place.file, place.line)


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


def raw_gemm(count=2 * 64 * 64 * 2):
    @T.prim_func
    def program(A: T.Tensor((128, 64), "float16"), C: T.Tensor((2, 64, 64), "float32")):
        with T.Kernel(1, threads=128):
            memory, full = T.alloc_shared((2 * 64 * 64,), "float16"), T.alloc_barrier(1)
            sums, left = T.alloc_local(32, "float32"), T.alloc_local(16, "float16")
            tx, matrix = T.get_thread_binding(), T.alloc_wgmma_desc()
            row, column = tx // 32 * 16 + tx % 32 // 4, tx % 4 * 2
            if tx == 0:
                T.mbarrier_arrive_expect_tx(full, count)
                described = T.create_tma_descriptor(6, 2, A.data, 64, 128, 2, 128, 64, 64, 1, 1, 0, 3, 2, 0)
                for half in T.unroll(2):
                    T.tma_load(described, full, T.access_ptr(memory[half * 4096], "w"), 0, half * 64, 2)
            T.barrier_wait(full, 0)
            T.initialize_wgmma_descriptor(matrix, T.access_ptr(memory[0]), 1, 1, 64)
            types = "fp16", "fp16", "fp32"
            for form in (0, 1):
                for n in T.unroll(16):
                    left[n] = A[row + n // 2 % 2 * 8, column + n % 2 + n // 4 * 8]
                T.warpgroup_fence_operand(sums)
                T.warpgroup_arrive()
                for k in T.unroll(2 if form else 4):
                    rest = matrix.data, 512 + 2 * k, sums.data, 0, k > 0, 1, form == 0
                    if form:
                        T.ptx_wgmma_rs("float32", "m64n64k16", True, *types, left.data, k * 8, *rest)
                    else:
                        T.ptx_wgmma_ss("float32", "m64n64k16", True, True, *types, matrix.data, 2 * k, *rest)
                T.warpgroup_commit_batch()
                T.wait_wgmma(0)
                T.warpgroup_fence_operand(sums)
                for n in T.unroll(32):
                    C[form, row + n // 2 % 2 * 8, column + n % 2 + n // 4 * 8] = sums[n]

    return program


def test_tensor_maps_descriptors_and_wgmma_by_hand(hopper):
    a = integers((128, 64), "float16")
    x, y = a[:64].astype("float32"), a[64:].astype("float32")
    same(run(raw_gemm(), hopper, a)[1], np.stack([x @ y.T, -x[:, :32] @ y[:, :32].T]))


def test_tensors_of_one_shape_each_have_their_own_map(hopper):
    def described(tensor):
        return T.create_tma_descriptor(7, 2, tensor.data, 32, 8, 4, 128, 32, 8, 1, 1, 0, 0, 2, 0)

    matrix = T.Tensor((8, 32), "float32")

    @T.prim_func
    def program(A: matrix, B: matrix, C: matrix):
        with T.Kernel(1, threads=32):
            tiles, full = T.alloc_shared((2, 8, 32), "float32"), T.alloc_barrier(1)
            if T.get_thread_binding() == 0:
                T.mbarrier_arrive_expect_tx(full, 2 * 8 * 32 * 4)
                for n, source in enumerate((A, B)):
                    T.tma_load(described(source), full, T.access_ptr(tiles[n, 0, 0], "w"), 0, 0, 0)
                T.barrier_wait(full, 0)
                for adds in (0, 1):
                    T.tma_store(described(C), T.access_ptr(tiles[adds, 0, 0], "r"), 0, 0, adds, 0)
                    T.tma_store_arrive()
                    T.tma_store_wait(0, read=False)

    a, b = integers((2, 8, 32), "float32")
    same(run(program, hopper, a, b)[1], a + b)


def test_a_tile_that_is_reached_by_address_keeps_its_swizzle(hopper):
    @T.prim_func
    def program(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, sums, full = (
                T.alloc_shared((64, 64), "float16"),
                T.alloc_fragment((64, 64), "float32"),
                T.alloc_barrier(1),
            )
            T.annotate_layout({a: make_half_bank_swizzled_layout(a)})
            if T.get_thread_binding() == 0:
                T.mbarrier_arrive_expect_tx(full, 64 * 64 * 2)
                described = T.create_tma_descriptor(6, 2, A.data, 64, 64, 2, 128, 32, 64, 1, 1, 0, 2, 2, 0)
                for panel in T.unroll(2):
                    T.tma_load(described, full, T.access_ptr(a[0, panel * 32], "w"), panel * 32, 0, 0)
            T.barrier_wait(full, 0)
            T.gemm(a, a, sums, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                C[i, j] = sums[i, j] + a[i, j]

    x = (a := integers((64, 64), "float16")).astype("float32")
    same(run(program, hopper, a)[1], x @ x + x)


def test_warps_of_one_role_each_load_their_own_tiles(target):
    @T.prim_func
    def program(X: T.Tensor((6, 64), "int32"), counts: T.Tensor((2,), "int32"), Y: T.Tensor((6, 64), "int32")):
        with T.Kernel(1, threads=64):
            rows, full = T.alloc_shared((6, 64), "int32"), T.alloc_barrier([1] * 2)
            warp, lane = T.get_warp_idx(), T.get_lane_idx()
            T.clear(Y)
            for k in T.serial(counts[warp]):
                T.tma_copy(X[k * 2 + warp, :], rows[k * 2 + warp, :], barrier=full[warp], leader_scope_threads=32)
                if lane == 0:
                    T.barrier_arrive(full[warp])
                T.barrier_wait(full[warp], k % 2)
                Y[k * 2 + warp, lane] = rows[k * 2 + warp, 63 - lane]
                T.sync_warp()

    if "gfx" in target:
        pytest.skip("its warps have 64 lanes")
    x, wanted = integers((6, 64), "int32"), np.zeros((6, 64), "int32")
    wanted[[0, 1, 2, 4], :32] = x[[0, 1, 2, 4], :31:-1]
    same(run(program, target, x, np.array([3, 1], "int32"))[1], wanted)


def test_too_few_bytes_are_reported():
    fault = fault_of(raw_gemm(count=64 * 64 * 2), integers((128, 64), "float16"))
    assert "expect 8192 bytes, and its TMA loads bring 16384" in fault.problem and "T.tma_load" in text_at(fault.other)


@pytest.mark.parametrize(("dtype", "k", "total"), [("float16", 16, "float32"), ("int8", 32, "int32")])
def test_mma_by_hand(target, dtype, k, total):
    each = k // 8

    @T.prim_func
    def program(A: T.Tensor((16, k), dtype), B: T.Tensor((8, k), dtype), C: T.Tensor((16, 8), total)):
        with T.Kernel(1, threads=32):
            a, b, c = T.alloc_local(4 * each, dtype), T.alloc_local(2 * each, dtype), T.alloc_local(8, total)
            row, part = T.get_lane_idx() // 4, T.get_lane_idx() % 4
            for word, n in T.grid(4, each):
                a[word * each + n] = A[row + word % 2 * 8, (word // 2 * 4 + part) * each + n]
                b[word % 2 * each + n] = B[row, (word % 2 * 4 + part) * each + n]
            T.fill(c, 1)
            T.ptx_mma(total, f"m16n8k{k}", "row", "col", dtype, dtype, total, a.data, 0, b.data, 0, c.data, 4, False)
            for n in T.unroll(4):
                C[row + n // 2 * 8, part * 2 + n % 2] = c[4 + n]

    a, b = integers((16, k), dtype), integers((8, k), dtype)[::-1].copy()
    same(run(program, target, a, b)[1], a.astype(total) @ b.astype(total).T + 1)


@pytest.mark.parametrize("target", ["cpu", HOPPER])
@pytest.mark.parametrize(("dtype", "total", "turned"), [("float16", "float32", True), ("int8", "int32", False)])
def test_the_emitter_multiplies_tiles(target, dtype, total, turned):
    @T.prim_func
    def program(A: T.Tensor((64, 64), dtype), B: T.Tensor((64, 64), dtype), C: T.Tensor((32, 64), total)):
        with T.Kernel(1, threads=128):
            emitter = T.TensorCoreIntrinEmitter(dtype, dtype, total, turned, turned, 2, 2, 16, 32)
            a, b = T.alloc_shared((64, 64), dtype), T.alloc_shared((64, 64), dtype)
            left, right = T.alloc_local(emitter.local_size_a, dtype), T.alloc_local(2 * emitter.local_size_b, dtype)
            sums = T.alloc_local(2 * emitter.local_size_out, total)
            T.copy(A, a)
            T.copy(B, b)
            T.clear(sums)
            for step in T.serial(64 // emitter.micro_size_k):
                emitter.ldmatrix_a(left, a, step)
                emitter.ldmatrix_b(right, b, step)
                emitter.mma(left, right, sums)
            emitter.stmatrix(sums, C)

    a, b = integers((64, 64), dtype), integers((64, 64), dtype)[::-1].copy()
    x, y = (a.T, b.T) if turned else (a, b)
    same(run(program, target, a, b)[1], x[:32].astype(total) @ y.astype(total))


@pytest.mark.parametrize("target", ["cpu", HOPPER])
@pytest.mark.parametrize(("dtype", "group"), [("float16", 4), ("float32", 2)])
def test_sparse_gemm(target, dtype, group):
    @T.prim_func
    def program(
        A: T.Tensor((64, 16), dtype),
        E: T.Tensor((64, 8 // group), "int16"),
        B: T.Tensor((32, 16), dtype),
        C: T.Tensor((64, 16), "float32"),
    ):
        with T.Kernel(1, threads=128):
            T.gemm_sp(A, E, B, C, clear_accum=True)

    kept, b, dense = integers((64, 16), dtype), integers((32, 16), dtype), np.zeros((64, 32 // group, group), "float32")
    places = np.sort(np.random.default_rng(0).random(dense.shape).argsort()[..., : group // 2])
    np.put_along_axis(dense, places, kept.reshape(places.shape), -1)
    codes = places[..., 0] | places[..., 1] << 2 if group == 4 else np.where(places[..., 0], 0b1110, 0b0100)
    packed = (codes.reshape(64, -1, 4) << 4 * np.arange(4)).sum(-1).astype("uint16").view("int16")
    same(run(program, target, kept, packed, b)[1], dense.reshape(64, 32) @ b.astype("float32"))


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


@pytest.mark.parametrize("target", ["cpu", "sim:sm_80", "sim:gfx942"])
@pytest.mark.parametrize(("program", "name"), [(exchange, "T.copy_cluster"), (raw_gemm, "T.tma_load")])
def test_other_targets_refuse_by_name(target, program, name):
    with pytest.raises(tl_core.CompileError, match=f"{name} needs Hopper's"):
        tl_core.compile(program(), target=target)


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


@pytest.mark.parametrize("program", [double_buffered, stored_behind, raw_gemm, exchange])
def test_the_toolchain_takes_the_instructions(program):
    assert "spilled bytes: 0" in tl_core.compile(program(), target="cuda:sm_90").explain()
