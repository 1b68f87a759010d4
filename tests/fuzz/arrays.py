"""Arguments for generated programs."""

import math

import ml_dtypes  # noqa: F401  (gives NumPy the names bfloat16 and float8_*)
import numpy as np

_MARGIN = 64
"""Bytes on either side of an array, in which a stray store shows."""


def array(shape, dtype, low=0, high=0, seed=0, *, strides=None, offset=0):
    """Random whole numbers, `offset` elements past an aligned address. Strides are in elements."""
    strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    size = np.dtype(dtype).itemsize
    reaches = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides)]
    first = _MARGIN // size + offset - sum(reach for reach in reaches if reach < 0)
    count = first + sum(reach for reach in reaches if reach > 0) + 1 + _MARGIN // size
    raw = np.empty(count * size + _MARGIN, np.uint8)
    start = -raw.ctypes.data % _MARGIN
    storage = np.frombuffer(raw.data[start : start + count * size], dtype=np.uint8).view(dtype)
    storage[:] = np.random.default_rng(seed).integers(low, high + 1, count).astype(dtype)
    return np.ndarray(shape, dtype, storage.view(np.uint8), first * size, [stride * size for stride in strides])


def surroundings(view):
    """All the storage of a view made by `array`, with its gaps and margins."""
    return view.base.view(view.dtype)
