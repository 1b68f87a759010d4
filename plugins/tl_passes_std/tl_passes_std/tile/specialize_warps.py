"""Adds a producer, which runs ahead of the program's own threads and does their loads with the copy engine.

The producer follows the program's control flow, stripped of all but the loads. That is safe for a load when:

- its tile is only loaded whole and then read, so that each load may have a slot of its own;
- the kernel does not write its source;
- its place, and every loop and branch around it, depend only on arguments and on tensors that are not written.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Call, Expr, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.target import Target
from tl_core.ir import ops, thread_ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    expr,
    find,
    scope_of,
    sequence,
    statements,
    static,
    when,
    whole,
    with_body,
)
from tl_core.pipeline import Context
from tl_passes_std import marks
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.tile_loads import TileLoad, stages_around, tile_loads
from tl_passes_std.analysis.uniformity import Uniformity, is_exit
from tl_passes_std.gemm_plan import runs_in_background
from tl_passes_std.marks import Team
from tl_passes_std.tile.block_order import block_count, takes_unknown_time
from tl_passes_std.tile.bulk import Engine, Transfer
from tl_passes_std.tile.converge_tiles import HAND_SCHEDULING
from tl_passes_std.tile.persistence import Walk, bytes_ignoring
from tl_passes_std.tile.ring import Ring
from tl_passes_std.tile.slots import NO_PRODUCER, in_slots, layout_with_slots, spare_bytes, stage_limit, with_slots
from tl_passes_std.tree import (
    allocate,
    bodies,
    footprint,
    fresh,
    header,
    is_parallel,
    map_bodies,
)

GROUP_WARPS = 4
"""Warps that trade registers together."""

_MOST_GROUPS = 3
_PRODUCER_REGISTERS = 24
_USEFUL_DEPTH = 8
_CLUSTER_WORTHY_STEPS = 8


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    loops = [loop for loop in find(launch.body, tirx.For) if loop.annotations.get("stages", 0)]
    loops = [loop for loop in loops if ops.GEMM in effects_of(loop).ops]
    if not (loops and ctx.target.has(thread_ops.BULK_LOAD, ops.BARRIER_WAIT, ops.NAMED_SYNC)):
        return func
    if problem := _obstacle(launch, ctx):
        ctx.note(loops[0].span, "loop", f"no producer warp: {problem}")
        return func
    specializer = _Specializer(func, ctx)
    return specializer.build() if specializer.choose_depths() else func


def _obstacle(launch: Launch, ctx: Context) -> str | None:
    group, used = GROUP_WARPS * ctx.target.lanes, effects_of(launch.body).ops
    if launch.threads % group or launch.threads > _MOST_GROUPS * group:
        return f"the block is not 1 to {_MOST_GROUPS} groups of {group} threads"
    if ctx.variant.overlapping:
        return "tensors overlap"
    if used & {*HAND_SCHEDULING, ops.SYNC_GRID, ops.EXTERN, thread_ops.SYNC_ANY}:
        return "the program synchronises threads itself"
    orders = (call.attrs["order"] for call in find(launch.body, Call) if ops.ATOMIC.matches(call))
    if any(order in ("acquire", "acq_rel", "seq_cst") for order in orders):
        return "the program waits for other blocks"
    if ctx.options.get(NO_PRODUCER):
        return "threads go round a loop different numbers of times"
    return None


@dataclass(eq=False)
class _Bundle:
    """Tiles that are needed and given back together, and so share barriers."""

    loads: list[TileLoad]
    depth: int
    pipelined: bool

    @property
    def tiles(self) -> list[Var]:
        return list(dict.fromkeys(load.tile for load in self.loads))

    @property
    def bytes(self) -> int:
        return sum(map(footprint, self.tiles))


class _Specializer:
    def __init__(self, func: PrimFunc, ctx: Context) -> None:
        self.func, self.ctx, self.launch = func, ctx, Launch.of(func)
        self.effects = effects_of(self.launch.body)
        self.engine = Engine(self.launch, ctx, Facts(func))
        unknown = [t for t in self.effects.buffers if scope_of(t) != Scope.LOCAL and t in self.effects.writes]
        self.knowledge = Uniformity(self.launch, unknown)
        self.transfers: dict[Stmt, Transfer] = {}
        by_tile = tile_loads(self.launch.body)
        self.bundles = self._bundle([loads for loads in by_tile.values() if self._accept(loads)])
        self.left_to_consumers = sum(
            footprint(tile) * max(min(stages_around(first.around), stage_limit(ctx)) - 1, 0)
            for tile, (first, *_) in by_tile.items()
            if first.stmt not in self.transfers
        )
        """Bytes of further slots for the loads that the program's own threads will pipeline."""
        self.groups = self.launch.threads // (GROUP_WARPS * ctx.target.lanes)
        # A block that reads what others publish might wait for one that has yet to be started.
        listens = any(ops.ATOMIC.matches(bind.value) for bind in find(self.launch.body, tirx.Bind))
        # Blocks of unknown length are better dealt out by the hardware, as processors fall free.
        self.persistent = ctx.options["tl.persistent_blocks"] and not listens and not takes_unknown_time(self.launch)
        count = static(block_count(self.launch.grid))
        self.crowded = count is None or count > ctx.target.processors

    def _accept(self, loads: list[TileLoad]) -> bool:
        plans = {load.stmt: self._plan(load) for load in loads}
        problems = [plan for plan in plans.values() if isinstance(plan, str)]
        for load in loads if problems else ():
            self.ctx.note(load.stmt.span, "copy", f"not by a producer warp: {problems[0]}")
        self.transfers.update({} if problems else plans)  # type: ignore[arg-type]
        return not problems

    def _plan(self, load: TileLoad) -> Transfer | str:
        copy = ops.COPY.match(load.stmt)
        if copy is None or copy.attrs.get("disable_tma"):
            return "it is not a plain copy"
        if self.knowledge.varies(copy.args[0]) or any(map(self.knowledge.diverges, load.around)):
            return "whether it runs, or what it loads, depends on the kernel's own work"
        transfer = self.engine.plan(*copy.args)
        if not isinstance(transfer, str) and footprint(load.tile) % self.engine.record.shared_alignment:  # type: ignore[union-attr]
            return "its slots would not be aligned"
        return transfer

    def _bundle(self, by_tile: list[list[TileLoad]]) -> list[_Bundle]:
        together: dict[object, list[TileLoad]] = defaultdict(list)
        for loads in by_tile:
            first = loads[0]
            together[(self._needed_at(first), first.readers[-1]) if len(loads) == 1 else id(loads)] += loads
        asked = [max(stages_around(load.around) for load in loads) for loads in together.values()]
        return [_Bundle(loads, max(stages, 1), stages > 0) for loads, stages in zip(together.values(), asked)]

    def _needed_at(self, load: TileLoad) -> Stmt:
        """The first reader, or an earlier statement that changes a variable on which the load might depend."""
        block = next(
            b
            for b in ([self.launch.body] if not load.around else bodies(load.around[-1]))
            if load.stmt in set(statements(b))
        )
        parts = statements(block)
        start = next(position for position, stmt in enumerate(parts) if stmt.same_as(load.stmt))
        sources = effects_of(load.stmt).reads
        return next(s for s in parts[start + 1 :] if s.same_as(load.readers[0]) or effects_of(s).writes & sources)

    def choose_depths(self) -> bool:
        """Fits the rings into shared memory, then spends what is left on more slots. False if there are none."""
        limit, tiles = stage_limit(self.ctx), [tile for bundle in self.bundles for tile in bundle.tiles]
        if not (limit and any(bundle.pipelined for bundle in self.bundles)):
            return False

        def spare(blocks: int = 1) -> int:
            used = sum(bundle.depth * bundle.bytes for bundle in self.bundles) + self.left_to_consumers
            return spare_bytes(self.launch.body, self.ctx, tiles, blocks) - used

        while (deepest := max(self.bundles, key=lambda bundle: bundle.depth)).depth > limit or spare() < 0:
            if deepest.depth == 1:
                return False
            deepest.depth -= 1
        # A lone group of consumers is better off sharing the processor with a second block, if there is one.
        blocks = 2 if self.groups == 1 and self.crowded and spare(2) >= 0 else 1
        for depth in range(2, min(_USEFUL_DEPTH, limit) + 1):
            outer = [b for b in self.bundles if not b.pipelined and depth == 2 and self.persistent and self.crowded]
            for growing in ([b for b in self.bundles if b.pipelined and b.depth < depth], outer):
                if sum(bundle.bytes * (depth - bundle.depth) for bundle in growing) <= spare(blocks):
                    for bundle in growing:
                        bundle.depth = depth
        return True

    def _cluster_axis(self, streamed: Sequence[Transfer]) -> int | None:
        """The grid axis whose neighbours take the same path through the kernel, and have most loads in common."""
        if not (self.ctx.options["tl.clusters"] and self.ctx.target.max_cluster > 1):
            return None
        # A single wave waits on memory, not on the cache, unless its rows straddle cache lines.
        if not (self.crowded or any(map(self.engine.straddles_lines, streamed))):
            return None
        steering = [header(outer) for b in self.bundles for load in b.loads for outer in load.around]
        steps = max(self.engine.facts.bounds(steer)[1] for steer in steering if steer.ty.dtype != "bool")  # type: ignore[union-attr]
        named = [s for s in find(self.launch.body, (tirx.Bind, tirx.BufferStore)) if not self.knowledge.varies(s)]
        shared = {
            axis: bytes_ignoring(streamed, block)
            for axis, (block, size) in enumerate(zip(self.launch.blocks, self.launch.grid))
            if (static(size) or 1) % 2 == 0 and not mentions([steering, named], {block})
        }
        best = max(shared, key=shared.__getitem__, default=None)
        return best if best is not None and shared[best] and steps >= _CLUSTER_WORTHY_STEPS else None

    def build(self) -> PrimFunc:
        launch, target, span = self.launch, self.ctx.target, self.launch.span
        streamed = [self.transfers[load.stmt] for b in self.bundles if b.pipelined for load in b.loads]
        self.walk = Walk.plan(launch, streamed, self._cluster_axis(streamed), target) if self.persistent else None
        self.rings = {bundle: self._ring(bundle) for bundle in self.bundles}
        self.slotted = {tile: with_slots(tile, bundle.depth) for bundle in self.bundles for tile in bundle.tiles}
        self.due: dict[Stmt, list[tuple[_Bundle, TileLoad]]] = defaultdict(list)
        self.done: dict[Stmt, list[tuple[_Bundle, TileLoad]]] = defaultdict(list)
        for bundle in self.bundles:
            for load in bundle.loads if len(bundle.tiles) == 1 else bundle.loads[:1]:
                self.due[self._needed_at(load)].append((bundle, load))
                self.done[load.readers[-1]].append((bundle, load))

        rings = self.rings.values()
        current = {tile: (self.slotted[tile], ring.slot.value) for b, ring in self.rings.items() for tile in b.tiles}
        around = self.walk.around if self.walk else fresh
        consumer = around(in_slots(self._consume(launch.body), current))
        consumer = sequence([*(state for ring in rings for state in ring.consumer_state()), consumer])
        producer = sequence([*(ring.filled.declare(0, span) for ring in rings), around(self._produce(launch.body))])
        prefetches = [thread_ops.TENSOR_MAP_PREFETCH.stmt(bind.var, span=span) for bind in self.engine.maps]

        extra, registers, trades = _register_plan(launch.threads, self.groups, target)
        block, size = Team(launch.thread, launch.threads + extra), launch.threads
        producer = when(
            tirx.EQ(launch.thread, expr(size)),
            sequence([*prefetches, producer, *(ring.drain() for ring in rings)]),
            span,
        )
        warp = tirx.Bind(Var("warp", "int32"), thread_ops.UNIFORM(launch.thread // target.lanes, dtype="int32"), span)
        roles = tirx.IfThenElse(
            warp.var >= size // target.lanes,
            block.subteam(size, extra, sequence([*trades[:1], producer]), span),
            block.subteam(0, size, sequence([*trades[1:], consumer]), span),
            span,
        )
        layouts = {load.tile: self.transfers[load.stmt].layout for b in self.bundles for load in b.loads}
        storage = [
            allocate(self.slotted[tile], span, layout=layout_with_slots(layouts[tile], bundle.depth))
            for bundle in self.bundles
            for tile in bundle.tiles
        ]
        body = sequence([*storage, *(stmt for ring in rings for stmt in ring.allocations()), warp, roles])
        launch = self.walk.resident() if self.walk else launch
        deepest = max(bundle.depth for bundle in self.bundles)
        settings = {**launch.settings, "specialized": True, "stages": deepest, "registers": registers, "min_blocks": 1}
        self._report()
        return launch.into(
            self.func, body=body, threads=block.size, host=launch.host + self.engine.maps, settings=settings
        )

    def _report(self) -> None:
        traits = ["a producer warp does the loads"]
        if self.walk:
            traits.append("blocks stay resident")
            traits += ["clusters of two share loads"] * (self.walk.cluster > 1)
            traits += ["long blocks are paired with short ones"] * (self.walk.fold_axis is not None)
        self.ctx.note(self.launch.span, "launch", "; ".join(traits))
        for bundle in self.bundles:
            for load in bundle.loads:
                how = f"by {self.engine.record and self.engine.record.name} through a ring of {bundle.depth} slots"
                self.ctx.note(load.stmt.span, "copy", how + (", multicast" if self._multicast(load) else ""))

    def _multicast(self, load: TileLoad) -> Transfer | None:
        """The load in two halves, if both blocks of a cluster want it."""
        if self.walk is None or self.walk.cluster_axis is None or not stages_around(load.around):
            return None
        transfer = self.transfers[load.stmt]
        common = bytes_ignoring([transfer], self.launch.blocks[self.walk.cluster_axis])
        return self.engine.halved(transfer) if common else None

    def _ring(self, bundle: _Bundle) -> Ring:
        blocks = 2 if any(map(self._multicast, bundle.loads)) else 1
        return Ring(
            bundle.tiles, bundle.depth, blocks, self.launch.threads // self.ctx.target.lanes, bundle.loads[0].stmt.span
        )

    def _consume(self, body: Stmt) -> Stmt:
        out = []
        for stmt in statements(body):
            for bundle, load in self.due.get(stmt, ()):
                out.append(marks.ACQUIRE.stmt(*map(whole, bundle.tiles), span=load.stmt.span, ring=self.rings[bundle]))
            if stmt not in self.transfers and not (isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in self.slotted):
                out.append(stmt if is_parallel(stmt) else _rolled(map_bodies(stmt, self._consume)))
            for bundle, load in self.done.get(stmt, ()):
                plain = any(not runs_in_background(reader) for each in bundle.loads for reader in each.readers)
                attrs = {"ring": self.rings[bundle], "read_by_threads": plain}
                out.append(marks.RELEASE.stmt(*map(whole, bundle.tiles), span=load.stmt.span, **attrs))
        return sequence(out)

    def _produce(self, body: Stmt) -> Stmt:
        out = []
        for stmt in statements(body):
            for bundle, load in self.due.get(stmt, ()):
                loads = [load] if len(bundle.tiles) == 1 else bundle.loads
                size = sum(self.transfers[each.stmt].bytes for each in loads)
                out.append(self.rings[bundle].fill(size, [self._start(each, self.rings[bundle]) for each in loads]))
            if is_exit(stmt) or self._is_known(stmt):
                out.append(stmt)
            elif bodies(stmt) and not self.knowledge.diverges(stmt):
                stripped = _rolled(map_bodies(stmt, self._produce))
                if effects_of(stripped).writes:
                    out.append(stripped)
        return sequence(out)

    def _is_known(self, stmt: Stmt) -> bool:
        """Whether the producer can repeat this piece of the program's scalar work."""
        if isinstance(stmt, tirx.Bind):
            return stmt.var not in self.knowledge.varying
        own = isinstance(stmt, tirx.AllocBuffer | tirx.BufferStore) and scope_of(stmt.buffer) == Scope.LOCAL
        return own and stmt.buffer not in self.knowledge.varying

    def _start(self, load: TileLoad, ring: Ring) -> Stmt:
        halves, span = self._multicast(load), load.stmt.span

        def move(first: TensorRegion, *place: Expr) -> Stmt:
            barrier = ring.barrier(ring.full, ring.filled)
            return thread_ops.BULK_LOAD.stmt(first, barrier, *place, span=span, multicast=0b11 if halves else 0)

        share = (self.walk.rank, 2) if halves and self.walk else (0, 1)
        moves = self.engine.each_box(halves or self.transfers[load.stmt], move, span, share)
        return in_slots(moves, {load.tile: (self.slotted[load.tile], ring.slot_of(ring.filled))})


def _rolled(stmt: Stmt) -> Stmt:
    """Unrolling a pipelined loop gains nothing and doubles the toolchain's time."""
    if isinstance(stmt, tirx.For) and stmt.annotations.get("stages", 0):
        return with_body(stmt, stmt.body, rolled=True)
    return stmt


def _register_plan(threads: int, groups: int, target: Target) -> tuple[int, int, list[Stmt]]:
    """The producer's threads, a consumer's registers, and the trades that producer and consumers make to get there."""
    if groups == 1 or not target.has(ops.SET_REGISTERS):
        return target.lanes, min(target.thread_registers, target.registers // (threads + target.lanes)), []
    extra = threads // groups
    pool = target.registers // (threads + extra) // 8 * 8 * (groups + 1)
    each = (pool - _PRODUCER_REGISTERS) // groups // 8 * 8
    trades = [
        ops.SET_REGISTERS.stmt(count=pool - each * groups, grow=False),
        ops.SET_REGISTERS.stmt(count=each, grow=True),
    ]
    return extra, each, trades
