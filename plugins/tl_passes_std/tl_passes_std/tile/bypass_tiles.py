"""Leaves out a shared tile that only carries data between a tensor and a fragment.

    T.copy(X[i, 0], tile)
    T.copy(tile, x)           =>    T.copy(X[i, 0], x)

Layout inference then coalesces the fragment's own accesses. The tile must be filled and read once, whole, in the
tensor's dtype, with nothing between that changes the source. It stays where a gemm or a hint settles the fragment's
layout, and where a pipeline loads it ahead.
"""

from collections import Counter

from tvm.ir import Call
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, is_whole, scope_of, sequence, statements, static, variables
from tl_core.ir.op import attrs_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.tile_loads import stages_around
from tl_passes_std.common.choices import SLIGHT, whether
from tl_passes_std.common.marks import HAND_SCHEDULING
from tl_passes_std.common.tree import is_parallel, map_bodies


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    effects = effects_of(launch.body)
    if ops.GEMM in effects.ops or effects.ops & HAND_SCHEDULING or ctx.variant.overlapping:
        return func
    uses = Counter(access.buffer for access in effects.accesses)
    hinted = {call.args[0].source for call in find(launch.body, Call) if ops.ANNOTATE_LAYOUT.matches(call)}

    def block(body: Stmt, is_pipelined: bool) -> Stmt:
        parts = [inside(stmt, is_pipelined) for stmt in statements(body)]
        for position, stmt in enumerate(parts):
            if (fill := _plain_copy(stmt)) is None or uses[tile := fill.args[1].source] != 2:
                continue
            later = next((at for at in range(position + 1, len(parts)) if tile in effects_of(parts[at]).buffers), None)
            if later is None or (drain := _plain_copy(parts[later])) is None:
                continue
            source = fill.args[0].source
            is_needed = scope_of(source) == Scope.GLOBAL and (is_pipelined or source in effects.writes)
            is_needed |= not hinted.isdisjoint((source, drain.args[1].source))
            if is_needed or not _only_carries(fill, drain, parts[position + 1 : later]):
                continue
            if whether(ctx, tile.name, stmt.span, "the tile would cost a barrier and two accesses", worth=SLIGHT):
                parts[position] = sequence([])
                parts[later] = ops.COPY.stmt(fill.args[0], drain.args[1], span=drain.span)
        return sequence(parts)

    def inside(stmt: Stmt, is_pipelined: bool) -> Stmt:
        if is_parallel(stmt):
            return stmt
        is_pipelined = is_pipelined or (stages_around((stmt,)) > 0 and static(stmt.extent) != 1)
        return map_bodies(stmt, lambda body: block(body, is_pipelined))

    has_tiles = any(scope_of(tile) == Scope.SHARED and count == 2 for tile, count in uses.items())
    return launch.into(func, body=block(launch.body, False)) if has_tiles else func


def _plain_copy(stmt: Stmt) -> Call | None:
    copy = ops.COPY.match(stmt)
    return copy if copy is not None and len(copy.args) == 2 and attrs_of(copy).keys() <= {"disable_tma"} else None


def _only_carries(fill: Call, drain: Call, between: list[Stmt]) -> bool:
    (source, filled), (drained, destination) = fill.args, drain.args
    ends = {scope_of(part.source): part.source for part in (source, destination)}
    return (
        ends.keys() == {Scope.GLOBAL, Scope.FRAGMENT}
        and scope_of(filled.source) == Scope.SHARED
        and drained.source.same_as(filled.source)
        and is_whole(filled)
        and is_whole(drained)
        and dtype_of(ends[Scope.GLOBAL]) == dtype_of(filled.source)
        and effects_of(between).writes.isdisjoint(variables(source))
        and not effects_of(between).synchronises
    )
