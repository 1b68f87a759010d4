"""Spellings that TileLang's libraries use. Their values come from TileLang's source, and not from running it."""

import numpy as np

import tl_core
import tl_core.language as T
from tests.faults.harness import integers, on_each_target, on_host, run, same

pytestmark = on_each_target


# Arguments and tuning


@on_host
def test_none_for_a_tensor_that_the_program_does_not_use():
    with_shift = False

    @T.prim_func
    def program(X: T.Tensor((40,), "float32"), Shift: T.Tensor((40,), "float32"), Y: T.Tensor((40,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(40):
                Y[i] = 2 * X[i]
                if with_shift:
                    Y[i] += Shift[i]

    x, y = integers(40, "float32"), np.zeros(40, "float32")
    run(program, x, None, y)
    same(y, 2 * x)


def tuned_increment(configs, **options):
    @tl_core.autotune(configs=configs, warmup=1, rep=1, **options)
    @tl_core.jit(out_idx=[1])
    def increment(n, tile=32):
        @T.prim_func
        def program(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
            with T.Kernel(T.ceildiv(n, tile), threads=32) as block:
                for i in T.Parallel(tile):
                    Y[block * tile + i] = X[block * tile + i] + 1

        return program

    return increment


@on_host
def test_autotune_setting_carries_its_own_pass_configs():
    key = tl_core.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED
    increment = tuned_increment([{"tile": 64, "pass_configs": {key: off}} for off in (True, False)])
    x = integers(100, "float32")
    same(increment(100)(x), x + 1)


@on_host
def test_autotune_accepts_do_not_specialize():
    increment = tuned_increment([{"tile": 32}, {"tile": 64}], do_not_specialize=["n"])
    x = integers(100, "float32")
    same(increment(100)(x), x + 1)


# The front end


def test_launch_without_a_grid_is_one_block():
    @T.prim_func
    def program(X: T.Tensor((24,), "float32"), Y: T.Tensor((24,), "float32")):
        with T.Kernel():
            for i in T.Parallel(24):
                Y[i] += X[i]

    x, y = integers(24, "float32"), np.ones(24, "float32")
    run(program, x, y)
    same(y, x + 1)


# Vectors, views and pointers


def test_short_slice_named_and_assigned_as_one_vector():
    @T.prim_func
    def program(X: T.Tensor((32, 4), "float32"), Y: T.Tensor((32, 4), "float32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            row = X[thread, 0:4]
            Y[31 - thread, 0:4] = row

    x, y = integers((32, 4), "float32"), np.zeros((32, 4), "float32")
    run(program, x, y)
    same(y, x[::-1])


def test_packed_pairs_indexed_by_a_ramp():
    @T.prim_func
    def program(X: T.Tensor((64,), "float16"), Y: T.Tensor((64,), "float16")):
        with T.Kernel(1, threads=32):
            pair = T.Ramp(2 * T.get_thread_binding(), 1, 2)
            Y[pair] = T.mul2(X[pair], X[pair])

    x, y = integers(64, "float16"), np.zeros(64, "float16")
    run(program, x, y)
    same(y, x * x)


def test_tensor_viewed_as_a_vector_dtype():
    @T.prim_func
    def program(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            source = T.view(X, (32,), T.float32x2)
            target = T.view(Y, (32,), T.float32x2)
            target[thread] = source[31 - thread]

    x, y = integers(64, "float32"), np.zeros(64, "float32")
    run(program, x, y)
    same(y, x.reshape(32, 2)[::-1].ravel())


def test_shared_tile_reused_through_a_narrower_view():
    @T.prim_func
    def program(X: T.Tensor((128,), "float16"), Y: T.Tensor((128,), "float16")):
        with T.Kernel(1, threads=64):
            pool = T.alloc_shared((64,), "float32")
            halves = T.view(pool, (128,), "float16")
            T.copy(X, halves)
            for i in T.Parallel(128):
                Y[i] = halves[127 - i]

    x, y = integers(128, "float16"), np.zeros(128, "float16")
    run(program, x, y)
    same(y, x[::-1])


@on_host
def test_tensors_reached_through_a_table_of_pointers():
    @T.prim_func
    def program(Table: T.Tensor((3,), T.ptr), Y: T.Tensor((3, 16), "float32")):
        with T.Kernel(3, threads=32) as group:
            row = T.make_tensor(Table[group], (16,), "float32")
            for i in T.Parallel(16):
                Y[group, i] = row[i]

    rows, y = [integers(16, "float32", seed=seed) for seed in range(3)], np.zeros((3, 16), "float32")
    run(program, np.array([row.ctypes.data for row in rows], "int64"), y)
    same(y, np.stack(rows))


# Tile ops


def test_copy_past_the_end_pads_with_the_annotated_value():
    @T.prim_func
    def program(X: T.Tensor((20,), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            x = T.alloc_shared((32,), "float32")
            T.annotate_safe_value({X: T.float32(-9)})
            T.copy(X[0], x)
            T.copy(x, Y)

    x, y = integers(20, "float32"), np.zeros(32, "float32")
    run(program, x, y)
    same(y, np.pad(x, (0, 12), constant_values=-9))


def test_reduce_max_keeps_nan_on_request():
    @T.prim_func
    def program(X: T.Tensor((4, 32), "float16"), Y: T.Tensor((4,), "float16")):
        with T.Kernel(1, threads=32):
            x = T.alloc_fragment((4, 32), "float16")
            peak = T.alloc_fragment((4,), "float16")
            T.copy(X, x)
            T.fill(peak, 0)
            T.reduce_max(x, peak, dim=1, clear=False, nan_propagate=True)
            T.copy(peak, Y)

    x, y = integers((4, 32), "float16"), np.zeros(4, "float16")
    x[2, 5] = np.nan
    run(program, x, y)
    same(y, np.maximum(x.max(1), 0))
