"""Tiles with fewer elements than the block has threads, and the warps that a program sets aside for them."""

import numpy as np
import pytest

import tl_core.language as T
from tests.passes.test_streams import on_hopper
from tl_core.conformance.harness import integers, run, same


@pytest.mark.parametrize("shape, threads", [((4, 4), 96), ((2, 3), 48), ((1, 64), 128)])
def test_copies_of_a_tile_are_not_folded_together(target, shape, threads):
    rows, columns = shape

    @T.prim_func
    def kernel(X: T.Tensor(shape, "int32"), Y: T.Tensor(shape, "int32")):
        with T.Kernel(1, threads=threads):
            x = T.alloc_fragment(shape, "int32")
            across, down = T.alloc_fragment((rows,), "int32"), T.alloc_fragment((columns,), "int32")
            T.copy(X, x)
            T.reduce_sum(x, across, dim=1)
            T.reduce_sum(x, down, dim=0)
            for i, j in T.Parallel(rows, columns):
                Y[i, j] = across[i] * 1000 + down[j]

    x = integers(shape, "int32", 0, 99)
    run(target, kernel, x, y := np.zeros_like(x))
    same(y, x.sum(1, keepdims=True) * 1000 + x.sum(0))
    assert shape != (4, 4) or "shared memory: 0 of" in on_hopper(kernel).explain()


@pytest.mark.parametrize("is_independent", [True, False])
def test_the_sides_of_a_branch_on_warps_run_side_by_side_if_that_cannot_show(target, is_independent):
    @T.prim_func
    def kernel(X: T.Tensor((8, 40), "int32"), Sums: T.Tensor((8,), "int32"), Y: T.Tensor((8, 40), "int32")):
        with T.Kernel(1, threads=192):
            tile = T.alloc_shared((8, 40), "int32")
            T.copy(X, tile)
            if T.get_thread_binding() < 64:
                x, sums = T.alloc_fragment((8, 40), "int32"), T.alloc_fragment((8,), "int32")
                T.copy(tile, x)
                T.reduce_sum(x, sums, dim=1)
                T.copy(sums, Sums)
            else:
                for i, j in T.Parallel(8, 40):
                    Y[i, j] = tile[7 - i, j] + (0 if is_independent else Sums[i])
            for i, j in T.Parallel(8, 40):
                Y[i, 39 - j] += Sums[7 - i]

    x = integers((8, 40), "int32", -99, 99)
    run(target, kernel, x, sums := np.zeros(8, "int32"), y := np.zeros_like(x))
    same(sums, x.sum(1))
    same(y, x[::-1] + (sums[::-1] + sums * (not is_independent))[:, None])
    assert ("warp roles is True" in on_hopper(kernel).explain()) == is_independent


@pytest.mark.parametrize(
    ("staged_as", "changes_source", "is_bypassed"),
    [("float32", False, True), ("float16", False, False), ("float32", True, False)],
)
def test_a_tile_that_only_carries_a_fragment_is_left_out(target, staged_as, changes_source, is_bypassed):
    @T.prim_func
    def kernel(X: T.Tensor((13, 100), "float32"), Y: T.Tensor((13, 100), "float32")):
        with T.Kernel(2, threads=64) as block:
            tile_in, tile_out = T.alloc_shared((8, 128), staged_as), T.alloc_shared((8, 128), staged_as)
            x, row = T.alloc_fragment((8, 128), "float32"), T.alloc_var("int32", init=block * 8)
            T.copy(X[row, 0], tile_in)
            if changes_source:
                row += 1
            T.copy(tile_in, x)
            for i, j in T.Parallel(8, 128):
                x[i, j] += i
            T.copy(x, tile_out)
            if changes_source:
                T.clear(x)
            T.copy(tile_out, Y[block * 8, 0])

    x, y = integers((13, 100), "float32", 0, 5000), np.zeros((13, 100), "float32")
    run(target, kernel, x, y)
    same(y, (x.astype(staged_as) + np.arange(13, dtype="float32")[:, None] % 8).astype(staged_as))
    assert ("shared memory: 0 of" in on_hopper(kernel).explain()) == is_bypassed
