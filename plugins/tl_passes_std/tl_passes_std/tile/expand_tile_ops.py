"""Rewrites tile ops as parallel loops of constant size, so that one lowering serves them all."""

import math
from collections.abc import Callable
from dataclasses import replace

from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of, itemsize
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.layouts import Layout
from tl_core.ir.nodes import (
    Index,
    Scope,
    all_of,
    buffer,
    cast,
    const,
    find,
    is_whole,
    load,
    loop,
    scope_of,
    sequence,
    shape_of,
    starts_of,
    statements,
    static,
    store,
    substitute,
    when,
    whole,
)
from tl_core.ir.op import Op, op_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.conditions import conjuncts
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.facts import at as fixed_at
from tl_passes_std.analysis.linear import Linear
from tl_passes_std.common import marks
from tl_passes_std.common.elementwise import MASKED_LIMIT, as_parallel, element, indices_of, position_in_span, span_of
from tl_passes_std.common.folds import FOLDS, Partial
from tl_passes_std.common.gemm_plan import GemmPlan, Operand, operands, plan_of, runs_in_background
from tl_passes_std.common.marks import ThreadGroup
from tl_passes_std.common.tree import (
    Parallel,
    allocate,
    bodies,
    counted,
    group_around,
    is_parallel,
    layouts_in,
    map_groupwise,
    walk,
)
from tl_passes_std.tile.arg_reduce import expand_arg_reduce
from tl_passes_std.tile.overlaps import expand_elementwise
from tl_passes_std.tile.reduce_steps import is_reducing, with_steps_reduced
from tl_passes_std.tile.scan import expand_associative, expand_scan
from tl_passes_std.tile.sort import expand_sort
from tl_passes_std.tile.thread_groups import by_group


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, facts = Launch.of(func), Facts(func)

    def expand(stmt: Stmt, group: ThreadGroup) -> Stmt | None:
        op = op_of(stmt)
        if op in _SCANS:
            return _SCANS[op](stmt.value, group, _settled_shapes(launch.body), ctx)
        if op is ops.SORT:
            return expand_sort(stmt.value, group, ctx)
        return _RULES[op](stmt.value, ctx, facts) if op in _RULES else None

    launch = replace(launch, body=map_groupwise(replace(launch, body=_with_reducers(launch)), expand))
    sized = map_groupwise(
        launch, lambda stmt, group: _sized(_narrowed(Parallel.of(stmt)), group, facts) if is_parallel(stmt) else None
    )
    return launch.into(func, body=with_steps_reduced(replace(launch, body=sized), ctx, facts))


def _reduce(call: Call, ctx: Context, facts: Facts) -> Stmt:
    (source, destination), span, op = call.args, call.span, call.attrs["op"]
    folded, dtype = position_in_span(source, call.attrs["axis"]), dtype_of(destination.source)
    fold = ops.OF_MAGNITUDES.get(op, op)

    def kept(items: list) -> list:
        return [item for position, item in enumerate(items) if position != folded]

    partial = Partial(destination.source.name, kept(span_of(source)), dtype, fold, span)

    def gather(at: list[Var]) -> Stmt:
        value = cast(load(source.source, element(source, at)), partial.dtype)
        return partial.update(kept(at), value if op == fold else ops.MATH["abs"](value, dtype=partial.dtype), span)

    def deliver(at: list[Var], value: Expr) -> Stmt:
        indices = element(destination, at)
        if not call.attrs["clear"]:
            value = FOLDS[fold](cast(load(destination.source, indices), partial.dtype), value)
        return store(destination.source, indices, cast(value, dtype), span)

    return sequence([partial.declare(), Parallel.over(span_of(source), gather, span), partial.finish(deliver, span)])


def _gemm(call: Call, ctx: Context, facts: Facts) -> Stmt | None:
    if runs_in_background(call):
        return None
    (a, b), (c, clear), span, plan = operands(call), call.args[2:], call.span, plan_of(call)
    dtype = dtype_of(c.source)
    start = when(clear, as_parallel(ops.FILL(c, const(0, dtype), span=span)), span)
    if plan is not None:
        steps = -(-a.size[1] // plan.depth)
        return sequence([start, counted("k", steps, lambda step: _multiply(call, plan, (a, b), step), span=span)])
    return sequence([start, _multiply_adds(c.source, a, b, call, ctx)])


def _multiply_adds(c: Var, a: Operand, b: Operand, gemm: Call, ctx: Context) -> Stmt:
    """A gemm with no matrix instruction. Where k runs along a's rows, each thread fetches a vector of a at a time."""
    (rows, length), dtype, span = a.size, dtype_of(c), gemm.span
    run = math.gcd(length, ctx.target.vector_bytes // itemsize(dtype)) if a.k_major else 1
    piece = buffer(f"{a.region.source.name}_piece", [rows, run], dtype, Scope.FRAGMENT)

    def read(side: Operand, outer: Index, k: Index) -> Expr:
        return cast(load(side.region.source, side.element(outer, k)), dtype)

    def one_run(number: Index) -> Stmt:
        def multiply_add(k: Index) -> Stmt:
            def step(at: list[Var]) -> Stmt:
                x = load(piece, [at[0], k]) if run > 1 else read(a, at[0], number)
                return store(c, at, tirx.Add(load(c, at), tirx.Mul(x, read(b, at[1], number * run + k))), span)

            return Parallel.over(shape_of(c), step, span)

        fetch = Parallel.over(
            [rows, run], lambda at: store(piece, at, read(a, at[0], number * run + at[1]), span), span
        )
        return sequence(
            [*([allocate(piece, span), fetch] if run > 1 else []), counted("k", run, multiply_add, span=span)]
        )

    return counted("run", length // run, one_run, ForKind.UNROLLED, span=span, factor=4)


def _multiply(gemm: Call, plan: GemmPlan, sides: tuple[Operand, Operand], step: Index) -> Stmt:
    """Brings one instruction's depth of each operand into registers, padded with zeros, and multiplies."""
    span, out, pieces = gemm.span, [], []
    for side, dtype, operand in zip((0, 1), (plan.instruction.a_dtype, plan.instruction.b_dtype), sides):
        source, layout = operand.region.source, plan.operand(side, plan.depth)
        piece = buffer(f"{source.name}_piece", layout.shape, dtype, Scope.FRAGMENT)

        def fetch(at: list[Var], operand: Operand = operand, piece: Var = piece) -> Stmt:
            k, dtype = step * plan.depth + at[1], dtype_of(piece)
            value = cast(load(operand.region.source, operand.element(at[0], k)), dtype)
            if operand.size[1] % plan.depth:
                value = ops.IF_THEN_ELSE(k < operand.size[1], value, const(0, dtype), dtype=dtype)
            return store(piece, at, value, span)

        runs_first = sorted(layout.registers, key=lambda digit: -digit.axis)
        steps = Layout(layout.shape, layout.threads, runs_first) if plan.gathered else layout
        out += [
            allocate(piece, span, layout=layout),
            Parallel.over(layout.shape, fetch, span, layout=steps, label="gemm"),
        ]
        pieces.append(whole(piece))
    return sequence([*out, marks.MULTIPLY.stmt(*pieces, gemm.args[2], span=span, plan=plan)])


_RULES: dict[Op, Callable[[Call, Context, Facts], Stmt | None]] = {
    ops.COPY: expand_elementwise,
    ops.FILL: expand_elementwise,
    ops.TILE_ATOMIC: expand_elementwise,
    ops.REDUCE: _reduce,
    ops.GEMM: _gemm,
}
_SCANS = {
    ops.SCAN: expand_scan,
    ops.ASSOCIATIVE_SCAN: expand_associative,
    ops.ASSOCIATIVE_REDUCE: expand_associative,
    ops.ARG_REDUCE: expand_arg_reduce,
}


def _settled_shapes(body: Stmt) -> set[tuple[int, ...]]:
    """Of the fragments that a gemm or a hint has given a layout."""
    hinted = [call.args[0].source for call in find(body, Call) if ops.ANNOTATE_LAYOUT.matches(call)]
    fragments = (tile for tile in [*layouts_in(body), *hinted] if scope_of(tile) == Scope.FRAGMENT)
    return {tuple(span_of(whole(tile))) for tile in fragments}


def _is_collected(node: object) -> bool:
    return ops.ATOMIC.matches(node) and not is_reducing(node)


def _with_reducers(launch: Launch) -> Stmt:
    """Gathers the atomic updates of a fragment in a partial one, which `FINALIZE_REDUCER` folds in."""
    partials = {
        tile: Partial(tile.name, shape_of(tile), dtype_of(tile), call.attrs["op"], call.span)
        for call in find(launch.body, Call)
        if _is_collected(call) and scope_of(tile := call.args[0].source) == Scope.FRAGMENT
    }

    if not partials and ops.FINALIZE_REDUCER not in effects_of(launch.body).ops:
        return launch.body
    updaters = {
        (stmt.value.args[0].source, *group_around(launch, around)[1:]): None
        for stmt, around in walk(launch.body)
        if _is_collected(stmt)
    }

    def change(stmt: Stmt, group: ThreadGroup) -> Stmt | None:
        if isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in partials:
            storage, reset = statements(partials[stmt.buffer].declare())
            runs = [(first, size) for tile, size, first in updaters if tile.same_as(stmt.buffer)]
            resets = [reset if size == group.size else by_group(launch, first, size, reset) for first, size in runs]
            return sequence([stmt, storage, *resets])
        if _is_collected(stmt) and (update := stmt.value).args[0].source in partials:
            return partials[update.args[0].source].update(starts_of(update.args[0]), update.args[1], stmt.span)
        if (fill := ops.FILL.match(stmt)) is not None and fill.args[0].source in partials and is_whole(fill.args[0]):
            return sequence([stmt, partials[fill.args[0].source].reset()])  # it overrides the updates so far
        if (finalize := ops.FINALIZE_REDUCER.match(stmt)) is None:
            return None
        tile = finalize.args[0].source
        if (partial := partials.get(tile)) is None:
            return sequence([])

        def deliver(at: list[Var], value: Expr) -> Stmt:
            total = FOLDS[partial.op](cast(load(tile, at), partial.dtype), value)
            return store(tile, at, cast(total, dtype_of(tile)), stmt.span)

        return sequence([partial.finish(deliver, stmt.span), partial.reset()])

    return map_groupwise(launch, change)


def _fragment_limits(nest: Parallel, var: Var, facts: Facts) -> list[int]:
    """Values that an index cannot reach, since every step uses it to walk along a fragment."""
    certain = [stmt for stmt in statements(nest.body) if not bodies(stmt)]
    lazy = {read for node in find(certain, (tirx.And, tirx.Or, Call)) for read in _lazy_loads(node)}
    return [
        size - low
        for access in effects_of(certain).accesses
        if scope_of(access.buffer) == Scope.FRAGMENT and access.node not in lazy
        for size, index in zip(shape_of(access.buffer), indices_of(access.node))
        if Linear.of(index).slope(var) == 1 and (low := facts.bounds(fixed_at(index, {var: 0}))[0]) >= -MASKED_LIMIT
    ]


def _lazy_loads(node: Expr) -> list[Expr]:
    sides = node.args[1:] if ops.IF_THEN_ELSE.matches(node) else [] if isinstance(node, Call) else [node.b]
    return find(list(sides), TensorLoad)


def _narrowed(nest: Parallel) -> Parallel:
    """`for i in Parallel(32): if i < 16: ...` has 16 steps, which can then follow one half of a fragment."""
    guard = nest.body
    if not isinstance(guard, tirx.IfThenElse) or guard.else_case is not None:
        return nest
    extents, tests = dict(zip(nest.vars, nest.extents)), []
    for test in conjuncts(guard.condition):
        is_limit = isinstance(test, tirx.LT) and test.a in extents and static(extents[test.a]) is not None
        if is_limit and (limit := static(test.b)) and 0 < limit < extents[test.a] and extents[test.a] % limit == 0:
            extents[test.a] = limit
        else:
            tests.append(test)
    return replace(nest, extents=tuple(extents.values()), body=when(all_of(tests), guard.then_case, guard.span))


def _sized(nest: Parallel, group: ThreadGroup, facts: Facts) -> Stmt:
    """A loop of run-time size, as one of constant size under a mask, repeated if there is no bound on the size."""
    if any(static(extent) is not None and extent <= 0 for extent in nest.extents):
        return sequence([])
    body, extents, names, repeats = nest.body, list(nest.extents), list(nest.vars), []
    for axis, (var, extent) in enumerate(zip(nest.vars, nest.extents)):
        if static(extent) is not None:
            continue
        rooms = _fragment_limits(nest, var, facts)
        names[axis], most = Var(var.name, "int32"), min([facts.bounds(extent)[1], *rooms])
        index = cast(names[axis], dtype_of(var))
        if not rooms and most > MASKED_LIMIT:
            others = math.prod(size for size in extents if static(size) is not None)
            most = max(4 * group.size // others, 1) if axis == len(extents) - 1 or others < group.size else 1
            chunk = Var(f"{var.name}_chunk", var.ty)
            repeats.append((chunk, (extent + (most - 1)) // most))
            index = chunk * most + index
        extents[axis] = max(most, 1)
        body = when(index < extent, substitute(body, {var: index}), nest.span)
    stmt = nest.stmt(vars=tuple(names), extents=tuple(extents), body=body)
    for chunk, count in reversed(repeats):
        stmt = loop(chunk, count, stmt, span=nest.span)
    return stmt
