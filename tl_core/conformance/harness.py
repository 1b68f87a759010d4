"""What the cases share."""

import numpy as np

import tl_core
import tl_core.testing


def run(target, program, *arrays):
    """Compile a program, and run it in place on NumPy arrays."""
    tl_core.testing.run(tl_core.compile(program, target=target), *arrays)


def integers(shape, dtype, low=-4, high=5, seed=0):
    """Small whole numbers: their sums and products are exact, so results compare with ==."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def same(got, expected):
    np.testing.assert_array_equal(got.astype(np.float64), np.broadcast_to(expected, got.shape).astype(np.float64))
