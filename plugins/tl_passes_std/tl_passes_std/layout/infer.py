"""Gives a layout to every fragment, parallel loop and shared tile. It cannot fail.

Gemms and annotations pin some fragments. A loop then takes its layout from a fragment, and hands it on to
the others that it uses, the largest loops first. When nothing is left to hand on, the largest loop that
remains gets a coalesced layout. A use that ends up in the wrong thread goes through shared memory.
So does a fragment whose layout would scatter a loop's accesses to a tensor.

That is done again with each thread holding the whole of the short axes, and the cheapest outcome wins:

    for i, j in T.Parallel(4, 1024):          # with a warp for each i, `b` goes through shared memory
        for k in T.serial(4):                 # with all of i and k in each thread, nothing moves
            x[i, j] += a[k, i] * b[k, j]
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from itertools import pairwise

from tvm import tirx
from tvm.ir import Var
from tvm.tirx import PrimFunc

from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.layouts import Layout, SharedLayout
from tl_core.ir.nodes import Scope, scope_of, shape_of
from tl_core.pipeline import Alternative, Context
from tl_passes_std.analysis.coalescing import scatters
from tl_passes_std.analysis.cost import cost_of
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.fragments import fragment_for, loop_for, own_element, placement, replicated
from tl_passes_std.analysis.partials import repeated_digits
from tl_passes_std.analysis.resources import spare_bytes
from tl_passes_std.analysis.sites import Site, Use, partials_in, sites_in
from tl_passes_std.analysis.uniformity import Uniformity
from tl_passes_std.common.choices import MODERATE, SHARED_MEMORY, SLIGHT, whether
from tl_passes_std.common.marks import COMBINE
from tl_passes_std.common.spread import spread
from tl_passes_std.common.tree import allocations, annotate, footprint, group_around, layouts_in, walk, without
from tl_passes_std.layout import hints
from tl_passes_std.layout.coalesce import coalesced
from tl_passes_std.layout.convert import converted

_SHORT_AXES = (1, 4, 8, 32)
"""Each proposal keeps the axes up to one of these lengths within a thread."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    sites, facts = sites_in(launch), Facts(func)
    pinned, preferences = _pinned(launch, sites, ctx), _Preferences(launch, sites, ctx)
    extents = {extent for site in sites if site.nest and site.uses for extent in site.nest.extents}
    shorts = [1, *(short for shorter, short in pairwise(_SHORT_AXES) if any(shorter < n <= short for n in extents))]
    propose = partial(_inferred, launch, sites, pinned, ctx, facts, preferences)
    proposals = {1: _with_or_without_hints(launch, sites, preferences, propose)}
    # The other proposals can only spare exchanges and copies. Without any, they are worked out only if asked for.
    if proposals[1][1] or proposals[1][0].has_large_copies() or COMBINE in effects_of(launch.body).ops:
        proposals |= {short: propose(short) for short in shorts[1:]}
    short = ctx.choose("longest axis in one thread", _ranked(launch, shorts, proposals, ctx), launch.span)
    inference, foreign = proposals.get(short) or propose(short)

    layouts: dict[Var, Layout | SharedLayout] = dict(inference.tiles)
    users = {use.tile: site.group.size for site in sites for use in site.uses}
    for stmt, around in walk(launch.body):
        if isinstance(stmt, tirx.AllocBuffer) and "layout" not in stmt.annotations and stmt.buffer not in layouts:
            shape, threads = shape_of(stmt.buffer), users.get(stmt.buffer) or group_around(launch, around).size
            if scope_of(stmt.buffer) == Scope.FRAGMENT:
                layouts[stmt.buffer] = spread(shape, threads, len(shape) - 1, 1, ctx.target.lanes)
    body = converted(launch.body, sites, inference.loops, layouts, foreign, ctx)
    plain = [tile for tile, stmt in allocations(body, Scope.SHARED).items() if "layout" not in stmt.annotations]
    layouts |= {tile: SharedLayout.row_major(shape_of(tile)) for tile in plain}
    body = annotate(body, "repeated", repeated_digits(inference.loops, inference.tiles, foreign, sites))
    body = without(annotate(body, "layout", layouts), lambda stmt: ops.ANNOTATE_LAYOUT.matches(stmt))
    return launch.into(func, body=body)


Proposal = tuple["_Inference", set[Use]]
"""Layouts, and the uses that they leave to shared memory."""


def _with_or_without_hints(
    launch: Launch, sites: list[Site], preferences: "_Preferences", propose: Callable[[int], Proposal]
) -> Proposal:
    """Settles whether the program's layouts of loops hold. They do, unless the estimate speaks against them."""
    ctx, plain = preferences.ctx, propose(1)
    if not (asked := hints.of_loops(sites)):
        return plain
    preferences.loops = asked
    hinted = propose(1)
    ratio = _cost(launch, hinted, ctx) / _cost(launch, plain, ctx)
    followed = Alternative(True, ratio - 1, f"its estimated cost is {ratio:.2f} times that without them")
    if ctx.choose("loop hints", [followed, Alternative(False, SLIGHT, "the program gives them")], launch.span):
        return hinted
    preferences.loops = {}
    return plain


def _cost(launch: Launch, proposal: Proposal, ctx: Context) -> float:
    inference, foreign = proposal
    return max(cost_of(launch, inference.loops, inference.tiles, foreign, ctx.target), 1)


def _ranked(launch: Launch, shorts: list[int], proposals: dict[int, Proposal], ctx: Context) -> list[Alternative]:
    if len(proposals) == 1:
        return [Alternative(short, SLIGHT * (short > 1), "it spares no exchange") for short in shorts]
    costs = {short: _cost(launch, proposal, ctx) for short, proposal in proposals.items()}
    why = "its estimated cost is {:.2f} times that of the best".format
    return [
        Alternative(short, cost / costs[1] - 1 + ctx.target.costs.margin * (short > 1), why(cost / min(costs.values())))
        for short, cost in costs.items()
    ]


def _inferred(
    launch: Launch,
    sites: list[Site],
    pinned: dict[Var, Layout],
    ctx: Context,
    facts: Facts,
    preferences: "_Preferences",
    short: int,
) -> Proposal:
    infer = partial(
        _Inference, sites, partials=partials_in(launch.body), ctx=ctx, facts=facts, preferences=preferences, short=short
    )
    while True:
        inference = infer(pinned)
        foreign = inference.foreign_uses(launch)
        # A partial result cannot move, but one that every thread holds whole suits any loop.
        stuck = {use.tile: site.group.size for site in sites for use in site.uses if use in foreign and use.updates}
        if not stuck:
            break
        pinned = pinned | {tile: replicated(shape_of(tile), threads) for tile, threads in stuck.items()}

    # A loop over one row of a fragment loses to the loops over all of it. If it chooses first, both may be served.
    if losers := {site for site in sites if site.nest and not foreign.isdisjoint(site.uses)}:
        other = infer(pinned, first=losers)
        still = other.foreign_uses(launch)
        if still < foreign and other.registers() <= inference.registers() + ctx.target.costs.exchange_registers:
            return other, still
    return inference, foreign


class _Preferences:
    """The choices that hold for all of a launch's loops."""

    def __init__(self, launch: Launch, sites: list[Site], ctx: Context) -> None:
        why = {"half": "its accesses would be narrower", "double": "a warp's accesses would lie further apart"}
        others = [Alternative(name, MODERATE, reason) for name, reason in why.items()]
        is_moot = ops.GEMM in effects_of(launch.body).ops or all(site.size < 2 * site.group.size for site in sites)
        length = "usual" if is_moot else ctx.choose("length of runs", [Alternative("usual"), *others], launch.span)
        self.stretch = {"half": 0.5, "usual": 1, "double": 2}[str(length)]
        self.ctx, self.spare = ctx, spare_bytes(launch.body, ctx, blocks=ctx.target.costs.blocks_to_overlap)
        self.answer: bool | None = None
        self.loops: dict[Site, Layout | int] = {}
        """The program's hints, if they are followed."""

    def turns(self, site: Site, size: int) -> bool:
        """Whether fragments go through shared memory so that loops can follow a tensor's rows."""
        if self.answer is None:
            gain, uses = "the loop would scatter its accesses", {SHARED_MEMORY: size}
            self.answer = whether(self.ctx, "turn in shared memory", site.stmt.span, gain, worth=SLIGHT, uses=uses)
        return self.answer


def _pinned(launch: Launch, sites: list[Site], ctx: Context) -> dict[Var, Layout]:
    pinned = {tile: layout for tile, layout in layouts_in(launch.body).items() if isinstance(layout, Layout)}
    pinned = hints.of_fragments(launch, sites, ctx) | pinned
    # A small fragment that is used outside parallel loops is held whole by every thread.
    for site in (site for site in sites if site.nest is None):
        for use in site.uses:
            if use.updates or math.prod(shape_of(use.tile)) <= ctx.target.costs.replicated_elements:
                pinned.setdefault(use.tile, replicated(shape_of(use.tile), site.group.size))
    return pinned


class _Inference:
    def __init__(
        self,
        sites: list[Site],
        pinned: dict[Var, Layout],
        partials: set[Var],
        ctx: Context,
        facts: Facts,
        preferences: _Preferences,
        short: int,
        first: Collection[Site] = (),
    ) -> None:
        self.sites, self.partials, self.ctx, self.facts = sites, partials, ctx, facts
        self.preferences, self.short = preferences, short
        self.tiles = dict(pinned)
        self.loops: dict[Site, Layout] = {}
        self.folded_in = {use.tile for site in sites for use in site.uses if use.updates}
        pending = sorted((site for site in sites if site.nest), key=self._precedence)
        for site in [site for site in pending if site in first or isinstance(preferences.loops.get(site), Layout)]:
            self._settle(site, self._inherited(site) or self._own(site))
            pending.remove(site)
        while pending:
            site, layout = next(((s, found) for s in pending if (found := self._inherited(s))), (pending[0], None))
            # A small loop that would settle a fragment which a larger loop uses waits for that one.
            if layout is None or (site.size < pending[0].size and self._would_bind(site, pending)):
                site = next(s for s in pending if layout is None or self._shares_open_tile(s, site))
                site = next((s for s in pending if self._shares_open_tile(s, site) and s.size == site.size), site)
                layout = self._own(site)
            pending.remove(site)
            self._settle(site, layout)

    def _own(self, site: Site) -> Layout:
        assert site.nest is not None
        short, hint = self.short if site.uses else 1, self.preferences.loops.get(site)
        if isinstance(hint, Layout):
            return hint
        return coalesced(
            site.nest,
            site.group.size,
            self.ctx.target,
            self.facts,
            self._may_replicate(site),
            short,
            self.preferences.stretch,
            hint,
        )

    def registers(self) -> int:
        return sum(layout.register_count for layout in self.tiles.values())

    def has_large_copies(self) -> bool:
        """Whether several threads hold each element of a fragment, and each thread holds many."""
        few = self.ctx.target.costs.replicated_elements
        return any(held.replication > 1 and held.register_count > few for held in self.tiles.values())

    @staticmethod
    def _precedence(site: Site) -> tuple[int, bool, bool]:
        scopes = {scope_of(tile) for tile in site.effects.buffers}
        return -site.size, Scope.GLOBAL not in scopes, Scope.SHARED not in scopes

    def _shares_open_tile(self, site: Site, other: Site) -> bool:
        return any(use.tile not in self.tiles and use.tile in other.effects.buffers for use in site.uses)

    def _would_bind(self, site: Site, pending: list[Site]) -> bool:
        return any(other.size > site.size and self._shares_open_tile(other, site) for other in pending)

    def _may_replicate(self, site: Site) -> bool:
        written = any(scope_of(tile) == Scope.GLOBAL for tile in site.effects.writes)
        return site.may_replicate and not (written and self.ctx.variant.overlapping)

    def _inherited(self, site: Site) -> Layout | None:
        assert site.nest is not None
        if "layout" in site.nest.annotations:
            return site.nest.annotations["layout"]
        known = [use for use in site.uses if use.tile in self.tiles and not use.updates]
        known.sort(key=lambda use: (not use.writes, self.tiles[use.tile].replication))
        for use in known:
            layout = loop_for(self.tiles[use.tile], use.indexing, site.nest.extents)
            if layout is None or layout.thread_count != site.group.size:
                continue
            if self._is_better_turned(site, layout):
                continue
            if layout.replication == 1 or self._may_replicate(site):
                if placement(layout, use.indexing, self.tiles[use.tile]):
                    return layout
        return None

    def _is_better_turned(self, site: Site, layout: Layout) -> bool:
        """Whether its fragments should go through shared memory, so that the loop can follow a tensor's rows."""
        assert site.nest is not None
        tiles = {use.tile for use in site.uses}
        if site.size < self.ctx.target.costs.transpose_steps * site.group.size or any(use.updates for use in site.uses):
            return False
        if (size := sum(map(footprint, tiles))) > self.preferences.spare or not scatters(
            site.nest, layout, self.ctx.target
        ):
            return False
        return not scatters(site.nest, self._own(site), self.ctx.target) and self.preferences.turns(site, size)

    def _settle(self, site: Site, layout: Layout) -> None:
        self.loops[site] = layout
        for use in site.uses:
            if use.tile in self.tiles or (use.tile in self.folded_in and not use.updates):
                continue
            found = fragment_for(layout, use.indexing, shape_of(use.tile))
            if found is not None and placement(layout, use.indexing, found):
                self.tiles[use.tile] = found
            elif use.updates:
                self.tiles[use.tile] = replicated(shape_of(use.tile), site.group.size)

    def foreign_uses(self, launch: Launch) -> set[Use]:
        """The uses that a thread cannot serve from its own registers."""
        scalar_writes = any(use.writes for site in self.sites if site.nest is None for use in site.uses)
        uniformity = Uniformity(launch) if scalar_writes else None
        foreign = {use for site in self.sites for use in site.uses if not self._is_direct(site, use, uniformity)}
        for site in (site for site in self.sites if site.nest and self.loops[site].replication > 1):
            # Only one copy of a step writes shared memory. If the step reads that too, no other copy may run.
            moved = {use.tile for use in site.uses if use in foreign}
            if moved & site.effects.writes & site.effects.reads:
                foreign.update(use for use in site.uses if use.writes)
        return foreign

    def _is_direct(self, site: Site, use: Use, uniformity: Uniformity | None) -> bool:
        held = self.tiles.get(use.tile)
        if held is None or held.thread_count != site.group.size:
            return False
        everywhere = held.replication == held.thread_count
        if site.nest is None:
            if everywhere and use.writes and uniformity is not None:
                return not (uniformity.varies(use.node) or any(map(uniformity.diverges, use.around)))
            is_sole = held.replication == 1 or not use.writes
            return everywhere or (is_sole and own_element(use.indexing, site.group.thread, held) is not None)
        loop = self.loops[site]
        if use.writes and loop.replication != held.replication:
            return False
        return everywhere or placement(loop, use.indexing, held) is not None
