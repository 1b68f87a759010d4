"""The dtype in which an operation on two operands is done."""

import math
from enum import Enum
from functools import cache

from tl_core.ir.dtypes import TF32, bits, finite_range, is_float, is_integer, is_unsigned
from tl_core.ir.nodes import const
from tl_core.language.builder import fault

Number = bool | int | float


class Use(Enum):
    ARITHMETIC = "arithmetic"
    """The result may be a value that neither operand is."""
    CHOICE = "choice"
    """Comparing, or picking one side."""
    BITS = "bits"


def fits(number: Number, dtype: str) -> bool:
    """Whether `dtype` holds exactly this number."""
    if is_float(dtype):
        return not math.isfinite(number) or const(number, dtype).value == number
    low, high = finite_range(dtype)
    return not isinstance(number, float) and low <= number <= high


def literal_dtype(number: Number) -> str:
    """The dtype of a Python number that meets no device value."""
    if isinstance(number, bool):
        return "bool"
    if isinstance(number, float):
        return "float32"
    for dtype in ("int32", "int64", "uint64"):
        if fits(number, dtype):
            return dtype
    raise fault(f"the integer {number} does not fit in 64 bits", "Write it as a float.")


def computable(dtype: str) -> str:
    """tfloat32, floats of 8 bits or fewer and 4-bit integers only store values."""
    if is_float(dtype):
        return "float32" if bits(dtype) <= 8 or dtype == TF32 else dtype
    return "int32" if bits(dtype) < 8 else dtype


@cache
def of_values(a: str, b: str, use: Use) -> str:
    a, b = computable(a), computable(b)
    if a == b:
        return "int32" if a == "bool" and use is Use.ARITHMETIC else a
    if is_float(a) and is_float(b):
        return "float32" if bits(a) == bits(b) else max(a, b, key=bits)
    return max(a, b, key=lambda dtype: (is_float(dtype), dtype != "bool", bits(dtype), is_unsigned(dtype)))


def with_literal(dtype: str, number: Number, use: Use) -> str:
    """A Python number takes the other operand's dtype, unless that would lose range or precision.

    So `x * 0.1` keeps all of float64, and `(byte & 15) - 8` can be negative.
    """
    dtype = computable(dtype)
    if is_float(dtype):
        exact = (use is Use.CHOICE or not isinstance(number, float)) and fits(number, dtype)
        return dtype if bits(dtype) >= 32 or exact else "float32"
    if isinstance(number, float):
        return "float32"
    if dtype == "bool" or isinstance(number, bool):
        return of_values(dtype, literal_dtype(number), use)
    if use is Use.BITS and -(2 ** (bits(dtype) - 1)) <= number < 2 ** bits(dtype):
        return dtype
    if fits(number, dtype) and (bits(dtype) >= 32 or use is Use.CHOICE):
        return dtype
    wider = of_values(dtype, literal_dtype(number), use)
    return "int64" if is_integer(wider) and bits(wider) < 64 and not fits(number, wider) else wider
