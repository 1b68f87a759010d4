"""A persistent kernel: as many blocks as fit at once, each working through many of the program's blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tl_passes_std.analysis.linear import mentions
from tl_passes_std.common.grid import Order, place_blocks, slope_of
from tl_passes_std.common.tree import block_count, fresh
from tvm import tirx
from tvm.ir import Expr, Var
from tvm.tirx import Stmt

from tl_core.backend.target import Target
from tl_core.ir import thread_ops
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import cast, expr, loop, sequence, static
from tl_cuda.passes.tma import Transfer


@dataclass(frozen=True, eq=False)
class TileScheduler:
    """How persistent blocks share out the grid. They take units of work round-robin."""

    launch: Launch
    order: Order
    cluster_axis: int | None
    """A unit is two neighbours along this axis, done at once by the two blocks of a cluster."""
    fold_axis: int | None
    """A unit is a long block and a short one from the two ends of this axis, so that all units take equally long."""
    block: Var
    stride: Var

    @staticmethod
    def plan(
        launch: Launch, transfers: Sequence[Transfer], cluster_axis: int | None, target: Target
    ) -> "TileScheduler":
        fold_axis = slope.axis if (slope := slope_of(launch)) else None
        blocks = static(block_count(launch.grid))
        if fold_axis == cluster_axis or (blocks is not None and blocks <= target.sms):
            fold_axis = None
        order = _order(launch, transfers, cluster_axis, target)
        return TileScheduler(launch, order, cluster_axis, fold_axis, Var("block", "int32"), Var("stride", "int32"))

    @property
    def cluster(self) -> int:
        return 1 if self.cluster_axis is None else 2

    @property
    def rank(self) -> Expr:
        return self.block % self.cluster

    @property
    def _units(self) -> list[Expr]:
        halved = (self.cluster_axis, self.fold_axis)
        return [(size + 1) // 2 if axis in halved else size for axis, size in enumerate(self.launch.grid)]

    def around(self, body: Stmt) -> Stmt:
        """`body`, once for each of the program's blocks that falls to this one."""
        span, first = self.launch.span, self.block // self.cluster
        turn, half = Var("turn", "int32"), Var("half", "int32")
        places = self.order.place(first + turn * self.stride, self._units)
        if self.cluster_axis is not None:
            places[self.cluster_axis] = places[self.cluster_axis] * 2 + self.rank
        if self.fold_axis is not None:
            short = places[self.fold_axis]
            long = cast(self.launch.grid[self.fold_axis], "int32") - 1 - short
            places[self.fold_axis] = tirx.Select(tirx.EQ(half, expr(0)), long, short)
        body = sequence([*place_blocks(self.launch, places), body])
        if self.fold_axis is not None:
            body = loop(half, tirx.min(long - short + 1, 2), body, span=span, rolled=True, disjoint=True)
        turns = (cast(block_count(self._units), "int32") - first + self.stride - 1) // self.stride
        return fresh(loop(turn, turns, body, span=span, rolled=True, disjoint=True))

    def persistent_launch(self) -> Launch:
        """The launch, with the fewest blocks that need no more turns than a full device would."""
        resident = tirx.Bind(Var("resident", "int32"), thread_ops.RESIDENT_BLOCKS(dtype="int32"), self.launch.span)
        units, room = block_count(self._units), tirx.max(cast(resident.var, "int64") // self.cluster, 1)
        turns = tirx.max((units + room - 1) // room, 1)
        stride = tirx.Bind(self.stride, cast((units + turns - 1) // turns, "int32"), self.launch.span)
        settings = {**self.launch.settings, "persistent": True, "cluster": self.cluster}
        host, grid = (*self.launch.host, resident, stride), (self.stride * self.cluster,)
        return replace(self.launch, blocks=(self.block,), grid=grid, host=host, settings=settings)


def bytes_ignoring(transfers: Sequence[Transfer], block: Var) -> int:
    """How much of these loads the neighbours along an axis have in common."""
    return sum(transfer.bytes for transfer in transfers if not mentions(list(transfer.tensor.region), {block}))


def _order(launch: Launch, transfers: Sequence[Transfer], cluster_axis: int | None, target: Target) -> Order:
    """Where rows share some loads and columns others, the blocks that run together form a patch that loads least."""
    if len(launch.blocks) < 2:
        return Order()
    by_row, by_column = (bytes_ignoring(transfers, block) for block in launch.blocks[:2])
    if not (by_row and by_column):
        return Order()
    rows = 2 ** round(math.log2(target.sms * by_column / by_row) / 2)
    return Order(max(rows // (2 if cluster_axis == 1 else 1), 1))
