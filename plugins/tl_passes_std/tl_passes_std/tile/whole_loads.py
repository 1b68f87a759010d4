"""Gives each shared tile's load one statement that fills all of it, which is what a pipeline can move.

    for i, j in T.Parallel(64, 128):          T.copy(K[n * 64, head, 0], k)
        k[i, j] = K[n * 64 + i, head, j]  =>  for i, j in T.Parallel(64, 128):
        v[i, j] = V[rows[i], j]                   v[i, j] = V[rows[i], j]

A loop that fills several tiles is split, and one that reads a box of a tensor becomes a copy, which TMA can do. In a
pipelined loop, copies that fill a tile between them become one loop, and so do two sides of a branch that both fill it.
None of these statements may read anything that the launch writes, other than a thread's own variables.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Index,
    Scope,
    cast,
    extents_of,
    find,
    load,
    scope_of,
    sequence,
    shape_of,
    starts_of,
    statements,
    static,
    store,
    whole,
)
from tl_core.ir.op import attrs_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.boxes import box_of
from tl_passes_std.analysis.facts import Facts, at
from tl_passes_std.analysis.tile_loads import loaded_tile, stages_around
from tl_passes_std.analysis.uniformity import Uniformity
from tl_passes_std.common.elementwise import element, sole_store
from tl_passes_std.common.marks import HAND_SCHEDULING
from tl_passes_std.common.tree import Parallel, bodies, fresh, is_parallel, map_bodies

Element = Callable[[Sequence[Index]], Expr]
"""Gives what a load puts at some indices of its tile."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    effects, loops = effects_of(launch.body), find(launch.body, tirx.For)
    is_wanted = ops.GEMM in effects.ops or any(stages_around((loop,)) for loop in loops)
    is_by_hand = effects.ops & HAND_SCHEDULING or any("asynchronous" in loop.annotations for loop in loops)
    if not is_wanted or is_by_hand or ctx.variant.overlapping:
        return func
    return launch.into(func, body=_Loads(func).block(launch.body, pipelined=False))


class _Loads:
    def __init__(self, func: PrimFunc) -> None:
        launch = Launch.of(func)
        self.facts, self.uniformity = Facts(func), Uniformity(launch)
        self.written = {tile for tile in effects_of(launch.body).writes if scope_of(tile) != Scope.LOCAL}

    def block(self, body: Stmt, pipelined: bool) -> Stmt:
        parts: list[Stmt] = []
        for stmt in statements(body):
            if is_parallel(stmt):
                parts += map(self._as_copy, self._split(stmt))
                continue
            inside = pipelined or stages_around((stmt,)) > 0
            stmt = map_bodies(stmt, lambda inner, inside=inside: self.block(inner, inside))  # type: ignore[misc]
            parts += self._without_branch(stmt) if pipelined else [stmt]
        if pipelined:
            parts = [each for tile, run in groupby(parts, self._part_filled) for each in _joined(tile, list(run))]
        return sequence(parts)

    def _only_loads(self, stmt: Stmt) -> bool:
        return effects_of(stmt).reads.isdisjoint(self.written)

    def _split(self, stmt: Stmt) -> list[Stmt]:
        nest = Parallel.of(stmt)
        names = [part for part in statements(nest.body) if isinstance(part, tirx.Bind)]
        others = [part for part in statements(nest.body) if not isinstance(part, tirx.Bind)]
        if len(others) < 2 or not self._only_loads(stmt):
            return [stmt]
        loops = [nest.stmt(body=sequence([*names, part])) for part in others]
        tiles = [loaded_tile(each) for each in loops]
        if any(tile is None for tile in tiles) or len(set(tiles)) < len(tiles):
            return [stmt]
        loops = [*map(fresh, loops)]
        self.facts.learn(sequence(loops))
        return loops

    def _as_copy(self, stmt: Stmt) -> Stmt:
        nest = Parallel.of(stmt)
        if (tile := loaded_tile(stmt)) is None or not (self._only_loads(stmt) and _is_plain(stmt)):
            return stmt
        read = _element(stmt)(nest.vars)
        box = box_of(read, nest, self.facts) if isinstance(read, TensorLoad) else None
        moving = [var for var, extent in zip(nest.vars, nest.extents) if extent > 1]
        if box is None or len(box.steps) < len(moving) or self.uniformity.varies(starts_of(box.region)):
            return stmt
        return ops.COPY.stmt(box.region, whole(tile), span=stmt.span)

    def _without_branch(self, stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, tirx.IfThenElse) or len(arms := bodies(stmt)) < 2:
            return [stmt]
        sides = [{loaded_tile(part): part for part in statements(arm)} for arm in arms]
        counts = {len(each) for each in [*sides, *map(statements, arms)]}
        is_pair = None not in sides[0] and sides[0].keys() == sides[1].keys() and len(counts) == 1
        is_plain = all(map(_is_plain, statements(sequence(arms)))) and effects_of(stmt.condition).only_computes
        if not (is_pair and is_plain and self._only_loads(stmt)) or self.uniformity.varies(stmt.condition):
            return [stmt]

        def either(tile: Var) -> Stmt:
            chosen, other = (_element(side[tile]) for side in sides)
            return _filling(tile, lambda place: _choice(stmt.condition, chosen(place), other(place)), stmt)

        return [*map(either, sides[0])]

    def _part_filled(self, stmt: Stmt) -> int | None:
        """Tells apart the tiles that copies load only in part."""
        copy = ops.COPY.match(stmt)
        if copy is None or [scope_of(part.source) for part in copy.args] != [Scope.GLOBAL, Scope.SHARED]:
            return None
        is_part = loaded_tile(stmt) is None and _is_plain(stmt) and self._only_loads(stmt)
        return copy.args[1].source.__chandle__() if is_part else None


def _is_plain(stmt: Stmt) -> bool:
    """Whether `_element` can say all that it does."""
    if ops.COPY.matches(stmt):
        return attrs_of(stmt.value).keys() <= {"disable_tma", "hint"}
    return is_parallel(stmt) and sole_store(Parallel.of(stmt).body) is not None


def _element(stmt: Stmt) -> Element:
    if (copy := ops.COPY.match(stmt)) is not None:
        source, part = copy.args

        def copied(place: Sequence[Index]) -> Expr:
            steps = [i - start for i, start, size in zip(place, starts_of(part), extents_of(part)) if static(size) != 1]
            return cast(load(source.source, element(source, steps)), dtype_of(part.source))

        return copied
    nest = Parallel.of(stmt)
    step = sole_store(nest.body)
    assert step is not None
    return lambda place: at(step.value, dict(zip(nest.vars, place)))


def _choice(condition: Expr, chosen: Expr, other: Expr) -> Expr:
    return ops.IF_THEN_ELSE(condition, chosen, other, dtype=dtype_of(chosen))


def _filling(tile: Var, value: Element, like: Stmt) -> Stmt:
    return Parallel.over(shape_of(tile), lambda i: store(tile, i, value(i), like.span), like.span, label="copy")


def _joined(key: int | None, copies: list[Stmt]) -> list[Stmt]:
    """One loop, if the copies' parts follow each other along one axis, from its start to its end."""
    if key is None:
        return copies
    tile = copies[0].value.args[1].source
    boxes = [[(static(axis.min), static(axis.extent)) for axis in copy.value.args[1].region] for copy in copies]
    cut = {axis for box in boxes for axis, size in enumerate(shape_of(tile)) if box[axis] != (0, size)}
    if len(cut) != 1 or any(None in box[axis] for box in boxes for axis in cut):
        return copies
    (axis,) = cut
    ordered = sorted(zip((box[axis] for box in boxes), range(len(copies))))
    edges = [0, *(start + size for (start, size), _ in ordered)]  # type: ignore[operator]
    if edges != [*(start for (start, _), _ in ordered), shape_of(tile)[axis]]:
        return copies

    def value(place: Sequence[Index]) -> Expr:
        *earlier, found = (_element(copies[number])(place) for _, number in ordered)
        for edge, part in reversed(list(zip(edges[1:], earlier))):
            found = _choice(place[axis] < edge, part, found)
        return found

    return [_filling(tile, value, copies[0])]
