"""Serves through shared memory the uses of a fragment that its layout does not suit.

The fragment is written to a scratch tile before the largest statement in which nothing else changes it,
and read back afterwards if those uses write.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, Span, TensorLoad, TensorRegion, Var
from tvm.tirx import ForKind, Stmt

from tl_core.errors import CompileError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.layouts import Layout
from tl_core.ir.nodes import (
    Scope,
    buffer,
    const,
    load,
    loop,
    mutate,
    rewrite,
    sequence,
    shape_of,
    statements,
    store,
    when,
)
from tl_core.ir.op import Level, op_of
from tl_core.pipeline import Alternative, Context
from tl_passes_std.analysis.sites import Site, Use
from tl_passes_std.common.choices import SEVERE, SHARED_MEMORY
from tl_passes_std.common.marks import THREAD_GROUP, is_scope
from tl_passes_std.common.tree import Parallel, allocate, bodies, defined_in, footprint, is_parallel, map_bodies, walk
from tl_passes_std.layout.bands import Bands
from tl_passes_std.layout.shuffles import lane_moves, with_fetches


class _Scratch:
    """A shared tile that stands in for a fragment, or for one band of it at a time, in some of its uses."""

    def __init__(self, tile: Var, layout: Layout, uses: list[Use], bands: Bands | None) -> None:
        self.tile, self.layout, self.uses, self.bands = tile, layout, uses, bands
        shape = bands.shape(tile) if bands else shape_of(tile)
        self.buffer = buffer(f"{tile.name}_scratch", shape, dtype_of(tile), Scope.SHARED)

    def place(self, indices: Sequence[Expr]) -> tuple[Var, list[Expr]]:
        return self.buffer, self.bands.inside(indices) if self.bands else list(indices)

    def only_in_band(self, indices: Sequence[Expr], stmt: Stmt) -> Stmt:
        return when(self.bands.holds(indices), stmt, stmt.span) if self.bands else stmt

    def around(self, stmt: Stmt, span: Span | None, unset: bool, sets_all: bool) -> Stmt:
        """Zeros stand for a fragment that was never written, since toolchains warn of reading one."""

        def copy(step: Callable[[list[Var]], Stmt]) -> Stmt:
            notes = {"label": "copy", "layout": self.layout}
            return Parallel.over(self.layout.shape, lambda at: self.only_in_band(at, step(at)), span, **notes)

        def fill(at: list[Var]) -> Stmt:
            return store(*self.place(at), const(0, dtype_of(self.tile)) if unset else load(self.tile, at), span)

        steps = [stmt] if unset and sets_all else [copy(fill), stmt]
        if any(use.writes for use in self.uses):
            steps.append(copy(lambda at: store(self.tile, at, load(*self.place(at)), span)))
        body = self.bands.each(sequence(steps), span) if self.bands else sequence(steps)
        return sequence([allocate(self.buffer, span, scratch=True), body])


def _scratch_bytes(foreign: set[Use], ctx: Context) -> int:
    """The size past which a fragment goes in bands."""
    largest = max((footprint(use.tile) for use in foreign), default=0)
    sizes = [min(largest, ctx.options["tl.scratch_bytes"])]
    while sizes[-1] // 4 >= ctx.target.costs.band_bytes:
        sizes.append(sizes[-1] // 4)
    why = "each band takes a round of the loop"
    options = [Alternative(size, SEVERE * rank, why, {SHARED_MEMORY: size}) for rank, size in enumerate(sizes)]
    return int(ctx.choose("scratch bytes", options))


def converted(
    body: Stmt, sites: list[Site], loops: Mapping[Site, Layout], layouts: Mapping, foreign: set[Use], ctx: Context
) -> Stmt:
    """`body` with the layouts of its loops noted, and the `foreign` uses turned to shuffles or scratch tiles."""
    moves = lane_moves(sites, loops, layouts, foreign, ctx)
    foreign = foreign - moves.keys()
    by_stmt, most_bytes = {site.stmt: site for site in sites}, _scratch_bytes(foreign, ctx)
    unrolled = {var for site in sites for use in site.uses if use not in foreign for var in use.indexing.unrolled}
    for site in sites:
        for use in site.uses:
            if use in foreign and layouts[use.tile].thread_count != site.group.size:
                holders = layouts[use.tile].thread_count
                problem = f"{use.tile.name} is held by {holders} threads, but used by {site.group.size}"
                raise CompileError(problem, site.stmt.span, "Pass it between warp groups through a shared tile.")

    def visit(stmt: Stmt, shared: dict[Use, _Scratch], unset: set[Var]) -> Stmt:
        site, made, fetches = by_stmt.get(stmt), [], list[Stmt]()
        inside = [use for inner, _ in walk(stmt) if inner in by_stmt for use in by_stmt[inner].uses] if foreign else []
        for tile in dict.fromkeys(use.tile for use in inside if use in foreign and use not in shared):
            uses = [use for use in inside if use.tile.same_as(tile)]
            too_large = footprint(tile) > most_bytes
            if not (taken := _moved_uses(stmt, tile, uses, foreign, innermost=too_large)):
                continue
            bands = Bands.of(site.nest, taken, most_bytes) if too_large and site and site.nest else None
            how = f" in {bands.count} bands" if bands else ""
            why = "as other threads hold what is used"
            ctx.note(stmt.span, "layout", f"{tile.name} goes through shared memory{how}, {why}")
            made.append(_Scratch(tile, layouts[tile], taken, bands))
            shared = shared | dict.fromkeys(taken, made[-1])
        if site is None:
            stmt = _unrolled(map_bodies(stmt, lambda b: block(b, shared)), unrolled)
        else:
            fetches, fetched = with_fetches(stmt, {use: moves[use] for use in site.uses if use in moves}, ctx)
            stmt = _redirected(stmt, {use.node: shared[use] for use in site.uses if use in shared}, fetched)
        if site is not None and is_parallel(stmt):
            nest = Parallel.of(stmt)
            inner = rewrite(nest.body, tirx.For, lambda serial: _unrolled(serial, unrolled))
            for scratch in made:
                inner = scratch.only_in_band(scratch.uses[0].node.indices, inner)
            stmt = nest.stmt(body=inner, annotations={**nest.annotations, "layout": loops[site]})
        span, banded = stmt.span, [scratch for scratch in made if scratch.bands]
        for scratch in [*banded, *(scratch for scratch in reversed(made) if not scratch.bands)]:
            # Within another tile's bands, the earlier rounds have written some of this one.
            is_unset = scratch.tile in unset and scratch not in banded[:-1]
            stmt = scratch.around(stmt, span, is_unset, _sets_all(site, scratch.uses))
        return sequence([*fetches, stmt]) if fetches else stmt

    def block(part: Stmt, shared: dict[Use, _Scratch]) -> Stmt:
        parts, unset = [], set[Var]()
        for stmt in statements(part):
            parts.append(visit(stmt, shared, unset))
            if foreign:
                unset = (
                    unset | {stmt.buffer} if isinstance(stmt, tirx.AllocBuffer) else unset - effects_of(stmt).buffers
                )
        return sequence(parts)

    return block(body, {})


def _moved_uses(stmt: Stmt, tile: Var, uses: list[Use], foreign: set[Use], innermost: bool) -> list[Use]:
    """The uses that can share one scratch tile around `stmt`. None can, if each inner statement needs its own."""
    away = [use for use in uses if use in foreign]
    written = any(use.writes for use in uses)
    inner = [part for part, _ in walk(stmt)]
    if tile in set(defined_in(stmt)) or any(is_scope(part, THREAD_GROUP) for part in inner):
        return []
    collective = any(is_parallel(part) or ((op := op_of(part)) and op.level is Level.TILE) for part in inner)
    if is_parallel(stmt) or not collective or not bodies(stmt):
        return uses if written else away
    as_whole = [a for a in effects_of(stmt).accesses if a.buffer.same_as(tile) and isinstance(a.node, TensorRegion)]
    if innermost or not isinstance(stmt, tirx.For):
        return []
    if any(use.updates for use in uses) or any(a.mode != "r" for a in as_whole):
        return []
    return away if not written or (len(away) == len(uses) and not as_whole) else []


def _sets_all(site: Site | None, uses: list[Use]) -> bool:
    """Whether each step of a loop writes an element, and there are as many steps as elements."""
    certain = [use for use in uses if use.writes and use.around and is_parallel(use.around[-1])]
    return bool(site and certain) and site.size == math.prod(shape_of(certain[0].tile))  # type: ignore[union-attr]


def _redirected(stmt: Stmt, scratches: Mapping[Any, _Scratch], fetched: Mapping[Any, TensorLoad]) -> Stmt:
    def visit(node: TensorLoad | tirx.BufferStore, mutator: tvm_ffi.StructuralMutator) -> object:
        changed = mutator.default_mutate(node)
        if node not in scratches:
            return fetched.get(node, changed)
        if isinstance(node, TensorLoad):
            return load(*scratches[node].place(changed.indices))
        return store(*scratches[node].place(changed.indices), changed.value, node.span)

    return mutate(stmt, (TensorLoad, tirx.BufferStore), visit) if scratches or fetched else stmt


def _unrolled(stmt: Stmt, wanted: set[Var]) -> Stmt:
    """Registers have no run-time index, so a loop that picks among them is unrolled."""
    if isinstance(stmt, tirx.For) and stmt.loop_var in wanted and stmt.kind != ForKind.VECTORIZED:
        return loop(stmt.loop_var, stmt.extent, stmt.body, ForKind.UNROLLED, stmt.span)
    return stmt
