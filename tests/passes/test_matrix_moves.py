"""ldmatrix and stmatrix, chosen by matching layouts; and shared layouts, seen through raw pointers."""

import re

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import run, same
from tl_core.layout import make_swizzled_layout


def numbered(*shape):
    return np.arange(np.prod(shape), dtype="int16").reshape(shape)


def as_matrices(count, transposed):
    """One warp holds `count` matrices of 8×8, one under another, as the instructions do."""

    def place(row, column):
        across, along = (column, row % 8) if transposed else (row % 8, column)
        return across * 4 + along // 2, row // 8 * 2 + along % 2

    return T.Fragment((8 * count, 8), forward_fn=place)


FORMS = [(count, transposed) for count in (1, 2, 4) for transposed in (False, True)]


@T.macro
def move(source, destination, stage, row, column, count, transposed):
    held = T.alloc_fragment((8 * count, 8), "int16")
    T.annotate_layout({held: as_matrices(count, transposed)})
    T.copy(source[stage, row : row + 8 * count, column : column + 8], held)
    T.copy(held, destination[1 - stage, row : row + 8 * count, column : column + 8])


def mover(row, column, swizzled):
    """Each form moves a strip of its own, from a stage that is chosen at run time to the other."""

    @T.prim_func
    def kernel(X: T.Tensor((2, 48, 64), "int16"), Y: T.Tensor((2, 48, 64), "int16"), stage: T.int32):
        with T.Kernel(1, threads=32):
            source, destination = T.alloc_shared((2, 48, 64), "int16"), T.alloc_shared((2, 48, 64), "int16")
            if swizzled:
                T.annotate_layout({tile: make_swizzled_layout(tile) for tile in (source, destination)})
            T.copy(X, source)
            T.fill(destination, -1)
            for number, form in enumerate(FORMS):
                move(source, destination, stage, row, column + 8 * number, *form)
            T.copy(destination, Y)

    return kernel


def moves(program, target):
    return set(re.findall(r"is moved by (\S+)", tl_core.compile(program, target=target).explain()))


@pytest.mark.parametrize(("row", "column", "swizzled"), [(8, 16, True), (3, 8, False), (0, 4, True)])
def test_every_form_at_an_offset_in_a_stage(target, row, column, swizzled):
    x, y, expected = numbered(2, 48, 64), np.zeros((2, 48, 64), "int16"), np.full((2, 48, 64), -1)
    for number, (count, _) in enumerate(FORMS):
        strip = np.s_[row : row + 8 * count, column + 8 * number : column + 8 * number + 8]
        expected[0][strip] = x[1][strip]
    run(target, mover(row, column, swizzled), x, y, 1)
    same(y, expected)


def test_each_form_is_chosen_where_it_saves_an_access():
    # A plain access moves as much as x1 does.
    forms = [".x1.trans", ".x2", ".x2.trans", ".x4", ".x4.trans"]
    loads, stores = ({family + form for form in forms} for family in ("ldmatrix", "stmatrix"))
    assert moves(mover(8, 16, True), "cuda:sm_90") == loads | stores
    assert moves(mover(8, 16, True), "cuda:sm_80") == loads


def test_rows_that_are_not_aligned_fall_back_to_ordinary_copies():
    assert moves(mover(0, 4, True), "cuda:sm_90") == set()


def test_part_of_an_accumulator_goes_to_part_of_a_tile(target):
    @T.prim_func
    def kernel(A: T.Tensor((64, 32), "float16"), Y: T.Tensor((3, 64, 128), "float16")):
        with T.Kernel(1, threads=128):
            a, y = T.alloc_shared((64, 32), "float16"), T.alloc_shared((3, 64, 128), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.clear(y)
            T.gemm(a, a, acc, transpose_B=True, clear_accum=True)
            T.copy(acc, y[0, :, 64:])
            T.copy(acc[:, 32:], y[1, :, 8:40])
            T.copy(acc[:37, :20], y[2, 5:42, 3:23])
            T.copy(y, Y)

    a, y, expected = (
        (numbered(64, 32) % 7 - 3).astype("float16"),
        np.ones((3, 64, 128), "float16"),
        np.zeros((3, 64, 128)),
    )
    product = a.astype("float32") @ a.T
    expected[0, :, 64:], expected[1, :, 8:40], expected[2, 5:42, 3:23] = product, product[:, 32:], product[:37, :20]
    run(target, kernel, a, y)
    same(y, expected)
    assert "stmatrix.x4" in moves(kernel, "cuda:sm_90")


@pytest.mark.parametrize(("count", "transposed"), [(4, False), (2, True), (1, False)])
def test_raw_pointers_see_through_a_swizzle(target, count, transposed):
    @T.prim_func
    def kernel(
        X: T.Tensor((2, 32, 128), "int16"), Held: T.Tensor((32, 8), "int16"), Y: T.Tensor((2, 32, 128), "int16")
    ):
        with T.Kernel(1, threads=32):
            lane = T.get_thread_binding()
            source, destination = T.alloc_shared((2, 32, 128), "int16"), T.alloc_shared((2, 32, 128), "int16")
            held = T.alloc_local((2 * count,), "int16")
            T.annotate_layout({tile: make_swizzled_layout(tile) for tile in (source, destination)})
            T.copy(X, source)
            T.clear(destination)
            T.ptx_ldmatrix(transposed, count, T.access_ptr(source[1, lane, 72], "r"), T.access_ptr(held[0], "w"))
            for i in T.serial(2 * count):
                Held[lane, i] = held[i]
            T.ptx_stmatrix(transposed, count, T.address_of(destination[1, lane, 104]), T.access_ptr(held[0], "r"))
            T.copy(destination, Y)

    x, held, y = numbered(2, 32, 128), np.zeros((32, 8), "int16"), np.ones((2, 32, 128), "int16")
    run(target, kernel, x, held, y)
    matrices, expected = x[1, : 8 * count, 72:80].reshape(count, 8, 8), np.zeros(y.shape)
    by_lane = (matrices.swapaxes(1, 2) if transposed else matrices).reshape(count, 32, 2).swapaxes(0, 1)
    expected[1, : 8 * count, 104:112] = x[1, : 8 * count, 72:80]
    same(held[:, : 2 * count], by_lane.reshape(32, -1))
    same(y, expected)
