"""Sets up the barriers in shared memory, before anything else runs."""

from tvm import tirx
from tvm.tirx import PrimFunc

from tl_core.ir import ops, thread_ops
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, expr, region, sequence, when
from tl_core.pipeline import Context
from tl_passes_std.common.tree import allocations, counted, without


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    barriers = {tile: s for tile, s in allocations(launch.body, Scope.SHARED).items() if "arrivals" in s.annotations}
    if not (barriers and ctx.target.has(thread_ops.BARRIER_INIT)):
        return func
    span, starts = launch.span, []
    for tile, stmt in barriers.items():
        arrivals = [int(count) for count in stmt.annotations["arrivals"]]

        def start(index: int, count: int, tile: tirx.Var = tile) -> tirx.Stmt:
            return thread_ops.BARRIER_INIT.stmt(region(tile, [index]), count, span=span)

        if len(set(arrivals)) == 1:
            starts.append(counted("slot", len(arrivals), lambda index, count=arrivals[0]: start(index, count)))  # type: ignore[misc]
        else:
            starts += [start(index, count) for index, count in enumerate(arrivals)]
    first = when(tirx.EQ(launch.thread, expr(0)), sequence([*starts, thread_ops.BARRIER_PUBLISH.stmt(span=span)]), span)
    meet = thread_ops.SYNC_CLUSTER if launch.settings.get("cluster", 1) > 1 else ops.SYNC_THREADS
    rest = without(launch.body, lambda stmt: isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in barriers)
    return launch.into(func, body=sequence([*barriers.values(), first, meet.stmt(span=span), rest]))
