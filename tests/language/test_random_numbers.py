import numpy as np
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.testing import run

ZERO_BLOCK = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
"""The published answer of Philox4x32-10 to a counter and a key of zeros."""


def test_each_thread_of_any_grid_draws_its_own_numbers(target):
    @T.prim_func
    def program(Y: T.Tensor((2, 3, 2, 4, 8), "uint32"), Z: T.Tensor((384,), "uint32")):
        with T.Kernel(2, 3, 2, threads=(8, 4)) as (bx, by, bz):
            tx, ty, _ = T.get_thread_bindings()
            T.rng_init(7)
            Y[bz, by, bx, ty, tx] = T.rng_rand()
        with T.Kernel(12, threads=32) as block:
            T.rng_init(7)
            Z[32 * block + T.get_thread_binding()] = T.rng_rand()

    y, z = run(tl_core.compile(program, out_idx=[0, 1], target=target))
    assert len(np.unique(y)) == y.size
    assert_array_equal(y.ravel(), z)


def test_a_parallel_step_starts_a_stream_of_its_own(target):
    @T.prim_func
    def program(Given: T.Tensor((100, 5), "uint32"), Default: T.Tensor((2, 50), "uint32")):
        with T.Kernel(2, threads=32) as block:
            for i in T.Parallel(50):
                T.rng_init(0, 50 * block + i)
                for n in T.serial(5):
                    Given[50 * block + i, n] = T.rng_rand()
            for i, j in T.Parallel(5, 10):
                T.rng_init(0)
                Default[block, 10 * i + j] = T.rng_rand()

    given, default = run(tl_core.compile(program, out_idx=[0, 1], target=target))
    assert given[0, :4].tolist() == ZERO_BLOCK
    assert len(np.unique(given)) == given.size
    assert_array_equal(default.ravel(), given[:, 0])


def test_parallel_steps_draw_from_their_threads_streams(target):
    @T.prim_func
    def program(Y: T.Tensor((2, 512), "uint32"), One: T.Tensor((8,), "uint32"), offset: T.int64):
        with T.Kernel(2, threads=64) as block:
            T.rng_init(3, off=offset)
            for i, j in T.Parallel(64, 8):
                drawn = T.rng_rand()
                if 8 * i + j < 512:
                    Y[block, 8 * i + j] = drawn
        with T.Kernel(1, threads=1):
            T.rng_init(0, 0, 0)
            for i, j in T.Parallel(1, 8):
                One[8 * i + j] = T.rng_rand()

    y, one = run(tl_core.compile(program, out_idx=[0, 1], target=target), 5)
    assert len(np.unique(y)) == y.size
    assert one[:4].tolist() == ZERO_BLOCK
