"""The layout of a loop that nothing else decides: neighbouring threads touch neighbouring memory, in wide pieces."""

import math

from tvm.ir import Call, Var

from tl_core.backend.instructions import Atomic
from tl_core.backend.target import Target
from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.effects import Access, effects_of
from tl_core.ir.layouts import Digit, Layout
from tl_core.ir.nodes import Scope, find, scope_of, static, strides_of
from tl_passes_std.analysis.coalescing import likely_divisor, pace_of, reach_of
from tl_passes_std.analysis.facts import Facts, at
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.analysis.tables import power_of_two_in
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.spread import spread
from tl_passes_std.common.tree import Parallel

_WIDEST = 16
"""Lanes."""


def coalesced(
    nest: Parallel,
    threads: int,
    target: Target,
    facts: Facts,
    may_replicate: bool = True,
    short: int = 1,
    stretch: float = 1,
    asked: int | None = None,
) -> Layout:
    """Each thread has the whole of any axis that is no longer than `short`.

    Its runs are as long as `asked`, or else `stretch` times the usual.
    """
    accesses = [a for a in effects_of(nest.body).accesses if scope_of(a.buffer) in (Scope.GLOBAL, Scope.SHARED)]
    accesses.sort(
        key=lambda access: (scope_of(access.buffer) != Scope.GLOBAL, access.mode == "r", -reach_of(access, nest))
    )
    walks = [(access, axis) for access in accesses for axis in _axes_along_rows(access, nest)]
    axis = walks[0][1] if walks else max((axis for axis, size in enumerate(nest.extents) if size > 1), default=0)
    along = [access for access, walked in walks if walked == axis]
    along = [access for access in along if scope_of(access.buffer) == scope_of(along[0].buffer)]
    atomics = {call.args[0]: call.attrs["op"] for call in find(nest.body, Call) if ops.ATOMIC.matches(call)}
    widths = [_width(access, nest.vars[axis], atomics.get(access.node), target, facts) for access in along]
    if updates := [width for access, width in zip(along, widths) if access.mode == "a"]:
        width = min(updates)
    elif widths:
        # Wide elements may take two accesses, so that narrow ones fill at least half of theirs.
        width = max(max(widths) // 2, min((w for w in widths if w > 1), default=1))
    else:
        width = max((target.vector_bytes * 8 // bits(dtype_of(a.buffer)) for a in accesses), default=4)
    width = power_of_two_in(asked, _WIDEST) if asked else max(int(width * stretch), 1)
    # What all rows have in common is loaded least often if each thread has the same few columns of them all.
    rows = {var for other, var in enumerate(nest.vars) if other != axis and nest.extents[other] > 1}
    common = any(access.mode == "r" and not mentions(indices_of(access.node), rows) for access in along)
    abreast = threads if common else target.lanes
    # Threads that walk down a shared tile's columns must not outnumber the runs that a swizzle can tell apart.
    for access in accesses:
        if scope_of(access.buffer) == Scope.SHARED and any(a is access and other != axis for a, other in walks):
            run = max(min(width * bits(dtype_of(access.buffer)) // 8, target.vector_bytes), 4)
            abreast = target.banks * 4 // run
    kept = [other for other in reversed(range(len(nest.vars))) if 1 < nest.extents[other] <= short]
    if not kept or not may_replicate:
        return spread(nest.extents, threads, axis, min(width, _WIDEST), abreast, may_replicate)
    rest = tuple(1 if other in kept else size for other, size in enumerate(nest.extents))
    whole = [Digit(nest.extents[other], other, 1) for other in sorted(kept, key=lambda other: other != axis)]
    if axis in kept:
        dealt = spread(rest, threads, max(range(len(rest)), key=lambda other: (rest[other] > 1, other)), 1, threads)
        return Layout(nest.extents, dealt.threads, [*whole, *dealt.registers])
    dealt = spread(rest, threads, axis, min(width, _WIDEST), threads)
    return Layout(nest.extents, dealt.threads, [*dealt.registers, *whole])


def _axes_along_rows(access: Access, nest: Parallel) -> list[int]:
    """The one with the shortest steps first."""
    paces = {axis: pace_of(access, var) for axis, var in enumerate(nest.vars) if nest.extents[axis] > 1}
    return [axis for _, axis in sorted((pace, axis) for axis, pace in paces.items() if pace)]


def _width(access: Access, var: Var, atomic: str | None, target: Target, facts: Facts) -> int:
    """How many elements one instruction could take."""
    tensor = access.buffer
    *outer, inner = strides_of(tensor)
    if static(inner) != 1:
        return 1
    widest = max(min(target.vector_bytes, tensor.ty.data_alignment) * 8 // bits(dtype_of(tensor)), 1)
    if atomic is not None:
        kind = atomic, dtype_of(tensor), scope_of(tensor)
        native = [r.lanes for r in target.records(Atomic) if (r.op, r.dtype, r.scope) == kind]
        # Without an instruction, narrow elements share one 64-bit compare-and-swap.
        widest = min(widest, max(native, default=4 if bits(dtype_of(tensor)) == 16 else 1))
    *rows, column = indices_of(access.node)
    steps = [facts.divisor(stride) * facts.divisor(row) for stride, row in zip(outer, rows)]
    pace, start = pace_of(access, var) or 1, Linear.of(at(column, {var: 0}))
    start.constant -= start.constant % pace  # neighbouring accesses may fill the gaps
    return max(
        power_of_two_in(math.gcd(likely_divisor(tensor, start.build("int64"), facts), *steps), widest) // pace, 1
    )
