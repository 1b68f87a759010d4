"""Turns into operations on vectors each vectorised loop, and each plain one that walks along a tensor's row.

    for v in range(4):              y = X[i:i + 4] * 2
        y = X[i + v] * 2      =>    Y[i:i + 4] = y
        Y[i + v] = y

Each statement must be free to run for all lanes before the next runs for any. Otherwise only the loop's accesses are
taken out, into loops of their own.
"""

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of, is_float
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Index,
    Scope,
    find,
    loop,
    rewrite,
    scope_of,
    sequence,
    static,
)
from tl_core.ir.op import Level
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts, at, is_arithmetic
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.analysis.tables import power_of_two_in
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import counted, defined_in, walk
from tl_passes_std.thread.fission import Fission
from tl_passes_std.thread.flatten import granules_of
from tl_passes_std.thread.interchange import gains_from, keeps_lanes_apart, with_own_variables
from tl_passes_std.thread.runs import widest_access
from tl_passes_std.thread.vectorizer import Vectorizer

_WIDEST = 32


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, facts = Launch.of(func), Facts(func)
    granules = granules_of(func)

    def change(stmt: tirx.For) -> Stmt:
        extent, span, asked = static(stmt.extent), stmt.span, stmt.kind == ForKind.VECTORIZED
        if extent is None:
            return loop(stmt.loop_var, stmt.extent, stmt.body, span=span) if asked else stmt
        if asked and extent == 1 and not find(stmt.body, tirx.Break):  # so that the loop around it may take vectors
            return at(stmt.body, {stmt.loop_var: 0})
        lanes = power_of_two_in(extent, _WIDEST if asked else _natural_width(stmt, facts, ctx))
        if lanes == 1 or not _is_worthwhile(stmt):
            return loop(stmt.loop_var, extent, stmt.body, ForKind.UNROLLED, span) if asked else stmt
        arrays, enters = list[Stmt](), False
        if asked and lanes == extent and _entered(stmt):
            made, expanded = with_own_variables(stmt)
            if enters := _may_distribute(expanded, ctx) and bool(_entered(expanded, _carried(expanded))):
                arrays, stmt = made, expanded
        distributes = enters or _may_distribute(stmt, ctx)
        if extent <= _WIDEST and not enters and (not distributes or find(stmt.body, (tirx.For, tirx.While))):
            parts = Fission(stmt, ctx.variant.overlapping)
            if parts.after or (asked and parts.before):
                rest = loop(stmt.loop_var, extent, parts.rest.body, ForKind.UNROLLED, span)
                before, after = (rewrite(sequence(side), tirx.For, change) for side in (parts.before, parts.after))
                return sequence([before, rest, after])
        if not distributes:
            return loop(stmt.loop_var, extent, stmt.body, ForKind.UNROLLED, span) if asked else stmt

        widths: dict[str, int] = {}

        def part(number: Index) -> Stmt:
            lane = stmt.loop_var if lanes == extent else Var(stmt.loop_var.name, stmt.loop_var.ty)
            facts.count(lane, lanes)
            if isinstance(number, Var):
                facts.count(number, extent // lanes)
            vectorizer = Vectorizer(lane, lanes, facts, ctx.target.vector_bytes, _carried(stmt), granules)
            vectorizer.entered = _entered(stmt, vectorizer.carried) if enters else set()
            body = vectorizer.run(
                stmt.body if lanes == extent else at(stmt.body, {stmt.loop_var: number * lanes + lane})
            )
            widths.update(vectorizer.widths)
            return body

        vectors = counted("part", extent // lanes, part, ForKind.UNROLLED if asked else stmt.kind, span=span)
        for name, size in widths.items():
            ctx.note(span, stmt.annotations.get("label", "loop"), f"{name} is accessed {size} bytes at a time")
        return sequence([*arrays, vectors]) if asked or widths else stmt

    return launch.into(func, body=rewrite(launch.body, tirx.For, change))


def _natural_width(stmt: tirx.For, facts: Facts, ctx: Context) -> int:
    """For an innermost loop: how many steps make the widest aligned run of a tensor or a shared tile."""
    if stmt.annotations or find(stmt.body, (tirx.For, tirx.While)):
        return 1
    widths = [1]
    for tensor, _, node in effects_of(stmt.body).accesses:
        if scope_of(tensor) != Scope.LOCAL and Linear.of(_index(node)).slope(stmt.loop_var) == 1:
            first = facts.divisor(at(_index(node), {stmt.loop_var: 0}))
            widths.append(power_of_two_in(first, widest_access(tensor, ctx.target.vector_bytes)))
    return max(widths)


def _is_worthwhile(stmt: tirx.For) -> bool:
    """Registers gain from vectors only when they hold narrow floats in pairs."""
    buffers = effects_of(stmt.body).buffers
    return any(scope_of(b) != Scope.LOCAL or (is_float(dtype_of(b)) and bits(dtype_of(b)) < 32) for b in buffers)


def _entered(stmt: tirx.For, carried: set[Var] | None = None) -> set[Var]:
    """The indices of the inner loops that the lanes should enter together. Given `carried`, those that they may."""
    independent = "independent" in stmt.annotations
    return {
        inner.loop_var
        for inner in find(stmt.body, tirx.For)
        if gains_from(inner, stmt.loop_var) and (carried is None or keeps_lanes_apart(inner, carried, independent))
    }


def _index(node: TensorLoad | tirx.BufferStore | TensorRegion) -> Expr:
    return indices_of(node)[0]


def _carried(stmt: tirx.For) -> set[Var]:
    """The buffers through which one lane might see another's work."""
    accesses, lane, carried = effects_of(stmt.body).accesses, stmt.loop_var, set()
    independent, varying = "independent" in stmt.annotations, _varying_names(stmt)
    for buffer, mode, node in accesses:
        if mode not in "wu" or (independent and scope_of(buffer) != Scope.LOCAL):
            continue
        others = [_index(access.node) for access in accesses if access.buffer.same_as(buffer)]
        alike = independent or all(_never_cross(index, _index(node), stmt) for index in others)
        if not (alike and Linear.of(_index(node)).slope(lane)) or mentions(_index(node), varying):
            carried.add(buffer)
    return carried


def _varying_names(stmt: tirx.For) -> set[Var]:
    """The named values that may differ between lanes. With one of them, lanes may meet at `name + lane`."""
    names = {stmt.loop_var}
    for bind in find(stmt.body, tirx.Bind):
        if mentions(bind.value, names) or not effects_of(bind.value).only_computes:
            names.add(bind.var)
    return names - {stmt.loop_var}


def _never_cross(index: Expr, other: Expr, stmt: tirx.For) -> bool:
    """Whether two accesses meet in the same step or not at all, as those to `i` and to `i + extent` do."""
    if tvm_ffi.structural_equal(index, other):
        return True
    apart, slope, extent = Linear.of(index, other), Linear.of(index).slope(stmt.loop_var), static(stmt.extent)
    is_steady = is_arithmetic(index) or not effects_of(index).reads & effects_of(stmt.body).writes
    is_steady = is_steady and not mentions(index, set(defined_in(stmt.body)))
    return bool(slope and extent and is_steady and not apart.terms and abs(apart.constant) >= abs(slope) * extent)


def _may_distribute(stmt: tirx.For, ctx: Context) -> bool:
    """Whether each statement may run for all lanes before the next runs for any."""
    effects, inner = effects_of(stmt.body), [part for part, _ in walk(stmt.body)]
    if any(isinstance(part, tirx.AllocBuffer | tirx.Break) for part in inner) or find(
        stmt.body, (tirx.Ramp, tirx.Broadcast, tirx.Shuffle)
    ):
        return False
    if any(op.level is not Level.PURE for op in effects.ops - {ops.ATOMIC, ops.ASSUME}):
        return False
    watched = _carried(stmt)
    if "independent" not in stmt.annotations:
        if ctx.variant.overlapping and any(scope_of(buffer) == Scope.GLOBAL for buffer in effects.writes):
            return False
        watched |= {access.buffer for access in effects.accesses if access.mode == "a"}
    own = [effects_of(part.condition if isinstance(part, tirx.IfThenElse) else part).buffers for part in inner]
    return all(sum(buffer in used for used in own) == 1 for buffer in watched)
