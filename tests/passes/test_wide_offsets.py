"""In a call whose offsets pass 32 bits, every value that reaches a global index is exact. A hash still wraps."""

import mmap

import numpy as np
import pytest

import tl_core.language as T
from tl_core.conformance.harness import run, same

WIDTH = 1 << 20
HEIGHT = 4200
ROWS = np.array([1, 2049, 4199], "int32")


@T.macro
def in_a_variable(row):
    at = T.alloc_var("int32")
    at = row * WIDTH
    return at


@T.macro
def by_steps(row):
    at = T.alloc_var("int32")
    for _ in T.serial(row):
        at += WIDTH
    return at


@T.macro
def through_tiles(row):
    own, shared = T.alloc_fragment((4,), "int32"), T.alloc_shared((4,), "int32")
    T.fill(own, row << 19)
    for i in T.Parallel(4):
        own[i] *= 2
    T.copy(own, shared)
    return shared[2]


@T.macro
def late_in_a_wide_variable(row):
    at = T.alloc_var("int64")
    at = row * WIDTH
    return at


@T.macro
def named_and_aligned(row):
    start = row << 10
    at = start * 1024 + 5
    return at - at % 48 + row * WIDTH % 48 + (at % 48 - 5 - row * WIDTH % 48)


@T.macro
def by_a_loop(row):
    found = T.alloc_var("int64")
    for at in T.serial(T.max(row * WIDTH - 2, 0), row * WIDTH + 1):
        found = at
    return found


SPELLINGS = [
    lambda row: row << 20,
    lambda row: T.cast(row * WIDTH, "int64"),
    lambda row: T.cast(row * WIDTH, "uint64"),
    lambda row: T.cast(row, "uint32") * WIDTH,
    lambda row: (row << 20 | 6) ^ 6,
    lambda row: (row * WIDTH + 9) & ~15,
    lambda row: row * (2 * WIDTH) >> 1,
    lambda row: row * (3 * WIDTH) // 3,
    lambda row: T.ceildiv(row * WIDTH, 4) * 4,
    lambda row: abs(-row * WIDTH),
    lambda row: ~(-row * WIDTH - 1),
    lambda row: T.max(row * WIDTH, 0),
    lambda row: T.if_then_else(row * WIDTH > 0, row * WIDTH, 0),
    lambda row: T.shfl_sync(row * WIDTH, 0),
    lambda row: row * WIDTH - row * WIDTH % 48 + row * 16 % 48,
    in_a_variable,
    by_steps,
    through_tiles,
    late_in_a_wide_variable,
    named_and_aligned,
    by_a_loop,
]


@pytest.fixture
def huge():
    """Zeros that take memory only where they are written."""
    return np.frombuffer(mmap.mmap(-1, HEIGHT * WIDTH, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), "int8")


def gather(spellings):
    @T.prim_func
    def program(
        X: T.Tensor((HEIGHT * WIDTH,), "int8"), Rows: T.Tensor((3,), "int32"), Y: T.Tensor((len(spellings), 3), "int8")
    ):
        with T.Kernel(3, threads=32) as block:
            for number, spelling in enumerate(spellings):
                Y[number, block] = X[spelling(Rows[block])]

    return program


def test_an_offset_is_exact_however_it_is_spelt(target, huge):
    huge[ROWS.astype("int64") * WIDTH] = 5, 7, 9
    y = np.zeros((len(SPELLINGS), 3), "int8")
    run(target, gather(SPELLINGS), huge, ROWS, y)
    same(y, [5, 7, 9])


def test_a_flat_offset_is_split_exactly(target, huge):
    columns = 1_000_003

    @T.prim_func
    def program(X: T.Tensor((HEIGHT, columns), "int8"), Rows: T.Tensor((3,), "int32"), Y: T.Tensor((3,), "int8")):
        with T.Kernel(3, threads=1) as block:
            at = Rows[block] * 1_000_000
            Y[block] = X[at // columns, at % columns]

    huge[ROWS.astype("int64") * 1_000_000] = 5, 7, 9
    y = np.zeros(3, "int8")
    run(target, program, huge[: HEIGHT * columns].reshape(HEIGHT, columns), ROWS, y)
    same(y, [5, 7, 9])


def xorshift(x):
    x = x ^ (x << 25)
    return (x ^ (x >> 27)) & 1023


HASHES = [
    lambda row: row * 747796405 % 1000,
    lambda row: (row * 747796405 >> 22) + 512,
    lambda row: (row * 1103515 + 12345) % 997,
    lambda row: (row.astype("uint32") * 3000017 % 991).astype("int32"),
    lambda row: (row.astype("int64") * (WIDTH * 4096 + 1)).astype("int32") - row + 3,
    xorshift,
]


def test_a_hash_wraps_as_in_any_other_call(target, huge):
    huge[:1024] = np.arange(1024) % 127
    y = np.zeros((len(HASHES), 3), "int8")
    run(target, gather(HASHES), huge, ROWS, y)
    same(y, [huge[hashed(ROWS)] for hashed in HASHES])
