"""Expands copies, fills and atomics on regions so that they read their source before they overwrite it."""

import math
from collections.abc import Callable
from functools import reduce

from tvm import tirx
from tvm.ir import Call, Expr, Span, TensorLoad, TensorRegion, Var
from tvm.tirx import Stmt

from tl_core.errors import CompileError
from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of, itemsize
from tl_core.ir.nodes import (
    Index,
    Scope,
    all_of,
    buffer,
    cast,
    const,
    expr,
    extents_of,
    find,
    loop,
    region,
    scope_of,
    sequence,
    starts_of,
    static,
    strides_of,
)
from tl_core.ir.op import op_of, with_args
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.common.elementwise import MASKED_LIMIT, as_parallel, element, source_and_destination, span_of
from tl_passes_std.common.tree import allocate


def expand_elementwise(call: Call, ctx: Context, facts: Facts) -> Stmt:
    before, args = [], list(call.args)
    source = int(op_of(call) is not ops.COPY)
    value, destination = args[source], args[1 - source].source
    if not isinstance(value, TensorRegion):
        if find(value, TensorLoad):
            args[source] = Var("value", value.ty)
            before.append(tirx.Bind(args[source], value, call.span))
    elif _may_alias(value.source, destination, ctx):
        sizes = span_of(value)
        room = [max(facts.bounds(size)[1], 1) for size in sizes]
        if any(static(size) is None for size in sizes) and math.prod(room) > MASKED_LIMIT:
            return _in_pieces(call, room, lambda piece: expand_elementwise(piece, ctx, facts))
        held = buffer(f"{value.source.name}_held", room or [1], dtype_of(value.source), Scope.FRAGMENT)
        args[source] = region(held, [0] * len(room or [1]), sizes or [1])
        before += [allocate(held, call.span), as_parallel(ops.COPY(value, args[source], span=call.span))]
    # A barrier's arrivals come from this group, after the copy.
    settle = ops.SYNC_THREADS.stmt(span=call.span) if len(args) == 3 else None
    return sequence([*before, as_parallel(with_args(call, args[:2])), settle])


def _may_alias(a: Var, b: Var, ctx: Context) -> bool:
    return a.same_as(b) or (ctx.variant.overlapping and scope_of(a) == scope_of(b) == Scope.GLOBAL)


def _in_pieces(copy: Call, room: list[int], expand: Callable[[Call], Stmt]) -> Stmt:
    """A long copy that may overlap itself, as `memmove` does it: from the end, if the destination comes later."""
    (source, destination), span = source_and_destination(copy), copy.span
    sizes, direction = span_of(source), Var("backward", "bool")
    cut = max(axis for axis in range(len(room)) if math.prod(room[axis:]) > MASKED_LIMIT)
    steps = [*[1] * cut, MASKED_LIMIT // math.prod(room[cut + 1 :])]

    def pieces(corner: list[Expr]) -> Stmt:
        if (axis := len(corner)) <= cut:
            count = (expr(sizes[axis]) + (steps[axis] - 1)) // steps[axis]
            number = Var("piece", count.ty)
            start = ops.IF_THEN_ELSE(direction, count - 1 - number, number, dtype=dtype_of(count)) * steps[axis]
            return loop(number, count, pieces([*corner, start]), span=span)
        extents = [*[1] * cut, tirx.min(sizes[cut] - corner[cut], steps[cut]), *sizes[cut + 1 :]]
        parts = []
        for part in copy.args[:2]:
            remaining = iter(extents)
            own = [1 if static(size) == 1 else next(remaining) for size in extents_of(part)]
            parts.append(region(part.source, element(part, [*corner, *[0] * len(sizes)]), own))
        return expand(with_args(copy, parts))

    if source.source.same_as(destination.source):
        return sequence([tirx.Bind(direction, _has_later_indices(destination, source, span), span), pieces([])])
    one_piece = all_of(expr(size) <= step for size, step in zip(sizes, steps))
    rising, falling = (_in_step(source, destination, sign) for sign in (1, -1))
    problem = (
        f"a long copy from {source.source.name} to {destination.source.name}, which share memory in different "
        "arrangements. Pass a separate tensor, or copy tiles of a fixed size."
    )
    empty = [expr(size) <= 0 for size in sizes]
    safe = reduce(tirx.Or, [*empty, one_piece, _lie_apart(source, destination), rising, falling])
    backward = tirx.NE(_corner(source) < _corner(destination), falling)
    return sequence(
        [ops.ASSERT.stmt(safe, span=span, message=problem), tirx.Bind(direction, backward, span), pieces([])]
    )


def _has_later_indices(destination: TensorRegion, source: TensorRegion, span: Span) -> Expr:
    if [static(size) == 1 for size in extents_of(source)] != [static(size) == 1 for size in extents_of(destination)]:
        problem = f"this copy of run-time size turns part of {source.source.name} onto other axes of the same tensor"
        raise CompileError(problem, span, "Copy it through a tile of fixed size.")
    later = const(False, "bool")
    for a, b in reversed([*zip(map(_wide, starts_of(source)), map(_wide, starts_of(destination)))]):
        later = tirx.Or(a < b, tirx.And(tirx.EQ(a, b), later))
    return later


def _in_step(source: TensorRegion, destination: TensorRegion, sign: int) -> Expr:
    """Whether both regions have one arrangement, in which addresses rise with the indices, or for -1 fall."""
    if bits(dtype_of(source.source)) != bits(dtype_of(destination.source)):
        return const(False, "bool")
    ours, theirs = (
        [_wide(step) * sign for step, size in zip(strides_of(part.source), extents_of(part)) if static(size) != 1]
        for part in (source, destination)
    )
    reaches = [_wide(0)]
    for step, size in zip(ours[::-1], span_of(source)[::-1]):
        reaches.append(reaches[-1] + step * (_wide(size) - 1))
    return all_of(
        tirx.Or(_wide(size) <= 1, tirx.And(tirx.EQ(step, other), step > inner))
        for size, step, other, inner in zip(span_of(source), ours, theirs, reaches[-2::-1])
    )


def _lie_apart(a: TensorRegion, b: TensorRegion) -> Expr:
    (a_low, a_high), (b_low, b_high) = _bytes_of(a), _bytes_of(b)
    return tirx.Or(a_high <= b_low, b_high <= a_low)


def _bytes_of(part: TensorRegion) -> tuple[Expr, Expr]:
    """The first byte of the part that lies inside its tensor, and the byte after its last."""
    tensor, low, high = part.source, _wide(0), _wide(0)
    for start, extent, size, step in zip(starts_of(part), extents_of(part), tensor.ty.shape, strides_of(tensor)):
        first, last = tirx.max(_wide(start), 0), tirx.min(_wide(start) + _wide(extent), _wide(size)) - 1
        ends = first * _wide(step), last * _wide(step)
        low, high = low + tirx.min(*ends), high + tirx.max(*ends)
    return _address(tensor, low), _address(tensor, high) + itemsize(dtype_of(tensor))


def _corner(part: TensorRegion) -> Expr:
    steps = zip(starts_of(part), strides_of(part.source))
    return _address(part.source, sum((_wide(start) * _wide(step) for start, step in steps), _wide(0)))


def _address(tensor: Var, offset: Expr) -> Expr:
    """As a number, since the element may lie outside the tensor."""
    origin = ops.ADDRESS(region(tensor, [0] * len(tensor.ty.shape)), dtype="int64")
    return origin + offset * bits(dtype_of(tensor)) // 8


def _wide(value: Index) -> Expr:
    return cast(expr(value), "int64")
