"""What each operation on numbers gives. A value is a NumPy scalar, or an array with one for each lane."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from tl_core.ir.dtypes import PACKED, SCALE, bits, finite_range, is_float, is_integer
from tl_core.ir.rounding import DIRECTED, Conversion
from tl_cpu import rounding

Array = Any
"""An array or a NumPy scalar."""

SCALES_ROUND_UP = ContextVar("scales_round_up", default=False)
"""The option "tl.e8m0_round_up" of the kernel that is running."""


def _rounded_to_odd(wide: Array) -> Array:
    """As float32, such that rounding it again is the same as rounding `wide` once."""
    near = np.asarray(wide).astype(np.float32)
    back = near.astype(wide.dtype)
    inexact = (back != wide) & (wide == wide)
    return np.where(inexact, (near.view(np.uint32) - (abs(back) > abs(wide))) | 1, near.view(np.uint32)).view(
        np.float32
    )


def cast(value: Array, dtype: str) -> Array:
    source = value.dtype.name
    if source == dtype:
        return value
    if source in PACKED or (is_float(source) and bits(source) < 32):
        value = value.astype(np.float32 if is_float(source) else np.int32)
    if dtype == SCALE and SCALES_ROUND_UP.get():
        return rounding.convert(value, Conversion(dtype, "rp", True))
    if is_float(dtype) and bits(dtype) < 32:
        if value.dtype != np.float32 and value.dtype.itemsize >= 4:
            value = _rounded_to_odd(value.astype(np.longdouble))
        value = value.astype(np.float32, copy=False)
        if bits(dtype) <= 8:
            value = np.clip(value, *finite_range(dtype))
    elif is_integer(dtype) and is_float(source):
        low, high = finite_range(dtype)
        value = np.clip(np.nan_to_num(value.astype(np.longdouble)), low, high).astype("int64" if low else "uint64")
    return value.astype(dtype)[()]


def reinterpret(value: Array, dtype: str) -> Array:
    if dtype in PACKED:
        value = np.asarray(value).view(np.uint8) & np.uint8(15)
    return np.asarray(value).view(dtype)[()]


def divide(a: Array, b: Array) -> Array:
    """`Div`: of integers, it rounds towards zero."""
    return a / b if is_float(a.dtype.name) else (a - np.fmod(a, b)) // b


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """The exact answer, as nearly as float64 has it, rounded once."""
    return lambda *values: cast(function(*(v.astype(np.float64) for v in values)), values[0].dtype.name)


def _in_float32_at_least(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, b: cast(function(*(cast(v, accumulator(v.dtype.name)) for v in (a, b))), a.dtype.name)


def _fma(a: Array, b: Array, c: Array) -> Array:
    x, y, z = (value.astype(np.longdouble) for value in (a, b, c))
    product = x * y
    if a.dtype == np.float64:  # the halves of each factor multiply exactly, which recovers the rounding error
        x_high, y_high = ((v.view(np.int64) & np.int64(-(2**27))).view(np.float64) for v in map(np.asarray, (a, b)))
        x_low, y_low = x - x_high, y - y_high
        error = x_high.astype(np.longdouble) * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
        return (product + z + np.where(np.isfinite(error), error, 0)).astype(np.float64)[()]
    return cast((product + z).astype(np.float64), a.dtype.name)


def _bits_of(value: Array) -> Array:
    """An array of each value's bits, the highest first."""
    width = value.dtype.itemsize * 8
    return (np.asarray(value)[..., None] >> np.arange(width - 1, -1, -1).astype(value.dtype)) & 1


def _dp4a(a: Array, b: Array, total: Array) -> Array:
    for shift in (0, 8, 16, 24):
        total = total + (a >> shift).astype(np.int8).astype(total.dtype) * (b >> shift).astype(np.int8)
    return total


def _round(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_THROUGH_FLOAT64: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log2 log10 log1p sqrt hypot fmod".split()},  # noqa: SIM905
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "exp10": lambda x: np.power(10.0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "round": _round,
    "rint": np.rint,
    "pow": np.power,
    "ieee_add": np.add,
    "ieee_sub": np.subtract,
    "ieee_mul": np.multiply,
    "ieee_div": np.divide,
    "ieee_sqrt": np.sqrt,
}

MATH: dict[str, Callable[..., Array]] = {
    **{name: _in_float64(function) for name, function in _THROUGH_FLOAT64.items()},
    **{name: getattr(np, name) for name in ("abs", "isnan", "isinf", "isfinite", "copysign", "nextafter")},
    "neg": np.negative,
    "fma": _fma,
    "popcount": lambda x: _bits_of(x).sum(-1).astype(x.dtype),
    "clz": lambda x: (_bits_of(x).cumsum(-1) == 0).sum(-1).astype(x.dtype),
    "dp4a": _dp4a,
    "nan_max": np.maximum,
    "nan_min": np.minimum,
    "div": np.divide,
    "floordiv": _in_float32_at_least(np.floor_divide),
    "floormod": _in_float32_at_least(np.remainder),
}
MATH |= {
    f"ieee_{name}_{mode}": rounding.directed(name, mode, MATH.get(f"ieee_{name}", _fma))
    for name in ("add", "sub", "mul", "div", "sqrt", "fma")
    for mode in DIRECTED
}

COMBINE = {
    "add": np.add,
    "max": np.fmax,
    "min": np.fmin,
    "nan_max": np.maximum,
    "nan_min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
"""For reductions and atomics. In `fmax` and `fmin` a number beats NaN."""


def accumulator(dtype: str) -> str:
    """The dtype in which a reduction into `dtype` is done."""
    return "float32" if is_float(dtype) and bits(dtype) < 32 else "int32" if dtype in PACKED else dtype


def undefined(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Memory that was never written, made to stand out."""
    if is_float(dtype):
        return np.full(shape, np.nan, dtype)
    return np.full(shape, finite_range(dtype)[1] // 3 or 1, dtype)
