"""Gives a tile's odd loads a tile of their own, so that TMA can take those in its pipelined loop.

    for k in T.Pipelined(n):                  for k in T.Pipelined(n):
        T.copy(A[k * 64, 0], a); use(a)           T.copy(A[k * 64, 0], a); use(a)
    for i, j in T.Parallel(64, 128):    =>    for i, j in T.Parallel(64, 128):
        a[i, j] = masked(A, i, j)                 a_apart[i, j] = masked(A, i, j)
    use(a)                                    use(a_apart)

All loads of one tile share its barriers, and so its way of loading. The tile must only be loaded whole and then used.
"""

from tl_passes_std.analysis.tile_loads import stages_around, tile_loads
from tl_passes_std.common.choices import SHARED_MEMORY, whether
from tl_passes_std.common.tree import allocations, footprint, map_bodies, map_statements, reshaped
from tvm.ir import Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import sequence, substitute
from tl_core.pipeline import Context


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if ops.GEMM not in effects_of(launch.body).ops:
        return func
    renamings: dict[Stmt, dict[Var, Var]] = {}
    added: dict[Stmt, Stmt] = {}
    for tile, loads in tile_loads(launch.body).items():
        steady = [load for load in loads if stages_around(load.around)]
        odd = [load for load in loads if not stages_around(load.around) and not ops.COPY.matches(load.stmt)]
        if not (steady and odd and all(ops.COPY.matches(load.stmt) for load in steady)):
            continue
        gain, uses = "TMA could take none of its loads", {SHARED_MEMORY: footprint(tile)}
        if whether(ctx, tile.name, odd[0].stmt.span, gain, uses=uses):
            twin, made = reshaped(tile, name=f"{tile.name}_apart"), allocations(launch.body)[tile]
            added[made] = sequence([made, substitute(made, {tile: twin})])
            for stmt in [each for load in odd for each in (load.stmt, *load.readers)]:
                renamings.setdefault(stmt, {})[tile] = twin

    def change(stmt: Stmt) -> Stmt | None:
        if stmt not in renamings:
            return added.get(stmt)
        return substitute(map_bodies(stmt, lambda body: map_statements(body, change)), renamings[stmt])

    return launch.into(func, body=map_statements(launch.body, change)) if added else func
