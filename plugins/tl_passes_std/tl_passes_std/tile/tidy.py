"""Brings a program to the plain form that later passes count on.

- A name for a little index arithmetic is replaced by that arithmetic, so that analyses see through it.
- Every index is int32 or int64, and arithmetic that may wrap is marked.
- `continue` and a thread's return are gone, and `break` stands only in an `if` that ends a loop's body.
- No loop bound or branch condition reads a fragment, and no loop changes what its bound reads.
"""

from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    cast,
    const,
    extents_of,
    find,
    load,
    region,
    rewrite,
    scope_of,
    sequence,
    starts_of,
    statements,
    store,
    substitute,
    when,
)
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import is_arithmetic
from tl_passes_std.analysis.linear import INDEX_DTYPES
from tl_passes_std.analysis.wrapping import with_wraps_marked
from tl_passes_std.tree import Cell, bodies, header, map_bodies, rebuilt, without

_INLINE_LIMIT = 64
"""Nodes. Without a limit, a chain of names that each use the last one twice would grow without bound."""

_TRUE, _FALSE = const(True, "bool"), const(False, "bool")


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    body = rewrite(_inline_indices(launch.body), (TensorLoad, tirx.BufferStore, TensorRegion), _with_plain_indices)
    body = rewrite(with_wraps_marked(func, body), (tirx.For, tirx.While, tirx.IfThenElse), _steer_by_name)
    if find(body, (tirx.Break, tirx.Continue)) or _returns(body):
        returned = Cell("returned", "bool")
        start = returned.declare(_FALSE, launch.span) if _returns(body) else None
        body = sequence([start, _without_jumps(body, returned, [returned], [])])
    return launch.into(func, body=body)


def _inline_indices(body: Stmt) -> Stmt:
    inlined: dict[Var, Expr] = {}
    for bind in find(body, tirx.Bind):
        if dtype_of(bind.var) in (*INDEX_DTYPES, "bool") and is_arithmetic(bind.value):
            value = substitute(bind.value, inlined)
            if len(find(value, Expr)) <= _INLINE_LIMIT:
                inlined[bind.var] = value
    if not inlined:
        return body
    return substitute(without(body, lambda stmt: isinstance(stmt, tirx.Bind) and stmt.var in inlined), inlined)


def _with_plain_indices(node: TensorLoad | tirx.BufferStore | TensorRegion) -> object:
    indices = starts_of(node) if isinstance(node, TensorRegion) else list(node.indices)
    if all(dtype_of(index) in INDEX_DTYPES for index in indices):
        return node
    plain = [i if dtype_of(i) in INDEX_DTYPES else cast(i, INDEX_DTYPES[bits(dtype_of(i)) >= 32]) for i in indices]
    if isinstance(node, TensorRegion):
        return region(node.source, plain, extents_of(node))
    return (
        load(node.source, plain) if isinstance(node, TensorLoad) else store(node.buffer, plain, node.value, node.span)
    )


def _steer_by_name(stmt: Stmt) -> Stmt:
    steer = header(stmt)
    sources = {read.source for read in find(steer, TensorLoad)}
    # A bound is worked out once, but later passes may repeat it inside the loop. Tensors may overlap.
    written = effects_of(stmt).writes if sources and isinstance(stmt, tirx.For) else set()
    changes = sources & written or all(any(scope_of(t) == Scope.GLOBAL for t in side) for side in (sources, written))
    if not (changes or any(scope_of(source) == Scope.FRAGMENT for source in sources)):
        return stmt
    name = Var("steer", steer.ty)  # type: ignore[union-attr]
    bind = tirx.Bind(name, steer, stmt.span)
    if isinstance(stmt, tirx.While):
        step = tirx.IfThenElse(name, stmt.body, tirx.Break(stmt.span), stmt.span)
        return tirx.While(_TRUE, sequence([bind, step]), stmt.span)
    return sequence([bind, rebuilt(stmt, bodies(stmt), name)])


def _returns(body: Stmt) -> bool:
    return any(ops.RETURN.matches(call) for call in find(body, Call))


def _jumps(stmt: Stmt, kinds: tuple[type, ...] = (tirx.Break, tirx.Continue)) -> bool:
    """Whether control may leave `stmt` for somewhere other than the next statement."""
    if isinstance(stmt, tirx.For | tirx.While):
        return _returns(stmt)
    inner = [part for body in bodies(stmt) for part in statements(body)]
    return isinstance(stmt, kinds) or ops.RETURN.match(stmt) is not None or any(_jumps(s, kinds) for s in inner)


def _without_jumps(body: Stmt, skipped: Cell, on_return: list[Cell], on_break: list[Cell]) -> Stmt:
    """Each jump sets flags, and what it would have passed over runs only while `skipped` is clear."""
    runs: list[list[Stmt]] = [[]]
    for stmt in statements(body):
        if isinstance(stmt, tirx.Break | tirx.Continue) or ops.RETURN.matches(stmt):
            flags = {tirx.Continue: [skipped], tirx.Break: on_break}.get(type(stmt), on_return)
            runs[-1] += [flag.set(_TRUE, stmt.span) for flag in flags]
            break
        if isinstance(stmt, tirx.For | tirx.While):
            runs[-1].append(_loop_without_jumps(stmt, on_return))
        else:
            runs[-1].append(map_bodies(stmt, lambda inner: _without_jumps(inner, skipped, on_return, on_break)))
        if _jumps(stmt):
            runs.append([])
    rest: list[Stmt] = []
    for run in filter(None, runs[:0:-1]):
        # Later runs go inside this one only if they might need its names, so that many jumps make no deep nest.
        if any(isinstance(stmt, tirx.Bind | tirx.AllocBuffer) for stmt in run):
            run, rest = run + rest, []
        rest.insert(0, when(tirx.Not(skipped.value), sequence(run), run[0].span))
    return sequence(runs[0] + rest)


def _loop_without_jumps(loop: Stmt, on_return: list[Cell]) -> Stmt:
    steps, span = statements(loop.body), loop.span
    skipped, broken = Cell("skipped", "bool"), Cell("broken", "bool")
    leaves = any(_jumps(step, (tirx.Break,)) for step in steps)
    body = _without_jumps(loop.body, skipped, [*on_return, skipped, broken], [skipped, broken])
    if leaves:
        body = sequence([broken.declare(_FALSE, span), body, when(broken.value, tirx.Break(span), span)])
    if any(map(_jumps, steps)):
        body = sequence([skipped.declare(_FALSE, span), body])
    return rebuilt(loop, [body])
