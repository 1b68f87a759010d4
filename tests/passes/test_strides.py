"""Sizes and strides that arrive at run time, the variants that serve them, and 64-bit indices."""

import mmap

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from benchmarks import programs
from tl_core.conformance.harness import integers, run, same
from tl_core.ir.text import to_text
from tl_core.testing.passes import run_pass


def test_each_class_of_view_gets_a_right_variant(target):
    kernel, whole = (
        tl_core.compile(programs.scale_view("float32", (4, 64)), target=target),
        integers((9, 144), "float32"),
    )
    views = [whole[:, :136], whole[1:, 1:], whole.T, whole[::-1, ::-3], np.broadcast_to(whole[0], (5, 144))]
    for view in [*views, whole[2:3, :8], whole[:, 5:6], whole[:0]]:
        y = np.full(view.shape, 99, "float32")
        tl_core.testing.run(kernel, view, y)
        same(y, view * 2)


def test_only_the_irregular_tensor_loses_its_vectors():
    kernel, whole = tl_core.compile(programs.scale_view("float32"), target="sim:sm_90"), integers((8, 144), "float32")
    y = np.zeros((8, 64), "float32")
    usual, strided = kernel.explain(whole[:, :64], y), kernel.explain(whole[:, :128:2], y)
    assert "X is accessed 16 bytes" in usual
    assert "X is accessed 4 bytes" in strided and "Y is accessed 16 bytes" in strided


def test_symbols_of_both_widths_mix_in_shapes_strides_and_indices(target):
    m, n, pitch = T.dynamic("m", "int64"), T.dynamic("n"), T.dynamic("pitch")

    @T.prim_func
    def kernel(
        X: T.StridedTensor((m, n + 2), (pitch, 1), "int32"), Rows: T.Tensor((m,), "int64"), Y: T.Tensor((m, n), "int32")
    ):
        with T.Kernel(m, threads=32) as row:
            for j in T.Parallel(n):
                Y[row, j] = X[Rows[row], j] + X[row, j + 2] * (m + n)

    x, y, rows = integers((5, 80), "int32")[:, :70], np.zeros((5, 68), "int32"), np.array([4, 0, 2**32 + 1, -1, 3])
    run(target, kernel, x, rows, y)
    same(y, np.where(np.isin(rows, range(5))[:, None], x[rows % 5, :68], 0) + x[:, 2:] * 73)


def test_overlapping_tensors_see_each_others_stores(target):
    @T.prim_func
    def kernel(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=1):
            for i in T.vectorized(64):
                Y[i] = X[i] + 1

    memory = np.zeros(68, "int32")
    run(target, kernel, memory[:64], memory[4:])
    same(memory, np.arange(68) // 4)


@pytest.mark.parametrize(("n", "wide"), [(2**30, False), (2**31 + 1024, True)])
def test_indices_are_wide_only_when_they_must_be(n, wide):
    assert ("int64" in to_text(run_pass(programs.add(n), "finish", "cuda:sm_90").after)) == wide


def untouched(*shape):
    """Zeros that take memory only where they are written."""
    pages = mmap.mmap(-1, int(np.prod(shape)), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return np.frombuffer(pages, "int8").reshape(shape)


def last_columns(m, n):
    @T.prim_func
    def kernel(X: T.Tensor((m, n), "int8"), Y: T.Tensor((m, 64), "int8")):
        with T.Kernel(m, threads=32) as row:
            tile = T.alloc_shared((64,), "int8")
            T.copy(X[row, n - 64 : n], tile)
            T.copy(tile, Y[row, :])

    return kernel


@pytest.mark.parametrize("static", [True, False], ids=["static", "run-time"])
def test_offsets_past_two_to_the_31(target, static):
    m, n = 5, 2**29 + 16
    x, y = untouched(m, n), np.zeros((m, 64), "int8")
    x[:, -64:] = integers((m, 64), "int8", 1, 100)
    run(target, last_columns(m, n) if static else last_columns(T.dynamic("m"), T.dynamic("n")), x, y)
    same(y, x[:, -64:])


@pytest.mark.parametrize("shift", [-5000, -3, 0, 3, 5000])
@pytest.mark.parametrize("adds", [False, True])
def test_a_long_copy_between_overlapping_tensors_reads_first(target, shift, adds):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(X: T.Tensor((n,), "int32"), Y: T.Tensor((1, n), "int32")):
        with T.Kernel(1, threads=256):
            if adds:
                T.atomic_add(Y[0, 0:n], X[0:n])
            else:
                T.copy(X[0:n], Y[0, 0:n])

    memory = np.arange(20000, dtype="int32")
    source, destination = slice(5000, 14000), slice(5000 + shift, 14000 + shift)
    expected = memory.copy()
    expected[destination] = memory[source] + adds * memory[destination]
    run(target, kernel, memory[source], memory[None, destination])
    same(memory, expected)


def long_copy(dtype="int32"):
    m, n = T.dynamic("m"), T.dynamic("n")

    def matrix(name, dtype):
        return T.StridedTensor((m, n), (T.dynamic(f"{name}_row"), T.dynamic(f"{name}_column")), dtype)

    @T.prim_func
    def kernel(X: matrix("x", "int32"), Y: matrix("y", dtype)):
        with T.Kernel(1, threads=256):
            T.copy(X[0:m, 0:n], Y[0:m, 0:n])

    return kernel


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        (np.s_[:3, :9000], np.s_[1:, 5:9005]),
        (np.s_[:0:-1, 9000:0:-1], np.s_[2::-1, 9005:5:-1]),
        (np.s_[2::-1, 9005:5:-1], np.s_[:0:-1, 9000:0:-1]),
        (np.s_[:1, :4000], np.s_[:1, 7999::-2]),
    ],
)
def test_a_long_copy_between_overlapping_views_reads_first(target, source, destination):
    memory = np.arange(40000, dtype="int32").reshape(4, -1)
    expected = memory.copy()
    expected[destination] = memory[source]
    run(target, long_copy(), memory[source], memory[destination])
    same(memory, expected)


@pytest.mark.parametrize(
    ("dtype", "destination"),
    [("int32", np.s_[:, :18000:2]), ("int32", np.s_[:, 9000:0:-1]), ("int64", np.s_[:, :9000])],
)
def test_a_long_copy_that_no_order_makes_right_is_stopped(dtype, destination):
    memory = np.zeros((1, 20000), "int32")
    with pytest.raises(tl_core.DeviceError, match="from X to Y, which share memory in different arrangements"):
        run("sim:sm_90", long_copy(dtype), memory[:, :9000], memory.view(dtype)[destination])


def test_a_long_copy_may_change_arrangement_where_only_other_parts_overlap(target):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(X: T.Tensor((20000,), "int32"), Y: T.Tensor((40000,), "int16"), Length: T.Tensor((n,), "int8")):
        with T.Kernel(1, threads=256):
            T.copy(X[0:n], Y[2 * n : 3 * n])

    memory = np.arange(20000, dtype="int32")
    expected = memory.copy()
    expected.view("int16")[18000:27000] = memory[:9000]
    run(target, kernel, memory, memory.view("int16"), np.zeros(9000, "int8"))
    same(memory, expected)


def test_a_hash_wraps_when_indices_are_wide(target):
    @T.prim_func
    def kernel(Keys: T.Tensor((64,), "int32"), Y: T.Tensor((3, 64), "int32"), _: T.StridedTensor((2**31 - 1,), (0,))):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                key = Keys[i]
                mixed = key * 31337 + i
                Y[0, i] = Keys[mixed % 61]
                Y[1, i] = Keys[i * 1103515245 % 61]
                Y[2, i] = Keys[Keys[i] * 40503 // 2**26 + 32]

    keys, y = np.arange(64, dtype="int32") * 9999991, np.zeros((3, 64), "int32")
    i = np.arange(64, dtype="int32")
    run(target, kernel, keys, y, np.lib.stride_tricks.as_strided(np.zeros(1, "float32"), (2**31 - 1,), (0,)))
    same(y, keys[[(keys * 31337 + i) % 61, i * 1103515245 % 61, keys * 40503 // 2**26 + 32]])


def test_loops_and_conversions_count_all_the_elements_of_a_huge_tensor(target):
    (m, n), chunk = T.dynamic("m, n"), 2**28

    @T.prim_func
    def kernel(X: T.Tensor((m, n), "int8"), Counts: T.Tensor((6,), "int64")):
        with T.Kernel(1, threads=1):
            total = m * n
            for k in T.serial(T.ceildiv(m * n, chunk)):
                Counts[0] += X[k * chunk // n, k * chunk % n]
            for start in T.serial(0, total, chunk):
                Counts[1] += X[start // n, start % n]
            for _ in T.Pipelined(T.min(tl_core.cdiv(total, chunk), 100), num_stages=2):
                Counts[2] += 1
            for k in T.serial(tl_core.cdiv(total, chunk)):
                Counts[3] += X[k * (chunk + 1) // n, 0]  # a hash, which wraps to rows that are not there
            Counts[4] = m * n // chunk
            Counts[5] = T.float32(m * n) / chunk

    x, counts = untouched(5 * 2**13, 2**16), np.zeros(6, "int64")
    x.reshape(-1)[::chunk] = 1
    run(target, kernel, x, counts)
    same(counts, [10, 10, 10, 8, 10, 10])
