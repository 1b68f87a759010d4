"""Memory-bound programs as people first write them, with no thought for vectors or block sizes."""

from benchmarks.programs import T

HALF = "bfloat16"


def relu(n, threads=256):
    @T.prim_func
    def kernel(X: T.Tensor((n,), HALF), Y: T.Tensor((n,), HALF)):
        with T.Kernel(T.ceildiv(n, threads), threads=threads) as block:
            for i in T.Parallel(threads):
                Y[block * threads + i] = T.max(X[block * threads + i], 0)

    return kernel


def relu_by_thread(n, threads=128, each=8):
    @T.prim_func
    def kernel(X: T.Tensor((n,), HALF), Y: T.Tensor((n,), HALF)):
        with T.Kernel(T.ceildiv(n, threads * each), threads=threads) as block:
            first = (block * threads + T.get_thread_binding()) * each
            for i in T.serial(each):
                Y[first + i] = T.max(X[first + i], 0)

    return kernel


def rope(rows, dim, tile=32):
    """Turns each pair of neighbours by an angle of its own."""

    @T.prim_func
    def kernel(
        X: T.Tensor((rows, dim), HALF), Turns: T.Tensor((2, dim // 2), "float32"), Y: T.Tensor((rows, dim), HALF)
    ):
        with T.Kernel(T.ceildiv(rows, tile), threads=128) as block:
            for i, j in T.Parallel(tile, dim // 2):
                a = T.cast(X[block * tile + i, 2 * j], "float32")
                b = T.cast(X[block * tile + i, 2 * j + 1], "float32")
                Y[block * tile + i, 2 * j] = a * Turns[0, j] - b * Turns[1, j]
                Y[block * tile + i, 2 * j + 1] = b * Turns[0, j] + a * Turns[1, j]

    return kernel


def max_pool(m, n, tile=(16, 128)):
    @T.prim_func
    def kernel(X: T.Tensor((2 * m, 2 * n), HALF), Y: T.Tensor((m, n), HALF)):
        with T.Kernel(T.ceildiv(n, tile[1]), T.ceildiv(m, tile[0]), threads=128) as (col, row):
            for i, j in T.Parallel(*tile):
                y = row * tile[0] + i
                x = col * tile[1] + j
                upper = T.max(X[2 * y, 2 * x], X[2 * y, 2 * x + 1])
                Y[y, x] = T.max(upper, T.max(X[2 * y + 1, 2 * x], X[2 * y + 1, 2 * x + 1]))

    return kernel


def transpose_in_registers(m, n, tile=64):
    @T.prim_func
    def kernel(X: T.Tensor((m, n), HALF), Y: T.Tensor((n, m), HALF)):
        with T.Kernel(T.ceildiv(n, tile), T.ceildiv(m, tile), threads=128) as (col, row):
            x = T.alloc_fragment((tile, tile), HALF)
            T.copy(X[row * tile, col * tile], x)
            for i, j in T.Parallel(tile, tile):
                Y[col * tile + j, row * tile + i] = x[i, j]

    return kernel
