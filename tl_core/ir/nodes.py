"""Making and taking apart IR nodes."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Final

import numpy as np
from tvm import ir, tirx
from tvm.ir import Expr, Span, TensorRegion, Var
from tvm.tirx import ForKind, Stmt

from tl_core.ir.dtypes import SCALE, bits, computed_as, dtype_of, finite_range, is_float
from tl_core.ir.traversal import find as find
from tl_core.ir.traversal import mutate as mutate
from tl_core.ir.traversal import rewrite as rewrite
from tl_core.ir.traversal import substitute as substitute
from tl_core.ir.traversal import variables as variables

Index = Any
"""An integer expression, or a Python int that stands for one."""

_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod)


class Scope:
    """Where a buffer lives."""

    GLOBAL: Final = "global"
    SHARED: Final = "shared"
    FRAGMENT: Final = "fragment"
    """One tile for the block, spread over its threads' registers."""
    LOCAL: Final = "local"
    """One array for each thread; for each step, if allocated inside `T.Parallel`."""


def const(value: float, dtype: str = "int32") -> Expr:
    """`value` converted to `dtype`, as a cast would: integers wrap, floats round, and float8 saturates.

    An infinity stays one wherever the dtype has it.
    """
    if dtype == "bool":
        return tirx.IntImm(dtype, int(bool(value)))
    low, high = finite_range(dtype)
    if not is_float(dtype):
        return tirx.IntImm(dtype, (int(value) - low) % (high - low + 1) + low)
    if bits(dtype) <= 8 and not math.isnan(value) and not (math.isinf(value) and dtype == "float8_e5m2"):
        value = min(max(value, low), high)
    if dtype == SCALE and math.isfinite(value) and math.frexp(value)[0] != 0.5:  # an option says how it rounds
        return tirx.Cast(dtype, const(value, "float64"))
    if dtype.endswith("fnuz") and value < 0:  # TVM takes these types for unsigned
        return tirx.Cast(dtype, const(value, "float32"))
    with np.errstate(over="ignore"):
        return tirx.FloatImm(dtype, float(np.array(float(value)).astype(dtype)))


def identity(op: str, dtype: str) -> Expr:
    """The operand with which a reduction's op changes nothing."""
    if is_float(dtype):
        # A number beats NaN, and x + -0.0 is x for every x.
        return const({"add": -0.0, "nan_max": -math.inf, "nan_min": math.inf}.get(op, math.nan), dtype)
    low, high = finite_range(dtype)
    return const({"max": low, "min": high, "and": -1}.get(op, 0), dtype)


def expr(value: Index, dtype: str = "int32") -> Expr:
    """`value` itself if it is an expression, else a constant."""
    if type(value) is not int and isinstance(value, Expr):
        return value
    return tirx.IntImm(dtype if -(2**31) <= value < 2**31 else "int64", int(value))


def static(value: Index) -> int | None:
    """The value of an integer constant; None for any other expression."""
    if type(value) is tirx.IntImm:
        return value.value
    return None if isinstance(value, Expr) else int(value)


def cast(value: Expr, dtype: str) -> Expr:
    if dtype_of(value) == dtype:
        return value
    if isinstance(value, tirx.IntImm) or (isinstance(value, tirx.FloatImm) and is_float(dtype)):
        return const(value.value, dtype)
    return tirx.Cast(dtype, value)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result = None
    for condition in conditions:
        if static(condition) != 1:
            result = condition if result is None else tirx.And(result, condition)
    return const(True, "bool") if result is None else result


def with_shallow_divisions(node: object, hide: Callable[[Expr], Expr]) -> Any:
    """`node` with `hide` applied to every sixth of the dividends that lie inside each other.

    Each level multiplies the time of TVM's simplifier by up to four.
    """
    levels: dict[Expr, int] = {}

    def limited(division: Expr) -> Expr:
        level = 1 + max((levels.get(inner, 0) for inner in find(division.a, _DIVISIONS)), default=0)
        division = division if level % 6 else type(division)(hide(division.a), division.b)
        levels[division] = level
        return division

    return rewrite(node, _DIVISIONS, limited)


def buffer(
    name: str, shape: Sequence[Index], dtype: str, scope: str, strides: Sequence[Index] = (), alignment: int = 16
) -> Var:
    """`alignment` is that of the first element, in bytes."""
    sizes, steps, dtype = [expr(size) for size in shape], [expr(stride) for stride in strides], computed_as(dtype)
    return tirx.decl_buffer(sizes, dtype, name=name, scope=scope, strides=steps, data_alignment=alignment, layout=None)


def is_buffer(value: Expr) -> bool:
    return isinstance(value.ty, tirx.BufferType)


def scope_of(buffer: Var) -> str:
    return buffer.ty.storage_scope


def shape_of(buffer: Var) -> tuple[int, ...]:
    """The shape of an on-chip buffer, which is always static."""
    return tuple(size.value for size in buffer.ty.shape)


def strides_of(buffer: Var) -> list[Expr]:
    """A buffer's strides in elements: those declared, or else those of a contiguous array."""
    if len(buffer.ty.strides):
        return list(buffer.ty.strides)
    strides: list[Expr] = []
    step: Index = 1
    for size in reversed(list(buffer.ty.shape)):
        strides.insert(0, expr(step))
        step = step * (size.value if isinstance(size, tirx.IntImm) else size)
    return strides


def load(buffer: Var, indices: Sequence[Index]) -> Expr:
    return tirx.BufferLoad(buffer, [expr(index) for index in indices])


def store(buffer: Var, indices: Sequence[Index], value: Expr, span: Span | None = None) -> Stmt:
    return tirx.BufferStore(buffer, value, [expr(index) for index in indices], span)


def region(buffer: Var, starts: Sequence[Index], extents: Sequence[Index] | None = None) -> TensorRegion:
    """Part of a buffer; with no `extents`, one element."""
    pairs = zip(starts, [1] * len(starts) if extents is None else extents, strict=True)
    return tirx.BufferRegion(buffer, [ir.Range.from_min_extent(expr(start), expr(size)) for start, size in pairs])


def whole(buffer: Var) -> TensorRegion:
    shape = list(buffer.ty.shape)
    return region(buffer, [0] * len(shape), shape)


def starts_of(part: TensorRegion) -> list[Expr]:
    return [axis.min for axis in part.region]


def extents_of(part: TensorRegion) -> list[Index]:
    """Python ints where static, else expressions."""
    extents = [axis.extent for axis in part.region]
    return [size.value if isinstance(size, tirx.IntImm) else size for size in extents]


def is_whole(part: TensorRegion) -> bool:
    return all(
        static(axis.min) == 0 and static(axis.extent) is not None and static(axis.extent) == static(size)
        for axis, size in zip(part.region, part.source.ty.shape)
    )


def statements(stmt: Stmt | None) -> list[Stmt]:
    """A body as a flat list, without statements that do nothing."""
    # TVM's classes have a metaclass, which makes `isinstance` several times slower than comparing types.
    if type(stmt) is tirx.SeqStmt:
        return list(_flattened(stmt))
    if stmt is None or (type(stmt) is tirx.Evaluate and type(stmt.value) is tirx.IntImm):
        return []
    return [stmt]


@lru_cache(maxsize=256)
def _flattened(parts: tirx.SeqStmt) -> tuple[Stmt, ...]:
    return tuple(inner for part in parts.seq for inner in statements(part))


def sequence(parts: Iterable[Stmt | None]) -> Stmt:
    flat = [stmt for part in parts for stmt in statements(part)]
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else tirx.Evaluate(expr(0))


def when(condition: Expr, body: Stmt, span: Span | None = None) -> Stmt:
    known = static(condition)
    return tirx.IfThenElse(condition, body, None, span) if known is None else body if known else sequence([])


def loop(
    var: Var, extent: Index, body: Stmt, kind: ForKind = ForKind.SERIAL, span: Span | None = None, **annotations: object
) -> Stmt:
    dtype = dtype_of(var)
    return tirx.For(var, expr(0, dtype), cast(expr(extent), dtype), kind, body, None, annotations, None, span)


def parallel_nest(stmt: Stmt) -> tuple[list[tirx.For], Stmt]:
    """The loops of one `T.Parallel`, the outermost first, and its step."""
    loops = []
    while type(stmt) is tirx.For and stmt.kind == int(ForKind.PARALLEL):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def with_body(outer: tirx.For, body: Stmt, **annotations: object) -> Stmt:
    """The loop `outer` around another body."""
    merged = {**outer.annotations, **annotations}
    return tirx.For(outer.loop_var, outer.min, outer.extent, outer.kind, body, None, merged, None, outer.span)
