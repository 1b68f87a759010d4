"""Names, conditions, loops, macros and launches, by value on every target."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.ir.text import to_text
from tl_core.testing import run


def test_loops_and_conditions(target):
    @T.prim_func
    def program(X: T.Tensor[(32,), T.int32], Out: T.Tensor[[10, 32], T.int32]):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            x = X[me]
            total = T.alloc_var("int32")
            for k in T.serial(2, x, 3):
                total += k
            Out[0, me] = total

            total = 0
            for k in range(x, 0, -2):
                if k == 5:
                    continue
                if k < 3:
                    break
                total = total + k
            Out[1, me] = total

            n, steps = T.alloc_var(T.int32, init=x + 1), T.alloc_var("int32", 0)
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                steps += 1
            Out[2, me] = steps

            if 4 < x <= 20 and not (x % 2 or x in (8, 10)):
                Out[3, me] = 1
            elif x > 25:
                Out[3, me] = 2
            else:
                Out[3, me] = 3

            own = T.alloc_local((2, 4), "int32")
            for i, j in T.grid(2, 4):
                own[i, j] = x * i + j
            total = 0
            for i in T.unroll(2):
                for j in T.Serial(1, 4):
                    total += own[i, j]
            Out[4, me] = total

            for weight, row in [(2, 5), (3, 6)]:
                if weight == 2:  # noqa: SIM108
                    shift = 100
                else:
                    shift = 200
                Out[row, me] = max(x * weight, 9) + shift

            with T.If(x > 3):
                with T.Then():
                    Out[7, me] = X[-1]
                with T.Else():
                    Out[7, me] = -1

            for k in T.Pipelined(1, 4, num_stages=2):
                Out[8, me] += k
            while True:
                T.loop_break()
            if me >= 5:
                T.thread_return()
            Out[9, me] = T.any_of(own[1, :]) and not T.all_of(X[0:4])

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    x, out = np.arange(32, dtype="int32"), np.zeros((10, 32), "int32")
    run(tl_core.compile(program, target=target), x, out)
    expected = [
        [sum(range(2, v, 3)) for v in x],
        [sum(k for k in range(v, 2, -2) if k != 5) for v in x],
        [collatz(v + 1) for v in x],
        np.select([np.isin(x, [6, 12, 14, 16, 18, 20]), x > 25], [1, 2], 3),
        3 * x + 12,
        np.maximum(2 * x, 9) + 100,
        np.maximum(3 * x, 9) + 200,
        np.where(x > 3, 31, -1),
        x * 0 + 6,
        x < 5,
    ]
    assert_array_equal(out, expected)


@T.macro
def bump(counter: T.Ref, by=1):
    counter += by


@T.macro
def split(value):
    high = value // 10
    return high, value - high * 10


@T.macro
def add_rows(tile: T.SharedBuffer((2, 32), "int32"), out: T.FragmentBuffer, scale: T.LocalBuffer):
    for i in T.Parallel(32):
        out[i] = tile[0, i] + tile[1, i]


def swap(array, i, j):
    kept = array[i]
    array[i] = array[j]
    array[j] = kept


def test_macros_and_the_order_of_evaluation(target):
    @T.prim_func
    def program(X: T.Tensor((2, 32), "int32"), Count: T.Tensor((32,), "int32"), Out: T.Tensor((9, 32), "int32")):
        with T.Kernel(1, threads=32) as (block,):
            me = T.get_thread_binding() + block
            pair, v = T.alloc_local(2, "int32"), T.alloc_var("int32", init=me)
            before = v
            bump(v)
            bump(v, by=10)
            bump(Out[0, me], 5)
            several = [T.alloc_var("int32", init=k) for k in range(2)]
            kept = several[0]
            several[0] += 7
            several[1], several[0] = several
            Out[1, me] = v * 100 + before + (several[1] - 7) + (several[0] - 1) + kept

            tens, ones = split(v)
            pair[0], pair[1] = tens, ones
            pair[0], pair[1] = pair[1], pair[0]
            listed = [pair[0], pair[1]]
            swap(pair, 0, 1)
            Out[2, me] = listed[0] * 10 + listed[1]
            Out[3, me] = pair[0] * 10 + pair[1]

            # An effect happens only on the side that is taken, and after what stands to its left.
            Out[4, me] = T.atomic_add(Count[me], 1, return_prev=True) if me < 8 else -1
            Out[5, me] = me < 4 and T.atomic_add(Count[me], 1, return_prev=True) > 0
            Out[6, me] = T.if_then_else(me < 2, T.atomic_add(Count[me], 1, return_prev=True), 0)
            Out[7, me] = Count[me] * 10 + T.atomic_add(Count[me], 1, return_prev=True)
            while T.atomic_add(Count[me], 1, return_prev=True) < 6:
                pass

            tile, sums = T.alloc_shared((2, 32), "int32"), T.alloc_fragment(32, "int32")
            T.copy(X, tile)
            add_rows(tile, sums, pair)
            T.copy(sums, Out[8, :])

    x, count, out = np.arange(64, dtype="int32").reshape(2, 32), np.zeros(32, "int32"), np.zeros((9, 32), "int32")
    run(tl_core.compile(program, target=target), x, count, out)
    me = np.arange(32)
    v, added = me + 11, (me < 8) * 1 + (me < 4) + (me < 2)
    expected = [me * 0 + 5, v * 100 + me, v % 10 * 10 + v // 10, v, (me < 8) - 1, me < 4, (me < 2) * 2, added * 11]
    assert_array_equal(out, [*expected, x.sum(0)])
    assert_array_equal(count, 7)


def test_launches_symbols_scalars_and_outputs(target):
    n, pitch = T.dynamic("n"), T.symbolic("pitch", "int64")

    @T.prim_func
    def program(X: T.StridedTensor((n, 6), (pitch, 1), "float32"), scale: T.float32, offset: T.int32):
        rows = X.shape[0]
        assert rows > 0, "X has no rows"
        twice = scale * 2
        Scratch = T.alloc_global((rows, 6), "float32")
        Out = T.empty((T.dynamic("n") + 1, 6), dtype=X.dtype)
        with T.Kernel(3, threads=(8, 4)) as block:
            T.disable_warp_group_reg_alloc()
            T.assume(offset >= 0)
            T.device_assert(T.get_block_extent() == 3)
            for r, c in T.Persistent([rows, 6], 3, block, group_size=2):
                if T.get_thread_binding(0) == 7 and T.get_thread_binding(1) == 3:
                    Scratch[r, c] = X[r, c] * twice
        with T.Kernel(2, n + 1, threads=32) as (half, row):
            T.use_swizzle(panel_size=4, enable=True)
            for c in T.thread_binding(3, thread="threadIdx.x"):
                Out[row, half * 3 + c] = Scratch[row - 1, T.get_block_binding(0) * 3 + c] + offset
        return Out

    assert (list(program.attrs["out_idx"]), list(program.attrs["workspace"])) == ([4], [3])
    x = np.arange(40, dtype="float32").reshape(5, 8)[:, :6]
    out = run(tl_core.compile(program, target=target), x, 1.5, 7)
    assert_array_equal(out, np.r_[np.zeros((1, 6)), x * 3] + 7)


def test_an_update_reads_its_target_before_its_right_side_changes_it(target):
    @T.macro
    def taken(place: T.Ref):
        old = place + 0
        place = 100
        return old

    @T.prim_func
    def program(X: T.Tensor((3,), "int32"), Same: T.Tensor((3,), "int32")):
        with T.Kernel(1, threads=1):
            X[0] += taken(X[0])
            X[1] += taken(Same[1])
            total = T.alloc_var("int32", init=X[2])
            total += taken(total)
            X[2] = total

    x = np.array([1, 2, 3], "int32")
    run(tl_core.compile(program, target=target), x, x)
    assert x.tolist() == [2, 4, 6]


def test_loops_and_rounding_up_reach_the_largest_sizes(target):
    n, step = T.dynamic("n"), T.dynamic("step")

    @T.prim_func
    def program(X: T.StridedTensor((n,), (step,), "int8"), Out: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1):
            Out[0] = T.ceildiv(n, 16)
            for _ in T.serial(T.ceildiv(n, 2**20)):
                Out[1] += 1
            for start in T.serial(0, n, 2**28):
                Out[2] += X[start]
            Out[3] = T.ceildiv(T.uint32(n) * 2, 16)

    kernel = tl_core.compile(program, target=target)
    for size in (2**31 - 3, 2**31 - 2**25, 1, 0):
        run(kernel, np.broadcast_to(np.int8(1), (size,)), out := np.zeros(4, "int32"))
        assert out.tolist() == [-(-size // each) for each in (16, 2**20, 2**28, 8)]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_rounding_up_holds_at_both_ends_of_a_dtype(target, dtype):
    @T.prim_func
    def program(X: T.Tensor((6,), dtype), given: T.dtype(dtype), Out: T.Tensor((3, 6), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(6):
                named = X[i]
                Out[0, i], Out[1, i], Out[2, i] = T.ceildiv(X[i], 4), T.ceildiv(named, 7), T.ceildiv(given, 4)

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = [low, low + 1, -1, 0, 1, high]
    run(tl_core.compile(program, target=target), np.array(x, dtype), low, out := np.zeros((3, 6), dtype))
    assert out.tolist() == [[-(-v // 4) for v in x], [-(-v // 7) for v in x], [low // 4] * 6]


def test_a_grid_rounds_up_a_scalar_parameter(target):
    @T.prim_func
    def program(n: T.int32, Count: T.Tensor((1,), "int32")):
        with T.Kernel(T.ceildiv(n, 8), threads=1):
            T.atomic_add(Count[0], 1)

    kernel = tl_core.compile(program, target=target)
    for n, blocks in [(0, 0), (1, 1), (8, 1), (17, 3)]:
        run(kernel, n, count := np.zeros(1, "int32"))
        assert count[0] == blocks


def test_cdiv_of_a_large_python_integer_by_a_device_value(target):
    @T.prim_func
    def program(by: T.int32, Out: T.Tensor((1,), "int32")):
        with T.Kernel(tl_core.cdiv(3, by), threads=1):
            Out[0] = tl_core.cdiv(2**31 - 3, by)

    run(tl_core.compile(program, target=target), 16, out := np.zeros(1, "int32"))
    assert out[0] == 2**27


@pytest.mark.parametrize("known", [None, False, True])
def test_the_arms_of_tvms_if_are_one_branch(target, known):
    @T.prim_func
    def program(X: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            with T.If(X[me] > 9 if known is None else known):
                with T.Then():
                    X[me] = 0
                with T.Else():
                    X[me] += 100

    run(tl_core.compile(program, target=target), x := np.arange(32, dtype="int32"))
    assert_array_equal(x, np.where(np.arange(32) > 9 if known is None else known, 0, np.arange(100, 132)))
    assert ("else:" in to_text(program)) == (known is None)
