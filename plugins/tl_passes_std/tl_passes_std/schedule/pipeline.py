"""Starts the loads of a `T.Pipelined` loop in earlier steps, using the block's own threads.

    for k in T.Pipelined(n, num_stages=3):    start(A[0], a[0]); start(A[1], a[1])
        T.copy(A[k], a)                  =>   for k in range(n):
        use(a)                                    wait(pending=1); barrier()
                                                  start(A[k + 2], a[(k + 2) % 3])
                                                  use(a[k % 3])

Without asynchronous copies, the next step's tile waits in registers. A load qualifies when:
- its tile is loaded whole, once in a step, before all its uses;
- neither its source nor its place depends on the work of another step, or on earlier work in its own;
- the loop does not synchronise with other blocks or warps.
"""

import math
from collections.abc import Collection

from tvm import tirx
from tvm.ir import Expr, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    buffer,
    find,
    sequence,
    shape_of,
    statements,
    static,
    substitute,
    when,
    whole,
    with_body,
)
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import at
from tl_passes_std.analysis.resources import spare_bytes
from tl_passes_std.analysis.tile_loads import TileLoad, can_be_asynchronous, loaded_tile, tile_loads
from tl_passes_std.common import marks
from tl_passes_std.common.gemm_plan import runs_in_background
from tl_passes_std.common.stages import in_stages, layout_with_stages, stage_counts, with_stages
from tl_passes_std.common.tree import (
    allocate,
    allocated_bytes,
    block_count,
    counted,
    footprint,
    fresh,
    layouts_in,
    map_statements,
    walk,
)
from tl_passes_std.schedule.detach import Detacher


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if not any(
        loaded_tile(s) is not None
        for loop in find(launch.body, tirx.For)
        if _stages(loop) > 1
        for s in statements(loop.body)
    ):
        return func
    movable = {load.stmt: load for loads in tile_loads(launch.body).values() for load in loads}
    detacher, pinned = Detacher(func, ctx), layouts_in(launch.body)

    def change(loop: Stmt) -> Stmt | None:
        if _stages(loop) < 2 or any(_stages(inner) > 1 for inner, _ in walk(loop.body)):
            return None
        loads = {}
        for stmt in statements(loop.body):
            if (tile := loaded_tile(stmt)) is not None:
                early = _detached(movable.get(stmt), loop, detacher)
                if isinstance(early, str):
                    ctx.note(stmt.span, "copy", f"not pipelined: {early}")
                else:
                    loads[tile] = (stmt, early)
        if not loads:
            return None
        in_place = [stmt for stmt, _ in loads.values()]
        rest = sequence(stmt for stmt in statements(loop.body) if not any(stmt.same_as(own) for own in in_place))
        early = {tile: stmt for tile, (_, stmt) in loads.items()}
        stage_bytes = sum(map(footprint, early))
        fitting = max(spare_bytes(launch.body, ctx, early) // stage_bytes, 2)
        asynchronous = ctx.target.has(thread_ops.ASYNC_COPY) and any(
            can_be_asynchronous(s, detacher.facts) for s in early.values()
        )
        wanted = _stages(loop) + _is_starved(loop, launch, early, ctx)
        counts = stage_counts(min(wanted, fitting), min(_stages(loop) + 1, fitting), stage_bytes)
        name = f"stages of {', '.join(tile.name for tile in early)}"
        if (depth := ctx.choose(name, counts if asynchronous else stage_counts(2, 2, 1), loop.span)) == 1:
            return None
        if asynchronous:
            how, result = f"in {depth} stages by asynchronous copies", _in_stages(loop, rest, early, depth, pinned)
        else:
            how, result = "through registers, one step ahead", _through_registers(loop, rest, early)
        for stmt in in_place:
            ctx.note(stmt.span, "copy", f"pipelined {how}")
        return result

    return launch.into(func, body=map_statements(launch.body, change))


def _stages(stmt: Stmt) -> int:
    return int(stmt.annotations.get("stages", 0)) if isinstance(stmt, tirx.For) else 0


def _is_starved(loop: tirx.For, launch: Launch, tiles: Collection[Var], ctx: Context) -> bool:
    """Whether an SM would have too few bytes on their way to keep memory busy. One stage is always being used."""
    stages, size, steps = _stages(loop), sum(map(footprint, tiles)), static(loop.extent)
    if ops.GEMM in effects_of(loop).ops or (steps is not None and steps <= stages):
        return False
    taken = allocated_bytes(launch.body, Scope.SHARED) + (stages - 1) * size
    target, grid = ctx.target, static(block_count(launch.grid)) or math.inf
    blocks = min(target.sm_threads // launch.threads, target.sm_blocks, target.shared_bytes // taken, grid / target.sms)
    return max(blocks, 1) * (stages - 1) * size < target.costs.sm_bytes_in_flight


def _detached(load: TileLoad | None, loop: tirx.For, detacher: Detacher) -> Stmt | str:
    if load is None:
        return "the tile is written elsewhere too, or read where an earlier step's value could show"
    if sum(load.tile.same_as(loaded_tile(part)) for part in statements(loop.body)) > 1:
        return "the tile is loaded twice in one step"
    return detacher.detached(load.stmt, load.stmt, load.tile, loop)


def _in_stages(loop: tirx.For, rest: Stmt, loads: dict[Var, Stmt], depth: int, pinned: dict) -> Stmt:
    step, span = loop.loop_var, loop.span
    stages = {tile: with_stages(tile, depth) for tile in loads}

    def start(number: Expr) -> Stmt:
        places = {tile: (staged, step % depth) for tile, staged in stages.items()}
        copies = at(in_stages(fresh(sequence(loads.values())), places), {step: number})
        started = when(loop.extent > number, marks.scope(marks.ASYNC, copies, span), span)
        return sequence([started, thread_ops.ASYNC_COMMIT.stmt(span=span)])

    layouts = {tile: {"layout": layout_with_stages(pinned[tile], depth)} for tile in loads if tile in pinned}
    regions = [whole(staged) for staged in stages.values()]
    work = statements(in_stages(rest, {tile: (staged, step % depth) for tile, staged in stages.items()}))
    # A gemm that runs in the background hides the work of starting the loads.
    lead = next((position for position, stmt in enumerate(work, 1) if runs_in_background(stmt)), 0)
    body = [
        thread_ops.ASYNC_WAIT.stmt(span=span, pending=depth - 2),
        ops.SYNC_THREADS.stmt(span=span),
        *work[:lead],
        start(step + (depth - 1)),
        *work[lead:],
    ]
    return sequence(
        [
            *(allocate(staged, span, **layouts.get(tile, {})) for tile, staged in stages.items()),
            thread_ops.TOUCH.stmt(*regions, span=span, access="w" * len(regions)),
            counted(step.name, depth - 1, start, ForKind.UNROLLED, span=span),
            with_body(loop, sequence(body), rolled=True),
            thread_ops.ASYNC_WAIT.stmt(span=span, pending=0),
            thread_ops.TOUCH.stmt(*regions, span=span, access="r" * len(regions)),
        ]
    )


def _through_registers(loop: tirx.For, rest: Stmt, loads: dict[Var, Stmt]) -> Stmt:
    step, span = loop.loop_var, loop.span
    waiting = {tile: buffer(f"{tile.name}_next", shape_of(tile), dtype_of(tile), Scope.FRAGMENT) for tile in loads}

    def start(number: Expr | int) -> Stmt:
        copies = at(substitute(fresh(sequence(loads.values())), waiting), {step: number})
        return when(loop.extent > number, copies, span)

    arrivals = [ops.COPY.stmt(whole(waiting[tile]), whole(tile), span=load.span) for tile, load in loads.items()]
    own = [stmt for stmt in statements(rest) if isinstance(stmt, tirx.AllocBuffer)]
    work = [stmt for stmt in statements(rest) if not isinstance(stmt, tirx.AllocBuffer)]
    body = with_body(loop, sequence([*own, *arrivals, start(step + 1), *work]), rolled=True)
    return sequence([*(allocate(tile, span) for tile in waiting.values()), start(0), body])
