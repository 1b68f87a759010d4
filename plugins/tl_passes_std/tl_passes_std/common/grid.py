"""A block's place in the grid as a function of one running number, and how the length of blocks varies over it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm import tirx
from tvm.ir import Expr, TensorLoad
from tvm.tirx import Stmt

from tl_core.ir.dtypes import dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Index, cast, expr, find, static
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.tables import evaluate
from tl_passes_std.common.marks import BELOW
from tl_passes_std.common.tree import defined_in, header, walk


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
