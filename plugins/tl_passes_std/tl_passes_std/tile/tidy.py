"""Brings a program to the plain form that later passes count on.

- A name for a little index arithmetic is replaced by that arithmetic, so that analyses see through it.
- A remainder that is written out, as `n - n // 4 * 4`, is `n % 4`, whose range they know.
- Every index is int32 or int64, and arithmetic that may wrap is marked.
- A test that the indices' ranges settle is gone.
- A branch whose two sides only store to one element is one store.
- `continue` and a thread's return are gone, and `break` stands only in an `if` that ends a loop's body.
- No loop bound, branch condition or operand of a tile op reads a fragment, or what its own statement changes.
"""

from dataclasses import replace
from typing import Any

import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Index,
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
    static,
    store,
    substitute,
    when,
)
from tl_core.ir.op import Level, op_of, with_args
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts, is_arithmetic
from tl_passes_std.analysis.linear import INDEX_DTYPES, written_out
from tl_passes_std.analysis.premises import Premises
from tl_passes_std.analysis.uniformity import Uniformity
from tl_passes_std.analysis.wrapping import Wrapping
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import (
    Cell,
    Parallel,
    bodies,
    header,
    is_parallel,
    map_bodies,
    map_statements,
    rebuilt,
    without,
)
from tl_passes_std.tile.settle_conditions import with_conditions_settled

_INLINE_LIMIT = 64
"""Nodes."""

_TRUE, _FALSE = const(True, "bool"), const(False, "bool")


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    body = rewrite(_inline_indices(launch.body), (TensorLoad, tirx.BufferStore, TensorRegion), _with_plain_indices)
    body, wrapping = rewrite(body, tirx.Sub, _as_remainder), Wrapping(func)
    body = _with_named_operands(wrapping.marked(body), ctx.variant.overlapping)
    body = with_conditions_settled(body, Premises.of_grid(launch, Facts(launch.into(func, body=body))), wrapping)
    if find(body, (tirx.Break, tirx.Continue)) or _returns(body):
        returned = Cell("returned", "bool")
        start = returned.declare(_FALSE, launch.span) if _returns(body) else None
        body = sequence([start, _without_jumps(body, returned, [returned], [])])
    return launch.into(func, body=_with_stores_joined(replace(launch, body=body)))


def _inline_indices(body: Stmt) -> Stmt:
    inlined: dict[Var, Expr] = {}
    for bind in find(body, tirx.Bind):
        if dtype_of(bind.var) in (*INDEX_DTYPES, "bool") and is_arithmetic(bind.value):
            if (value := written_out(bind.value, inlined, _INLINE_LIMIT)) is not None:
                inlined[bind.var] = value
    if not inlined:
        return body
    return substitute(without(body, lambda stmt: isinstance(stmt, tirx.Bind) and stmt.var in inlined), inlined)


def _as_remainder(difference: tirx.Sub) -> Expr:
    whole, product = difference.a, difference.b
    if isinstance(product, tirx.Mul) and dtype_of(whole) in INDEX_DTYPES:
        for quotient, factor in ((product.a, product.b), (product.b, product.a)):
            if (static(factor) or 0) > 0 and tvm_ffi.structural_equal(quotient, tirx.FloorDiv(whole, factor)):
                return tirx.FloorMod(whole, factor) if effects_of(whole).only_computes else difference
    return difference


def _with_stores_joined(launch: Launch) -> Stmt:
    """Where threads part ways over memory that they share, the first side goes first, so the branch has to stay."""
    uniformity = Uniformity(launch)

    def in_step(branch: tirx.IfThenElse) -> Stmt:
        joined = _as_one_store(branch)
        is_free = joined is branch or scope_of(joined.buffer) == Scope.LOCAL or not uniformity.varies(branch.condition)
        return joined if is_free else branch

    def in_parallel(stmt: Stmt) -> Stmt | None:
        return rewrite(stmt, tirx.IfThenElse, _as_one_store) if is_parallel(stmt) else None

    return rewrite(map_statements(launch.body, in_parallel), tirx.IfThenElse, in_step)


def _as_one_store(branch: tirx.IfThenElse) -> Stmt:
    chosen, other = branch.then_case, branch.else_case
    if not (isinstance(chosen, tirx.BufferStore) and isinstance(other, tirx.BufferStore)):
        return branch
    is_one_place = chosen.buffer.same_as(other.buffer) and tvm_ffi.structural_equal(chosen.indices, other.indices)
    effects = effects_of([branch.condition, chosen.value, other.value])
    if not (is_one_place and effects.only_computes) or chosen.buffer in effects.reads:
        return branch
    value = ops.IF_THEN_ELSE(branch.condition, chosen.value, other.value, dtype=dtype_of(chosen.value))
    return store(chosen.buffer, list(chosen.indices), value, branch.span)


def _with_plain_indices(node: TensorLoad | tirx.BufferStore | TensorRegion) -> object:
    indices = indices_of(node)
    if all(dtype_of(index) in INDEX_DTYPES for index in indices):
        return node
    plain = [i if dtype_of(i) in INDEX_DTYPES else cast(i, INDEX_DTYPES[bits(dtype_of(i)) >= 32]) for i in indices]
    if isinstance(node, TensorRegion):
        return region(node.source, plain, extents_of(node))
    return (
        load(node.source, plain) if isinstance(node, TensorLoad) else store(node.buffer, plain, node.value, node.span)
    )


def _with_named_operands(body: Stmt, overlapping: bool) -> Stmt:
    """A bound or a region is worked out once, though later passes repeat it in every step."""

    def change(stmt: Stmt) -> Stmt | None:
        binds: list[Stmt] = []

        def named(value: Index) -> Index:
            sources = effects_of(value).reads if static(value) is None else None
            if not sources:
                return value
            scopes, changed = set(map(scope_of, sources)), set()
            if not isinstance(stmt, tirx.While | tirx.IfThenElse):
                changed = effects_of(stmt).writes
            aliased = overlapping and Scope.GLOBAL in scopes & set(map(scope_of, changed))
            if not (Scope.FRAGMENT in scopes or sources & changed or aliased):
                return value
            binds.append(tirx.Bind(Var("operand", value.ty), value, stmt.span))
            return binds[-1].var

        def operand(arg: object) -> Any:
            if not isinstance(arg, TensorRegion):
                return named(arg)
            return region(arg.source, [*map(named, starts_of(arg))], [*map(named, extents_of(arg))])

        if is_parallel(stmt):
            nest = Parallel.of(stmt)
            result = nest.stmt(extents=tuple(map(named, nest.extents)), body=map_statements(nest.body, change))
        elif bodies(stmt):
            steer, inner = named(header(stmt)), [map_statements(part, change) for part in bodies(stmt)]
            if binds and isinstance(stmt, tirx.While):
                step = tirx.IfThenElse(steer, inner[0], tirx.Break(stmt.span), stmt.span)
                return tirx.While(_TRUE, sequence([*binds, step]), stmt.span)
            result = rebuilt(stmt, inner, steer)
        elif (op := op_of(stmt)) is not None and op.level is Level.TILE:
            args = [*map(operand, stmt.value.args)]
            result = tirx.Evaluate(with_args(stmt.value, args), stmt.span) if binds else stmt
        else:
            return stmt
        return sequence([*binds, result])

    return map_statements(body, change)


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
