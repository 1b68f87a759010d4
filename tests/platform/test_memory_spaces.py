import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core import hookimpl, plugins
from tl_core.backend.helper import Helper
from tl_core.pipeline.memory_spaces import MemorySpace
from tl_core.testing import run

SIDE = 256  # a tile of 256 KiB, which fits no GPU's shared memory


def in_global_memory(target, number, size):
    name = f"acme_pool_{number}"
    body = f"TL_DEVICE void* {name}() {{ return {name}_bytes[blockIdx.x]; }}"
    return Helper(name, f"alignas(16) __device__ u8 {name}_bytes[2][{size}];\n{body}") if size > 64 else None


class Acme:
    @hookimpl
    def tl_memory_spaces(self):
        return [MemorySpace("acme.pool", in_global_memory)]


@pytest.fixture(autouse=True)
def acme():
    with plugins.registered(Acme(), "acme"):
        yield


def transposer():
    @T.prim_func
    def main(X: T.Tensor((4, SIDE, SIDE), "int32"), Y: T.Tensor((4, SIDE, SIDE), "int32")):
        with T.Kernel(2, threads=128) as block:
            for step in T.Pipelined(2, num_stages=2):
                tile = T.alloc_shared((SIDE, SIDE), "int32", scope="acme.pool")
                T.copy(X[block * 2 + step, :, :], tile)
                for i, j in T.Parallel(SIDE, SIDE):
                    Y[block * 2 + step, i, j] = tile[j, i]

    return main


def test_a_tile_in_a_plugins_memory_acts_as_a_shared_one(target):
    x = np.arange(4 * SIDE * SIDE, dtype="int32").reshape(4, SIDE, SIDE)
    run(tl_core.compile(transposer(), target=target), x, y := np.zeros_like(x))
    assert_array_equal(y, x.transpose(0, 2, 1))


def test_it_compiles_for_cuda_and_takes_no_shared_memory():
    assert "shared memory: 0 of" in tl_core.compile(transposer(), target="cuda:sm_90").explain()


@pytest.mark.parametrize(("size", "why"), [(8, "has no room there"), (64, "needs shared memory")])
def test_it_stays_in_shared_memory_where_it_has_to(size, why):
    @T.prim_func
    def count(Y: T.Tensor((size,), "int32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((size,), "int32", scope="acme.pool")
            T.fill(tile, 1)
            if size == 64:
                T.atomic_add(tile[T.get_thread_binding()], 0)
            T.copy(tile, Y)

    kernel = tl_core.compile(count, target="sim:sm_80")
    run(kernel, y := np.zeros(size, "int32"))
    assert (y == 1).all() and why in kernel.explain()
