"""Small programs, each of which gives some passes work to do."""

import tl_core.language as T
from benchmarks import programs


def gemm(m=256, n=256, k=512):
    return programs.gemm(m, n, k, "float16", tile=(128, 128, 64), stages=3, threads=256)


def attention(causal=True):
    return programs.attention(1, 2, 512, 64, causal, tile=(128, 64))


def doubling(n, dtype="float32"):
    @T.prim_func
    def kernel(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, 1024), threads=128) as block:
            for i in T.Parallel(1024):
                at = block * 1024 + i
                Y[at] = X[at] * T.cast(2, dtype)

    return kernel


def reversal(n=1024):
    """Through two shared tiles, of which the first is dead before the second is written."""

    @T.prim_func
    def kernel(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=128):
            first, second = T.alloc_shared((n,), "float32"), T.alloc_shared((n,), "float32")
            held = T.alloc_fragment((n,), "float32")
            T.copy(X, first)
            for i in T.Parallel(n):
                held[i] = first[n - 1 - i]
            T.copy(held, second)
            for i in T.Parallel(n):
                Y[i] = second[(i + 1) % n]

    return kernel
