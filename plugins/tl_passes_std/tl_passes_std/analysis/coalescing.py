"""How the steps of a parallel loop walk through memory."""

import math
from collections import Counter

import numpy as np
from tvm import tirx
from tvm.ir import Expr, Var

from tl_core.backend.target import Target
from tl_core.ir.addresses import is_address_space
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.effects import Access, effects_of
from tl_core.ir.layouts import Layout, count
from tl_core.ir.nodes import Scope, expr, find, scope_of, static, strides_of, variables
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.analysis.tables import NotEnumerable, evaluate, prime_digits
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import Parallel, defined_in

_LEAST_ADDRESS = 2**30
_SAMPLED_STEPS = 16
_FAR = 2**20
"""What a run-time stride counts as."""


def pace_of(access: Access, var: Var) -> int | None:
    """How far along a row the next value of `var` leads, if that is near."""
    *rows, column = indices_of(access.node) or [expr(0)]
    near = (1, 2, 4) if scope_of(access.buffer) == Scope.GLOBAL and access.mode != "a" else (1,)
    pace = None if mentions(rows, {var}) else Linear.of(column).slope(var)
    # The cache gathers what neighbouring loads leave of a sector. Nothing does that for stores.
    if pace is None and scope_of(access.buffer) == Scope.GLOBAL and access.mode != "r":
        pace = _usual_pace(access, var)
    return pace if pace in near else None


def _usual_pace(access: Access, var: Var) -> int | None:
    """For a flat index that the program unravels, as in `X[n // width, n % width]`: the move of most of its steps."""
    indices, strides = indices_of(access.node), strides_of(access.buffer)
    if not any(mentions(part.a, {var}) for part in find(indices, tirx.FloorMod)):
        return None
    steps = {var: np.arange(_SAMPLED_STEPS + 1)}
    try:
        places = sum(evaluate(at, steps, 0) * (static(stride) or _FAR) for at, stride in zip(indices, strides))
    except NotEnumerable:
        return None
    ((pace, times),) = Counter(np.diff(np.broadcast_to(places, _SAMPLED_STEPS + 1)).tolist()).most_common(1)
    return pace if 4 * times >= 3 * _SAMPLED_STEPS else None


def reach_of(access: Access, nest: Parallel) -> int:
    """At most how many elements the loop takes through an access."""
    used = variables(indices_of(access.node))
    named = used - set(nest.vars) and not used.isdisjoint(defined_in(nest.body))
    return math.prod(extent for var, extent in zip(nest.vars, nest.extents) if named or var in used)


def scatters(nest: Parallel, layout: Layout, target: Target) -> bool:
    """Whether a warp's access to a tensor's rows would use only small parts of the sectors that it touches."""
    digits = prime_digits(layout.threads)
    lanes = [digit for position, digit in enumerate(digits) if count(digits[:position]) < target.lanes]
    for access in effects_of(nest.body).accesses:
        if access.mode == "r" and reach_of(access, nest) < math.prod(nest.extents):  # such as a bias for each row
            continue
        for axis, var in enumerate(nest.vars):
            size = bits(dtype_of(access.buffer)) // 8
            if (
                scope_of(access.buffer) != Scope.GLOBAL
                or pace_of(access, var) != 1
                or nest.extents[axis] * size < 2 * target.sector_bytes
            ):
                continue
            run = 1
            for digit in sorted([*layout.registers[:1], *lanes], key=lambda digit: digit.stride):
                run *= digit.extent if (digit.axis, digit.stride) == (axis, run) else 1
            if layout.registers and layout.registers[0].axis != axis and run * size < target.sector_bytes:
                return True
    return False


def likely_divisor(tensor: Var, index: Expr, facts: Facts) -> int:
    """What divides an index in the usual case. Only a run can tell whether an address is aligned, but most are."""
    if not is_address_space(tensor):
        return facts.divisor(index)
    form = Linear.of(index)
    small = {key: factor for key, factor in form.terms.items() if facts.bounds(key.key)[1] < _LEAST_ADDRESS}
    return facts.divisor(Linear(small, form.constant).build("int64"))
