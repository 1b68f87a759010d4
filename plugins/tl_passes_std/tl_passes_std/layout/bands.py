"""Cuts a fragment into bands, for when shared memory cannot hold it whole.

The loop that uses it runs once for each band, and each time takes only the steps whose elements lie in that band.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr, Span, Var
from tvm.tirx import Stmt
from tvm_ffi import structural_equal

from tl_core.ir.dtypes import dtype_of
from tl_core.ir.nodes import cast, loop, shape_of
from tl_passes_std.analysis.facts import is_arithmetic
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.sites import Use
from tl_passes_std.common.tree import Parallel, defined_in, footprint


@dataclass(frozen=True, eq=False)
class Bands:
    axis: int
    rows: int
    """A band's extent along the axis."""
    count: int
    number: Var

    @staticmethod
    def of(nest: Parallel, uses: Sequence[Use], most_bytes: int) -> "Bands | None":
        """Along the longest axis on which a step's uses agree. None if there is none that is known at its start."""
        tile, own = uses[0].tile, set(defined_in(nest.body))
        shape = shape_of(tile)
        agreed = [
            axis
            for axis, index in enumerate(uses[0].node.indices)
            if is_arithmetic(index) and not mentions(index, own)
            if all(structural_equal(use.node.indices[axis], index) for use in uses)
        ]
        if not agreed:
            return None
        axis = max(agreed, key=shape.__getitem__)
        rows = max(shape[axis] * most_bytes // footprint(tile), 1)
        return Bands(axis, rows, -(-shape[axis] // rows), Var("band", "int32"))

    def shape(self, tile: Var) -> list[int]:
        return [self.rows if axis == self.axis else size for axis, size in enumerate(shape_of(tile))]

    def holds(self, indices: Sequence[Expr]) -> Expr:
        """An element outside the fragment counts to the nearest band, so that every step runs once."""
        band = tirx.max(tirx.min(indices[self.axis] // self.rows, self.count - 1), 0)
        return tirx.EQ(band, cast(self.number, dtype_of(band)))

    def inside(self, indices: Sequence[Expr]) -> list[Expr]:
        return [index % self.rows if axis == self.axis else index for axis, index in enumerate(indices)]

    def each(self, body: Stmt, span: Span | None) -> Stmt:
        return loop(self.number, self.count, body, span=span, rolled=True)
