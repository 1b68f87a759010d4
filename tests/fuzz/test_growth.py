"""A program ten times as long takes about ten times the time and memory to compile."""

import time
import tracemalloc

import pytest

from tests.fuzz.checking import load
from tl_core import targets
from tl_core.backend.printer import print_source
from tl_core.pipeline import lower, resolve_options

START = """
import tl_core.language as T

@T.prim_func
def program(X: T.Tensor((4096, 4096), "float16"), Y: T.Tensor((4096, 8192), "float32"), Z: T.Tensor((64,), "float32")):
    with T.Kernel(4, threads=128) as bx:
        tx = T.get_thread_binding()
        i0, q0 = tx, Z[tx % 64]
        f0 = T.alloc_fragment((64, 64), "float32")
        T.copy(X[bx * 64, 0], f0)
"""

PIECES = {
    "fragments": """
        f{n} = T.alloc_fragment((64, 64), "float32")
        r{n} = T.alloc_fragment((64,), "float32")
        T.reduce_max(f{p}, r{n}, dim=1)
        for i, j in T.Parallel(64, 64):
            f{n}[i, j] = f{p}[i, j] - r{n}[i]
    """,
    "shared": """
        s{n} = T.alloc_shared((64, 64), "float32")
        T.copy(X[bx * 64, {n} * 64], s{n})
        for i, j in T.Parallel(64, 64):
            f0[i, j] += s{n}[j, i]
    """,
    "stores": """
        T.copy(f0, Y[bx * 64, {n} * 64])
        Y[256 + bx, {n} * 128 + tx] = 1
    """,
    "convert": """
        f{n} = T.alloc_fragment((64, 64), "float32")
        for i, j in T.Parallel(64, 64):
            f{n}[i, j] = f{p}[j, i] + f{p}[i, j]
    """,
    "gemms": """
        a{n} = T.alloc_shared((64, 16), "float16")
        b{n} = T.alloc_shared((16, 64), "float16")
        for k in T.Pipelined(8, num_stages=2):
            T.copy(X[bx * 64, k * 16], a{n})
            T.copy(X[k * 16, {n} * 64], b{n})
            T.gemm(a{n}, b{n}, f0)
    """,
    "returns": """
        if Z[{n}] > 0:
            T.thread_return()
        for i, j in T.Parallel(64, 64):
            f0[i, j] += {n}
    """,
    "atomics": """
        for i, j in T.Parallel(64, 64):
            T.atomic_add(Z[j], f0[i, j] * {n})
    """,
    "indices": """
        i{n} = (i{p} * 3 + i{p} // 2) % 4096
        Y[i{n}, {n}] = X[tx, i{n}]
    """,
    "divisions": """
        q{n} = q{p} // 1.5 + q{p} % 7.0
        Y[bx * 128 + tx, {n}] = q{n}
    """,
    "scalars": """
        v{n} = X[tx, {n}] * 2
        if v{n} > 0:
            Y[bx * 128 + tx, {n}] = v{n}
    """,
}
"""What a program repeats. Piece number `n` may use the names of piece `p`, the one before it."""

USUAL, MOST_GROWTH = 5, 20


def compile_pieces(pieces, count):
    text = START + "".join(piece.format(n=n, p=n - 1) for n in range(1, count + 1) for piece in pieces)
    backend = targets.resolve("cuda:sm_90")
    lowered = lower(load(text)["program"], backend.target, verify_each=False)
    print_source(lowered.functions, backend.dialect, resolve_options())


def seconds(pieces, count):
    start = time.process_time()
    compile_pieces(pieces, count)
    return time.process_time() - start


def peak_bytes(pieces, count):
    tracemalloc.start()
    try:
        compile_pieces(pieces, count)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", PIECES)
def test_time_grows_linearly(kind):
    pieces = [PIECES[kind]]
    compile_pieces(pieces, 1)
    assert seconds(pieces, 10 * USUAL) < MOST_GROWTH * seconds(pieces, USUAL)


def test_memory_grows_linearly():
    pieces = [PIECES[kind] for kind in ("fragments", "shared", "stores")]
    compile_pieces(pieces, 1)
    assert peak_bytes(pieces, 20) < MOST_GROWTH * peak_bytes(pieces, 2)
