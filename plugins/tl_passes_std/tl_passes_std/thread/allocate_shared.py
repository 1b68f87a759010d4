"""Places the shared tiles in the block's shared memory. Tiles that are never alive together may overlap."""

import math

from tvm import tirx
from tvm.ir import Call, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.errors import CompileError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, shape_of, statements, variables
from tl_core.ir.thread_ops import BULK_LOAD
from tl_core.pipeline import Context
from tl_passes_std.common.choices import SHARED_MEMORY
from tl_passes_std.common.marks import STEPS, TEAM, is_scope
from tl_passes_std.common.tree import allocations, annotate, bodies, header, stored_bits, without

_SMALL = 1024
"""Bytes. Reusing less than this would cost a barrier and gain nothing, unless memory is short."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    tiles = allocations(launch.body, Scope.SHARED)
    if not tiles:
        return func
    lives, limit = _lifetimes(launch.body, tiles), ctx.target.shared_bytes
    sizes = {tile: size_of(tiles[tile]) for tile in lives}
    apart = {tile: (0, math.inf) if sizes[tile] < _SMALL else life for tile, life in lives.items()}
    for attempt in (apart, lives):
        offsets = _pack(tiles, sizes, attempt)
        total = max((offsets[tile] + sizes[tile] for tile in offsets), default=0)
        if total <= limit:
            break
    else:
        ctx.run_short(SHARED_MEMORY, total - limit, "it does not fit in shared memory")
        listing = "".join(
            f"\n  {t.name}: {'×'.join(map(str, shape_of(t)))} {dtype_of(t)}, {sizes[t]:,} bytes" for t in sizes
        )
        problem = f"the block needs {total:,} bytes of shared memory, and {ctx.target.name} has {limit:,}:{listing}"
        raise CompileError(problem, tiles[max(sizes, key=sizes.__getitem__)].span or launch.span, "Use smaller tiles.")
    body = without(
        launch.body, lambda s: isinstance(s, tirx.AllocBuffer) and s.buffer in tiles and s.buffer not in lives
    )
    return launch.into(
        func, body=annotate(body, "offset", offsets), settings={**launch.settings, "shared_bytes": total}
    )


def size_of(allocation: tirx.AllocBuffer) -> int:
    """In bytes: whole words, since a narrow atomic works on the word around it."""
    return -(-allocation.annotations["layout"].size * stored_bits(allocation.buffer) // 32) * 4


def _lifetimes(body: Stmt, tiles: dict[Var, tirx.AllocBuffer]) -> dict[Var, tuple[float, float]]:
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
            # Teams run side by side, so the order of their statements says nothing.
            for tile in [tile for tile in lives if lives[tile][1] >= start] if is_scope(stmt, TEAM) else []:
                if tile in inner or len(teams) > 1:
                    extend(tile, 0, math.inf)
            used |= dict.fromkeys(own + inner)
        allocated = {stmt.buffer for stmt in statements(block) if isinstance(stmt, tirx.AllocBuffer)}
        return [tile for tile in used if tile not in allocated]

    teams = [stmt for stmt in find(body, tirx.AttrStmt) if is_scope(stmt, TEAM) and allocations(stmt, Scope.SHARED)]
    visit(body)
    # Barrier placement does not see TMA's writes, so their tiles share memory with nothing.
    for load in filter(BULK_LOAD.matches, find(body, Call)):
        extend(load.args[0].source, 0, math.inf)
    return lives


def _pack(
    tiles: dict[Var, tirx.AllocBuffer], sizes: dict[Var, int], lives: dict[Var, tuple[float, float]]
) -> dict[Var, int]:
    """The lowest free place for each, taking the largest first."""
    offsets: dict[Var, int] = {}
    for tile in sorted(lives, key=lambda tile: (-tiles[tile].annotations["layout"].alignment, -sizes[tile])):
        alignment, (start, end) = tiles[tile].annotations["layout"].alignment, lives[tile]
        alive = sorted(
            (offsets[o], offsets[o] + sizes[o]) for o in offsets if lives[o][0] <= end and start <= lives[o][1]
        )
        offset = 0
        for low, high in alive:
            if offset + sizes[tile] > low:
                offset = max(offset, -(-high // alignment) * alignment)
        offsets[tile] = offset
    return offsets
