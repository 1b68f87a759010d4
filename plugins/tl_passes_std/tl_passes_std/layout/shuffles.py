"""Serves by shuffles the reads of a fragment whose elements other lanes of the same warp hold.

    for i in T.Parallel(n):             fetch(x, other)              # other[i] = x[i ^ 1], by shuffles
        y[i] = x[i ^ 1]            =>   for i in T.Parallel(n):
                                            y[i] = other[i]

A fragment qualifies when each of its uses in the wrong thread is a read in a parallel loop that does not write it, at
indices that depend on the step alone and stay within the warp. Otherwise it goes through shared memory.
"""

from collections import defaultdict
from collections.abc import Mapping

from tvm import tirx
from tvm.ir import TensorLoad, Var
from tvm.tirx import Stmt

from tl_core.ir.dtypes import bits, dtype_of, itemsize
from tl_core.ir.effects import effects_of
from tl_core.ir.layouts import Layout
from tl_core.ir.nodes import Scope, buffer, load, whole
from tl_core.pipeline import Alternative, Context
from tl_passes_std.analysis.cost import exchange_cost
from tl_passes_std.analysis.lane_moves import FETCH, LaneMove
from tl_passes_std.analysis.sites import Site, Use
from tl_passes_std.common.choices import SHARED_MEMORY, SLIGHT
from tl_passes_std.common.tree import allocate, footprint, is_parallel


def lane_moves(
    sites: list[Site], loops: Mapping[Site, Layout], layouts: Mapping, foreign: set[Use], ctx: Context
) -> dict[Use, LaneMove]:
    """For the `foreign` uses that are best served so."""
    by_tile: dict[Var, dict[Use, LaneMove | None]] = defaultdict(dict)
    for site in sites:
        for use in filter(foreign.__contains__, site.uses):
            is_plain_read = site.nest and use.tile not in site.effects.writes and bits(dtype_of(use.tile)) >= 8
            is_possible = is_plain_read and site.group.first % ctx.target.lanes == 0
            is_small = is_possible and loops[site].register_count <= ctx.target.thread_registers
            move = LaneMove.of(loops[site], use.indexing, layouts[use.tile], ctx.target.lanes) if is_small else None
            by_tile[use.tile][use] = move
    chosen: dict[Use, LaneMove] = {}
    for tile, found in by_tile.items():
        moves = {use: move for use, move in found.items() if move}
        if len(moves) == len(found) and sum(move.shuffles for move in moves.values()) <= ctx.target.thread_registers:
            chosen |= moves if _pays(tile, moves, ctx) else {}
    return chosen


def _pays(tile: Var, moves: dict[Use, LaneMove], ctx: Context) -> bool:
    costs, first = ctx.target.costs, next(iter(moves))
    shuffles = sum(move.shuffles for move in moves.values()) * costs.shuffle * max(bits(dtype_of(tile)) // 32, 1)
    # Shared memory is read in vectors, and a fragment that a loop leaves alone is written to it only once.
    loops = [outer for outer in first.around if isinstance(outer, tirx.For | tirx.While) and not is_parallel(outer)]
    is_written_once = bool(loops) and tile not in effects_of(loops[-1]).writes
    vectors = (
        sum(move.loop.register_count for move in moves.values()) * itemsize(dtype_of(tile)) / ctx.target.vector_bytes
    )
    shared = vectors * costs.shared_access if is_written_once else exchange_cost(moves[first].held, costs)
    options = [
        Alternative("shuffles", SLIGHT * shuffles / shared, "they would be too many"),
        Alternative("shared memory", SLIGHT, "it takes barriers", {SHARED_MEMORY: footprint(tile)}),
    ]
    return bool(ctx.choose(f"exchange {tile.name}", options, first.around[-1].span) == "shuffles")


def with_fetches(
    loop: Stmt, moves: Mapping[Use, LaneMove], ctx: Context
) -> tuple[list[Stmt], dict[object, TensorLoad]]:
    """What goes before a loop for these uses of its own, and the loads that then stand in for theirs."""
    before, loads = [], dict[object, TensorLoad]()
    for use, move in moves.items():
        if use.node not in loads:
            fetched = buffer(f"{use.tile.name}_fetched", move.loop.shape, dtype_of(use.tile), Scope.FRAGMENT)
            before.append(allocate(fetched, loop.span, layout=move.loop))
            before.append(FETCH.stmt(whole(use.tile), whole(fetched), span=loop.span, move=move))
            loads[use.node] = load(fetched, list(use.indexing.steps))
            ctx.note(loop.span, "layout", f"{use.tile.name} changes lanes by {move.shuffles} shuffles")
    return before, loads
