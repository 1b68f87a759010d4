"""Copies, fills and atomics on regions, as loops over their elements."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm.ir import Call, Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import Bind, BufferStore, ForKind, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.nodes import (
    Index,
    cast,
    expr,
    extents_of,
    load,
    region,
    sequence,
    starts_of,
    statements,
    static,
    store,
    substitute,
)
from tl_core.ir.op import attrs_of, op_of
from tl_passes_std.analysis.linear import written_out
from tl_passes_std.common.tree import Parallel, counted

MASKED_LIMIT = 4096
"""A loop of run-time size that cannot pass this many steps is run at that size, under a mask."""

_LARGEST_VALUE = 256
"""Nodes."""


def span_of(part: TensorRegion) -> list[Index]:
    """A region's extents, without those of 1."""
    return [extent for extent in extents_of(part) if static(extent) != 1]


def position_in_span(part: TensorRegion, axis: int) -> int | None:
    """Where an axis of a region stands in `span_of(part)`."""
    extents = extents_of(part)
    return None if extents[axis] == 1 else sum(extent != 1 for extent in extents[:axis])


def element(part: TensorRegion, steps: Sequence[Index]) -> list[Expr]:
    """The indices of an element, given its position along each axis of `span_of(part)`."""
    remaining = iter(steps)
    return [
        plus(start, 0 if static(size) == 1 else next(remaining))
        for start, size in zip(starts_of(part), extents_of(part))
    ]


def indices_of(node: TensorLoad | BufferStore | TensorRegion) -> list[Expr]:
    """Of an access's first element."""
    return starts_of(node) if isinstance(node, TensorRegion) else list(node.indices)


def plus(start: Expr, step: Index) -> Expr:
    dtype = max(dtype_of(start), dtype_of(expr(step)))
    return cast(start, dtype) + cast(expr(step), dtype)


def source_and_destination(call: Call) -> tuple[Any, TensorRegion]:
    """The source may be one value."""
    return (call.args[0], call.args[1]) if op_of(call) is ops.COPY else (call.args[1], call.args[0])


def step_of(call: Call) -> tuple[list[Index], Callable[[Sequence[Index]], Stmt]]:
    """The extents of an op, and what it does at one position."""
    source, destination = source_and_destination(call)
    tile = destination.source

    def step(at: Sequence[Index]) -> Stmt:
        value = load(source.source, element(source, at)) if isinstance(source, TensorRegion) else source
        value, indices = cast(value, dtype_of(tile)), element(destination, at)
        if op_of(call) is ops.TILE_ATOMIC:
            attrs = {key: call.attrs[key] for key in ("op", "order")}
            return ops.ATOMIC.stmt(region(tile, indices), value, span=call.span, **attrs)
        return store(tile, indices, value, call.span)

    return span_of(destination), step


def as_parallel(call: Call, **annotations: Any) -> Stmt:
    annotations |= {"hint": call.attrs["hint"]} if "hint" in attrs_of(call) else {}
    return Parallel.over(
        *step_of(call), call.span, label=call.op.name.split(".")[1].replace("tile_", ""), **annotations
    )


def per_thread(call: Call) -> Stmt:
    extents, step = step_of(call)

    def nest(at: list[Index]) -> Stmt:
        if len(at) == len(extents):
            return step(at)
        extent = extents[len(at)]
        kind = ForKind.VECTORIZED if len(at) == len(extents) - 1 else ForKind.UNROLLED
        kind = kind if static(extent) is not None else ForKind.SERIAL
        return counted("e", extent, lambda index: nest([*at, index]), kind, span=call.span)

    return sequence([nest([])])


def sole_store(body: Stmt) -> BufferStore | None:
    """A body of named values and one store, as that store alone. None for any other, or if it would grow large."""
    *names, last = statements(body) or [None]
    values: dict[Var, Expr] = {}
    for name in names:
        is_named = isinstance(name, Bind) and effects_of(name.value).only_computes
        if not is_named or (value := written_out(name.value, values, _LARGEST_VALUE)) is None:
            return None
        values[name.var] = value
    return substitute(last, values) if isinstance(last, BufferStore) else None
