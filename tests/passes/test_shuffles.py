"""Reads of a fragment from other lanes of the warp."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.testing import run

PARTNERS = {
    "pair": lambda j: j ^ 1,
    "other half": lambda j: (j + 16) % 32,
    "mirror": lambda j: 31 - j,
    "first of its eight": lambda j: j // 8 * 8,
    "next": lambda j: j + 1,
}


def mixer(partner, dtype, rows):
    @T.prim_func
    def main(X: T.Tensor((rows, 32), dtype), Y: T.Tensor((rows, 32), dtype)):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment((rows, 32), dtype), T.alloc_fragment((rows, 32), dtype)
            T.copy(X, x)
            for i, j in T.Parallel(rows, 32):
                y[i, j] = x[i, j] + T.if_then_else(partner(j) < 32, x[i, partner(j)], 0)
            T.copy(y, Y)

    return main


@pytest.mark.parametrize(
    ("name", "dtype", "rows"), list(zip(PARTNERS, ["int8", "float16", "float32", "int64", "int32"], [4, 4, 16, 7, 32]))
)
def test_a_neighbour_comes_by_shuffles(target, name, dtype, rows):
    kernel = tl_core.compile(mixer(PARTNERS[name], dtype, rows), target=target)
    x = np.random.default_rng(0).integers(-50, 50, (rows, 32)).astype(dtype)
    run(kernel, x, y := np.zeros_like(x))
    assert_array_equal(y, x + np.pad(x, [(0, 0), (0, 1)])[:, PARTNERS[name](np.arange(32))])
    assert "through shared memory" not in kernel.explain()


def test_shared_memory_is_the_alternative():
    program, site = mixer(PARTNERS["mirror"], "float32", 16), "infer-layouts/exchange x"
    assert tl_core.compile(program, target="cuda:sm_90").schedule["main"][site] == "shuffles"
    other = tl_core.compile(program, target="cuda:sm_90", schedule={"main": {site: "shared memory"}})
    assert "x goes through shared memory" in other.explain()
