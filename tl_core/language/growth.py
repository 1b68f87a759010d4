"""Keeps expressions small. The IR writes a value out wherever it is used, unless it has a name.

A program's own assignments name their values, but a plain Python helper's do not. There, each `x = x * x + x` would
triple the expression, and so would the bounds guard of each `i = Next[i]`. Such a value is given a name.
"""

from typing import NamedTuple

from tvm import tirx
from tvm.ir import Expr, TensorLoad

from tl_core.ir import nodes
from tl_core.ir.dtypes import dtype_of, is_integer
from tl_core.language import limits
from tl_core.language.builder import Moment, fault, tracing

_MOST_REPEATED, _MOST_NESTED_LOADS = 128, 3
"""A name inside a conditional expression turns it into a branch, so a statement gets its first one late."""
_PART_NODES = 12
"""From then on, any value of this size gets one."""


class ExpressionSize(NamedTuple):
    nodes: int
    depth: int
    repeated: int = 0
    """The nodes that belong to a second or later use of some value."""
    loads: int = 0
    """Inside each other's indices."""

    def again(self) -> "ExpressionSize":
        return self._replace(repeated=self.nodes) if self.nodes > 1 else self


LEAF = ExpressionSize(1, 1)


def size_of(parts: list[ExpressionSize], is_load: bool = False) -> ExpressionSize:
    count, depth, repeated, loads = 1, 0, 0, 0
    for part in parts:
        count, repeated = count + part.nodes, repeated + part.repeated
        depth, loads = max(depth, part.depth), max(loads, part.loads)
    return ExpressionSize(count, depth + 1, repeated, loads + is_load)


def moment_to_name(expr: Expr, size: ExpressionSize) -> Moment | None:
    """Where the value should get its name, if it is too large to go without one."""
    if size.nodes < _PART_NODES and size.loads <= _MOST_NESTED_LOADS:
        return None
    must = size.nodes > limits.EXPRESSION_NODES or size.depth > limits.EXPRESSION_DEPTH
    builder = tracing()
    if builder is None or builder.launch is None:
        if must:
            raise fault(
                f"this size has {size.nodes} operations, {size.depth} deep, and the limits are "
                f"{limits.EXPRESSION_NODES} and {limits.EXPRESSION_DEPTH}",
                "Work it out in the caller, and pass it as a scalar.",
            )
        return None
    if not (must or builder.split or size.loads > 2 * _MOST_NESTED_LOADS):
        # A name is worked out even if a helper then passes it to the side of `T.if_then_else` that is not picked.
        if (size.repeated <= _MOST_REPEATED and size.loads <= _MOST_NESTED_LOADS) or _may_fail(expr):
            return None
    builder.split += 1
    if builder.split > limits.EXPRESSION_PARTS:
        raise fault(
            f"the expressions of this statement are too large, even in {limits.EXPRESSION_PARTS} parts",
            "Python loops are written out in full. Accumulate in a T.serial loop, with T.alloc_var.",
        )
    return builder.now()


def _may_fail(expr: Expr) -> bool:
    for part in nodes.find(expr, (TensorLoad, tirx.FloorDiv, tirx.FloorMod, tirx.Div)):
        if isinstance(part, TensorLoad):
            if nodes.scope_of(part.source) != nodes.Scope.GLOBAL and None in map(nodes.static, part.indices):
                return True
        elif is_integer(dtype_of(part)) and nodes.static(part.b) is None:
            return True
    return False
