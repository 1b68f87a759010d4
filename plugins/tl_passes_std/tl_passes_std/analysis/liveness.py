"""When tiles are alive."""

import math
from collections.abc import Collection, Sequence

from tvm import tirx
from tvm.ir import Var
from tvm.tirx import Stmt

from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.nodes import Scope, find, statements, static, variables
from tl_passes_std.common.marks import STEPS, THREAD_GROUP, is_scope
from tl_passes_std.common.tree import allocations, bodies, header


def lifetimes(body: Stmt, tiles: Collection[Var]) -> dict[Var, tuple[float, float]]:
    """From first use to last, counted in statements. Unused tiles are left out."""
    lives: dict[Var, tuple[float, float]] = {}
    clock = 0

    def extend(tile: Var, start: float, end: float) -> None:
        known = lives.get(tile, (start, end))
        lives[tile] = min(known[0], start), max(known[1], end)

    def visit(block: Stmt) -> list[Var]:
        """Gives the tiles that `block` uses but does not allocate."""
        nonlocal clock
        used: dict[Var, None] = {}
        for stmt in statements(block):
            clock = start = clock + 1
            if isinstance(stmt, tirx.AllocBuffer):
                continue
            leaf = not bodies(stmt) or is_scope(stmt, STEPS)
            mentioned = variables(stmt if leaf else header(stmt))
            own = [tile for tile in tiles if tile in mentioned]
            inner = [] if leaf else [tile for part in bodies(stmt) for tile in visit(part)]
            for tile in own + inner * isinstance(stmt, tirx.For | tirx.While):
                extend(tile, start, clock)
            # Thread groups run side by side, so the order of their statements says nothing.
            for tile in [tile for tile in lives if lives[tile][1] >= start] if is_scope(stmt, THREAD_GROUP) else []:
                if tile in inner or len(groups) > 1:
                    extend(tile, 0, math.inf)
            used |= dict.fromkeys(own + inner)
        allocated = {stmt.buffer for stmt in statements(block) if isinstance(stmt, tirx.AllocBuffer)}
        return [tile for tile in used if tile not in allocated]

    groups = [
        stmt for stmt in find(body, tirx.AttrStmt) if is_scope(stmt, THREAD_GROUP) and allocations(stmt, Scope.SHARED)
    ]
    visit(body)
    # An op that neither reads nor writes a tile hands it to hardware that works at a time of its own, as TMA does.
    for access in effects_of(body).accesses:
        if access.mode == "-" and access.buffer in tiles:
            extend(access.buffer, 0, math.inf)
    return lives


def alive_in_step(step: Sequence[Stmt]) -> list[set[Var]]:
    """For each statement of a loop's step, roughly which tiles hold a value there. It is an estimate, for costs."""
    effects, alive = [*map(effects_of, step)], [set[Var]() for _ in step]
    for tile in effects_of(list(step)).buffers:
        first, *_, last = [at for at, each in enumerate(effects) if tile in each.buffers] * 2
        gemm = ops.GEMM.match(step[first])
        is_cleared = gemm is not None and gemm.args[2].source.same_as(tile) and static(gemm.args[3]) == 1
        is_carried = tile in effects[first].reads and not is_cleared
        for tiles in alive if is_carried else alive[first : last + 1]:
            tiles.add(tile)
    return alive
