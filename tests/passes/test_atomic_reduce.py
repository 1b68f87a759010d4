"""Fewer atomics: the same values, and an `explain()` that says what applied or why not."""

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from benchmarks import programs
from tl_core.conformance.harness import integers, run, same

FOLDS = {"add": np.add, "max": np.maximum, "min": np.minimum, "or": np.bitwise_or}


def explained(program, target="cuda:sm_90"):
    return tl_core.compile(program, target=target).explain()


def test_updates_that_share_an_address(target):
    @T.prim_func
    def kernel(
        X: T.Tensor((70, 48), "int32"),
        Columns: T.Tensor((41,), "float32"),
        Rows: T.Tensor((70,), "float16"),
        Least: T.Tensor((1,), "int64"),
        Bits: T.Tensor((48,), "int32"),
        Never: T.Tensor((1,), "float32"),
    ):
        with T.Kernel(3, threads=128) as block:
            for i, j in T.Parallel(32, 48):
                x = X[block * 32 + i, j]
                T.atomic_add(Columns[j], x)
                T.atomic_max(Rows[block * 32 + i], x)
                T.atomic_min(Least[0], x)
                if x > 95:
                    T.atomic_or(Bits[j], x)
                if x > 1000:
                    T.atomic_max(Never[0], x)

    x = integers((70, 48), "int32", -100, 100)
    columns, rows, bits = np.ones(41, "float32"), np.full(70, 97, "float16"), np.full(48, 256, "int32")
    least, never = np.zeros(1, "int64"), np.full(1, -5, "float32")
    run(target, kernel, x, columns, rows, least, bits, never)
    same(columns, x.sum(0)[:41] + 1)
    same(rows, np.maximum(x.max(1), 97))
    same(least, x.min())
    same(bits, np.bitwise_or.reduce(np.where(x > 95, x, 0)) | 256)
    same(never, -5)
    assert explained(kernel).count("combined in registers and across the block") == 5


def test_a_small_destination_is_gathered_at_any_skew(target):
    @T.prim_func
    def kernel(
        Index: T.Tensor((4000,), "int32"),
        X: T.Tensor((4000,), "float32"),
        Count: T.Tensor((50,), "int32"),
        Peak: T.Tensor((50, 2), "float32"),
    ):
        with T.Kernel(2, threads=128) as block:
            for i in T.Parallel(2000):
                at = block * 2000 + i
                T.atomic_add(Count[Index[at]], 1)
                T.atomic_max(Peak[Index[at], i % 2], X[at])

    assert explained(kernel).count("gathered in shared memory") == 2
    compiled, x = tl_core.compile(kernel, target=target), integers(4000, "float32", -900, -100)
    beyond = integers(4000, "int32", -5, 60)
    for index in (beyond, np.sort(beyond), np.full(4000, 7, "int32")):
        count, peak, inside = np.ones(50, "int32"), np.full((50, 2), -np.inf, "float32"), (index >= 0) & (index < 50)
        expected = peak.copy()
        np.maximum.at(expected, (index[inside], np.flatnonzero(inside) % 2), x[inside])
        tl_core.testing.run(compiled, index, x, count, peak)
        same(count, np.bincount(index[inside], minlength=50) + 1)
        same(peak, expected)


def test_a_skipped_max_or_min_still_lets_a_number_beat_nan(target):
    @T.prim_func
    def kernel(X: T.Tensor((4, 256), "float32"), High: T.Tensor((256,), "float32"), Low: T.Tensor((256,), "float32")):
        with T.Kernel(4, threads=64) as block:
            for i in T.Parallel(256):
                T.atomic_max(High[i], X[block, i])
                T.atomic_min(Low[i], X[block, i])

    choices = np.array([np.nan, -np.inf, -2, -1, 1, 2, np.inf], "float32")
    x, high, low = (choices[integers(shape, "int32", 0, 7, seed)] for seed, shape in enumerate([(4, 256), 256, 256]))
    x[:, :16] = np.nan
    expected = np.fmax(np.fmax.reduce(x), high), np.fmin(np.fmin.reduce(x), low)
    run(target, kernel, x, high, low)
    same(high, expected[0])
    same(low, expected[1])
    assert explained(kernel).count("skipped where it cannot change the stored value") == 2


def test_a_result_that_is_used_keeps_every_atomic(target):
    @T.prim_func
    def kernel(Counter: T.Tensor((1,), "int32"), Tickets: T.Tensor((512,), "int32")):
        with T.Kernel(2, threads=64) as block:
            for i in T.Parallel(256):
                Tickets[block * 256 + i] = T.atomic_add(Counter[0], 1, return_prev=True)

    counter, tickets = np.zeros(1, "int32"), np.zeros(512, "int32")
    run(target, kernel, counter, tickets)
    same(np.sort(tickets), np.arange(512))
    assert "combined in registers" not in explained(kernel)


def test_combined_updates_are_flushed_before_a_release(target):
    """The block that takes the last ticket must see every block's sum."""

    @T.prim_func
    def kernel(X: T.Tensor((1024,), "int32"), State: T.Tensor((1,), "int32"), Sum: T.Tensor((1,), "int32"),
               Seen: T.Tensor((1,), "int32")):  # fmt: skip
        with T.Kernel(4, threads=64) as block:
            for i in T.Parallel(256):
                T.atomic_add(Sum[0], X[block * 256 + i])
            T.sync_threads()
            if T.get_thread_binding() == 0:
                if T.atomic_add(State[0], 1, memory_order="acq_rel", return_prev=True) == 3:
                    Seen[0] = T.atomic_load(Sum[0], memory_order="relaxed")

    x, (state, total, seen) = integers(1024, "int32", 1, 9), (np.zeros(1, "int32") for _ in range(3))
    run(target, kernel, x, state, total, seen)
    same(seen, x.sum())
    assert "combined in registers" in explained(kernel)


def refused(order="relaxed", peek=False, bins=64):
    @T.prim_func
    def kernel(X: T.Tensor((1024,), "int32"), Count: T.Tensor((bins,), "int32"), Y: T.Tensor((1024,), "int32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(1024):
                T.atomic_add(Count[X[i]], 1, memory_order=order)
                if peek:
                    Y[i] = T.atomic_load(Count[0], memory_order="relaxed")

    return kernel


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"order": "release"}, "it is not relaxed"),
        ({"peek": True}, "the code around it also uses Count"),
        ({"bins": 100_000}, "Count is too large to gather"),
        ({"bins": 4000}, "a block makes too few updates"),
        ({"bins": T.dynamic("bins")}, "the size of Count is not a constant"),
    ],
)
def test_explain_says_why_not(change, reason):
    text = explained(refused(**change))
    assert f"not combined: {reason}" in text
    assert "gathered in" not in text


def test_the_pass_can_be_turned_off(target):
    x, out = integers((128, 128), "float32"), np.zeros(128, "float32")
    options = {"tl.disable_passes": ["atomic-reduce"]}
    kernel = tl_core.compile(programs.reduce_columns("add", 128, 128), target=target, pass_configs=options)
    tl_core.testing.run(kernel, x, out)
    same(out, x.sum(0))
    assert "combined" not in kernel.explain()


def tile_atomics(op, dtype, columns):
    @T.prim_func
    def kernel(X: T.Tensor((3, 16, 128), dtype), Y: T.Tensor((13, columns), dtype)):
        with T.Kernel(3, 2, threads=128) as (part, col):
            tile = T.alloc_shared((16, 64), dtype)
            T.copy(X[part, :, col * 64 : (col + 1) * 64], tile)
            getattr(T, f"atomic_{op}")(Y[0, col * 64], tile, use_tma=True)

    return kernel


@pytest.mark.parametrize(
    ("op", "dtype", "columns", "says"),
    [
        ("add", "float32", 100, "by TMA, in"),
        ("add", "bfloat16", 120, "by TMA, in"),
        ("max", "int32", 128, "by TMA, in"),
        ("max", "float32", 128, "not by TMA: it has no max for float32"),
        ("add", "float32", 101, "not by TMA"),
    ],
)
@pytest.mark.parametrize("target", ["sim:sm_90", pytest.param("cuda:sm_90", marks=pytest.mark.gpu)])
def test_tma_reduces_an_overhanging_tile(target, op, dtype, columns, says):
    x, y = integers((3, 16, 128), dtype), integers((13, columns), dtype, seed=1)
    expected = FOLDS[op](FOLDS[op].reduce(x.astype("float32"))[:13, :columns], y.astype("float32"))
    run(target, tile_atomics(op, dtype, columns), x, y)
    same(y, expected)
    kernel = tl_core.compile(tile_atomics(op, dtype, columns), target="cuda:sm_90")
    assert says in kernel.explain()
    assert ("cp.reduce.async.bulk.tensor" in kernel.get_assembly()) == says.startswith("by")


def test_use_tma_is_only_a_wish_elsewhere(target):
    x, y = integers((3, 16, 128), "float16"), np.ones((13, 104), "float16")
    run(target, tile_atomics("add", "float16", 104), x, y)
    same(y, x.sum(0)[:13, :104] + 1)


@pytest.mark.parametrize("start", [0, 1])
def test_a_narrow_atomic_leaves_the_bits_beside_the_tensor_alone(target, start):
    @T.prim_func
    def kernel(Out: T.Tensor((5,), "float16")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(5):
                T.atomic_add(Out[4 - i], 1)

    backing = np.full(8, 0xFC01, np.uint16)  # a NaN, which any arithmetic would change
    backing[start : start + 5] = 0
    run(target, kernel, backing.view(np.float16)[start : start + 5])
    same(backing, [0x3C00 if start <= n < start + 5 else 0xFC01 for n in range(8)])
    assert "compare-and-swap" in explained(kernel)
