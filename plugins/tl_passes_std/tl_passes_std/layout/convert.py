"""Serves through shared memory the uses of a fragment that its layout does not suit.

The fragment is written to a scratch tile before the largest statement in which nothing else changes it,
and read back afterwards if those uses write.
"""

import math
from collections.abc import Mapping

import tvm_ffi
from tvm import tirx
from tvm.ir import Span, TensorLoad, TensorRegion, Var
from tvm.tirx import ForKind, Stmt

from tl_core.errors import CompileError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.layouts import Layout
from tl_core.ir.nodes import Scope, buffer, const, load, loop, mutate, rewrite, sequence, shape_of, statements, store
from tl_core.ir.op import Level, op_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.sites import Site, Use
from tl_passes_std.common.marks import TEAM, is_scope
from tl_passes_std.common.tree import Parallel, allocate, bodies, defined_in, is_parallel, map_bodies, walk


def through_shared(
    body: Stmt, sites: list[Site], loops: Mapping[Site, Layout], layouts: Mapping, foreign: set[Use], ctx: Context
) -> Stmt:
    """`body` with the layouts of its loops noted, and the `foreign` uses turned to scratch tiles."""
    by_stmt = {site.stmt: site for site in sites}
    unrolled = {var for site in sites for use in site.uses if use not in foreign for var in use.indexing.unrolled}
    for site in sites:
        for use in site.uses:
            if use in foreign and layouts[use.tile].thread_count != site.team.size:
                problem = (
                    f"{use.tile.name} is held by {layouts[use.tile].thread_count} threads, but used by {site.team.size}"
                )
                raise CompileError(problem, site.stmt.span, "Pass it between warp groups through a shared tile.")

    def visit(stmt: Stmt, shared: dict[Use, Var], unset: set[Var]) -> Stmt:
        before, after = [], []
        inside = [use for inner, _ in walk(stmt) if inner in by_stmt for use in by_stmt[inner].uses] if foreign else []
        for tile in dict.fromkeys(use.tile for use in inside if use in foreign and use not in shared):
            uses = [use for use in inside if use.tile.same_as(tile)]
            if not (taken := _moved_uses(stmt, tile, uses, foreign)):
                continue
            scratch = buffer(f"{tile.name}_scratch", shape_of(tile), dtype_of(tile), Scope.SHARED)
            ctx.note(stmt.span, "layout", f"{tile.name} goes through shared memory, as other threads hold what is used")
            before.append(allocate(scratch, stmt.span))
            if not (tile in unset and _sets_all(by_stmt.get(stmt), taken)):
                before.append(_copy(None if tile in unset else tile, scratch, layouts[tile], stmt.span))
            if any(use.writes for use in taken):
                after.append(_copy(scratch, tile, layouts[tile], stmt.span))
            shared = shared | dict.fromkeys(taken, scratch)
        if (site := by_stmt.get(stmt)) is None:
            return sequence([*before, _unrolled(map_bodies(stmt, lambda b: block(b, shared)), unrolled), *after])
        stmt = _redirected(stmt, {use.node: shared[use] for use in site.uses if use in shared})
        if is_parallel(stmt):
            nest = Parallel.of(stmt)
            inner = rewrite(nest.body, tirx.For, lambda serial: _unrolled(serial, unrolled))
            stmt = nest.stmt(body=inner, annotations={**nest.annotations, "layout": loops[site]})
        return sequence([*before, stmt, *after])

    def block(part: Stmt, shared: dict[Use, Var]) -> Stmt:
        parts, unset = [], set[Var]()
        for stmt in statements(part):
            parts.append(visit(stmt, shared, unset))
            if foreign:
                unset = (
                    unset | {stmt.buffer} if isinstance(stmt, tirx.AllocBuffer) else unset - effects_of(stmt).buffers
                )
        return sequence(parts)

    return block(body, {})


def _moved_uses(stmt: Stmt, tile: Var, uses: list[Use], foreign: set[Use]) -> list[Use]:
    """The uses that can share one scratch tile around `stmt`. None can, if each inner statement needs its own."""
    away = [use for use in uses if use in foreign]
    written = any(use.writes for use in uses)
    inner = [part for part, _ in walk(stmt)]
    if tile in set(defined_in(stmt)) or any(is_scope(part, TEAM) for part in inner):
        return []
    collective = any(is_parallel(part) or ((op := op_of(part)) and op.level is Level.TILE) for part in inner)
    if is_parallel(stmt) or not collective or not bodies(stmt):
        return uses if written else away
    as_whole = [a for a in effects_of(stmt).accesses if a.buffer.same_as(tile) and isinstance(a.node, TensorRegion)]
    if not isinstance(stmt, tirx.For) or any(use.updates for use in uses) or any(a.mode != "r" for a in as_whole):
        return []
    return away if not written or (len(away) == len(uses) and not as_whole) else []


def _sets_all(site: Site | None, uses: list[Use]) -> bool:
    """Whether each step of a loop writes an element, and there are as many steps as elements."""
    certain = [use for use in uses if use.writes and use.around and is_parallel(use.around[-1])]
    return bool(site and certain) and site.size == math.prod(shape_of(certain[0].tile))  # type: ignore[union-attr]


def _copy(source: Var | None, destination: Var, layout: Layout, span: Span | None) -> Stmt:
    """Zeros stand for a fragment that was never written, since toolchains warn of reading one."""

    def step(at: list[Var]) -> Stmt:
        return store(destination, at, const(0, dtype_of(destination)) if source is None else load(source, at), span)

    return Parallel.over(layout.shape, step, span, label="copy", layout=layout)


def _redirected(stmt: Stmt, scratches: Mapping[object, Var]) -> Stmt:
    def visit(node: TensorLoad | tirx.BufferStore, mutator: tvm_ffi.StructuralMutator) -> object:
        changed = mutator.default_mutate(node)
        if node not in scratches:
            return changed
        if isinstance(node, TensorLoad):
            return load(scratches[node], list(changed.indices))
        return store(scratches[node], list(changed.indices), changed.value, node.span)

    return mutate(stmt, (TensorLoad, tirx.BufferStore), visit) if scratches else stmt


def _unrolled(stmt: Stmt, wanted: set[Var]) -> Stmt:
    """Registers have no run-time index, so a loop that picks among them is unrolled."""
    if isinstance(stmt, tirx.For) and stmt.loop_var in wanted and stmt.kind != ForKind.VECTORIZED:
        return loop(stmt.loop_var, stmt.extent, stmt.body, ForKind.UNROLLED, stmt.span)
    return stmt
