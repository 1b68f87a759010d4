"""Treats as pipelined a plain loop that loads tiles for a gemm. Stages never change a result."""

from tvm import tirx
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, rewrite, scope_of, statements, static, with_body
from tl_core.pipeline import Context
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.tile_loads import loaded_tile
from tl_passes_std.common.choices import whether


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if ops.GEMM not in effects_of(launch.body).ops:
        return func

    def change(loop: tirx.For) -> Stmt:
        if not _suits(loop):
            return loop
        is_short = (steps := static(loop.extent)) is not None and steps < ctx.target.costs.pipeline_steps
        doubt = "the loop is too short to fill a pipeline" if is_short else None
        pipelined = whether(ctx, "pipelined", loop.span, "each gemm would wait for its loads", doubt)
        # One stage costs no memory. A producer adds more if there is room.
        return with_body(loop, loop.body, stages=1) if pipelined else loop

    return launch.into(func, body=rewrite(launch.body, tirx.For, change))


def _suits(loop: Stmt) -> bool:
    parts = statements(loop.body)
    if loop.kind != ForKind.SERIAL:
        return False
    if any(inner.annotations.get("stages", 0) for inner in find(loop, tirx.For)):
        return False
    # A loop that picks among a fragment's registers is better unrolled.
    places = [
        access.node.indices if isinstance(access.node, tirx.BufferStore) else access.node
        for access in effects_of(loop.body).accesses
        if scope_of(access.buffer) == Scope.FRAGMENT
    ]
    loads = any(loaded_tile(stmt) is not None for stmt in parts)
    return loads and any(map(ops.GEMM.matches, parts)) and not mentions(places, {loop.loop_var})
