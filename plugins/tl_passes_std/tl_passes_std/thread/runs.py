"""Runs of adjacent elements, which one access can take."""

from itertools import groupby
from typing import NamedTuple

from tvm import tirx
from tvm.ir import Expr, Var

from tl_core.ir.dtypes import dtype_of, split_lanes
from tl_core.ir.nodes import expr, load
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.linear import Linear
from tl_passes_std.analysis.tables import power_of_two_in
from tl_passes_std.common.tree import stored_bits


def adjacent(first: Expr, width: int) -> Expr:
    """The index of a run."""
    return first if width == 1 else tirx.Ramp(first, expr(1, dtype_of(first)), width)


def widest_access(buffer: Var, limit: int) -> int:
    """In elements, when no access may pass `limit` bytes."""
    return max(min(limit, buffer.ty.data_alignment) * 8 // stored_bits(buffer), 1)


class Covering(NamedTuple):
    loads: list[Expr]
    picks: list[int]
    """For each lane, its place among the elements of all the loads."""

    @property
    def elements(self) -> int:
        return sum(split_lanes(dtype_of(part))[1] for part in self.loads)

    def vector(self) -> tirx.Shuffle:
        # TVM wants no fewer lanes going in than coming out. The toolchain drops the loads that nothing picks from.
        return tirx.Shuffle(self.loads * -(-len(self.picks) // self.elements), [*map(expr, self.picks)])


def covering_loads(tensor: Var, first: Expr, steps: list[int], limit: int, facts: Facts) -> Covering:
    """The elements `first + step`, picked out of the aligned runs that they lie in.

    Where the runs hold other elements too, any `limit` aligned bytes must be wholly inside the tensor or outside it.
    """
    form = Linear.of(first)
    base = Linear(form.terms).build(dtype_of(first))
    width = power_of_two_in(facts.divisor(base), widest_access(tensor, limit))
    offsets = [form.constant + step for step in steps]
    loads, picks, taken = [], [], 0
    for _, group in groupby(offsets, lambda offset: offset // width):
        members = list(group)
        size = 1 << (min(members) ^ max(members)).bit_length()
        start = members[0] // size * size
        loads.append(load(tensor, [adjacent(base + start, size)]))
        picks += [taken + member - start for member in members]
        taken += size
    return Covering(loads, picks)
