"""A program's own tensor maps and matrix instructions."""

import numpy as np
import pytest

import tl_core.language as T
from tests.passes.by_hand import HOPPER, fault_of, run, text_at
from tl_core.conformance.harness import integers, same
from tl_core.layout import make_half_bank_swizzled_layout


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
