"""Chooses a swizzle for each shared tile that has none, and applies every swizzle to every kind of access.

The choice is the one with the fewest bank conflicts over all of the tile's writers and readers.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tvm import tirx
from tvm.ir import Call, Expr, Span, TensorLoad, TensorRegion, Var
from tvm.tirx import PrimFunc

from tl_core.backend.target import Target
from tl_core.ir import ops, thread_ops
from tl_core.ir.dtypes import dtype_of, itemsize, split_lanes
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.layouts import SharedLayout, Swizzle
from tl_core.ir.nodes import extents_of, find, load, region, rewrite, starts_of, static, store
from tl_core.ir.op import Level, op_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.linear import Linear
from tl_passes_std.analysis.tables import NotEnumerable, evaluate
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import annotate, bodies, group_around, header, layouts_in, walk

_BANK_BYTES = 4
_FURTHEST_SHIFT = 8


@dataclass(frozen=True, eq=False)
class _Pattern:
    """What the first warp does in one access."""

    offsets: np.ndarray
    width: int
    repeats: int
    span: Span | None


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    layouts: dict[Var, SharedLayout] = layouts_in(launch.body)
    if not layouts:
        return func
    # Any other op, such as TMA's or the program's own C++, addresses a tile by rules of its own.
    known = {*ops.ON_ELEMENTS, thread_ops.INSTRUCTION, thread_ops.ASYNC_COPY, thread_ops.TOUCH}
    others = [
        call
        for call in find(launch.body, Call)
        if (op := op_of(call)) and op not in known and op.level is not Level.PURE
    ]
    fixed = effects_of(others).buffers
    chosen = {}
    for tile, patterns in _patterns(launch, layouts, ctx.target).items():
        size = itemsize(dtype_of(tile))
        if not layouts[tile].swizzle.bits and tile not in fixed:
            if (best := _best(patterns, layouts[tile], size, ctx.target)).bits:
                layouts[tile] = chosen[tile] = replace(layouts[tile], swizzle=best)
        for pattern in patterns:
            if (ways := _ways(pattern, layouts[tile].swizzle, size, ctx.target)) > 1:
                ctx.note(pattern.span, "banks", f"{ways}-way conflicts in {tile.name}")
    return launch.into(func, body=annotate(launch.body, "layout", chosen))


def apply(func: PrimFunc, ctx: Context) -> PrimFunc:
    """A pass of its own, since the swizzles that instructions need stay when no others are chosen."""
    launch = Launch.of(func)
    swizzles = {tile: layout.swizzle for tile, layout in layouts_in(launch.body).items() if layout.swizzle.bits}
    if not swizzles:
        return func

    def change(node: Any) -> Any:
        tile = node.buffer if isinstance(node, tirx.BufferStore) else node.source
        if tile not in swizzles:
            return node
        if isinstance(node, TensorRegion):
            return region(tile, [_swizzled(starts_of(node)[0], swizzles[tile])], extents_of(node))
        index = _swizzled(node.indices[0], swizzles[tile])
        return load(tile, [index]) if isinstance(node, TensorLoad) else store(tile, [index], node.value, node.span)

    return launch.into(func, body=rewrite(launch.body, (TensorLoad, tirx.BufferStore, TensorRegion), change))


def _swizzled(index: Expr, swizzle: Swizzle) -> Expr:
    if isinstance(index, tirx.Ramp):
        return tirx.Ramp(_swizzled(index.base, swizzle), index.stride, index.lanes)
    # Whole periods and places within a run stay outside, where they become an instruction's constant offset.
    form = Linear.of(index)
    outer = {key: factor for key, factor in form.terms.items() if factor % swizzle.period == 0}
    inner = Linear(
        {key: factor for key, factor in form.terms.items() if key not in outer}, form.constant % swizzle.period
    )
    return Linear(outer, form.constant - inner.constant).build("int32") + swizzle.apply(inner.build("int32"))


def _patterns(launch: Launch, layouts: dict[Var, SharedLayout], target: Target) -> dict[Var, list[_Pattern]]:
    patterns = defaultdict(list)
    for stmt, around in walk(launch.body):
        accesses = [a for a in effects_of(header(stmt) if bodies(stmt) else stmt).accesses if a.buffer in layouts]
        if not accesses:
            continue
        group = group_around(launch, around)
        lanes = {group.thread: np.arange(min(target.lanes, group.size))}
        repeats = int(
            np.prod([static(outer.extent) or 16 for outer in around if isinstance(outer, tirx.For)], dtype=float)
        )
        for tile, _, node in accesses:
            (index,) = indices_of(node)
            width = extents_of(node)[0] if isinstance(node, TensorRegion) else split_lanes(dtype_of(index))[1]
            try:
                offsets = evaluate(index.base if isinstance(index, tirx.Ramp) else index, lanes, default=0)
            except NotEnumerable:
                offsets = 0
            patterns[tile].append(_Pattern(np.atleast_1d(offsets), width, repeats, stmt.span))
    return patterns


def _ways(pattern: _Pattern, swizzle: Swizzle, size: int, target: Target) -> int:
    """How many words the busiest bank serves, among as many lanes as could be served at once."""
    words = max(pattern.width * size // _BANK_BYTES, 1)
    at_once = max(target.banks // words, 1)
    served = set((swizzle.apply(pattern.offsets[:at_once]) * size // (_BANK_BYTES * words)).tolist())
    return max(Counter(place % at_once for place in served).values())


def _best(patterns: list[_Pattern], layout: SharedLayout, size: int, target: Target) -> Swizzle:
    def cost(swizzle: Swizzle) -> int:
        return sum(pattern.repeats * (_ways(pattern, swizzle, size, target) - 1) for pattern in patterns)

    if not cost(Swizzle()):
        return Swizzle()
    run = max(_BANK_BYTES // size, *(pattern.width for pattern in patterns))
    low, most = (run - 1).bit_length(), (target.banks * _BANK_BYTES // (run * size)).bit_length() - 1
    bits = next((bits for bits in range(most, 0, -1) if layout.size % (1 << (low + bits)) == 0), 0)
    return min(
        [Swizzle(), *(Swizzle(bits, low, shift) for shift in range(bits, bits + _FURTHEST_SHIFT) if bits)], key=cost
    )
