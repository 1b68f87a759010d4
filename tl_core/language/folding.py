"""Operators on numbers that are known while a program is traced. Each gives what the kernel would compute."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx

from tl_core.ir.dtypes import is_float
from tl_core.language.promotion import Number, Use

_NAMES = {tirx.LT: "lt", tirx.LE: "le", tirx.GT: "gt", tirx.GE: "ge", tirx.EQ: "eq", tirx.NE: "ne"}
COMPARISONS = frozenset(_NAMES)

_FOLDS: dict[type, tuple[Callable[[Any, Any], Any], Use]] = {
    tirx.Add: (operator.add, Use.ARITHMETIC),
    tirx.Sub: (operator.sub, Use.ARITHMETIC),
    tirx.Mul: (operator.mul, Use.ARITHMETIC),
    tirx.FloorDiv: (operator.floordiv, Use.ARITHMETIC),
    tirx.FloorMod: (operator.mod, Use.ARITHMETIC),
    tirx.Div: (lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1), Use.ARITHMETIC),
    tirx.Min: (min, Use.CHOICE),
    tirx.Max: (max, Use.CHOICE),
    tirx.BitwiseAnd: (operator.and_, Use.BITS),
    tirx.BitwiseOr: (operator.or_, Use.BITS),
    tirx.BitwiseXor: (operator.xor, Use.BITS),
    tirx.LShift: (operator.lshift, Use.BITS),
    tirx.RShift: (operator.rshift, Use.BITS),
    **{node: (getattr(operator, name), Use.CHOICE) for node, name in _NAMES.items()},
}
_ON_FLOATS: dict[type, Callable[[Any, Any], Any]] = {tirx.Div: operator.truediv, tirx.Min: np.fmin, tirx.Max: np.fmax}

NEUTRAL = {tirx.Add: 0, tirx.Sub: 0, tirx.Mul: 1, tirx.FloorDiv: 1, tirx.Div: 1, tirx.LShift: 0, tirx.RShift: 0}
"""The integer on the right that changes nothing."""


def use_of(node: type) -> Use:
    return _FOLDS[node][1]


def fold(node: type, a: Number, b: Number, dtype: str) -> Number:
    """The operator `node` on two numbers of `dtype`. The caller wraps or rounds the result to that."""
    function = _FOLDS[node][0]
    if not is_float(dtype):
        return function(a, b)
    held = np.float64 if dtype == "float64" else np.float32
    with np.errstate(all="ignore"):
        return _ON_FLOATS.get(node, function)(held(a), held(b)).item()
