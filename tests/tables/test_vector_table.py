"""Loads, stores, casts, constants and arithmetic of every dtype at every width, by value on every target."""

import numpy as np
import pytest

import tl_core.language as T
from tl_core.conformance.harness import run
from tl_core.ir.dtypes import SIGNED, UNSIGNED, finite_range, is_float

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]
DTYPES = ["bool", *SIGNED, *UNSIGNED, "float16", "bfloat16", "float32", "float64", *FLOAT8]
LANES = (1, 2, 4, 8, 16, 32)
THREADS = 32
SIZE = THREADS * max(LANES)


def same_bits(got, expected, label):
    raw = f"u{got.itemsize}"
    wrong = np.argwhere((got.view(raw) != expected.view(raw)) & ~((got != got) & (expected != expected)))
    assert not len(wrong), f"{label} at {wrong[0]}: {got[tuple(wrong[0])]} is not {expected[tuple(wrong[0])]}"


def sample(dtype, seed):
    """Integers of the whole range, so that half have the top bit set, and floats of both signs."""
    random, shape = np.random.default_rng(seed), (len(LANES), SIZE)
    if dtype == "float8_e8m0fnu":
        return np.exp2(random.integers(-6, 7, shape)).astype(dtype)
    if is_float(dtype):
        return random.normal(0, 20, shape).astype(dtype)
    return random.integers(*finite_range(dtype), shape, dtype, endpoint=True)


def at_every_width(step):
    @T.macro
    def at(row, lanes):
        for run_number in T.Parallel(SIZE // lanes):
            for lane in T.vectorized(lanes):
                step(row, run_number * lanes + lane)

    for row, lanes in enumerate(LANES):
        at(row, lanes)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_width(target, dtype):
    constant = 0.25 if is_float(dtype) else finite_range(dtype)[0] or finite_range(dtype)[1]
    other = "float16" if dtype == "float32" else "float32"
    rows, wide = T.Tensor((len(LANES), SIZE), dtype), T.Tensor((len(LANES), SIZE), other)

    @T.prim_func
    def program(X: rows, Y: rows, Z: wide, Out: T.Tensor((5, len(LANES), SIZE), dtype), Wide: wide):
        with T.Kernel(1, threads=THREADS):

            @T.macro
            def step(row, i):
                Out[0, row, i] = X[row, i]
                Out[1, row, i] = constant
                Out[2, row, i] = Z[row, i]
                Wide[row, i] = X[row, i]
                Out[3, row, i] = (X[row, i] ^ Y[row, i]) if dtype == "bool" else X[row, i] * Y[row, i]
                Out[4, row, i] = T.Select(X[row, i] < Y[row, i], Y[row, i], X[row, i])

            at_every_width(step)

    x, y = sample(dtype, 0), sample(dtype, 1)
    z = np.random.default_rng(2).uniform(-100 if finite_range(dtype)[0] < 0 else 0, 100, x.shape).astype(other)
    out, widened = np.zeros((5, *x.shape), dtype), np.zeros_like(z)
    run(target, program, x, y, z, out, widened)
    if dtype in FLOAT8:
        product = np.clip(x.astype(np.float32) * y.astype(np.float32), *finite_range(dtype)).astype(dtype)
    else:
        product = x ^ y if dtype == "bool" else x * y
    expected = [x, np.full_like(x, constant), z.astype(dtype), product, np.where(x < y, y, x)]
    for label, got, want in zip(["copy", "constant", "cast to", "product", "larger"], out, expected):
        same_bits(got, want, label)
    same_bits(widened, x.astype(other), "cast from")


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_casts_match_ml_dtypes_bit_for_bit_and_saturate(target, dtype):
    """From every float16 and bfloat16, as themselves and as float32, and back from every float8. The tail is ragged."""
    n, codes = 65536 + 3, 256

    @T.prim_func
    def program(
        Half: T.Tensor((n,), "float16"),
        Brain: T.Tensor((n,), "bfloat16"),
        Single: T.Tensor((n,), "float32"),
        Codes: T.Tensor((codes,), dtype),
        Out: T.Tensor((3, n + 13), dtype),
        Back: T.Tensor((codes,), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, 8192), threads=64) as block:
            for i in T.Parallel(8192):
                if block * 8192 + i < n:
                    Out[0, block * 8192 + i] = Half[block * 8192 + i]
                    Out[1, block * 8192 + i] = Brain[block * 8192 + i]
                    Out[2, block * 8192 + i] = Single[block * 8192 + i]
            if block == 0:
                T.copy(Codes, Back)

    patterns = np.arange(n).astype(np.uint16)
    nudged = (patterns.astype(np.uint32) << 16) + np.resize([0, 1, -1], n).astype(np.uint32)
    sources = [patterns.view("float16"), patterns.view("bfloat16"), nudged.view(np.float32)]
    every_code = np.arange(codes, dtype=np.uint8).view(dtype)
    out, back = np.ones((3, n + 13), dtype), np.zeros(codes, np.float32)
    run(target, program, *sources, every_code, out, back)
    for got, source in zip(out, sources):
        wide = source.astype(np.float32)
        if dtype == "float8_e8m0fnu":  # before 0.7, ml_dtypes rounds these up and not to the nearest
            wide[wide < 1.5 * 2.0**-127] = 0
        expected = np.clip(wide, *finite_range(dtype)).astype(dtype)
        same_bits(got, np.r_[expected, np.ones(13, dtype)], source.dtype)
    same_bits(back, every_code.astype(np.float32), "back")
