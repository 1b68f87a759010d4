"""Steps of `T.Parallel` that meet at one element: a reduction, a harmless repeat, or an error."""

import re

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.testing import run

M, N = 16, 48
X = np.random.default_rng(0).integers(-9, 10, (M, N)).astype("int32")
COLUMN, ROW = np.arange(N), np.arange(M)[:, None]


def around(steps, dtype="float32", scope="fragment"):
    """A program that fills a tile of N elements with 3, and calls each macro on its own such tile in one loop."""

    @T.prim_func
    def program(X: T.Tensor((M, N), "int32"), Y: T.Tensor((len(steps), N), dtype)):
        with T.Kernel(1, threads=64):
            for number, step in enumerate(steps):
                tile = T.alloc_buffer((N,), dtype, scope="local.fragment" if scope == "fragment" else scope)
                T.fill(tile, 3)
                for i, j in T.Parallel(M, N):
                    step(tile, X, i, j)
                T.copy(tile, Y[number, :])

    return program


def folded(ufunc, index, values, where=True):
    tile = np.full(N, 3, "int64")
    index, values, where = np.broadcast_arrays(index, values, where)
    ufunc.at(tile, index[where], values[where])
    return tile


@T.macro
def by_row(t, X, i, j):
    t[i] += X[i, j]


@T.macro
def subtracted(t, X, i, j):
    t[j] -= X[i, j]


@T.macro
def in_the_middle(t, X, i, j):
    t[j] = X[i, j] + t[j] - 2 * X[i, j] + 1


@T.macro
def greatest(t, X, i, j):
    t[i + 5] = T.max(X[i, j], t[i + 5])


@T.macro
def least(t, X, i, j):
    t[7] = min(t[7], X[i, j], 1)


@T.macro
def grouped(t, X, i, j):
    t[j // 4] += X[i, j]


@T.macro
def diagonals(t, X, i, j):
    t[(i + j) % N] += X[i, j]


@T.macro
def histogram(t, X, i, j):
    t[X[i, j] + 9] += 1


@T.macro
def chosen(t, X, i, j):
    t[i] = t[i] + X[i, j] if X[i, j] > 0 else t[i]


@T.macro
def under_conditions(t, X, i, j):
    if X[i, j] > 0:
        t[i] += X[i, j]
    elif j < 20:
        t[i] -= 1


@T.macro
def through_names(t, X, i, j):
    row = i + 1
    old = t[row]
    more = old + X[i, j]
    if j % 2 == 0:
        t[i + 1] = more + 1
    else:
        t[row] = old - 1


@T.macro
def in_a_serial_loop(t, X, i, j):
    for k in T.serial(3):
        t[k * M + i] += X[i, j] * k


@T.macro
def compared(t, X, i, j):
    x = T.cast(X[i, j], t.dtype)
    if x > t[j]:
        t[j] = x


@T.macro
def two_ops(t, X, i, j):
    t[i] += X[i, j]
    t[M + i] = T.max(t[M + i], X[i, j])
    t[2 * M + i] = i


REDUCTIONS = {
    by_row: folded(np.add, ROW, X),
    subtracted: folded(np.add, COLUMN, -X),
    in_the_middle: folded(np.add, COLUMN, 1 - X),
    greatest: folded(np.maximum, ROW + 5, X),
    least: folded(np.minimum, 7, np.minimum(X, 1)),
    grouped: folded(np.add, COLUMN // 4, X),
    diagonals: folded(np.add, (ROW + COLUMN) % N, X),
    histogram: folded(np.add, X + 9, 1),
    chosen: folded(np.add, ROW, X, X > 0),
    under_conditions: folded(np.add, ROW, np.where(X > 0, X, -1), (X > 0) | (COLUMN < 20)),
    through_names: folded(np.add, ROW + 1, np.where(COLUMN % 2, -1, X + 1)),
    in_a_serial_loop: folded(np.add, np.arange(3)[:, None, None] * M + ROW, X * np.arange(3)[:, None, None]),
    compared: folded(np.maximum, COLUMN, X),
    two_ops: np.concatenate([3 + X.sum(1), np.maximum(3, X.max(1)), np.arange(M)]),
}


def test_updates_of_one_element_all_count(target):
    dtype = {"sim:sm_80": "float16", "sim:gfx90a": "int16", "sim:gfx942": "int32"}.get(target, "float32")
    found = run(tl_core.compile(around([*REDUCTIONS], dtype), out_idx=-1, target=target), X)
    for (step, expected), row in zip(REDUCTIONS.items(), found):
        assert row.tolist() == expected.tolist(), step.__name__


def test_a_sum_over_rounds_of_run_time_size_at_a_run_time_offset(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((M, n), "float16"), rounds: T.int32, Y: T.Tensor((2, 2 * M), "float16")):
        with T.Kernel(2, threads=64) as block:
            total = T.alloc_fragment((2 * M,), "float16")
            T.clear(total)
            for _ in T.serial(rounds):
                for i, j in T.Parallel(M, n):
                    total[block * M + i] = T.fma(X[i, j], X[i, j], total[block * M + i])
            T.copy(total, Y[block, :])

    # One by one in float16, the sum would stop at 2048.
    found = run(tl_core.compile(program, out_idx=-1, target=target), np.ones((M, 1500), "float16"), 2)
    assert (found == 3000 * np.repeat(np.eye(2), M, axis=1)).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_it_takes_no_more_than_reduce_sum(axis):
    def source(by_steps):
        @T.prim_func
        def program(X: T.Tensor((128, 128), "float32"), Y: T.Tensor((128,), "float32")):
            with T.Kernel(1, threads=128):
                x, total = T.alloc_fragment((128, 128), "float32"), T.alloc_fragment((128,), "float32")
                T.copy(X, x)
                T.clear(total)
                if by_steps:
                    for i, j in T.Parallel(128, 128):
                        total[(j, i)[axis]] += x[i, j]
                else:
                    T.reduce_sum(x, total, dim=axis, clear=False)
                T.copy(total, Y)

        return re.sub(r"//.*", "", tl_core.compile(program, target="cuda:sm_90").get_kernel_source())

    assert source(True) == source(False)


@T.macro
def last_wins(t, X, i, j):
    t[i] = X[i, j]


@T.macro
def product(t, X, i, j):
    t[i] *= X[i, j]


@T.macro
def doubled(t, X, i, j):
    t[i] = t[i] * 2


@T.macro
def taken_from(t, X, i, j):
    t[i] = X[i, j] - t[i]


@T.macro
def scaled_sum(t, X, i, j):
    t[i] = T.max(t[i] + 1, X[i, j])


@T.macro
def from_a_neighbour(t, X, i, j):
    if i == 0 and j > 0:
        t[j] = t[j - 1] + 1


@T.macro
def read_too(t, X, i, j):
    t[i] += X[i, j]
    X[i, j] = t[i]


@T.macro
def old_value_kept(t, X, i, j):
    old = t[i]
    t[i] = old + 1
    X[i, j] = old


@T.macro
def started_again(t, X, i, j):
    t[i] = 0
    t[i] += X[i, j]


@T.macro
def stale(t, X, i, j):
    old = t[i]
    for k in T.serial(2):
        t[i] = old + X[i, j] + k


@pytest.mark.parametrize(
    "step",
    [
        last_wins,
        product,
        doubled,
        taken_from,
        scaled_sum,
        from_a_neighbour,
        read_too,
        old_value_kept,
        started_again,
        stale,
    ],
    ids=lambda step: step.__name__,
)
def test_a_provable_conflict_is_refused(step):
    with pytest.raises(tl_core.CompileError, match=r"of T.Parallel .* tile") as caught:
        around([step])
    assert 0 < caught.value.line - step.function.__code__.co_firstlineno < 5


def test_shared_memory_takes_no_plain_updates():
    with pytest.raises(tl_core.CompileError, match="use a fragment or an atomic"):
        around([by_row], scope="shared")


@T.macro
def one_value(t, X, i, j):
    t[j // 8] = X[0, j // 8] * 2


@T.macro
def one_writer(t, X, i, j):
    if j == 2 * i:
        t[i] = t[i] * X[i, j]


@T.macro
def one_flag(t, X, i, j):
    if X[i, j] > 8:
        t[0] = 1


@T.macro
def halves(t, X, i, j):
    if i == 0 and j < N // 2:
        t[j] = t[j] - t[j + N // 2] + 1


@T.macro
def one_group(t, X, i, j):
    t[i] = X[i, (T.get_block_binding() * 64 + j) // 64]


@T.macro
def own_store(t, X, i, j):
    t[i] = X[i, 1]
    t[M + i] = t[i] + 1


@pytest.mark.parametrize("scope", ["fragment", "shared"])
def test_steps_that_agree_are_no_conflict(target, scope):
    expected = np.full((6, N), 3)
    expected[0, :6], expected[1, :M] = 2 * X[0, :6], 3 * X[np.arange(M), 2 * np.arange(M)]
    expected[2, 0], expected[3, : N // 2], expected[4, :M] = 1, 1, X[:, 0]
    expected[5, : 2 * M] = [*X[:, 1], *X[:, 1] + 1]
    program = around([one_value, one_writer, one_flag, halves, one_group, own_store], "int32", scope)
    assert run(tl_core.compile(program, out_idx=-1, target=target), X).tolist() == expected.tolist()


@pytest.mark.parametrize("scope", ["local.fragment", "shared"])
@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize("target", ["cpu", "sim:sm_90"])
def test_a_conflict_that_the_data_decides_is_an_error_when_it_happens(target, scope, reads):
    @T.prim_func
    def program(Places: T.Tensor((64,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_buffer((128,), "int32", scope=scope)
            T.clear(tile)
            for i in T.Parallel(64):
                if reads:
                    tile[i] = tile[Places[i] + 64] + i
                else:
                    tile[Places[i]] = i
            T.copy(tile, Y)

    kernel, places = tl_core.compile(program, out_idx=-1, target=target), np.arange(64, dtype="int32")
    assert run(kernel, places).tolist() == [*range(64), *[0] * 64]
    places[3] = -4 if reads else 60
    with pytest.raises(tl_core.DeviceError, match=r"of T.Parallel|race"):
        run(kernel, places)
