"""Removes the mentions of a shared tile that change nothing, but would keep its loads from being pipelined.

One is a hint for its layout, since the tile's users decide that. The other is a fill that whole loads overwrite
before anything reads it.
"""

from tvm import tirx
from tvm.ir import Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, scope_of, statements
from tl_core.ir.op import Op
from tl_core.pipeline import Context
from tl_passes_std.analysis.tile_loads import tile_loads
from tl_passes_std.common.tree import without


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    calls = find(launch.body, tirx.Evaluate)
    hints = {stmt for stmt in calls if _shared_tile(ops.ANNOTATE_LAYOUT, stmt) is not None}
    if not hints and all(_shared_tile(ops.FILL, stmt) is None for stmt in calls):
        return func
    body = without(launch.body, hints.__contains__)
    first_fills, used = {}, set[Var]()
    for stmt in statements(body):
        if (tile := _shared_tile(ops.FILL, stmt)) is not None and tile not in used:
            first_fills[stmt] = tile
        used |= effects_of(stmt).buffers
    loaded = tile_loads(without(body, first_fills.__contains__))
    dead = {stmt for stmt, tile in first_fills.items() if tile in loaded}
    for stmt in dead:
        ctx.note(stmt.span, "fill", "left out: loads overwrite the whole tile before it is read")
    return launch.into(func, body=without(body, dead.__contains__))


def _shared_tile(op: Op, stmt: Stmt) -> Var | None:
    call = op.match(stmt)
    return call.args[0].source if call is not None and scope_of(call.args[0].source) == Scope.SHARED else None
