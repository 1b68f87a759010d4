"""Turns expressions into Python functions of the lanes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import ir, tirx
from tvm.ir import Call, Expr, TensorRegion, Var

from tl_core.errors import CompileError
from tl_core.ir import nodes, ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.op import op_of
from tl_core.ir.rounding import Conversion
from tl_cpu import numbers, rounding
from tl_cpu.machine import Lanes
from tl_cpu.memory import Box
from tl_cpu.numbers import Array

Code = Callable[[Lanes], Array]

_BINARY: dict[type, Callable[[Array, Array], Array]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Div: numbers.divide,
    tirx.Mod: np.fmod,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: np.fmin,
    tirx.Max: np.fmax,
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
}
_MATH = {op.name: numbers.MATH[name] for name, op in ops.MATH.items()}


def _lazily(condition: Code, first: Code, second: Code) -> Code:
    """Each side is evaluated only in the lanes that pick it."""

    def code(lanes: Lanes) -> Array:
        test, outer = condition(lanes), lanes.mask
        if not test.ndim:
            return first(lanes) if test else second(lanes)
        sides = []
        for side, mask in ((first, lanes.within(test)), (second, lanes.within(~test))):
            if mask.any():
                lanes.mask = mask
                sides.append(side(lanes))
        lanes.mask = outer
        return np.where(test, *sides) if len(sides) == 2 else sides[0]

    return code


def _constant(value: object, dtype: str) -> Code:
    number = np.array(value).astype(dtype)[()]
    return lambda lanes: number


class Expressions:
    def __init__(self) -> None:
        self.slots: dict[Any, int] = {}

    def slot(self, var: object) -> int:
        """Where `Lanes.values` keeps a variable or a buffer."""
        return self.slots.setdefault(var, len(self.slots))

    def __call__(self, node: Expr) -> Code:
        if isinstance(node, tirx.IntImm | tirx.FloatImm):
            return _constant(node.value, dtype_of(node))
        if isinstance(node, Var):
            slot = self.slot(node)
            return lambda lanes: lanes.values[slot]
        if isinstance(node, ir.TensorLoad):
            slot, indices = self.slot(node.source), self.indices(node.indices)
            return lambda lanes: lanes.values[slot].load(lanes, indices(lanes))
        if (function := _BINARY.get(type(node))) is not None:
            a, b = self(node.a), self(node.b)
            return lambda lanes: function(a(lanes), b(lanes))
        if isinstance(node, tirx.And):
            return _lazily(self(node.a), self(node.b), _constant(False, "bool"))
        if isinstance(node, tirx.Or):
            return _lazily(self(node.a), _constant(True, "bool"), self(node.b))
        if isinstance(node, tirx.Select):
            return _lazily(self(node.condition), self(node.true_value), self(node.false_value))
        if isinstance(node, tirx.Not | tirx.BitwiseNot):
            return self._applied(operator.invert, node.a)
        dtype = dtype_of(node)
        if isinstance(node, tirx.Cast):
            return self._applied(lambda value: numbers.cast(value, dtype), node.value)
        if op_of(node) is ops.IF_THEN_ELSE:
            return _lazily(*map(self, node.args))
        if op_of(node) is ops.REINTERPRET:
            return self._applied(lambda value: numbers.reinterpret(value, dtype), *node.args)
        if op_of(node) is ops.CAST:
            conversion = Conversion.of(node)
            return self._applied(lambda value, *random: rounding.convert(value, conversion, *random), *node.args)
        if isinstance(node, Call) and node.op.name in _MATH:
            return self._applied(_MATH[node.op.name], *node.args)
        what = node.op.name if isinstance(node, Call) else type(node).__name__
        raise CompileError(f"the cpu target cannot evaluate {what}")

    def _applied(self, function: Callable[..., Array], *operands: Expr) -> Code:
        codes = [self(operand) for operand in operands]
        return lambda lanes: function(*[code(lanes) for code in codes])

    def indices(self, indices: Any) -> Callable[[Lanes], list[Array]]:
        """A tensor with no axes is held as one with a single element."""
        codes = [self(index) for index in indices] or [_constant(0, "int32")]
        return lambda lanes: [code(lanes) for code in codes]

    def integer(self, node: Expr) -> Callable[[Lanes], int]:
        """A number that all running lanes must agree on."""
        known = nodes.static(node)
        if known is not None:
            return lambda lanes: known
        code = self(node)
        return lambda lanes: int(lanes.uniform(code(lanes)))

    def box(self, region: TensorRegion) -> Callable[[Lanes], Box]:
        slot, axes = self.slot(region.source), list(region.region) or [ir.Range(0, 1)]
        starts, extents = [self.integer(axis.min) for axis in axes], [self.integer(axis.extent) for axis in axes]
        return lambda lanes: Box(lanes, lanes.values[slot], [s(lanes) for s in starts], [e(lanes) for e in extents])
