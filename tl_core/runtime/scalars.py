"""The bits that a kernel receives for a scalar argument."""

import ml_dtypes
import numpy as np

from tl_core.ir.dtypes import bits, finite_range, is_float
from tl_core.runtime.formula import Formula, every, leaf, maximum, minimum, select, some

_FRACTION = 52
_BIAS = 1023
_INFINITY = 0x7FF << _FRACTION


def scalar_bits(position: int, dtype: str) -> Formula:
    return narrowed(leaf("real", position), dtype) if is_float(dtype) else leaf("integer", position)


def narrowed(double: Formula, dtype: str) -> Formula:
    """From the bits of a float64 to those of `dtype`: to nearest even, saturating at 8 bits and fewer.

    In integers, because a host may have no instruction for it, and the launcher links no library that would.
    """
    if dtype == "float64":
        return double
    magnitude = double & (2**63 - 1)
    exponent, is_nan = (magnitude >> _FRACTION) - _BIAS, magnitude > _INFINITY
    if dtype == "float8_e8m0fnu":
        power = minimum(maximum(exponent + 127 + ((magnitude >> (_FRACTION - 1)) & 1), 0), 254)
        return select(is_nan, 255, select(double <= 0, 0, power))
    info = ml_dtypes.finfo(dtype)
    kept, lowest = int(info.nmant), int(info.minexp)
    significand = (magnitude & (2**_FRACTION - 1)) | 2**_FRACTION
    dropped = minimum(maximum(lowest - exponent, 0) + (_FRACTION - kept), 62)
    rounded = (significand + (1 << (dropped - 1)) - 1 + ((significand >> dropped) & 1)) >> dropped
    top = _bits_of(finite_range(dtype)[1] if bits(dtype) <= 8 else np.inf, dtype)
    result = minimum((maximum(exponent - lowest, 0) << kept) + rounded, top)
    negative = every([double < 0, some([not dtype.endswith("fnuz"), result > 0])])
    return select(is_nan, _bits_of(np.nan, dtype), result | (negative << (bits(dtype) - 1)))


def from_bits(word: int, dtype: str) -> np.generic:
    size = np.dtype(dtype).itemsize
    return np.frombuffer((word % 2 ** bits(dtype)).to_bytes(size, "little"), dtype)[0]


def _bits_of(value: float, dtype: str) -> int:
    return int.from_bytes(np.array(value).astype(dtype).tobytes(), "little")
