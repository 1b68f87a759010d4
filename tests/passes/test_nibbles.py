"""Buffers of 4-bit elements."""

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import run, same
from tl_core.ir.dtypes import PACKED
from tl_core.ir.text import to_text
from tl_core.testing.passes import assert_ir, run_pass


def packed(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*shape[:-1], shape[-1] // 2), "uint8")


def codes(pairs):
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1)


def values(pairs, dtype):
    return codes(pairs).view(dtype).astype("float32")


def converter(m, n, dtype):
    @T.prim_func
    def kernel(
        X: T.Tensor((m, n), dtype),
        Wide: T.Tensor((m, n), "float16"),
        Y: T.Tensor((m, n), dtype),
        Narrowed: T.Tensor((m, n), dtype),
    ):
        with T.Kernel(T.ceildiv(n, 128), threads=64) as col:
            tile = T.alloc_shared((16, 128), dtype)
            held = T.alloc_fragment((16, 128), dtype)
            wide = T.alloc_fragment((16, 128), "float16")
            T.copy(X[0, col * 128], tile)
            T.copy(tile, held)
            T.copy(held, Y[0, col * 128])
            T.copy(tile, wide)
            T.copy(wide, Wide[0, col * 128])
            T.copy(wide, Narrowed[0, col * 128])

    return kernel


@pytest.mark.parametrize(("dtype", "m", "n"), [("int4", 16, 256), ("uint4", 13, 134), ("float4_e2m1fn", 9, 168)])
def test_tiles_are_copied_and_converted_through_every_scope(target, dtype, m, n):
    x, wide, y, narrowed = packed(m, n), np.zeros((m, n), "float16"), packed(m, n, seed=1), packed(m, n, seed=2)
    run(target, converter(m, n, dtype), x, wide, y, narrowed)
    same(wide, values(x, dtype))
    same(y, x)
    same(narrowed, x)


def test_run_time_sizes_and_a_tensor_that_starts_at_an_odd_byte(target):
    kernel = tl_core.compile(converter(5, T.dynamic("n"), "int4"), target=target)
    for n, start in ((160, 0), (70, 3)):
        x, y, narrowed = (packed(5 * n + 16, seed=seed) for seed in range(3))
        expected, part, wide = y.copy(), slice(start, start + 5 * n // 2), np.zeros((5, n), "float16")
        expected[part] = x[part]
        tl_core.testing.run(kernel, x[part].reshape(5, -1), wide, *(a[part].reshape(5, -1) for a in (y, narrowed)))
        same(wide, values(x[part], "int4").reshape(5, n))
        same(y, expected)


def test_a_lone_store_leaves_its_neighbour_alone(target):
    @T.prim_func
    def kernel(
        X: T.Tensor((128,), "uint4"),
        Order: T.Tensor((100,), "int32"),
        Scattered: T.Tensor((128,), "uint4"),
        Shifted: T.Tensor((128,), "uint4"),
        Doubled: T.Tensor((128,), "int4"),
        Flag: T.Tensor((2,), "int4"),
    ):
        with T.Kernel(2, threads=64) as block:
            for i in T.Parallel(50):
                Scattered[Order[i * 2 + block]] = X[i * 2 + block]
            for i in T.Parallel(64):
                Doubled[i * 2 + block] = Doubled[i * 2 + block] * 2
            if block == 0:
                for i in T.Parallel(120):
                    Shifted[i + 3] = X[i]
                Flag[1] = -3

    x, scattered, shifted, doubled = (packed(128, seed=seed) for seed in range(4))
    order, flag = np.random.default_rng(0).permutation(128)[:100].astype("int32"), np.array([0x25], "uint8")
    expected = [codes(scattered), codes(shifted), codes(doubled) * 2 % 16]
    expected[0][order], expected[1][3:123] = codes(x)[:100], codes(x)[:120]
    run(target, kernel, x, order, scattered, shifted, doubled, flag)
    same(np.stack([codes(each) for each in (scattered, shifted, doubled)]), np.stack(expected))
    same(flag, 0xD5)


def test_a_tensor_is_updated_in_place_through_two_names(target):
    @T.prim_func
    def kernel(X: T.Tensor((2, 96), "int4"), Y: T.Tensor((2, 96), "int4"), offset: T.int64):
        with T.Kernel(2, threads=32) as block:
            for i in T.Parallel(47):
                Y[block, i + offset] = -X[block, i + offset]

    x = packed(2, 96)
    expected = codes(x).astype("int32")
    expected[:, 51:] = -expected[:, 51:] % 16
    run(target, kernel, x, x, 51)
    same(codes(x), expected)


def test_fills_local_arrays_and_transposes(target):
    @T.prim_func
    def kernel(X: T.Tensor((32, 64), "int4"), Y: T.Tensor((64, 32), "int4"), Z: T.Tensor((2, 256), "float4_e2m1fn")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((32, 64), "int4")
            own = T.alloc_local((8,), "float4_e2m1fn")
            T.copy(X, tile)
            for j, i in T.Parallel(64, 32):
                Y[j, i] = tile[i, j]
            T.fill(Z[0, :], -1.5)
            for i in T.serial(8):
                own[i] = i - 4
            for i in T.vectorized(8):
                Z[1, T.get_thread_binding() * 8 + i] = own[i]

    x, y, z = packed(32, 64), packed(64, 32, seed=1), packed(2, 256)
    run(target, kernel, x, y, z)
    same(codes(y), codes(x).T)
    same(values(z, "float4_e2m1fn"), np.stack([np.full(256, -1.5), np.arange(256) % 8 - 4]))


@pytest.mark.parametrize("dtype", PACKED)
def test_gemm_operands(target, dtype):
    sums = "float32" if "float" in dtype else "int32"

    @T.prim_func
    def kernel(A: T.Tensor((64, 192), dtype), B: T.Tensor((64, 192), dtype), C: T.Tensor((2, 64, 64), sums)):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), dtype), T.alloc_shared((64, 64), dtype)
            held = T.alloc_fragment((64, 64), dtype)
            c = T.alloc_fragment((64, 64), sums)
            T.clear(c)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[0, step * 64], a)
                T.copy(B[0, step * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[0, :, :])
            T.copy(A[0, 0], held)
            T.copy(B[0, 0], b)
            T.gemm(held, b, c, clear_accum=True)
            T.copy(c, C[1, :, :])

    a, b, c = packed(64, 192), packed(64, 192, seed=1), np.zeros((2, 64, 64), sums)
    run(target, kernel, a, b, c)
    left, right = values(a, dtype), values(b, dtype)
    same(c, np.stack([left @ right.T, left[:, :64] @ right[:, :64]]))


def test_whole_bytes_move_in_wide_plain_accesses():
    step = run_pass(converter(16, 256, "int4"), "pack-nibbles", "cuda:sm_90")
    assert_ir(step.before, "alloc tile: shared int4[2048]...")
    assert_ir(step.after, "alloc tile: shared uint8[2048]...")
    assert "shared_bytes=2048" in to_text(step.after)
    kernel = tl_core.compile(converter(16, 256, "int4"), target="cuda:sm_90")
    assert "atom" not in kernel.get_assembly()
    assert ".u8 " not in "".join(line for line in kernel.get_assembly().splitlines() if ".global" in line)
    assert "X is accessed 8 bytes at a time" in kernel.explain()


def test_a_pointer_into_a_tile_of_nibbles_is_refused():
    @T.prim_func
    def kernel(X: T.Tensor((64,), "int4")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((64,), "int4")
            T.copy(X, tile)
            T.call_extern("void", "decode", T.address_of(tile[0]))

    with pytest.raises(tl_core.CompileError, match=r"(?s)a pointer into tile.*uint8 tile"):
        tl_core.compile(kernel, target="cuda:sm_90")
