"""Gives every tile op and parallel loop a full set of threads.

Under a condition on the thread, such a statement is done once by the whole block, if any thread gets
there. In a hand-scheduled program, a thread group of warps may stand in for the block: see `thread_groups`.
In other programs it does where that cannot show: see `warp_roles`.
Copies and fills of a thread's own arrays are that thread's work, and become plain loops.
"""

from dataclasses import replace

from tvm import tirx
from tvm.ir import Call, TensorRegion
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.target import Target
from tl_core.errors import CompileError
from tl_core.ir import ops
from tl_core.ir.combines import parts_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, expr, loop, rewrite, scope_of, sequence, when
from tl_core.ir.op import attrs_of, op_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.uniformity import Uniformity, takers
from tl_passes_std.common.divergence import converge
from tl_passes_std.common.elementwise import per_thread
from tl_passes_std.common.marks import HAND_SCHEDULING, SYNC_BLOCK, ThreadGroup, is_elected
from tl_passes_std.common.tree import Parallel, bodies, is_parallel, map_groupwise, map_statements, walk
from tl_passes_std.tile.agreed_values import with_agreed_values
from tl_passes_std.tile.block_barriers import with_block_barriers
from tl_passes_std.tile.partial_warps import with_whole_warps
from tl_passes_std.tile.thread_groups import holds_collective, is_collective, with_groups
from tl_passes_std.tile.warp_roles import with_warp_roles


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    launch = replace(launch, body=map_statements(launch.body, _own_work))
    if launch.settings.get("block_barriers"):
        launch = replace(launch, body=with_block_barriers(launch, ctx.target.lanes))
    elif effects_of(launch.body).ops & HAND_SCHEDULING:
        launch = replace(launch, body=with_groups(launch, ctx.target.lanes))
    else:
        launch = replace(launch, body=with_warp_roles(launch, ctx))
    used = effects_of(launch.body).ops
    if used & HAND_SCHEDULING:
        launch = replace(launch, body=with_agreed_values(launch.body))
    if ops.BARRIER_ARRIVE in used:
        launch = replace(launch, body=map_groupwise(launch, _by_the_leader))
    agreement = Uniformity(launch, lockstep=True)
    for stmt, around in walk(launch.body):
        _check_supported(stmt, ctx.target)
        _check_same_for_all(stmt, around, agreement)
        if ctx.target.lockstep_warps and ops.BARRIER_WAIT.matches(stmt):
            _check_whole_warps_wait(stmt, around, launch, agreement, ctx.target)

    def change(stmt: Stmt, group: ThreadGroup) -> Stmt | None:
        if is_collective(stmt) or is_elected(stmt):
            return stmt
        if not agreement.diverges(stmt):
            return None
        if not holds_collective(stmt):
            return stmt
        chosen = takers(stmt, group)
        both_taken = chosen is not None and chosen.any() and (len(bodies(stmt)) == 1 or not chosen.all())
        stmt = map_statements(stmt, _synchronous)
        if used & HAND_SCHEDULING:
            stmt = map_statements(stmt, _between_barriers)
        return converge(stmt, is_collective, agreement, bool(both_taken))

    settings = {**launch.settings, "cooperative": True} if ops.SYNC_GRID in used else launch.settings
    launch = replace(launch, body=map_groupwise(launch, change), settings=settings)
    return with_whole_warps(launch).into(func)


def _by_the_leader(stmt: Stmt, group: ThreadGroup) -> Stmt | None:
    if (arrival := ops.BARRIER_ARRIVE.match(stmt)) is None or "once" not in arrival.attrs:
        return None
    return when(tirx.EQ(group.thread, expr(0)), ops.BARRIER_ARRIVE.stmt(*arrival.args, span=stmt.span), stmt.span)


def _check_supported(stmt: Stmt, target: Target) -> None:
    op = op_of(stmt)
    if op is not None and op in HAND_SCHEDULING - {SYNC_BLOCK} | {ops.SYNC_GRID} and not target.has(op):
        problem = f"{target.name} has nothing that does the work of {op.name.removeprefix('tl.')}"
        raise CompileError(problem, stmt.span, "Write the loop with T.Pipelined, or use several launches.")


def _check_whole_warps_wait(
    wait: Stmt, around: tuple[Stmt, ...], launch: Launch, uniformity: Uniformity, target: Target
) -> None:
    """Lanes that waited alone would keep the rest of their warp from ever arriving."""

    def splits_a_warp(outer: Stmt) -> bool:
        if (chosen := takers(outer, ThreadGroup(launch.thread, launch.threads))) is None:
            return uniformity.diverges(outer)
        return any(taken != chosen[thread - thread % target.lanes] for thread, taken in enumerate(chosen))

    if any(map(splits_a_warp, around)) or uniformity.varies(list(wait.value.args)):
        problem = f"on {target.name}, all {target.lanes} lanes of a warp must wait at a barrier together"
        raise CompileError(problem, wait.span, "Give each role whole warps, and let them all wait for the same phase.")


def _synchronous(stmt: Stmt) -> Stmt | None:
    """The other threads will do a share of this load, but will not reach the program's commit or wait."""
    if is_parallel(stmt):
        return rewrite(stmt, tirx.For, _unmarked)
    copy = ops.COPY.match(stmt)
    if copy is None or "asynchronous" not in attrs_of(copy) or scope_of(copy.args[1].source) != Scope.SHARED:
        return None
    attrs = {key: value for key, value in attrs_of(copy).items() if key != "asynchronous"}
    return ops.COPY.stmt(*copy.args, span=stmt.span, **attrs)


def _unmarked(stmt: tirx.For) -> Stmt:
    if "asynchronous" not in stmt.annotations:
        return stmt
    marks = {key: value for key, value in stmt.annotations.items() if key != "asynchronous"}
    return loop(stmt.loop_var, stmt.extent, stmt.body, stmt.kind, stmt.span, **marks)


def _between_barriers(stmt: Stmt) -> Stmt | None:
    """The running threads wait and arrive for the others too, which do a share of this work."""
    if not is_collective(stmt) or op_of(stmt) in (ops.SYNC_THREADS, ops.SYNC_GRID):
        return None
    if all(scope_of(tile) in (Scope.FRAGMENT, Scope.LOCAL) for tile in effects_of(stmt).buffers):
        return stmt
    barrier = ops.SYNC_THREADS.stmt(span=stmt.span)
    return sequence([barrier, stmt, barrier])


def _own_work(stmt: Stmt) -> Stmt | None:
    if op_of(stmt) in (ops.COPY, ops.FILL, ops.TILE_ATOMIC):
        if any(isinstance(arg, TensorRegion) and scope_of(arg.source) == Scope.LOCAL for arg in stmt.value.args):
            return per_thread(stmt.value)
    return None


def _check_same_for_all(stmt: Stmt, around: tuple[Stmt, ...], uniformity: Uniformity) -> None:
    problem = "a tile op or T.Parallel is shared by the block, but this one's range differs from thread to thread"
    hint = "Give all threads the same range, or let each thread loop over its own with T.serial."
    if is_parallel(stmt):
        operands = list(Parallel.of(stmt).extents)
    elif is_collective(stmt) and isinstance(stmt.value, Call):
        operands = [list(arg.region) for arg in stmt.value.args if isinstance(arg, TensorRegion)]
    else:
        return
    if op_of(stmt) in (ops.ASSOCIATIVE_SCAN, ops.ASSOCIATIVE_REDUCE) and not uniformity.varies(operands):
        operands = list(parts_of(stmt.value)[2].steps)
        problem = "the function of this scan or reduction uses a value that differs from thread to thread"
        hint = "Put that value in a tile, and make the tile one of the sources."
    if any(map(is_elected, around)) or not uniformity.varies(operands):
        return
    # Threads that have dropped out may have missed an update, which `converge` makes good.
    if mentions(operands, uniformity.by_data) or not any(map(uniformity.diverges, around)):
        raise CompileError(problem, stmt.span, hint)
