"""Walking and rebuilding trees of statements."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tvm import tirx
from tvm.ir import Expr, Span, Var
from tvm.tirx import ForKind, Stmt

from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Index,
    Scope,
    buffer,
    cast,
    expr,
    find,
    is_buffer,
    load,
    loop,
    rewrite,
    scope_of,
    sequence,
    shape_of,
    statements,
    static,
    store,
    substitute,
    with_body,
)
from tl_passes_std.common.marks import THREAD_GROUP, ThreadGroup, is_scope

COMPOUND = (tirx.For, tirx.While, tirx.IfThenElse, tirx.AttrStmt)


def bodies(stmt: Stmt) -> list[Stmt]:
    """The statements directly inside one."""
    if type(stmt) is tirx.IfThenElse:
        return [stmt.then_case] if stmt.else_case is None else [stmt.then_case, stmt.else_case]
    return [stmt.body] if type(stmt) in COMPOUND else []


def header(stmt: Stmt) -> Expr | None:
    """The expression that steers a loop or a branch."""
    if type(stmt) is tirx.For:
        return stmt.extent
    return stmt.condition if type(stmt) in (tirx.While, tirx.IfThenElse) else None


def rebuilt(stmt: Stmt, inner: Sequence[Stmt], steer: Expr | None = None) -> Stmt:
    """`stmt` with other bodies, and perhaps another header."""
    if isinstance(stmt, tirx.For):
        if steer is None:
            return with_body(stmt, inner[0])
        return loop(stmt.loop_var, steer, inner[0], stmt.kind, stmt.span, **stmt.annotations)
    if isinstance(stmt, tirx.AttrStmt):
        return tirx.AttrStmt(stmt.node, stmt.attr_key, stmt.value, inner[0], stmt.span)
    if not isinstance(stmt, COMPOUND):
        return stmt
    condition = stmt.condition if steer is None else steer
    if isinstance(stmt, tirx.While):
        return tirx.While(condition, inner[0], stmt.span)
    otherwise = inner[1] if len(inner) > 1 and statements(inner[1]) else None
    return tirx.IfThenElse(condition, inner[0], otherwise, stmt.span)


def map_bodies(stmt: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    before = bodies(stmt)
    after = [change(body) for body in before]
    return stmt if all(map(Stmt.same_as, before, after)) else rebuilt(stmt, after)


def map_lists(body: Stmt, change: Callable[[list[Stmt]], Iterable[Stmt]]) -> Stmt:
    """`body` with `change` applied to each list of statements, the innermost first, outside parallel loops."""
    parts = [s if is_parallel(s) else map_bodies(s, lambda inner: map_lists(inner, change)) for s in statements(body)]
    return sequence(change(parts))


def map_statements(body: Stmt, change: Callable[[Stmt], Stmt | None]) -> Stmt:
    """`body` with statements replaced, the outermost first. Where `change` gives None, it looks inside."""

    def visit(stmt: Stmt) -> Stmt:
        changed = change(stmt)
        return map_bodies(stmt, lambda inner: map_statements(inner, change)) if changed is None else changed

    before = statements(body)
    after = [visit(stmt) for stmt in before]
    return body if all(map(Stmt.same_as, before, after)) else sequence(after)


def walk(body: Stmt, around: tuple[Stmt, ...] = ()) -> Iterator[tuple[Stmt, tuple[Stmt, ...]]]:
    """Each statement in program order, with those around it, the outermost first."""
    for stmt in statements(body):
        yield stmt, around
        for inner in bodies(stmt):
            yield from walk(inner, (*around, stmt))


def defined_in(node: object) -> list[Var]:
    """The variables and buffers that `node` introduces."""
    kinds = (tirx.For, tirx.Bind, tirx.AllocBuffer)
    return [
        stmt.loop_var if isinstance(stmt, tirx.For) else stmt.var if isinstance(stmt, tirx.Bind) else stmt.buffer
        for stmt in find(node, kinds)
    ]


def fresh(stmt: Stmt) -> Stmt:
    """A copy that may stand beside the original, since it introduces variables and buffers of its own."""
    twins = {var: reshaped(var) if is_buffer(var) else Var(var.name, var.ty) for var in defined_in(stmt)}
    return substitute(stmt, twins)


def reshaped(original: Var, shape: Sequence[Index] | None = None, name: str | None = None) -> Var:
    """A new buffer like `original`."""
    sizes = list(original.ty.shape) if shape is None else shape
    kind = original.ty
    return buffer(name or original.name, sizes, dtype_of(original), kind.storage_scope, (), kind.data_alignment)


def allocate(tile: Var, span: Span | None = None, **annotations: object) -> Stmt:
    return tirx.AllocBuffer(tile, annotations=annotations, span=span)


def allocations(body: Stmt, scope: str | None = None) -> dict[Var, tirx.AllocBuffer]:
    return {stmt.buffer: stmt for stmt in find(body, tirx.AllocBuffer) if scope in (None, scope_of(stmt.buffer))}


def layouts_in(body: Stmt) -> dict[Var, Any]:
    """The layouts chosen so far."""
    return {
        tile: stmt.annotations["layout"] for tile, stmt in allocations(body).items() if "layout" in stmt.annotations
    }


def annotate(body: Stmt, key: str, values: Mapping[Var, object]) -> Stmt:
    """`body` with an annotation on the allocation of each given buffer."""

    def mark(stmt: tirx.AllocBuffer) -> Stmt:
        if stmt.buffer not in values:
            return stmt
        return allocate(stmt.buffer, stmt.span, **{**stmt.annotations, key: values[stmt.buffer]})

    return rewrite(body, tirx.AllocBuffer, mark) if values else body


def without(body: Stmt, unwanted: Callable[[Stmt], bool]) -> Stmt:
    return map_statements(body, lambda stmt: sequence([]) if unwanted(stmt) else None)


def with_lasting(body: Stmt, tiles: Collection[Var]) -> Stmt:
    """`body` with these tiles allocated at its start, so that any statement may mention them."""
    if not tiles:
        return body
    lasting = [stmt for tile, stmt in allocations(body).items() if tile in tiles]
    return sequence([*lasting, without(body, lambda stmt: isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in tiles)])


class Cell:
    """A variable of each thread that may be assigned again."""

    def __init__(self, name: str, dtype: str) -> None:
        self.buffer = buffer(name, (1,), dtype, Scope.LOCAL)
        self.value = load(self.buffer, [0])

    def set(self, value: Index, span: Span | None = None) -> Stmt:
        return store(self.buffer, [0], expr(value, dtype_of(self.buffer)), span)

    def declare(self, value: Index, span: Span | None = None) -> Stmt:
        return sequence([allocate(self.buffer, span), self.set(value, span)])


def is_parallel(stmt: Stmt) -> bool:
    return type(stmt) is tirx.For and stmt.kind == ForKind.PARALLEL


@dataclass(frozen=True, eq=False)
class Parallel:
    """A nest of parallel loops, taken as one."""

    vars: tuple[Var, ...]
    extents: tuple[Index, ...]
    body: Stmt
    span: Span | None = None
    annotations: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(stmt: Stmt) -> "Parallel":
        outer, axes = stmt, []
        while is_parallel(stmt):
            axes.append(stmt)
            stmt = stmt.body
        extents = tuple(axis.extent if static(axis.extent) is None else static(axis.extent) for axis in axes)
        return Parallel(tuple(axis.loop_var for axis in axes), extents, stmt, outer.span, dict(outer.annotations))

    @staticmethod
    def over(extents: Sequence[Index], body: Callable[[list[Var]], Stmt], span: Span | None, **notes: object) -> Stmt:
        """A loop with `body(indices)` as its step."""
        indices = [Var("ijkl"[axis % 4], dtype_of(expr(size))) for axis, size in enumerate(extents or [1])]
        return Parallel(tuple(indices), tuple(extents or [1]), body(indices[: len(extents)]), span, notes).stmt()

    def stmt(self, **changes: Any) -> Stmt:
        nest = replace(self, **changes)
        body = nest.body
        for axis in reversed(range(len(nest.vars))):
            notes = {} if axis else nest.annotations
            body = loop(nest.vars[axis], nest.extents[axis], body, ForKind.PARALLEL, nest.span, **notes)
        return body


def counted(
    name: str, extent: Index, body: Callable[[Any], Stmt], kind: ForKind = ForKind.UNROLLED, **more: object
) -> Stmt:
    """A loop with `body(index)` as its step, or that step alone if there is just one."""
    if static(extent) == 1:
        return body(0)
    index = Var(name, dtype_of(expr(extent)))
    return loop(index, extent, body(index), kind, **more)


def map_groupwise(
    launch: Launch,
    change: Callable[[Stmt, ThreadGroup], Stmt | None],
    part: Stmt | None = None,
    runners: ThreadGroup | None = None,
) -> Stmt:
    """`map_statements` on a launch's body, or on a part and its runners. It tells `change` who runs each statement."""

    def visit(body: Stmt, group: ThreadGroup) -> Stmt:
        def step(stmt: Stmt) -> Stmt | None:
            changed = change(stmt, group)
            if changed is None and is_scope(stmt, THREAD_GROUP):
                return rebuilt(stmt, [visit(stmt.body, group.within(stmt))])
            return changed

        return map_statements(body, step)

    return visit(launch.body if part is None else part, runners or ThreadGroup(launch.thread, launch.threads))


def group_around(launch: Launch, around: Sequence[Stmt]) -> ThreadGroup:
    return functools.reduce(ThreadGroup.within, around, ThreadGroup(launch.thread, launch.threads))


def block_count(grid: Sequence[Expr]) -> Expr:
    sizes = [cast(tirx.max(size, 0), "int64") for size in grid]
    return math.prod(sizes[1:], start=sizes[0])


def stored_bits(tile: Var) -> int:
    """What one element takes. Only global tensors hold 4-bit elements two to a byte."""
    return max(bits(dtype_of(tile)), 4 if scope_of(tile) == Scope.GLOBAL else 8)


def footprint(tile: Var) -> int:
    """In bytes."""
    return math.prod(shape_of(tile)) * stored_bits(tile) // 8


def allocated_bytes(body: Stmt, scope: str) -> int:
    return sum(map(footprint, allocations(body, scope)))
