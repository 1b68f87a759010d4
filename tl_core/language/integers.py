"""What is known of integers while tracing."""

from functools import reduce
from typing import Any

from tvm import ir, sym, tirx
from tvm.ir import Expr, Var

from tl_core.ir import nodes
from tl_core.language.builder import tracing
from tl_core.language.values import Value, binary, constant, is_symbol, to_ir

Size = Value | int


def _written_out(expr: Expr) -> Expr:
    """`expr` with names replaced by what they stand for, as far as it stays small."""
    builder = tracing()
    for _ in range(8 if builder else 0):
        assert builder is not None
        used = nodes.find(expr, Var)
        if len(used) > 64 or not any(var in builder.definitions for var in used):
            break
        expr = nodes.substitute(expr, builder.definitions)
    return expr


def is_positional(value: Value) -> bool:
    """Whether `value` is worked out from indices and tensors' sizes alone, and so from no data."""
    builder, expr = tracing(), _written_out(value.expr)
    indices, scalars = (builder.extents, builder.scalars) if builder else ((), ())
    return all(var in indices or (is_symbol(var) and var not in scalars) for var in nodes.variables(expr))


def settled(size: Size) -> Size:
    """`size` as a Python int, if it is the same whatever its variables are."""
    if isinstance(size, int) or constant(size) is not None:
        return int(size)
    expr = _written_out(size.expr)
    known = None if nodes.find(expr, tirx.FloatImm) else nodes.static(sym.Analyzer().simplify(expr))
    return size if known is None else known


def same_size(a: Size, b: Size) -> bool:
    difference = settled(a - b)
    return isinstance(difference, int) and difference == 0


def within(position: Size, size: Size) -> list[Value]:
    """The conditions for 0 <= position < size that the ranges of the loops do not already prove."""
    builder, analyzer, expr = tracing(), sym.Analyzer(), _written_out(to_ir(position))
    for var in nodes.variables(expr):
        if builder and var in builder.extents:
            analyzer.bind(var, ir.Range.from_min_extent(nodes.const(0, str(var.ty.dtype)), builder.extents[var]))
    known = analyzer.const_int_bound(expr)
    lower = [] if known.min_value >= 0 else [binary(tirx.GE, position, 0)]
    return lower if isinstance(size, int) and known.max_value < size else [*lower, binary(tirx.LT, position, size)]


def product(sizes: Any) -> Any:
    return reduce(lambda a, b: a * b, sizes, 1)


def ravel(indices: Any, shape: Any) -> Any:
    flat = 0
    for position, size in zip(indices, shape):
        flat = flat * size + position
    return flat


def unravel(flat: Any, shape: Any) -> list[Any]:
    """The row-major coordinates of an offset. One that lies outside the shape does so on the first axis."""
    indices = []
    for size in reversed(shape[1:]):
        empty = isinstance(size, int) and size <= 1
        indices.append(0 if empty else flat % size)
        flat = flat if empty else flat // size
    return [flat, *reversed(indices)] if shape else []


def is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1
