"""Places the shared tiles in the block's shared memory. Tiles that are never alive together may overlap."""

import math

from tvm import tirx
from tvm.ir import Var
from tvm.tirx import PrimFunc

from tl_core.errors import CompileError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, shape_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.liveness import lifetimes
from tl_passes_std.common.choices import SHARED_MEMORY
from tl_passes_std.common.tree import allocations, annotate, stored_bits, without


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    tiles = allocations(launch.body, Scope.SHARED)
    if not tiles:
        return func
    lives, limit = lifetimes(launch.body, tiles), ctx.target.shared_bytes
    sizes = {tile: size_of(tiles[tile]) for tile in lives}
    apart = {
        tile: (0, math.inf) if sizes[tile] < ctx.target.costs.reused_bytes else life for tile, life in lives.items()
    }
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
