"""The order in which blocks visit the grid.

A block's place in the grid is worked out from one running number. That lets neighbours in time be
neighbours in memory, long blocks go first, a grid pass the hardware's limits, and blocks stay resident.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.own_source import OwnSource
from tl_core.errors import CompileError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Index, cast, expr, find, sequence, static, substitute
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.tables import evaluate
from tl_passes_std.common.marks import BELOW
from tl_passes_std.common.tree import block_count, defined_in, header, walk


@dataclass(frozen=True)
class Order:
    panel: int = 0
    """If not 0, this many rows are walked together, column by column."""
    panel_axis: int = 1
    """The grid axis that those rows are counted along."""

    def place(self, number: Expr, grid: Sequence[Index]) -> list[Expr]:
        """The block indices for a running number."""
        sizes = [cast(expr(size), dtype_of(number)) for size in grid]
        if not self.panel or len(sizes) < 2:
            return _digits(number, sizes)
        rows, columns = sizes[self.panel_axis], sizes[1 - self.panel_axis]
        within, *depth = _digits(number, [rows * columns, *sizes[2:]])
        panel, rest = within // (columns * self.panel), within % (columns * self.panel)
        even = static(rows) is not None and static(rows) % self.panel == 0  # type: ignore[operator]
        height = self.panel if even else tirx.max(tirx.min(rows - panel * self.panel, self.panel), 1)
        row, column = panel * self.panel + rest % height, rest // height
        # Odd panels run backwards, and so start on the columns that the last one left in the cache.
        column = tirx.Select(tirx.EQ(panel % 2, panel * 0), column, columns - 1 - column)
        return [*([column, row] if self.panel_axis else [row, column]), *depth]


def _digits(number: Expr, sizes: Sequence[Expr]) -> list[Expr]:
    digits = []
    for size in sizes[:-1]:
        digits.append(number % size)
        number = number // size
    return [*digits, number]


def place_blocks(launch: Launch, places: Sequence[Expr]) -> list[Stmt]:
    """Binds the program's block indices."""
    return [
        tirx.Bind(var, BELOW(cast(place, dtype_of(var)), size, dtype=dtype_of(var)), launch.span)
        for var, size, place in zip(launch.blocks, launch.grid, places)
    ]


class Slope(NamedTuple):
    """Along this grid axis blocks have steadily more steps to do, or fewer, as under a causal mask."""

    axis: int
    rises: bool


def slope_of(launch: Launch) -> Slope | None:
    for loop in find(launch.body, tirx.For):
        for axis, (var, size) in enumerate(zip(launch.blocks, launch.grid)):
            if "stages" in loop.annotations and mentions(loop.extent, {var}):
                first, last = (
                    evaluate(loop.extent, {var: at}, default=1 << 20) for at in (0, (static(size) or 64) - 1)
                )
                if last != first:
                    return Slope(axis, last > first)
    return None


def takes_unknown_time(launch: Launch) -> bool:
    """Whether the data decides how many steps a block has, or whether it has any."""
    local = set(defined_in(launch.body)) - {loop.loop_var for loop in find(launch.body, tirx.For)}
    steering = [
        header(outer)
        for stmt, around in walk(launch.body)
        if isinstance(stmt, tirx.For) and "stages" in stmt.annotations
        for outer in (*around, stmt)
    ]
    return mentions(steering, local) or bool(find(steering, TensorLoad))


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    settings, facts = launch.settings, Facts(func)
    if settings.get("persistent"):
        return func
    sees_grid = OwnSource.of([launch], ctx.options["tl.compile_flags"]).mentions("blockIdx", "gridDim")
    if (slope := slope_of(launch)) and slope.rises and not sees_grid:
        var, size = launch.blocks[slope.axis], launch.grid[slope.axis]
        body = substitute(launch.body, {var: tirx.max(cast(size, dtype_of(var)) - 1 - var, 0)})
        launch = Launch.of(func := launch.into(func, body=body))
        ctx.note(launch.span, "launch", "the longest blocks start first")
    too_big = any(
        facts.bounds(size)[1] > limit and (static(size) is not None or settings["wide"])
        for size, limit in list(zip(launch.grid, ctx.target.grid_limits))[1:]
    )
    if too_big and sees_grid:
        problem = "the program's own C++ reads blockIdx or gridDim, and this grid is too large to launch as it is"
        raise CompileError(problem, launch.span, "Pass it the indices that T.Kernel gives.")
    panel = settings.get("panel", 0) if len(launch.grid) > 1 and not sees_grid else 0
    if not (too_big or panel):
        return func
    number = Var("block", "int32")
    order = Order(int(panel), int(settings.get("panel_order", "row") == "row"))
    body = sequence([*place_blocks(launch, order.place(number, launch.grid)), launch.body])
    return launch.into(func, blocks=(number,), grid=(block_count(launch.grid),), body=body)
