"""Programs whose meaning is easy to get wrong without a word. Where a case allows a refusal, it says so."""

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tests.faults.harness import integers, needs_source, on_each_target, run, same

pytestmark = on_each_target


def right_or_refused(build, *arrays, expected):
    try:
        run(build(), *arrays)
    except tl_core.CompileError:
        return
    same(arrays[-1], expected)


def test_a_block_barrier_written_once_in_each_role():
    @T.prim_func
    def program(X: T.Tensor((4096,), "int32"), Y: T.Tensor((128,), "int32")):
        T.annotate_pass_configs({"tl.disable_thread_storage_sync": True})
        with T.Kernel(1, threads=256):
            total = T.alloc_shared((1,), "int32")
            done = T.alloc_barrier(128)
            tx = T.get_thread_binding()
            if tx < 128:
                if tx == 0:
                    total[0] = 0
                    for k in T.serial(4096):
                        total[0] += X[k]
                T.sync_threads()
                T.barrier_wait(done, 0)
            else:
                T.sync_threads()
                Y[tx - 128] = total[0]
                T.barrier_arrive(done)

    y = np.zeros(128, "int32")
    run(program, np.ones(4096, "int32"), y)
    same(y, 4096)


@pytest.mark.parametrize("axis", [0, 1])
def test_parallel_steps_that_add_to_one_fragment_element(axis):
    @T.prim_func
    def program(X: T.Tensor((128, 128), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            total = T.alloc_fragment((128,), "float32")
            T.clear(total)
            for i, j in T.Parallel(128, 128):
                total[(j, i)[axis]] += X[i, j]
            T.copy(total, Y)

    x, y = integers((128, 128), "float32"), np.zeros(128, "float32")
    run(program, x, y)
    same(y, x.sum(axis))


@needs_source
def test_own_source_gets_a_half_as_a_number():
    source = "template <class X> __device__ float twice(X x) { return 2.0f * (float)x; }"

    @T.prim_func
    def program(X: T.Tensor((32,), "float16"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32, prelude=source):
            tx = T.get_thread_binding()
            Y[tx] = T.call_extern("float32", "twice", X[tx])

    x, y = integers(32, "float16"), np.zeros(32, "float32")
    run(program, x, y)
    same(y, 2 * x)


@needs_source
def test_own_source_sees_a_gemm_operand_in_row_major_order():
    source = "template <class X> __device__ int bits_at(X* p, int at) { return ((const short*)p)[at]; }"

    @T.prim_func
    def program(X: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128, prelude=source):
            x = T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(X, x)
            T.gemm(x, x, acc, clear_accum=True)
            T.copy(acc, C)
            tx = T.get_thread_binding()
            Y[tx] = T.call_extern("int32", "bits_at", T.address_of(x[0, 0]), tx * 31)

    x, c, y = integers((64, 64), "float16"), np.zeros((64, 64), "float32"), np.zeros(128, "int32")
    run(program, x, c, y)
    same(y, x.view("int16").ravel()[np.arange(128) * 31])


WIDTH = 1 << 20
OFFSETS = {
    "shift": lambda row: row << 20,
    "cast": lambda row: T.cast(row * WIDTH, "int64"),
}


@pytest.mark.parametrize("spelling", OFFSETS)
def test_an_offset_past_32_bits_however_it_is_spelt(spelling):
    rows = 2050

    @T.prim_func
    def program(X: T.Tensor((rows * WIDTH,), "int8"), Rows: T.Tensor((2,), "int32"), Y: T.Tensor((2,), "int8")):
        with T.Kernel(2, threads=1) as block:
            Y[block] = X[OFFSETS[spelling](Rows[block])]

    x, y = np.zeros(rows * WIDTH, "int8"), np.zeros(2, "int8")
    x[[WIDTH, 2049 * WIDTH]] = 5, 7
    run(program, x, np.array([1, 2049], "int32"), y)
    same(y, [5, 7])


def test_comparing_a_slice_is_not_a_question_of_identity():
    def build():
        @T.prim_func
        def program(X: T.Tensor((4, 1), "int32"), Y: T.Tensor((4,), "int32")):
            with T.Kernel(4, threads=1) as block:
                Y[block] = T.if_then_else(X[block] == 1, 10, 20)

        return program

    right_or_refused(build, np.array([[1], [0], [1], [0]], "int32"), np.zeros(4, "int32"), expected=[10, 20, 10, 20])


def test_a_device_value_as_the_key_of_a_dict():
    def build():
        table = {0: 10, 1: 20}

        @T.prim_func
        def program(Y: T.Tensor((3,), "int32")):
            with T.Kernel(3, threads=1) as block:
                Y[block] = table.get(block, -1)

        return program

    right_or_refused(build, np.zeros(3, "int32"), expected=[10, 20, -1])


def test_a_helper_that_counts_its_calls_in_a_device_loop():
    class Cursor:
        at = 0

        def advance(self):
            self.at += 1
            return self.at

    def build():
        cursor = Cursor()

        @T.prim_func
        def program(Y: T.Tensor((4,), "int32")):
            with T.Kernel(1, threads=1):
                for k in T.serial(4):
                    Y[k] = cursor.advance()

        return program

    right_or_refused(build, np.zeros(4, "int32"), expected=[1, 2, 3, 4])


def test_literals_chosen_for_a_float64_keep_their_digits():
    @T.prim_func
    def program(X: T.Tensor((2,), "float64"), Y: T.Tensor((2,), "float64")):
        with T.Kernel(2, threads=1) as block:
            Y[block] = X[block] * T.if_then_else(X[block] > 0, 0.1, 0.3)

    y = np.zeros(2)
    run(program, np.array([1.0, -1.0]), y)
    same(y, [0.1, -0.3])


def test_float_floor_division_agrees_with_python():
    @T.prim_func
    def program(A: T.Tensor((3,), "float32"), B: T.Tensor((3,), "float32"), Y: T.Tensor((3,), "float32")):
        with T.Kernel(3, threads=1) as block:
            Y[block] = A[block] // B[block]

    a, b, y = np.array([1, -1, 6], "float32"), np.array([0.1, np.inf, 0.2], "float32"), np.zeros(3, "float32")
    run(program, a, b, y)
    same(y, a // b)


def test_each_block_of_a_grid_draws_its_own_numbers():
    @T.prim_func
    def program(Y: T.Tensor((2, 2, 32), "uint32")):
        with T.Kernel(2, 2, threads=32) as (bx, by):
            T.rng_init(7)
            Y[by, bx, T.get_thread_binding()] = T.rng_rand()

    y = np.zeros((2, 2, 32), "uint32")
    run(program, y)
    assert len(np.unique(y)) == y.size


def test_a_layout_on_a_tensor_is_kept_or_refused():
    def build():
        @T.prim_func
        def program(Y: T.Tensor((4, 4), "int32")):
            with T.Kernel(1, threads=16):
                T.annotate_layout({Y: T.Layout((4, 4), lambda i, j: (j, i))})
                for i, j in T.Parallel(4, 4):
                    Y[i, j] = 4 * i + j

        return program

    right_or_refused(build, np.zeros((4, 4), "int32"), expected=np.arange(16).reshape(4, 4).T)


def test_fill_with_e5m2_infinity_stores_infinity():
    @T.prim_func
    def program(Y: T.Tensor((64,), "float8_e5m2")):
        with T.Kernel(1, threads=32):
            T.fill(Y, T.infinity("float8_e5m2"))

    y = np.zeros(64, "float8_e5m2")
    run(program, y)
    same(y, np.inf)


def test_index_that_is_always_negative_counts_from_the_end_of_a_tensor():
    @T.prim_func
    def program(X: T.Tensor((16,), "float32"), Y: T.Tensor((16,), "float32")):
        with T.Kernel(1, threads=1):
            for i in T.serial(16):
                Y[i] = X[-1 - i]

    x, y = np.arange(1, 17, dtype="float32"), np.zeros(16, "float32")
    run(program, x, y)
    same(y, x[::-1])


def test_a_name_is_rebound_only_after_the_steps_that_read_it():
    def build(first_arm):
        @T.prim_func
        def program(X: T.Tensor((4,), "int32"), Y: T.Tensor((4,), "int32")):
            with T.Kernel(1, threads=1):
                anchor = X[0]
                for k in T.serial(4):
                    if first_arm(k):
                        Y[k] = anchor
                    else:
                        anchor = X[k]
                        Y[k] = -anchor

        return program

    x, y = np.array([5, 6, 7, 8], "int32"), np.zeros(4, "int32")
    run(build(lambda k: k * 64 + 64 <= 128), x, y)
    same(y, [5, 5, -7, -8])
    for first_arm in (lambda k: k >= 2, lambda k: k % 2 < 1):
        with pytest.raises(tl_core.CompileError, match="read and rebound"):
            build(first_arm)


def test_a_tensor_with_a_layout_is_guarded_by_its_own_shape():
    @T.prim_func
    def program(X: T.Tensor((6, 4), "int32"), Y: T.Tensor((8, 4), "int32")):
        with T.Kernel(1, threads=32):
            T.annotate_layout({X: T.Layout(X.shape, lambda i, j: [j // 2, i, j % 2])})
            T.copy(X[0:8, :], Y)

    x, y = np.arange(1, 25, dtype="int32").reshape(6, 4), np.ones((8, 4), "int32")
    run(program, x, y)
    same(y, np.pad(x.reshape(2, 6, 2).transpose(1, 0, 2).reshape(6, 4), [(0, 2), (0, 0)]))


def test_a_pointer_by_tvms_spelling_counts_in_its_own_dtype():
    @T.prim_func
    def program(X: T.Tensor((2, 8), "int32"), Y: T.Tensor((4,), "int16")):
        with T.Kernel(1, threads=1):
            T.copy(T.make_tensor(T.tvm_access_ptr(T.type_annotation("int16"), X.data, 18, 4, 1), 4, "int16"), Y)

    y = np.zeros(4, "int16")
    run(program, np.arange(16, dtype="int32").reshape(2, 8), y)
    same(y, [9, 0, 10, 0])
