"""The stages in shared memory that a producer fills and consumers drain, with their barriers."""

from collections.abc import Sequence

from tl_passes_std.common.marks import ThreadGroup
from tl_passes_std.common.tree import Cell, allocate, counted, map_groupwise
from tvm import tirx
from tvm.ir import Expr, Span, TensorRegion, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, buffer, cast, const, expr, region, sequence, when
from tl_core.ir.op import Level, Op
from tl_core.pipeline import Context
from tl_cuda import cuda_ops

ACQUIRE = Op("cuda.acquire", Level.TILE)
"""(tiles...; pipeline, fenced, access): waits until the next stage is filled, and makes that the current one."""

RELEASE = Op("cuda.release", Level.TILE)
"""(tiles...; pipeline, read_by_threads, access): gives the oldest stage that is held back to the producer."""


class LoadPipeline:
    """Stage n % depth carries the nth load. Its barrier "full" ends a phase when the load has landed, and
    "empty" when each consumer warp, of each block that shares the load, has given the stage back.
    """

    def __init__(
        self, tiles: Sequence[Var], depth: int, fillers: int, blocks: int, warps: int, span: Span | None
    ) -> None:
        name = "_".join(tile.name for tile in tiles)
        self.depth, self.fillers, self.blocks, self.warps, self.span = depth, fillers, blocks, warps, span
        self.full, self.empty = (
            buffer(f"{name}_{role}", [depth], "uint64", Scope.SHARED) for role in ("full", "empty")
        )
        self.filled, self.taken, self.freed = (
            Cell(f"{name}_{role}", "uint32") for role in ("filled", "taken", "freed")
        )
        self.stage = Cell(f"{name}_stage", "int32")
        """The one that consumers read now."""

    def __repr__(self) -> str:
        return self.full.name.removesuffix("_full")

    def allocations(self) -> list[Stmt]:
        arrivals = {self.full: self.fillers, self.empty: self.warps * self.blocks}
        return [allocate(barrier, self.span, arrivals=[count] * self.depth) for barrier, count in arrivals.items()]

    def consumer_state(self) -> list[Stmt]:
        return [cell.declare(0, self.span) for cell in (self.taken, self.freed, self.stage)]

    def stage_of(self, counter: Cell) -> Expr:
        return cast(tirx.Mod(counter.value, const(self.depth, "uint32")), "int32")

    def barrier(self, barriers: Var, counter: Cell) -> TensorRegion:
        return region(barriers, [self.stage_of(counter)])

    def _parity(self, counter: Cell) -> Expr:
        return cast(tirx.Div(counter.value, const(self.depth, "uint32")), "int32") & 1

    def _advance(self, counter: Cell) -> Stmt:
        return counter.set(counter.value + const(1, "uint32"), self.span)

    def _await_free(self) -> Stmt:
        """The first lap waits for nothing, as a new barrier's earlier phase counts as ended."""
        return ops.BARRIER_WAIT.stmt(
            self.barrier(self.empty, self.filled), self._parity(self.filled) ^ 1, span=self.span
        )

    def drain(self) -> Stmt | None:
        """The producer's last act: no block may leave while its partner can still signal it."""
        if self.blocks == 1:
            return None
        step = sequence([self._await_free(), self._advance(self.filled)])
        return counted("stage", self.depth, lambda _: step, ForKind.SERIAL, span=self.span, rolled=True)

    def fill_by_threads(self, loads: Stmt) -> Stmt:
        full = self.barrier(self.full, self.filled)
        signals = [op.stmt(full, span=self.span) for op in (cuda_ops.ASYNC_HOLD, ops.BARRIER_ARRIVE)]
        return sequence([self._await_free(), loads, *signals, self._advance(self.filled)])

    def fill_by_tma(self, size: int, loads: Stmt) -> Stmt:
        expect = cuda_ops.BARRIER_EXPECT.stmt(self.barrier(self.full, self.filled), size, span=self.span, arrive=True)
        return sequence([self._await_free(), expect, loads, self._advance(self.filled)])

    def acquire(self, span: Span | None) -> Stmt:
        landed = ops.BARRIER_WAIT.stmt(self.barrier(self.full, self.taken), self._parity(self.taken), span=span)
        return sequence([landed, self.stage.set(self.stage_of(self.taken), span), self._advance(self.taken)])

    def release(self, lane: Expr, span: Span | None) -> Stmt:
        block = [lane] if self.blocks > 1 else []
        arrive = ops.BARRIER_ARRIVE.stmt(self.barrier(self.empty, self.freed), *block, span=span)
        return sequence([when(lane < expr(self.blocks), arrive, span), self._advance(self.freed)])


def expand(func: PrimFunc, ctx: Context) -> PrimFunc:
    """The pass that spells out `ACQUIRE` and `RELEASE`."""
    launch = Launch.of(func)
    if not launch.settings.get("specialized"):
        return func

    def change(stmt: Stmt, group: ThreadGroup) -> Stmt | None:
        if (call := ACQUIRE.match(stmt)) is not None:
            fence = cuda_ops.PROXY_FENCE.stmt(span=stmt.span) if call.attrs["fenced"] else None
            return sequence([call.attrs["pipeline"].acquire(stmt.span), fence])
        if (call := RELEASE.match(stmt)) is not None:
            # One lane speaks for its warp, so all must be done reading, even as TMA sees it.
            waits = (cuda_ops.PROXY_FENCE, ops.SYNC_WARP) if call.attrs["read_by_threads"] else ()
            return sequence(
                [
                    *(op.stmt(span=stmt.span) for op in waits),
                    call.attrs["pipeline"].release(group.thread % ctx.target.lanes, stmt.span),
                ]
            )
        return None

    return launch.into(func, body=map_groupwise(launch, change))
