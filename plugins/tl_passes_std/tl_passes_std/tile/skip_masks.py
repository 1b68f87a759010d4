"""Leaves out masks in the steps that need none, and initial values that a gemm can supply itself.

    f[i, j] = a if mask(i, j) else b    =>    if mask holds at its worst corner: f[i, j] = a
                                              else: as before

When `a` is 0 and a gemm onto `f` comes next, that gemm is told to clear instead. So is one that starts each step of
a loop, if its accumulator is cleared before the loop and at the end of each step.
"""

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    const,
    is_whole,
    load,
    scope_of,
    sequence,
    shape_of,
    statements,
    static,
    store,
    when,
    with_body,
)
from tl_core.ir.op import attrs_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.conditions import negation, throughout
from tl_passes_std.analysis.facts import Facts, is_arithmetic
from tl_passes_std.analysis.uniformity import Uniformity, exits
from tl_passes_std.common.tree import Parallel, fresh, is_parallel, map_lists

_ALWAYS = const(True, "bool")


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if ops.GEMM not in effects_of(launch.body).ops:
        return func
    facts, uniformity = Facts(func), Uniformity(launch)

    def change(body: list[Stmt]) -> list[Stmt]:
        for position, stmt in enumerate(body):
            if (cleared := _cleared_tile(stmt)) is not None:
                if _leave_to_gemm(body, position, cleared) or _leave_to_loop(body, position, cleared):
                    ctx.note(stmt.span, "fill", "left to a gemm, which clears its accumulator")
                    body[position] = sequence([])
            elif is_parallel(stmt) and (found := _unmasked(Parallel.of(stmt), facts)):
                test, plain = found
                if uniformity.varies(test):
                    continue
                ctx.note(stmt.span, "loop", "the mask is left out of the steps in which it holds everywhere")
                nest = Parallel.of(stmt)
                unchanged = tvm_ffi.structural_equal(plain.value, load(plain.buffer, list(plain.indices)))
                zeroes = _is_zero(plain.value) and is_arithmetic(test) and _covers(nest, plain)
                if unchanged or (zeroes and _leave_to_gemm(body, position, plain.buffer, test)):
                    body[position] = when(const(False, "bool") if static(test) else negation(test), stmt, stmt.span)
                else:
                    quick = fresh(nest.stmt(body=plain))
                    body[position] = quick if static(test) else tirx.IfThenElse(test, quick, stmt, stmt.span)
        return body

    return launch.into(func, body=map_lists(launch.body, change))


def _cleared_tile(stmt: Stmt) -> Var | None:
    """The tile, if `stmt` only sets all of one to zero."""
    if (fill := ops.FILL.match(stmt)) is not None:
        return fill.args[0].source if is_whole(fill.args[0]) and _is_zero(fill.args[1]) else None
    if not is_parallel(stmt) or not isinstance(step := (nest := Parallel.of(stmt)).body, tirx.BufferStore):
        return None
    return (
        step.buffer
        if scope_of(step.buffer) == Scope.FRAGMENT and _is_zero(step.value) and _covers(nest, step)
        else None
    )


def _unmasked(nest: Parallel, facts: Facts) -> tuple[Expr, tirx.BufferStore] | None:
    """A test that the mask picks one side everywhere, and the loop's store with only that side."""
    step = nest.body
    if not (isinstance(step, tirx.BufferStore) and scope_of(step.buffer) == Scope.FRAGMENT):
        return None
    if (choice := ops.IF_THEN_ELSE.match(step.value)) is not None:
        mask, kept, dropped = choice.args
    elif isinstance(step.value, tirx.Select):
        mask, kept, dropped = step.value.condition, step.value.true_value, step.value.false_value
    else:
        return None
    if isinstance(kept, tirx.FloatImm) and not _is_zero(kept):
        mask, kept = negation(mask), dropped
    if not is_arithmetic(mask) or any(static(extent) is None for extent in nest.extents):
        return None
    test = throughout(mask, dict(zip(nest.vars, nest.extents)), facts)
    if test is None or static(test) == 0:
        return None
    return test, store(step.buffer, list(step.indices), kept, step.span)


def _is_zero(value: Expr) -> bool:
    return isinstance(value, tirx.IntImm | tirx.FloatImm) and value.value == 0


def _covers(nest: Parallel, step: tirx.BufferStore) -> bool:
    return nest.extents == shape_of(step.buffer) and all(a.same_as(b) for a, b in zip(step.indices, nest.vars))


def _leave_to_gemm(body: list[Stmt], position: int, tile: Var, clear: Expr = _ALWAYS) -> bool:
    """If the next use of `tile` is a gemm onto all of it, makes that gemm clear it when `clear` holds."""
    later = _next_use(body, position, tile)
    gemm = None if later is None else ops.GEMM.match(body[later])
    if later is None or gemm is None or static(gemm.args[3]) != 0:
        return False
    a, b, c, _ = gemm.args
    if not (c.source.same_as(tile) and is_whole(c)) or tile in {a.source, b.source}:
        return False
    body[later] = ops.GEMM.stmt(a, b, c, clear, span=gemm.span, **attrs_of(gemm))
    return True


def _leave_to_loop(body: list[Stmt], position: int, tile: Var) -> bool:
    """If the next use of `tile` is a loop whose steps end by clearing it, lets each step's first gemm do that."""
    later = _next_use(body, position, tile)
    if later is None or not isinstance(loop := body[later], tirx.For) or is_parallel(loop) or exits(loop):
        return False
    step = statements(loop.body)
    last = max((at for at, stmt in enumerate(step) if tile in effects_of(stmt).buffers), default=None)
    if last is None or not tile.same_as(_cleared_tile(step.pop(last))) or tile in effects_of(loop.extent).buffers:
        return False
    if not _leave_to_gemm(step, -1, tile):
        return False
    body[later] = with_body(loop, sequence(step))
    body.insert(later + 1, body[position])
    return True


def _next_use(body: list[Stmt], position: int, tile: Var) -> int | None:
    return next((at for at in range(position + 1, len(body)) if tile in effects_of(body[at]).buffers), None)
