"""Casts and arithmetic that round other than to the nearest even number, each from its definition."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tl_core.ir.dtypes import SCALE, computed_as, float_format
from tl_core.ir.rounding import Conversion, random_bits


def convert(value: np.ndarray, conversion: Conversion, random: np.ndarray | None = None) -> np.ndarray:
    """`ops.CAST`."""
    dtype, rounding, saturate = conversion
    fraction, lowest_exponent, largest = float_format(dtype)
    exact = np.asarray(value).astype(np.longdouble)
    if dtype == SCALE:
        exact = np.maximum(abs(exact), 2.0**lowest_exponent)
    step = np.ldexp(np.longdouble(1), np.maximum(np.frexp(exact)[1] - 1, lowest_exponent) - fraction)
    rest, whole = np.modf(abs(exact) / step)
    away = {"rz": False, "rp": exact > 0, "rm": exact < 0}.get(rounding, True)
    if random is not None:
        carries = rest + random % 2 ** random_bits(dtype) / 2 ** random_bits(dtype) >= 1
    elif rounding == "rn":
        carries = (rest > 0.5) | ((rest == 0.5) & (whole % 2 == 1))
    else:
        carries = rest >= 0.5 if rounding == "rna" else (rest > 0) & away
    size = (whole + carries) * step
    stops = saturate | (~np.asarray(away) & np.isfinite(exact))
    size = np.where(size > largest, np.where(stops, largest, np.inf), size)
    return np.copysign(size, exact).astype(np.float32).astype(computed_as(dtype))[()]


def _excess(operation: str, near: float, *operands: float) -> float | Fraction:
    """Has the sign of the exact result minus `near`."""
    if not all(map(math.isfinite, operands)) or math.isnan(near) or (operation == "div" and operands[1] == 0):
        return 0
    if math.isinf(near):
        return -near
    a, *rest = map(Fraction, operands)
    if operation == "sqrt":
        return a - Fraction(near) ** 2
    exact = a * rest[0] + rest[1] if operation == "fma" else _OPERATORS[operation](a, *rest)
    return exact - Fraction(near)


_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


def _cancels(operation: str, near: np.ndarray, side: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    """Where a sum is exactly 0, and its terms are not both +0."""
    first, *middle, last = map(np.signbit, operands)
    negative = (first ^ middle[0] if middle else first) | (last ^ (operation == "sub"))
    return (near == 0) & (side == 0) & negative


def directed(operation: str, rounding: str, nearest: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """`operation` rounded in one direction, given a function that rounds it to one of its two neighbours."""

    def side_of(*numbers: float) -> int:
        excess = _excess(operation, *numbers)
        return (excess > 0) - (excess < 0)

    def function(*operands: np.ndarray) -> np.ndarray:
        near = np.asarray(nearest(*operands))
        wide = [np.asarray(each).astype(np.float64) for each in (near, *operands)]
        side = np.vectorize(side_of, otypes=[int])(*wide)
        moves = {"rp": side > 0, "rm": side < 0, "rz": side * np.sign(wide[0]) < 0}[rounding]
        towards = np.array({"rp": np.inf, "rm": -np.inf, "rz": 0}[rounding]).astype(near.dtype)
        if rounding == "rm" and operation in ("add", "sub", "fma"):
            near = np.where(_cancels(operation, wide[0], side, *wide[1:]), -abs(near), near)
        return np.where(moves, np.nextafter(near, towards), near)[()]

    return function
