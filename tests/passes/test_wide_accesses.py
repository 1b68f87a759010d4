"""Tests, branches and variables in a loop's step leave its accesses wide."""

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tests.passes.test_streams import global_accesses, on_hopper
from tl_core.conformance.harness import integers, run, same


@pytest.mark.parametrize("n", [1024, 1000])
def test_tests_that_the_ranges_settle_are_dropped(target, n):
    m = T.dynamic("m")

    @T.prim_func
    def kernel(X: T.Tensor((m, n), "float32"), Y: T.Tensor((m, n), "float32")):
        with T.Kernel(m * 2, threads=64) as block:
            for k in T.serial(2):
                for i in T.Parallel(256):
                    column = block % 2 * 512 + k * 256 + i
                    if block // 2 < m and not column >= n:
                        Y[block // 2, column] = T.if_then_else(k < 0 or column < n - 24, X[block // 2, column], 7)

    x = integers((3, n), "float32")
    run(target, kernel, x, y := np.zeros_like(x))
    same(y, np.where(np.arange(n) < n - 24, x, 7))
    assert ("if (" in on_hopper(kernel).get_kernel_source().partition("__global__")[2]) == (n < 1024)


@pytest.mark.parametrize("step", ["variable", "branch", "masked load"])
def test_a_step_that_is_no_plain_formula(target, step):
    n = 2040

    @T.prim_func
    def kernel(X: T.Tensor((n,), "int32"), Other: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "int32")):
        with T.Kernel(2, threads=128) as block:
            for i in T.Parallel(1024):
                at = block * 1024 + i
                if step == "variable":
                    odd = T.alloc_var("int32", init=X[at])
                    while odd > 0 and odd % 2 == 0:
                        odd //= 2
                    Y[at] = odd
                elif step == "masked load":
                    Y[at] = T.if_then_else(X[at] > 50, Other[at], -1)
                elif X[at] > 50:
                    Y[at] = Other[at]
                else:
                    Y[at] = -1

    x, other = integers(n, "int32", 1, 100), np.arange(n, dtype="int32")
    run(target, kernel, x, other, y := np.zeros_like(x))
    same(y, x // (x & -x) if step == "variable" else np.where(x > 50, other, -1))
    assert global_accesses(kernel) == [{16}, {16}]


def test_a_gathered_row_of_ragged_length(target):
    @T.prim_func
    def kernel(X: T.Tensor((5, 1000), "float16"), Rows: T.Tensor((3,), "int32"), Y: T.Tensor((3, 1000), "float16")):
        with T.Kernel(3, threads=96) as block:
            for j in T.Parallel(1000):
                Y[block, j] = X[Rows[block], j]

    x, rows = integers((5, 1000), "float16"), np.array([4, 9, 0], "int32")
    run(target, kernel, x, rows, y := np.ones((3, 1000), "float16"))
    same(y, [x[4], np.zeros(1000), x[0]])
    assert global_accesses(kernel) == [{4, 16}, {16}]


def test_a_transpose_in_a_threads_array_stays_in_registers(target):
    @T.prim_func
    def kernel(X: T.Tensor((64, 128), "int8"), Y: T.Tensor((128, 64), "int8")):
        with T.Kernel(1, threads=32):
            tile, own = T.alloc_shared((128, 64), "int8"), T.alloc_local((16, 16), "int8")
            for down, across in T.Parallel(4, 8):
                for i in T.serial(16):
                    for j in T.vectorized(16):
                        own[i, j] = X[down * 16 + i, across * 16 + j]
                for j in T.serial(16):
                    for i in T.serial(16):
                        tile[across * 16 + j, down * 16 + i] = own[i, j]
            T.copy(tile, Y)

    x = integers((64, 128), "int8", -100, 100)
    run(target, kernel, x, y := np.zeros((128, 64), "int8"))
    same(y, x.T)
    assert "stack bytes: 0" in on_hopper(kernel).explain()
    assert "st.shared.u8" not in on_hopper(kernel).get_assembly()


@pytest.mark.parametrize("is_own", [True, False])
def test_a_fragment_indexed_by_the_thread(target, is_own):
    @T.prim_func
    def kernel(X: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            me, x = T.get_thread_binding(), T.alloc_fragment((4, 32), "int32")
            T.annotate_layout({x: T.Fragment((4, 32), forward_fn=lambda i, j: (i * 32 + j, 0))})
            x[me // 32, me % 32] = X[me]
            for i, j in T.Parallel(4, 32):
                x[i, j] += i
            Y[me] = x[me // 32, me % 32] if is_own else x[me % 4, me // 4]

    x = integers(128, "int32", -99, 99)
    run(target, kernel, x, y := np.zeros_like(x))
    held = x.reshape(4, 32) + np.arange(4)[:, None]
    same(y, (held if is_own else held.T).ravel())
    assert ("shared memory: 0 of" in on_hopper(kernel).explain()) == is_own


@pytest.mark.parametrize("offset", [0, 3])
def test_a_tensor_at_an_address_that_turns_out_to_be_aligned(target, offset):
    @T.prim_func
    def kernel(Table: T.Tensor((2,), T.ptr)):
        with T.Kernel(1, threads=32):
            source, doubled = (T.make_tensor(Table[at], (256,), "float16") for at in range(2))
            x = T.alloc_fragment((256,), "float16")
            T.copy(source, x)
            for i in T.Parallel(256):
                doubled[i] = 2 * x[i]

    memory = integers((2, 272), "float16")
    expected = memory.copy()
    expected[1, offset : offset + 256] = 2 * memory[0, offset : offset + 256]
    if target.startswith("cuda"):
        memory = pytest.importorskip("torch").from_numpy(memory).cuda()
    starts = [row.data_ptr() if target.startswith("cuda") else row.ctypes.data for row in memory]
    run(target, kernel, np.array(starts, "int64") + 2 * offset)
    same(np.array(memory.tolist()), expected)
    assert on_hopper(kernel).explain().count("is accessed 16 bytes at a time") == 2


def test_neighbouring_asynchronous_copies_of_one_element_are_one(target):
    @T.prim_func
    def kernel(X: T.Tensor((512,), "float32"), Y: T.Tensor((512,), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((512,), "float32")
            for i in T.Parallel(512):
                T.ptx_cp_async(T.access_ptr(tile[i], "w"), T.access_ptr(X[i], "r"), 1, predicate=i < 500)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            for i in T.Parallel(512):
                Y[i] = tile[511 - i]

    run(target, kernel, x := integers(512, "float32"), y := np.ones(512, "float32"))
    same(y, np.where(np.arange(512) < 500, x, 0)[::-1])
    assert "tl_async_copy_16(" in on_hopper(kernel).get_kernel_source()


@pytest.mark.parametrize("stride", [64, 66])
def test_an_offset_kept_in_a_variable_keeps_its_alignment(target, stride):
    @T.prim_func
    def kernel(X: T.Tensor((1024,), "float32"), Y: T.Tensor((2, 3, 256), "float32")):
        with T.Kernel(2, threads=64) as block:
            place = T.alloc_local((2,), "int32")
            place[0], place[1] = block * 128, 0
            while place[1] < 3:
                T.copy(X[place[0] : place[0] + 256], Y[block, place[1], :])
                place[0] += stride
                place[1] += 1

    run(target, kernel, x := np.arange(1024, dtype="float32"), y := np.zeros((2, 3, 256), "float32"))
    same(y, x[np.add.outer(np.add.outer([0, 128], np.arange(3) * stride), np.arange(256))])
    assert (set(global_accesses(kernel)[0]) == {16}) == (stride == 64)


def test_a_threads_own_run_of_stores_needs_no_barrier_wherever_it_goes(target):
    @T.prim_func
    def kernel(Rows: T.Tensor((64,), "int32"), Y: T.Tensor((64, 4), "int32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            row = Rows[tx]
            if row >= 0:
                for i in T.vectorized(4):
                    Y[row, i] = tx + i

    rows, y = np.append(np.arange(63, 0, -1), -1).astype("int32"), np.zeros((64, 4), "int32")
    run(target, kernel, rows, y)
    same(y[1:], np.add.outer(np.arange(62, -1, -1), np.arange(4)))
    assert "tl_sync" not in on_hopper(kernel).get_kernel_source()
    assert global_accesses(kernel)[1] == {16}


def test_what_a_header_takes_as_const_is_read_with_no_barrier(tmp_path):
    header = tmp_path / "reading.h"
    header.write_text("namespace own { template <class X> __device__ X read(const X* from) { return *from; } }")

    @T.prim_func
    def kernel(X: T.Tensor((128,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            first = T.call_extern("int32", "own::read<int>", T.address_of(X[tx]))
            Y[tx] = first - T.call_extern("int32", "own::read<int>", T.address_of(X[127 - tx]))

    compiled = tl_core.compile(kernel, 1, "sim:sm_90", compile_flags=["-include", str(header)])
    same(compiled(x := integers(128, "int32")), x[:64] - x[:63:-1])
    assert "tl_sync" not in compiled.get_kernel_source().partition("__global__")[2]


def test_an_element_that_several_branches_read_is_loaded_once(target):
    @T.prim_func
    def kernel(X: T.Tensor((256,), "int32"), Y: T.Tensor((256,), "int32"), wanted: T.int32):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(256):
                if wanted > 0:
                    Y[255 - i] = T.if_then_else(X[255 - i] > 0, X[255 - i] * 2, T.max(X[255 - i], -2))

    run(target, kernel, x := integers(256, "int32"), y := np.zeros(256, "int32"), 1)
    same(y, np.where(x > 0, x * 2, np.maximum(x, -2)))
    assert on_hopper(kernel).get_kernel_source().count("(X + ") == 1


@pytest.mark.parametrize("rows", [3, None])
def test_a_loop_within_a_step_loads_vectors(target, rows):
    @T.prim_func
    def kernel(X: T.Tensor((3, 512), "float16"), Y: T.Tensor((4, 512), "float16"), n: T.int32):
        with T.Kernel(1, threads=64):
            for j in T.Parallel(512):
                total = T.alloc_var("float32", init=1)
                for k in T.serial(rows or n):
                    total = total * 2 + X[k, j]
                    Y[k, j] = total
                Y[3, j] = -total

    x, y = integers((3, 512), "float16"), np.zeros((4, 512), "float16")
    run(target, kernel, x, y, 3)
    totals = [2 + x[0], 4 + 2 * x[0] + x[1], 8 + 4 * x[0] + 2 * x[1] + x[2]]
    same(y, np.array([*totals, -totals[2]]))
    assert global_accesses(kernel) == [{16}, {16}]


def test_lanes_that_meet_in_a_loop_keep_their_order(target):
    @T.prim_func
    def kernel(X: T.Tensor((4, 4), "int32"), Y: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=1):
            last, digits = T.alloc_local((7,), "int32"), T.alloc_var("int32", init=0)
            for v in T.vectorized(4):
                for k in T.serial(4):
                    last[k + v] = X[k, v]
            for v in T.vectorized(4):
                for k in T.serial(2):
                    digits = digits * 4 + X[k, v]
            for i in T.serial(7):
                Y[i] = last[i]
            Y[7] = digits

    x = integers((4, 4), "int32", 0, 4)
    run(target, kernel, x, y := np.zeros(8, "int32"))
    same(y, np.array([*x[0], *x[1:, 3], int("".join(map(str, x[:2].T.flat)), 4)]))


@pytest.mark.parametrize("scope", ["global", "shared"])
def test_nibbles_that_a_program_unpacks_come_a_word_at_a_time(target, scope):
    @T.prim_func
    def kernel(Packed: T.Tensor((512,), "uint8"), Y: T.Tensor((1024,), "float16")):
        with T.Kernel(1, threads=64):
            packed = Packed
            if scope == "shared":
                packed = T.alloc_shared((512,), "uint8")
                T.copy(Packed, packed)
            for j in T.Parallel(1024):
                high = T.cast(packed[j // 2] << T.cast(4 - j % 2 * 4, "uint8"), "int8")
                Y[j] = T.cast(high >> T.int8(4), "float32") * 0.5

    packed = integers((512,), "uint8", 0, 256)
    run(target, kernel, packed, y := np.zeros(1024, "float16"))
    nibbles = np.stack([packed % 16, packed // 16], 1).ravel().astype("int32")
    same(y, (nibbles - nibbles // 8 * 16) * 0.5)
    assert "ld.shared.u8" not in (assembly := on_hopper(kernel).get_assembly()) and "ld.global.nc.u8" not in assembly


def test_a_store_at_an_unravelled_index_follows_the_tensors_rows(target):
    @T.prim_func
    def kernel(X: T.Tensor((128, 32), "float32"), Y: T.Tensor((2, 32, 8, 8), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((128, 32), "float32")
            T.copy(X, tile)
            for pixel, channel in T.Parallel(128, 32):
                Y[pixel // 64, channel, pixel // 8 % 8, pixel % 8] = tile[pixel, channel]

    x = integers((128, 32), "float32", -99, 99)
    run(target, kernel, x, y := np.zeros((2, 32, 8, 8), "float32"))
    same(y, x.reshape(2, 8, 8, 32).transpose(0, 3, 1, 2))
    assert global_accesses(kernel)[1] == {16}


def test_a_remainder_that_is_written_out_needs_no_guard(target):
    @T.prim_func
    def kernel(X: T.Tensor((8, 32), "int32"), Y: T.Tensor((8, 32), "int32")):
        with T.Kernel(1, threads=32):
            for n in T.Parallel(256):
                row, value = n // 32, X[n // 32, n % 32]
                Y[row, n - row * 32] = value - 7 * (value // 7)

    x = integers((8, 32), "int32", -(2**31), 2**31)
    run(target, kernel, x, y := np.zeros_like(x))
    same(y, x % 7)
    assert "if (" not in on_hopper(kernel).get_kernel_source().partition("__global__")[2]


def test_lanes_that_meet_at_a_loaded_index_keep_their_order(target):
    @T.prim_func
    def kernel(X: T.Tensor((3, 4), "int32"), Shifts: T.Tensor((4,), "int32"), Y: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=1):
            for v in T.vectorized(4):
                shift = Shifts[v]
                total = T.alloc_var("int32", init=Y[shift + v])
                for k in T.serial(3):
                    total += X[k, v]
                Y[shift + v] = total

    x = integers((3, 4), "int32", 1, 9)
    run(target, kernel, x, np.array([3, 2, 1, 0], "int32"), y := np.zeros(8, "int32"))
    same(y, (np.arange(8) == 3) * x.sum())
