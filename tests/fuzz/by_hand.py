"""Hand-scheduled programs, which pass tiles through a ring of slots with barriers of their own."""

from tests.fuzz import gemms, tile_ops
from tests.fuzz.writer import Value, listed

_GROUP = 128
# fmt: off
_TEAM_WORK = [
    tile_ops.parallel, tile_ops.reduce, tile_ops.declare, tile_ops.copy, tile_ops.scan, tile_ops.reducer,
    tile_ops.atomic, tile_ops.tile_atomic, tile_ops.reshaped_copy,
]
# fmt: on


class _Ring:
    """The slots for both operands of a product with `m` rows, and the barriers that say when they are full."""

    def __init__(self, w, m, arrivals):
        self.w, self.slots, self.steps, self.flip = w, w.between(1, 3), w.pick(4, 1, 2, 7), w.chance(0.6)
        self.dtype, self.n, k = w.pick("float16", "bfloat16", "int8"), w.pick(32, 16, 64, 24), w.pick(32, 64, 16)
        self.shapes = (m, k), ((self.n, k) if self.flip else (k, self.n))
        self.names = [w.allocate("shared", (self.slots, *shape), self.dtype, -3, 3).name for shape in self.shapes]
        self.full, self.most, self.sources = self.barriers(arrivals), 9 * k * self.steps, None
        self.step = Value(w.name("k"), 0, self.steps - 1)
        self.slot, self.lap = f"{self.step} % {self.slots}", f"{self.step} // {self.slots} % 2"

    def barriers(self, arrivals):
        self.w.emit(f"{(name := self.w.name('barrier'))} = T.alloc_barrier({[arrivals] * self.slots})")
        return name

    def sums(self, rows):
        dtype = gemms.accumulator(self.w, self.dtype, self.most)
        return self.w.allocate("fragment", (rows, self.n), dtype, -self.most, self.most)

    def loop(self, count=None):
        return self.w.block(f"for {self.step} in T.serial({count or self.steps}):")

    def fill(self, step):
        w, (column, row) = self.w, (*self.w.blocks, None)[:2]
        places = [row, self.step], [column, self.step][:: 1 if self.flip else -1]
        self.sources = self.sources or [w.window(s, self.dtype, -3, 3, along=p) for s, p in zip(self.shapes, places)]
        barrier = f"{self.full}[({step}) % {self.slots}]"
        for name, source in zip(self.names, self.sources):
            text = f"{source.part().replace(self.step.text, f'({step})')}, {name}[({step}) % {self.slots}, :, :]"
            w.emit(f"T.tma_copy({text}, barrier={barrier})" if w.chance(0.85) else f"T.copy({text})")
        w.emit(f"T.barrier_arrive({barrier})")

    def multiply(self, first_row, sums, op):
        a = f"{self.names[0]}[{self.slot}, {first_row} : {first_row + sums.shape[0]}, :]"
        settings = gemms.settings(self.w, False, self.flip)
        self.w.emit(f"T.barrier_wait({self.full}[{self.slot}], {self.lap})")
        self.w.emit(f"T.{op}({a}, {self.names[1]}[{self.slot}, :, :], {sums.name}{settings})")


def _within(w, groups):
    """The opening line of code for a run of warp groups."""
    first, end = groups[0] * _GROUP, (groups[-1] + 1) * _GROUP
    ways = [f"with T.ws({listed(groups)}):", f"if tx >= {first} and tx < {end}:"]
    return w.block(w.pick(*ways, *[f"if tx // {_GROUP} == {groups[0]}:"] * (len(groups) == 1)))


def _consume(w, ring, empty, first_row, sums):
    style = w.pick("gemm", "wait", "overlap" if ring.slots > 1 else "wait")
    with ring.loop():
        ring.multiply(first_row, sums, "gemm" if style == "gemm" else "wgmma_gemm")
        if style != "gemm":
            w.emit(f"T.wait_wgmma({int(style == 'overlap')})")
        if style == "overlap":
            with w.block(f"if {ring.step} > 0:"):
                w.emit(f"T.barrier_arrive({empty}[({ring.step} - 1) % {ring.slots}])")
        else:
            w.emit(f"T.barrier_arrive({empty}[{ring.slot}])")
    if style == "overlap":
        w.emit("T.wait_wgmma(0)")


def specialised(w, other_work):
    """A producer group, or one thread of it, and one or two consumer groups."""
    groups = w.threads // _GROUP - 1
    m, producer, alone = w.pick(64, 64, 32) * groups, w.pick(0, groups), w.chance(0.3)
    ring = _Ring(w, m, 1 if alone else _GROUP)
    empty, consumers = ring.barriers(_GROUP * groups), [group for group in range(groups + 1) if group != producer]
    teams = [consumers] if w.chance(0.5) else [[group] for group in consumers]
    sums, cleared, stored = [ring.sums(m // len(teams)) for _ in teams], w.chance(0.4), w.chance(0.7)
    for tile in sums * cleared:
        w.emit(f"T.clear({tile.name})")
    chosen = f"if tx == {producer * _GROUP + w.pick(0, 37)}:" if alone else "if True:"
    with _within(w, [producer]), w.block(chosen), ring.loop():
        w.emit(f"T.barrier_wait({empty}[{ring.slot}], ({ring.lap}) ^ 1)")
        ring.fill(ring.step)
    for number, (team, tile) in enumerate(zip(teams, sums)):
        with _within(w, team):
            if not cleared:
                w.emit(f"T.clear({tile.name})")
            _consume(w, ring, empty, number * tile.shape[0], tile)
            if stored:
                w.tiles = [tile]
                for _ in range(w.between(0, 3)):
                    w.pick(*_TEAM_WORK)(w)
                gemms.deliver(w, tile)
    if not stored:
        w.emit("T.sync_threads()")
        w.tiles += sums
        other_work(w)


def prefetching(w, other_work):
    """The whole block starts its loads some steps ahead."""
    alone = w.chance(0.4)
    ring = _Ring(w, m := w.pick(64, 128, 16), 1 if alone else w.threads)
    sums, ahead = ring.sums(m), min(ring.slots, ring.steps)
    chosen = f"if tx == {w.pick(0, w.threads - 1)}:" if alone else "if True:"
    w.emit(f"T.clear({sums.name})")
    with ring.loop(ahead), w.block(chosen):
        ring.fill(ring.step)
    with ring.loop():
        ring.multiply(0, sums, op := w.pick("gemm", "wgmma_gemm"))
        if op != "gemm":
            w.emit("T.wait_wgmma(0)")
        w.emit("T.sync_threads()")
        with w.block(f"if {ring.step} + {ahead} < {ring.steps}:"), w.block(chosen):
            ring.fill(f"{ring.step} + {ahead}")
    gemms.deliver(w, sums)
