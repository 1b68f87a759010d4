"""Index expressions as tables of numbers, and tables as digits.

Layout questions are settled by enumeration: a tile is small, and numbers do not care how an index was written.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tvm import tirx
from tvm.ir import Expr, Var

from tl_core.ir.dtypes import dtype_of
from tl_core.ir.layouts import Digit
from tl_passes_std.analysis.linear import INDEX_DTYPES
from tl_passes_std.common.marks import WRAPPED


class NotEnumerable(Exception):
    """An expression depends on something that only a run can tell."""


def _nonzero(divide: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(a: object, b: Any) -> Any:
        if not np.all(b):
            raise NotEnumerable
        return divide(a, b)

    return checked


_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: _nonzero(operator.floordiv),
    tirx.FloorMod: _nonzero(operator.mod),
    tirx.Div: _nonzero(lambda a, b: (a - np.fmod(a, b)) // b),
    tirx.Mod: _nonzero(np.fmod),
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.BitwiseAnd: operator.and_,
    tirx.BitwiseOr: operator.or_,
    tirx.BitwiseXor: operator.xor,
    tirx.LShift: operator.lshift,
    tirx.RShift: operator.rshift,
    tirx.LT: operator.lt,
    tirx.LE: operator.le,
    tirx.GT: operator.gt,
    tirx.GE: operator.ge,
    tirx.EQ: operator.eq,
    tirx.NE: operator.ne,
    tirx.And: np.logical_and,
    tirx.Or: np.logical_or,
}


def evaluate(value: Expr, known: Mapping[Var, object], default: int | None = None) -> Any:
    """`value` for arrays of its variables' values. Anything unknown counts as `default`, if there is one."""
    kind = type(value)
    if kind is tirx.IntImm:
        return value.value
    if kind in _BINARY:
        return _BINARY[kind](evaluate(value.a, known, default), evaluate(value.b, known, default))
    if kind is Var and value in known:
        return known[value]
    if kind is tirx.Cast and dtype_of(value) in INDEX_DTYPES and dtype_of(value.value) in INDEX_DTYPES:
        return evaluate(value.value, known, default)
    if WRAPPED.matches(value):
        with np.errstate(over="ignore"):
            return np.int64(evaluate(value.args[0], known, default)).astype(dtype_of(value)).astype(np.int64)
    if default is None:
        raise NotEnumerable
    return default


def digits_of(table: Sequence[np.ndarray]) -> list[Digit] | None:
    """Digits that give `table[axis][n] - table[axis][0]` for each n; None if there are none."""
    moves = np.stack([axis - axis[0] for axis in table], axis=1)
    digits = []
    while len(moves) > 1:
        step = moves[1]
        if np.count_nonzero(step) > 1:
            return None
        straight = (moves == np.arange(len(moves))[:, None] * step).all(axis=1)
        run = len(moves) if straight.all() else int(straight.argmin())
        for extent in (size for size in range(run, 1, -1) if len(moves) % size == 0):
            groups = moves.reshape(-1, extent, len(table))
            if (groups - groups[:, :1] == moves[:extent]).all():
                break
        else:
            return None
        axis = int(np.abs(step).argmax())
        digits.append(Digit(extent, axis, int(step[axis])))
        moves = moves[::extent]
    return digits


def prime_digits(digits: Sequence[Digit]) -> list[Digit]:
    """The same map in the most digits."""
    split = []
    for extent, axis, stride in digits:
        factor = 2
        while extent > 1:
            if extent % factor:
                factor += 1
                continue
            split.append(Digit(factor, axis, stride))
            extent, stride = extent // factor, stride * factor
    return split


def divisors(number: int) -> list[int]:
    return [factor for factor in range(1, number + 1) if number % factor == 0]


def power_of_two_in(number: int, limit: int) -> int:
    """The greatest power of two that divides `number` and does not pass `limit`, itself a power of two."""
    return min(number & -number, limit) if number else limit
