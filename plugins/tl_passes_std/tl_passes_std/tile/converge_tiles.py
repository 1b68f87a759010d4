"""Gives every tile op and parallel loop a full set of threads.

Under a condition on the thread, such a statement is done once by the whole block, if any thread gets
there. In a hand-scheduled program, a branch that picks a run of whole warps makes a team of them.
Copies and fills of a thread's own arrays are that thread's work, and become plain loops.
"""

from dataclasses import replace

import numpy as np
from tvm import tirx
from tvm.ir import Call, TensorRegion
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.target import Target
from tl_core.errors import CompileError
from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, scope_of
from tl_core.ir.op import Level, op_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.tables import NotEnumerable, evaluate
from tl_passes_std.analysis.uniformity import Uniformity
from tl_passes_std.divergence import converge
from tl_passes_std.marks import Team
from tl_passes_std.tile.elementwise import per_thread
from tl_passes_std.tree import Parallel, bodies, is_parallel, map_statements, rebuilt, walk

HAND_SCHEDULING = frozenset([ops.BARRIER_ARRIVE, ops.BARRIER_WAIT, ops.NAMED_SYNC, ops.NAMED_ARRIVE])


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    launch = replace(launch, body=map_statements(launch.body, _own_work))
    used = effects_of(launch.body).ops
    uniformity = Uniformity(launch)
    for stmt, _ in walk(launch.body):
        _check_supported(stmt, ctx.target)
        _check_same_for_all(stmt, uniformity)
    block, lanes = Team(launch.thread, launch.threads), ctx.target.lanes

    def visit(body: Stmt, among: np.ndarray) -> Stmt:
        def change(stmt: Stmt) -> Stmt | None:
            if _is_collective(stmt):
                return stmt
            if not uniformity.diverges(stmt):
                return None
            chosen = _chosen(stmt, block)
            if used & HAND_SCHEDULING and chosen is not None and (teams := split(stmt, among, chosen)) is not None:
                return teams
            if not _holds_collective(stmt):
                return stmt
            both_taken = chosen is not None and (among & chosen).any() and (among & ~chosen).any()
            return converge(stmt, _is_collective, bool(both_taken))

        return map_statements(body, change)

    def split(stmt: Stmt, among: np.ndarray, chosen: np.ndarray) -> Stmt | None:
        """A branch on the thread's number, with a team in each arm that gets a run of whole warps."""
        arms = []
        for arm, members in zip(bodies(stmt), (among & chosen, among & ~chosen)):
            first, size = int(members.argmax()), int(members.sum())
            if (inner := _chosen(arm, block)) is not None and (nested := split(arm, members, inner)) is not None:
                arms.append(nested)
            elif size and members[first : first + size].all() and not (first % lanes or size % lanes):
                arms.append(block.subteam(first, size, visit(arm, members), stmt.span))
            elif _holds_collective(arm):
                return None
            else:
                arms.append(arm)
        return rebuilt(stmt, arms)

    settings = {**launch.settings, "cooperative": True} if ops.SYNC_GRID in used else launch.settings
    return launch.into(func, body=visit(launch.body, np.ones(launch.threads, bool)), settings=settings)


def _chosen(stmt: Stmt, block: Team) -> np.ndarray | None:
    """Which threads take a branch, if their numbers alone decide it."""
    if not isinstance(stmt, tirx.IfThenElse):
        return None
    try:
        return np.broadcast_to(evaluate(stmt.condition, {block.thread: np.arange(block.size)}), block.size).astype(bool)
    except NotEnumerable:
        return None


def _holds_collective(stmt: Stmt) -> bool:
    return any(_is_collective(inner) for inner, _ in walk(stmt))


def _check_supported(stmt: Stmt, target: Target) -> None:
    op = op_of(stmt)
    if op is not None and (op in HAND_SCHEDULING or op is ops.SYNC_GRID) and not target.has(op):
        problem = f"{target.name} has nothing that does the work of {op.name.removeprefix('tl.')}"
        raise CompileError(problem, stmt.span, "Write the loop with T.Pipelined, or use several launches.")


def _is_collective(stmt: Stmt) -> bool:
    op = op_of(stmt) if isinstance(stmt, tirx.Evaluate) else None
    return is_parallel(stmt) or op in (ops.SYNC_THREADS, ops.SYNC_GRID) or (op is not None and op.level is Level.TILE)


def _own_work(stmt: Stmt) -> Stmt | None:
    if op_of(stmt) in (ops.COPY, ops.FILL, ops.TILE_ATOMIC):
        if any(isinstance(arg, TensorRegion) and scope_of(arg.source) == Scope.LOCAL for arg in stmt.value.args):
            return per_thread(stmt.value)
    return None


def _check_same_for_all(stmt: Stmt, uniformity: Uniformity) -> None:
    if is_parallel(stmt):
        operands = list(Parallel.of(stmt).extents)
    elif _is_collective(stmt) and isinstance(stmt.value, Call):
        operands = [list(arg.region) for arg in stmt.value.args if isinstance(arg, TensorRegion)]
    else:
        return
    if uniformity.varies(operands):
        raise CompileError(
            "a tile op or T.Parallel is shared by the block, but this one's range differs from thread to thread",
            stmt.span,
            "Give all threads the same range, or let each thread loop over its own with T.serial.",
        )
