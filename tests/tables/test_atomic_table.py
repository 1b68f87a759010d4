"""Every atomic, dtype, form and memory order, in global and shared memory, by value on every target."""

import itertools

import numpy as np
import pytest

import tl_core.language as T
from tl_core.conformance.harness import integers, run, same

DTYPES = ["int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]
COMBINE = {"add": np.add, "max": np.maximum, "min": np.minimum, "or": np.bitwise_or}
ORDERS = ["relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst"]
WIDTH, LAYERS, THREADS = 256, 3, 32


# Each form applies X[row, layer] to dst[row]. With `keep`, it leaves the previous values in Old[row, layer].


@T.macro
def element(atomic, dst, row, X, Old, layer, order, keep):
    for i in T.Parallel(WIDTH):
        old = atomic(dst[row, i], X[row, layer, i], memory_order=order, return_prev=keep)
        if keep:
            Old[row, layer, i] = old


@T.macro
def reversed_element(atomic, dst, row, X, Old, layer, order, keep):
    for i in T.Parallel(WIDTH):
        old = atomic(dst[row, WIDTH - 1 - i], X[row, layer, WIDTH - 1 - i], memory_order=order, return_prev=keep)
        if keep:
            Old[row, layer, WIDTH - 1 - i] = old


def tile_in(allocate):
    @T.macro
    def tile(atomic, dst, row, X, Old, layer, order, keep):
        x = allocate((WIDTH,), X.dtype)
        T.copy(X[row, layer, :], x)
        old = atomic(dst[row, :], x, memory_order=order, return_prev=keep)
        if keep:
            T.copy(old, Old[row, layer, :])

    return tile


def vector_of(lanes):
    @T.macro
    def vector(atomic, dst, row, X, Old, layer, order, keep):
        add = getattr(T, f"atomic_addx{lanes}")
        for i in T.Parallel(WIDTH // lanes):
            old = add(dst[row, i * lanes], X[row, layer, i * lanes], return_prev=keep, memory_order=order)
            if keep:
                for lane in T.unroll(lanes):
                    Old[row, layer, i * lanes + lane] = old[lane]

    return vector


FORMS = {
    "element": element,
    "reversed": reversed_element,
    "fragment": tile_in(T.alloc_fragment),
    "shared tile": tile_in(T.alloc_shared),
}
ADD_FORMS = {**FORMS, "x2": vector_of(2), "x4": vector_of(4)}


def rows_for(dtype, shared):
    """Every op and form comes relaxed with no result, and again with an order that rotates from row to row."""
    orders = itertools.islice(itertools.cycle(ORDERS), DTYPES.index(dtype) + 3 * shared, None)
    rows = []
    for op in [name for name in COMBINE if name != "or" or "int" in dtype]:
        for form in ADD_FORMS if op == "add" else FORMS:
            rows += [(op, form, "relaxed", False), (op, form, next(orders), True)]
        rows.append((op, "element", next(orders), False))
    return rows


def table(rows, dtype, shared):
    def each_row(dst, X, Old, layer):
        for row, (op, form, order, keep) in enumerate(rows):
            ADD_FORMS[form](getattr(T, f"atomic_{op}"), dst, row, X, Old, layer, order, keep)

    layers, cells = T.Tensor((len(rows), LAYERS, WIDTH), dtype), T.Tensor((len(rows), WIDTH), dtype)

    @T.prim_func
    def program(X: layers, Out: cells, Old: layers):
        with T.Kernel(1 if shared else LAYERS, threads=THREADS) as block:
            if shared:
                tile = T.alloc_shared((len(rows), WIDTH), dtype)
                T.copy(Out, tile)
                for layer in T.serial(LAYERS):
                    each_row(tile, X, Old, layer)
                T.copy(tile, Out)
            else:
                each_row(Out, X, Old, block)

    return program


@pytest.mark.parametrize("shared", [False, True], ids=["global", "shared"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_updates(target, dtype, shared):
    every_row = rows_for(dtype, shared)
    size = 14 if shared and "64" in dtype else len(every_row)  # what fits in the smallest shared memory
    for rows in (every_row[first : first + size] for first in range(0, len(every_row), size)):
        x, start = integers((len(rows), LAYERS, WIDTH), dtype), integers((len(rows), WIDTH), dtype, seed=1)
        out, old = start.copy(), np.zeros_like(x)
        run(target, table(rows, dtype, shared), x, out, old)
        for row, case in enumerate(rows):
            combine = COMBINE[case[0]]
            assert np.array_equal(out[row], combine.reduce([start[row], *x[row]], dtype=dtype)), case
            if case[-1]:  # in whatever order they came, each update began where another had ended
                began, ended = np.r_[old[row], out[None, row]], np.r_[combine(old[row], x[row]), start[None, row]]
                assert np.array_equal(*(np.sort(part.astype(np.float64), axis=0) for part in (began, ended))), case


@pytest.mark.parametrize("dtype", DTYPES)
def test_loads_stores_and_small_regions(target, dtype):
    orders = [("relaxed", "relaxed"), ("release", "consume"), ("release", "acquire"), ("seq_cst", "seq_cst")]

    @T.macro
    def relay(X, Through, Out, tile, row, stores, loads):
        for i in T.Parallel(64):
            T.atomic_store(tile[row, i], X[row, i], memory_order=stores)
        for i in T.Parallel(64):
            T.atomic_store(Through[row, i], T.atomic_load(tile[row, 63 - i], memory_order=loads), memory_order=stores)
        for i in T.Parallel(64):
            Out[row, i] = T.atomic_load(Through[row, 63 - i], memory_order=loads)

    def relays(*buffers):
        for row, pair in enumerate(orders):
            relay(*buffers, row, *pair)

    rows = T.Tensor((4, 64), dtype)

    @T.prim_func
    def program(X: rows, Through: rows, Out: rows, Ends: T.Tensor((2, 21), dtype)):
        with T.Kernel(1, threads=THREADS):
            relays(X, Through, Out, T.alloc_shared((4, 64), dtype))
            T.atomic_add(Ends[0, 3:4], X[0, 5:6])
            T.atomic_max(Ends[1, 1:33], 3)

    x, ends = integers((4, 64), dtype, 1, 100), np.ones((3, 21), dtype)
    through, out = np.zeros_like(x), np.zeros_like(x)
    run(target, program, x, through, out, ends[:2])
    same(np.array([through[:, ::-1], out]), x)
    same(ends, [np.where(np.arange(21) == 3, 1 + x[0, 5], 1), [1] + [3] * 20, [1] * 21])
