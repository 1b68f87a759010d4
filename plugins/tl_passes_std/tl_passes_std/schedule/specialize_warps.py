"""Adds a producer, which runs ahead of the program's own threads and does the loads that `Supply` picks.

The producer follows the program's control flow, stripped of all but those loads and the scalar work
that locates them. The two sides meet in a `Ring` for each bundle of tiles.
"""

from collections import defaultdict
from collections.abc import Sequence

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
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.tile_loads import TileLoad, can_be_asynchronous, stages_around
from tl_passes_std.analysis.uniformity import is_exit
from tl_passes_std.common import marks
from tl_passes_std.common.choices import PRODUCER, SEVERE, SHARED_MEMORY, whether
from tl_passes_std.common.gemm_plan import runs_in_background
from tl_passes_std.common.marks import GROUP_WARPS, HAND_SCHEDULING, MOST_CONSUMER_GROUPS, Team
from tl_passes_std.common.slots import in_slots, layout_with_slots, with_slots
from tl_passes_std.common.tree import allocate, block_count, bodies, fresh, header, is_parallel, map_bodies, walk
from tl_passes_std.schedule.block_order import takes_unknown_time
from tl_passes_std.schedule.bulk import Transfer
from tl_passes_std.schedule.persistence import Walk, bytes_ignoring
from tl_passes_std.schedule.ring import Ring
from tl_passes_std.schedule.supply import Bundle, Supply

_PRODUCER_REGISTERS = (24, 40, 40, 56)
"""By how many vectors each of its threads loads in a step."""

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
    # Narrow copies are so many that their addresses would not fit in the producer's registers.
    gathered = [load.stmt for bundle in specializer.bundles if not bundle.by_tma for load in bundle.loads]
    if not all(can_be_asynchronous(load, specializer.tma.facts, ctx.target.vector_bytes) for load in gathered):
        ctx.note(
            loops[0].span, "loop", f"no producer warp: a tile's rows do not start on {ctx.target.vector_bytes} bytes"
        )
        return func

    # Its tiles share memory with nothing, so doing without it may free all of them.
    uses = {PRODUCER: 1, SHARED_MEMORY: sum(bundle.bytes for bundle in specializer.bundles)}
    gain = "the consumers would spend time and registers on loads"
    if not specializer.supply.fit() or not whether(ctx, "producer", launch.span, gain, worth=SEVERE / 2, uses=uses):
        return func
    specializer.choose_persistence()
    # A lone group of consumers is better off sharing the processor with a second block.
    may_share = specializer.crowded and launch.threads == specializer.group
    specializer.supply.choose_depths(may_share, looks_ahead=specializer.crowded and specializer.persistent)
    return specializer.build()


def _obstacle(launch: Launch, ctx: Context) -> str | None:
    group, used = GROUP_WARPS * ctx.target.lanes, effects_of(launch.body).ops
    if launch.threads % group or launch.threads > MOST_CONSUMER_GROUPS * group:
        return f"the block is not 1 to {MOST_CONSUMER_GROUPS} groups of {group} threads"
    if ctx.variant.overlapping:
        return "tensors overlap"
    if used & {*HAND_SCHEDULING, ops.SYNC_GRID, ops.EXTERN, thread_ops.SYNC_ANY}:
        return "the program synchronises threads itself"
    orders = (call.attrs["order"] for call in find(launch.body, Call) if ops.ATOMIC.matches(call))
    if any(order in ("acquire", "acq_rel", "seq_cst") for order in orders):
        return "the program waits for other blocks"
    return None


class _Specializer:
    def __init__(self, func: PrimFunc, ctx: Context) -> None:
        self.func, self.ctx, self.launch = func, ctx, Launch.of(func)
        self.supply = supply = Supply(func, ctx)
        self.tma, self.knowledge, self.bundles, self.transfers = (
            supply.tma,
            supply.knowledge,
            supply.bundles,
            supply.transfers,
        )
        self.group = GROUP_WARPS * ctx.target.lanes
        self.gathered = sum(bundle.bytes for bundle in self.bundles if not bundle.by_tma)
        """Bytes that the producer's threads load themselves in one step."""
        count = static(block_count(self.launch.grid))
        self.crowded = count is None or count > ctx.target.processors

    def choose_persistence(self) -> None:
        # A block that reads what others publish might wait for one that has yet to be started.
        listens = any(ops.ATOMIC.matches(bind.value) for bind in find(self.launch.body, tirx.Bind))
        uneven = "the hardware deals out blocks of unknown length better" if takes_unknown_time(self.launch) else None
        gain = "a block's first loads would not overlap the last one's stores"
        is_legal = self.ctx.options["tl.persistent_blocks"] and not listens
        self.persistent = is_legal and whether(self.ctx, "persistent", self.launch.span, gain, uneven)

    def _cluster_axis(self, streamed: Sequence[Transfer]) -> int | None:
        """The grid axis whose neighbours take the same path through the kernel, and have most loads in common."""
        if not (self.ctx.options["tl.clusters"] and self.ctx.target.max_cluster > 1):
            return None
        steering = [header(outer) for b in self.bundles for load in b.loads for outer in load.around]
        steps = max(self.tma.facts.bounds(steer)[1] for steer in steering if steer.ty.dtype != "bool")  # type: ignore[union-attr]
        named = [s for s in find(self.launch.body, (tirx.Bind, tirx.BufferStore)) if not self.knowledge.varies(s)]
        # The branch around a jump steers the flag that stands for it.
        assigned = {stmt for stmt in named if self._is_known(stmt)}
        steering += [header(outer) for stmt, around in walk(self.launch.body) if stmt in assigned for outer in around]
        shared = {
            axis: bytes_ignoring(streamed, block)
            for axis, (block, size) in enumerate(zip(self.launch.blocks, self.launch.grid))
            if (static(size) or 1) % 2 == 0 and not mentions([steering, named], {block})
        }
        best = max(shared, key=shared.__getitem__, default=None)
        if best is None or not shared[best]:
            return None
        doubt = "the loop is too short to repay their barriers" if steps < _CLUSTER_WORTHY_STEPS else None
        if not (self.crowded or any(map(self.tma.straddles_lines, streamed))):
            doubt = "a single wave waits on memory, and not on the cache"
        gain = "neighbours would load the same tiles"
        return best if whether(self.ctx, "clusters", self.launch.span, gain, doubt) else None

    def build(self) -> PrimFunc:
        launch, target, span = self.launch, self.ctx.target, self.launch.span
        streamed = [self.transfers[load.stmt] for b in self.bundles if b.pipelined and b.by_tma for load in b.loads]
        self.walk = Walk.plan(launch, streamed, self._cluster_axis(streamed), target) if self.persistent else None
        self.rings = {bundle: self._ring(bundle) for bundle in self.bundles}
        self.slotted = {tile: with_slots(tile, bundle.depth) for bundle in self.bundles for tile in bundle.tiles}
        self.due: dict[Stmt, list[tuple[Bundle, TileLoad]]] = defaultdict(list)
        self.done: dict[Stmt, list[tuple[Bundle, TileLoad]]] = defaultdict(list)
        for bundle in self.bundles:
            for load in bundle.loads if len(bundle.tiles) == 1 else bundle.loads[:1]:
                self.due[self.supply.needed_at(load)].append((bundle, load))
                self.done[load.readers[-1]].append((bundle, load))

        rings = self.rings.values()
        current = {tile: (self.slotted[tile], ring.slot.value) for b, ring in self.rings.items() for tile in b.tiles}
        around = self.walk.around if self.walk else fresh
        consumer = around(in_slots(self._consume(launch.body), current))
        consumer = sequence([*(state for ring in rings for state in ring.consumer_state()), consumer])
        loads = around(self._produce(launch.body))
        prefetches = sequence(thread_ops.TENSOR_MAP_PREFETCH.stmt(bind.var, span=span) for bind in self.tma.maps)
        counters, drains = (ring.filled.declare(0, span) for ring in rings), sequence(ring.drain() for ring in rings)
        producer = sequence([self._alone(prefetches), *counters, loads, self._alone(drains)])

        extra, registers, trades = _register_plan(launch.threads, self.gathered, target)
        block, size = Team(launch.thread, launch.threads + extra), launch.threads
        producer = producer if self.gathered else when(tirx.EQ(launch.thread, expr(size)), producer, span)
        warp = tirx.Bind(Var("warp", "int32"), thread_ops.UNIFORM(launch.thread // target.lanes, dtype="int32"), span)
        roles = tirx.IfThenElse(
            warp.var >= size // target.lanes,
            block.subteam(size, extra, sequence([*trades[:1], producer]), span),
            block.subteam(0, size, sequence([*trades[1:], consumer]), span),
            span,
        )
        layouts = self.tma.layouts | {transfer.tile.source: transfer.layout for transfer in self.transfers.values()}
        storage = [
            allocate(
                self.slotted[tile],
                span,
                **({"layout": layout_with_slots(layouts[tile], bundle.depth)} if tile in layouts else {}),
            )
            for bundle in self.bundles
            for tile in bundle.tiles
        ]
        body = sequence([*storage, *(stmt for ring in rings for stmt in ring.allocations()), warp, roles])
        launch = self.walk.resident() if self.walk else launch
        settings = {**launch.settings, "specialized": True, "registers": registers, "min_blocks": 1}
        self._report()
        return launch.into(
            self.func, body=body, threads=block.size, host=launch.host + self.tma.maps, settings=settings
        )

    def _alone(self, stmt: Stmt) -> Stmt:
        """Work for one of the producer's threads."""
        first = tirx.EQ(self.launch.thread, expr(self.launch.threads))
        return when(first, stmt, self.launch.span) if self.gathered and statements(stmt) else stmt

    def _report(self) -> None:
        traits = ["a producer warp does the loads"]
        if self.walk:
            traits.append("blocks stay resident")
            traits += ["clusters of two share loads"] * (self.walk.cluster > 1)
            traits += ["long blocks are paired with short ones"] * (self.walk.fold_axis is not None)
        self.ctx.note(self.launch.span, "launch", "; ".join(traits))
        for bundle in self.bundles:
            for load in bundle.loads:
                mover = self.tma.name if bundle.by_tma else "the producer's threads"
                how = f"by {mover} through a ring of {bundle.depth} slots"
                self.ctx.note(load.stmt.span, "copy", how + (", multicast" if self._multicast(load) else ""))

    def _multicast(self, load: TileLoad) -> Transfer | None:
        """The load in two halves, if both blocks of a cluster want it."""
        if self.walk is None or self.walk.cluster_axis is None or not stages_around(load.around):
            return None
        if (transfer := self.transfers.get(load.stmt)) is None:
            return None
        common = bytes_ignoring([transfer], self.launch.blocks[self.walk.cluster_axis])
        return self.tma.halved(transfer) if common else None

    def _ring(self, bundle: Bundle) -> Ring:
        blocks = 2 if any(map(self._multicast, bundle.loads)) else 1
        fillers, warps = 1 if bundle.by_tma else self.group, self.launch.threads // self.ctx.target.lanes
        return Ring(bundle.tiles, bundle.depth, fillers, blocks, warps, bundle.loads[0].stmt.span)

    def _consume(self, body: Stmt) -> Stmt:
        out = []
        for stmt in statements(body):
            for bundle, load in self.due.get(stmt, ()):
                # A gemm that reads shared tiles itself does not see ordinary writes without a fence.
                fenced = not bundle.by_tma and any(tile in self.tma.layouts for tile in bundle.tiles)
                attrs = {"ring": self.rings[bundle], "fenced": fenced, "access": "w" * len(bundle.tiles)}
                out.append(marks.ACQUIRE.stmt(*map(whole, bundle.tiles), span=load.stmt.span, **attrs))
            if stmt not in self.supply.taken and not (
                isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in self.slotted
            ):
                out.append(stmt if is_parallel(stmt) else _rolled(map_bodies(stmt, self._consume)))
            for bundle, load in self.done.get(stmt, ()):
                plain = any(_read_by_threads(each) for each in bundle.loads)
                attrs = {"ring": self.rings[bundle], "read_by_threads": plain, "access": "r" * len(bundle.tiles)}
                out.append(marks.RELEASE.stmt(*map(whole, bundle.tiles), span=load.stmt.span, **attrs))
        return sequence(out)

    def _produce(self, body: Stmt) -> Stmt:
        out = []
        for stmt in statements(body):
            for bundle, load in self.due.get(stmt, ()):
                loads = [load] if len(bundle.tiles) == 1 else bundle.loads
                out.append(self._fill(bundle, loads))
            if is_exit(stmt) or self._is_known(stmt):
                out.append(stmt)
            elif bodies(stmt) and not self.knowledge.diverges(stmt):
                stripped = _rolled(map_bodies(stmt, self._produce))
                if effects_of(stripped).writes:
                    out.append(stripped)
        return sequence(out)

    def _fill(self, bundle: Bundle, loads: list[TileLoad]) -> Stmt:
        ring = self.rings[bundle]
        places = {tile: (self.slotted[tile], ring.slot_of(ring.filled)) for tile in bundle.tiles}
        if not bundle.by_tma:
            copies = in_slots(sequence(load.stmt for load in loads), places)
            return ring.fill_by_threads(marks.scope(marks.ASYNC, copies, ring.span))
        moves = in_slots(sequence(self._start(load, ring) for load in loads), places)
        return self._alone(ring.fill_by_tma(bundle.bytes, moves))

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
        return self.tma.each_box(halves or self.transfers[load.stmt], move, span, share)


def _read_by_threads(load: TileLoad) -> bool:
    readers = list(load.readers)
    operands = {arg for call in find(readers, Call) if runs_in_background(call) for arg in call.args[:2]}
    return any(a.buffer.same_as(load.tile) and a.node not in operands for a in effects_of(readers).accesses)


def _rolled(stmt: Stmt) -> Stmt:
    """Unrolling a pipelined loop gains nothing and doubles the toolchain's time."""
    if isinstance(stmt, tirx.For) and stmt.annotations.get("stages", 0):
        return with_body(stmt, stmt.body, rolled=True)
    return stmt


def _register_plan(threads: int, gathered: int, target: Target) -> tuple[int, int, list[Stmt]]:
    """The producer's threads, a consumer's registers, and the trades that producer and consumers make to get there."""
    extra = GROUP_WARPS * target.lanes
    if (groups := threads // extra) == 1 or not target.has(ops.SET_REGISTERS):
        extra = extra if gathered else target.lanes
        return extra, min(target.thread_registers, target.registers // (threads + extra)), []
    vectors = -(-gathered // (extra * target.vector_bytes))
    pool = target.registers // (threads + extra) // 8 * 8 * (groups + 1)
    each = (pool - _PRODUCER_REGISTERS[min(vectors, len(_PRODUCER_REGISTERS) - 1)]) // groups // 8 * 8
    trades = [
        ops.SET_REGISTERS.stmt(count=pool - each * groups, grow=False),
        ops.SET_REGISTERS.stmt(count=each, grow=True),
    ]
    return extra, each, trades
