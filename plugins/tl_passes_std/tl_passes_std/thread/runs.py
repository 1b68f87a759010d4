"""Runs of adjacent elements, which one access can take."""

from itertools import groupby

from tvm import tirx
from tvm.ir import Expr, Var

from tl_core.ir.dtypes import dtype_of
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


def covering_loads(tensor: Var, first: Expr, step: int, lanes: int, limit: int, facts: Facts) -> tirx.Shuffle:
    """The elements `first + step * lane`, picked out of the aligned runs that they lie in.

    The runs may hold other elements too, so any `limit` aligned bytes must be wholly inside the tensor or outside it.
    """
    form = Linear.of(first)
    base = Linear(form.terms).build(dtype_of(first))
    width = power_of_two_in(facts.divisor(base), widest_access(tensor, limit))
    offsets = [form.constant + step * lane for lane in range(lanes)]
    loads, picks, taken = [], [], 0
    for _, group in groupby(offsets, lambda offset: offset // width):
        members = list(group)
        size = 1 << (members[0] ^ members[-1]).bit_length()
        start = members[0] // size * size
        loads.append(load(tensor, [adjacent(base + start, size)]))
        picks += [expr(taken + member - start) for member in members]
        taken += size
    return tirx.Shuffle(loads, picks)
