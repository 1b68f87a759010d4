"""For small programs that name no target, and so run on the one in TL_TARGET."""

import ml_dtypes  # noqa: F401  (gives NumPy the names bfloat16 and float8_*)
import numpy as np
import pytest

import tl_core
import tl_core.testing

on_each_target = pytest.mark.usefixtures("default_target")
on_host = pytest.mark.usefixtures("host_memory")
needs_source = pytest.mark.usefixtures("emitted_source")


def run(program, *arrays):
    tl_core.testing.run(tl_core.compile(program), *arrays)


def integers(shape, dtype, low=-4, high=5, seed=0):
    """Small whole numbers: their sums and products are exact, so results compare with ==."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def same(got, expected):
    np.testing.assert_array_equal(got.astype(np.float64), np.broadcast_to(expected, got.shape).astype(np.float64))
