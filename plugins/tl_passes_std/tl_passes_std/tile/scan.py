"""A running fold along one axis, in shared memory.

The axis is cut into runs. One thread scans each run, the runs' totals are scanned in the same way, and each
element then takes in the total of the runs before its own.
"""

import math
from collections.abc import Callable, Sequence

from tvm.ir import Call, Expr, Span, Var
from tvm.tirx import ForKind, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.nodes import Index, Scope, buffer, cast, expr, identity, load, sequence, shape_of, store, when, whole
from tl_core.pipeline import Context
from tl_passes_std.common.choices import around_default
from tl_passes_std.common.elementwise import as_parallel, element, position_in_span, span_of
from tl_passes_std.common.folds import FOLDS, working_dtype
from tl_passes_std.common.tree import Cell, Parallel, allocate, counted

_LONGEST_RUN = 64
"""A run is unrolled."""

Reader = Callable[[Sequence[Index]], Expr]


def expand_scan(call: Call, threads: int, ctx: Context) -> Stmt:
    (source, destination), span = call.args, call.span
    shape, axis = span_of(source), position_in_span(source, call.attrs["axis"])
    running = buffer("running", shape or [1], working_dtype(dtype_of(destination.source)), Scope.SHARED)
    steps = [allocate(running, span), as_parallel(ops.COPY(source, whole(running), span=span))]
    if axis is None:
        return sequence([*steps, as_parallel(ops.COPY(whole(running), destination, span=span))])
    scanning, result = _scan(running, axis, call.attrs["op"], bool(call.attrs["reverse"]), threads, span, ctx)

    def deliver(at: list[Var]) -> Stmt:
        return store(destination.source, element(destination, at), cast(result(at), dtype_of(destination.source)), span)

    return sequence([*steps, scanning, Parallel.over(shape, deliver, span)])


def _scan(
    tile: Var, axis: int, op: str, reverse: bool, threads: int, span: Span | None, ctx: Context
) -> tuple[Stmt, Reader]:
    """Statements that work on `tile`, and how to read the result for an element afterwards."""
    shape, dtype, fold = shape_of(tile), dtype_of(tile), FOLDS[op]
    length = shape[axis]
    share = 1 << (math.prod(shape) // threads).bit_length() >> 1
    run = min(max(share, ctx.target.costs.scan_run), _LONGEST_RUN, length)
    others = [min(other, _LONGEST_RUN, length) for other in (max(run // 2, 2), run * 2)]
    run = around_default(ctx, "scan run", run, others, "it suits the number of threads less", span)
    runs = -(-length // run)

    def along(at: Sequence[Index], index: Index) -> list[Index]:
        return [*at[:axis], index, *at[axis + 1 :]]

    def in_order(index: Index) -> Index:
        return length - 1 - index if reverse else index

    totals = buffer("totals", along(shape, runs), dtype, Scope.SHARED)

    def one_run(at: list[Var]) -> Stmt:
        total = Cell("total", dtype)

        def step(offset: Index) -> Stmt:
            position = at[axis] * run + offset
            place = along(at, in_order(position))
            update = sequence(
                [total.set(fold(total.value, load(tile, place)), span), store(tile, place, total.value, span)]
            )
            return when(position < length, update, span) if length % run else update

        last = store(totals, at, total.value, span) if runs > 1 else None
        return sequence(
            [total.declare(identity(op, dtype), span), counted("k", run, step, ForKind.UNROLLED, span=span), last]
        )

    within_runs = Parallel.over(shape_of(totals), one_run, span)
    if runs == 1:
        return within_runs, lambda at: load(tile, at)
    across_runs, total_through = _scan(totals, axis, op, False, threads, span, ctx)

    def result(at: Sequence[Index]) -> Expr:
        number = expr(in_order(at[axis]) // run)
        before = ops.IF_THEN_ELSE(number > 0, total_through(along(at, number - 1)), identity(op, dtype), dtype=dtype)
        return fold(before, load(tile, at))

    return sequence([allocate(totals, span), within_runs, across_runs]), result
