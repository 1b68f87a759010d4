"""Programs for the cases that the compiler was not tuned on. Like those in programs.py, TileLang compiles them too."""

import importlib
import sys
from pathlib import Path

from benchmarks.programs import T


def example_module(name):
    """examples/<name>.py, with its imports of tl_core turned to whichever system T belongs to."""
    sys.modules["tl_core"], sys.modules["tl_core.language"] = sys.modules[T.__name__.partition(".")[0]], T
    if (folder := str(Path(__file__).parent.parent / "examples")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)


def example(name, *args, **keywords):
    """At the example's realistic size, unless one is given."""
    record = example_module(name).EXAMPLE
    return record.program(*args, **keywords) if args else record.program(**record.realistic)


def gemm(m, n, k, dtype, out_dtype, transposed="", tile=(128, 256, 64), stages=3, threads=256):
    """`transposed` names the operands that are stored so: "x", "w" or both. An `m` of None is read at run time."""
    tm, tn, tk = tile
    m = m or T.dynamic("m")
    flip_x, flip_w = "x" in transposed, "w" in transposed
    x_shape, x_tile = ((k, m), (tk, tm)) if flip_x else ((m, k), (tm, tk))
    w_shape, w_tile = ((n, k), (tn, tk)) if flip_w else ((k, n), (tk, tn))
    staged = out_dtype in ("float16", "bfloat16")

    @T.prim_func
    def kernel(X: T.Tensor(x_shape, dtype), W: T.Tensor(w_shape, dtype), Y: T.Tensor((m, n), out_dtype)):
        with T.Kernel(T.ceildiv(n, tn), T.ceildiv(m, tm), threads=threads) as (col, row):
            x = T.alloc_shared(x_tile, dtype)
            w = T.alloc_shared(w_tile, dtype)
            acc = T.alloc_fragment((tm, tn), "float32" if staged else out_dtype)
            T.use_swizzle(panel_size=8)
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(k, tk), num_stages=stages):
                if flip_x:
                    T.copy(X[step * tk, row * tm], x)
                else:
                    T.copy(X[row * tm, step * tk], x)
                if flip_w:
                    T.copy(W[col * tn, step * tk], w)
                else:
                    T.copy(W[step * tk, col * tn], w)
                T.gemm(x, w, acc, transpose_A=flip_x, transpose_B=flip_w)
            if staged:
                y = T.alloc_shared((tm, tn), out_dtype)
                T.copy(acc, y)
                T.copy(y, Y[row * tm, col * tn])
            else:
                T.copy(acc, Y[row * tm, col * tn])

    return kernel


def gemv(n, k, dtype="bfloat16", tile=(8, 1024), threads=128):
    """Y = W @ X, for a vector X."""
    tn, tk = tile

    @T.prim_func
    def kernel(W: T.Tensor((n, k), dtype), X: T.Tensor((k,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, tn), threads=threads) as block:
            products = T.alloc_fragment((tn, tk), "float32")
            total = T.alloc_fragment((tn,), "float32")
            T.clear(products)
            for step in T.serial(T.ceildiv(k, tk)):
                for i, j in T.Parallel(tn, tk):
                    at = step * tk + j
                    products[i, j] += T.cast(W[block * tn + i, at], "float32") * T.cast(X[at], "float32")
            T.reduce_sum(products, total, dim=1)
            T.copy(total, Y[block * tn])

    return kernel
