"""The CUDA models against a GPU: the same kernels give the same bits on both."""

import itertools

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers


def product(dtype, tile, transpose_a=False, transpose_b=True, a_in_registers=False, threads=128):
    """Ragged along every axis. Other values lie right behind the result's rows."""
    tm, tn, tk = tile
    m, n, k = tm + 16, 2 * tn - 8, 2 * tk + 16
    sums = "int32" if "int" in dtype else "float64" if dtype == "float64" else "float32"
    out = "float16" if "16" in dtype else sums

    def oriented(rows, columns, flipped):
        return (columns, rows) if flipped else (rows, columns)

    @T.prim_func
    def kernel(
        A: T.Tensor(oriented(m, k, transpose_a), dtype),
        B: T.Tensor(oriented(k, n, transpose_b), dtype),
        C: T.StridedTensor((m, n), (n + 8, 1), out),
    ):
        with T.Kernel(2, 2, threads=threads) as (col, row):
            a = T.alloc_shared(oriented(tm, tk, transpose_a), dtype)
            b = T.alloc_shared(oriented(tk, tn, transpose_b), dtype)
            held = T.alloc_fragment(oriented(tm, tk, transpose_a), dtype)
            c = T.alloc_fragment((tm, tn), sums)
            staged = T.alloc_shared((tm, tn), out)
            T.clear(c)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[oriented(row * tm, step * tk, transpose_a)], a)
                T.copy(B[oriented(step * tk, col * tn, transpose_b)], b)
                if a_in_registers:
                    T.copy(a, held)
                T.gemm(held if a_in_registers else a, b, c, transpose_A=transpose_a, transpose_B=transpose_b)
            T.copy(c, staged)
            T.copy(staged, C[row * tm, col * tn])

    a, b = integers(oriented(m, k, transpose_a), dtype), integers(oriented(k, n, transpose_b), dtype, seed=1)
    return kernel, [a, b, np.full((m, n + 8), 7, out)[:, :n]]


def conversions():
    """Ties, subnormals, overflows and NaN, through every narrow float and its arithmetic."""
    n = 1 << 14

    @T.prim_func
    def kernel(X: T.Tensor((2, n), "float32"), Y: T.Tensor((12, n), "float32")):
        with T.Kernel(n // 1024, threads=128) as block:
            for j in T.Parallel(1024):
                i = block * 1024 + j
                Y[0, i] = T.cast(X[0, i], "float8_e4m3fn")
                Y[1, i] = T.cast(X[0, i], "float8_e5m2")
                Y[2, i] = T.float16(X[0, i])
                Y[3, i] = T.bfloat16(X[0, i])
                Y[4, i] = T.float16(X[0, i]) + T.float16(X[1, i])
                Y[5, i] = T.float16(X[0, i]) * T.float16(X[1, i])
                Y[6, i] = T.max(T.float16(X[0, i]), T.float16(X[1, i]))
                Y[7, i] = T.min(T.float16(X[0, i]), T.float16(X[1, i]))
                Y[8, i] = T.bfloat16(X[0, i]) - T.bfloat16(X[1, i])
                Y[9, i] = T.bfloat16(X[0, i]) * T.bfloat16(X[1, i])
                Y[10, i] = T.max(T.bfloat16(X[0, i]), T.bfloat16(X[1, i]))
                Y[11, i] = T.min(T.bfloat16(X[0, i]), T.bfloat16(X[1, i]))

    random = np.random.default_rng(0)
    x = np.ldexp(random.integers(-4096, 4096, (2, n)), random.integers(-38, 8, (2, n))).astype(np.float32)
    x[:, :36] = np.transpose(list(itertools.product([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40], repeat=2)))
    return kernel, [x, np.zeros((12, n), np.float32)]


def shuffles_and_atomics():
    @T.prim_func
    def kernel(
        X: T.Tensor((64, 64), "float32"),
        Lanes: T.Tensor((4, 128), "int32"),
        Sums: T.Tensor((60, 56), "float32"),
        Halves: T.Tensor((64,), "float16"),
        Peaks: T.Tensor((64,), "bfloat16"),
    ):
        with T.Kernel(3, threads=128):
            x = T.alloc_shared((64, 64), "float32")
            t = T.get_thread_binding()
            Lanes[0, t] = T.shfl_xor(t, 5)
            Lanes[1, t] = T.shfl_down(t, 3)
            Lanes[2, t] = T.shfl_up(t, 7)
            Lanes[3, t] = T.shfl_sync(t, t * 3 % 32)
            T.copy(X, x)
            T.atomic_add(Sums[0, 0], x, use_tma=True)
            for i, j in T.Parallel(64, 64):
                T.atomic_add(Halves[j], X[i, j])
                T.atomic_max(Peaks[j], X[i, j] * j)

    outputs = [((4, 128), "int32"), ((60, 56), "float32"), (64, "float16"), (64, "bfloat16")]
    return kernel, [integers((64, 64), "float32"), *(np.ones(*output) for output in outputs)]


CASES = {
    "128-byte swizzle": lambda: product("float16", (128, 256, 64), threads=256),
    "64-byte swizzle": lambda: product("bfloat16", (64, 40, 32)),
    "32-byte swizzle": lambda: product("float16", (64, 8, 16)),
    "transposed, 128 bytes": lambda: product("bfloat16", (128, 128, 32), transpose_a=True, transpose_b=False),
    "transposed, 64 bytes": lambda: product("float16", (64, 96, 32), transpose_b=False),
    "transposed, 32 bytes": lambda: product("float16", (64, 48, 32), transpose_b=False),
    "A in registers": lambda: product("float16", (64, 64, 64), transpose_b=False, a_in_registers=True),
    "tf32": lambda: product("float32", (64, 64, 32)),
    "int8": lambda: product("int8", (64, 64, 64), a_in_registers=True),
    "float8": lambda: product("float8_e4m3fn", (64, 64, 128)),
    "float64": lambda: product("float64", (32, 32, 16)),
    "conversions": conversions,
    "shuffles and atomics": shuffles_and_atomics,
}
ON_SM_80 = ["64-byte swizzle", "transposed, 128 bytes", "tf32", "int8"]


def bits_on(target, case):
    """Of all the memory behind each argument. Which NaN an operation gives is left open."""
    program, arrays = CASES[case]()
    tl_core.testing.run(tl_core.compile(program, target=target, pass_configs={"tl.allow_tf32": True}), *arrays)
    owners = [(array if array.base is None else array.base).astype(np.float64) for array in arrays]
    return [np.where(np.isnan(owner), np.nan, owner).view(np.uint64) for owner in owners]


@pytest.mark.parametrize("judge", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("architecture", "case"), [*(("sm_90", case) for case in CASES), *(("sm_80", case) for case in ON_SM_80)]
)
def test_the_models_give_the_same_bits(judge, architecture, case):
    expected = bits_on(f"cuda:{architecture}" if judge == "cuda" else "cpu", case)
    for got, wanted in zip(bits_on(f"sim:{architecture}", case), expected):
        if judge == "cpu":  # it leaves open which zero is the larger
            got, wanted = got.view(np.float64), wanted.view(np.float64)
        np.testing.assert_array_equal(got, wanted)
