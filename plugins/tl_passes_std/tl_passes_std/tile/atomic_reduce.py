"""Makes fewer atomics.

- Updates that provably share an address are combined in registers and across the block.
- A small destination with data-dependent indices is gathered in shared memory, and flushed once.
- A max or min that cannot change the stored value is skipped.

Only relaxed atomics with an unused result qualify. Updates are held back for no longer than one statement
that neither looks at the destination nor orders memory, so nothing can observe the difference.
"""

import math
from collections.abc import Sequence

from tvm import tirx
from tvm.ir import Call, Expr, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.instructions import Atomic
from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.layouts import SharedLayout
from tl_core.ir.nodes import (
    Scope,
    all_of,
    buffer,
    cast,
    expr,
    find,
    identity,
    load,
    region,
    scope_of,
    sequence,
    starts_of,
    static,
    substitute,
    variables,
    when,
    whole,
)
from tl_core.ir.op import attrs_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import is_arithmetic
from tl_passes_std.analysis.linear import mentions, written_out
from tl_passes_std.analysis.resources import spare_bytes
from tl_passes_std.analysis.uniformity import Uniformity, exits
from tl_passes_std.common.choices import SHARED_MEMORY, whether
from tl_passes_std.common.elementwise import as_parallel
from tl_passes_std.common.folds import FOLDS, Partial, is_changed, working_dtype
from tl_passes_std.common.marks import HAND_SCHEDULING, THREAD_GROUP, ThreadGroup, is_scope
from tl_passes_std.common.tree import (
    Parallel,
    allocate,
    block_count,
    defined_in,
    footprint,
    header,
    is_parallel,
    map_bodies,
    map_statements,
    walk,
)

_LARGEST = 256
"""Nodes in a name that is looked through."""

Path = tuple[Stmt, ...]


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if not any(_is_update(call) for call in find(launch.body, Call)):
        return func
    reducer = _Reducer(launch, ctx)
    body = _skip_needless(reducer.visit(launch.body, ThreadGroup(launch.thread, launch.threads)), launch, ctx)
    for stmt, reason in reducer.refusals.items():
        ctx.note(stmt.span, "atomic", f"not combined: {reason}")
    return launch.into(func, body=body)


def _is_update(node: object) -> bool:
    call = ops.ATOMIC.match(node)
    return call is not None and call.attrs["op"] in FOLDS and "combined" not in call.attrs


def _is_unobserved(call: Call) -> bool:
    return call.attrs["order"] == "relaxed" and dtype_of(call) == "void"


def _replaced(body: Stmt, old: Stmt, new: Stmt) -> Stmt:
    return map_statements(
        body, lambda stmt: new if stmt.same_as(old) else None if old in set(find(stmt, tirx.Evaluate)) else stmt
    )


class _Reducer:
    def __init__(self, launch: Launch, ctx: Context) -> None:
        self.launch, self.ctx, self.uniformity = launch, ctx, Uniformity(launch)
        self.refusals: dict[Stmt, str] = {}

    def visit(self, body: Stmt, group: ThreadGroup) -> Stmt:
        """Tries each statement that all threads enter together, the outermost first."""

        def change(stmt: Stmt) -> Stmt:
            before, after = [], []
            updates = [inner for inner, _ in walk(stmt) if _is_update(inner)]
            if not updates:
                return stmt
            if not any(is_scope(inner, THREAD_GROUP) for inner, _ in walk(stmt)):
                for update in updates:
                    path = next(around for inner, around in walk(stmt) if inner.same_as(update))
                    found = (
                        self._obstacle(stmt, update)
                        or self._combine(stmt, update, path, group)
                        or self._gather(update, path, group)
                    )
                    if isinstance(found, str):
                        self.refusals[update] = found
                        continue
                    self.refusals.pop(update, None)
                    before.append(found[0])
                    stmt = _replaced(stmt, update, found[1])
                    after.append(found[2])
            if not self.uniformity.diverges(stmt):
                stmt = map_bodies(stmt, lambda inner: self.visit(inner, group.within(stmt)))
            return sequence([*before, stmt, *after])

        return map_statements(body, change)

    def _pays(self, name: str, update: Stmt, updates_each: float, uses: dict[str, int] | None = None) -> bool:
        doubt = "too few updates share an address" if updates_each < self.ctx.target.costs.updates_to_combine else None
        return whether(self.ctx, name, update.span, "each update would be an atomic of its own", doubt, uses=uses)

    def _obstacle(self, stmt: Stmt, update: Stmt) -> str | None:
        if not _is_unobserved(update.value):
            return "it is not relaxed"
        effects, destination = effects_of(stmt), update.value.args[0].source
        atomics = [call for call in find(stmt, Call) if ops.ATOMIC.matches(call)]
        if (
            effects.synchronises
            or effects.ops & {ops.SYNC_GRID, ops.EXTERN, *HAND_SCHEDULING}
            or any(call.attrs["order"] != "relaxed" for call in atomics)
        ):
            return "the code around it orders memory"
        if self.ctx.variant.overlapping:
            return "tensors overlap"
        own = [call for call in atomics if call.args[0].source.same_as(destination)]
        alike = all(_is_unobserved(call) and call.attrs["op"] == update.value.attrs["op"] for call in own)
        if not alike or len(own) != sum(access.buffer.same_as(destination) for access in effects.accesses):
            return f"the code around it also uses {destination.name}"
        return "its destination lives only as long as the loop" if destination in set(defined_in(stmt)) else None

    def _combine(self, stmt: Stmt, update: Stmt, path: Path, group: ThreadGroup) -> tuple[Stmt, Stmt, Stmt] | None:
        call, span = update.value, update.span
        names: dict[Var, Expr] = {}
        for name in find(stmt, tirx.Bind):
            if effects_of(name.value).only_computes and (value := written_out(name.value, names, _LARGEST)) is not None:
                names[name.var] = value
        indices = [substitute(index, names) for index in starts_of(call.args[0])]
        steps = [outer for outer in path if is_parallel(outer)]
        kept = [axis for axis in steps if mentions(indices, {axis.loop_var})]
        moving = (set(defined_in(stmt)) | self.uniformity.varying | effects_of(stmt).writes) - {
            a.loop_var for a in kept
        }
        shape = [axis.extent.value for axis in kept]
        is_large = math.prod(shape) > self.ctx.target.costs.partial_elements
        if variables(indices) & moving or is_large or not effects_of(indices).only_computes:
            return None
        destination, op = call.args[0].source, call.attrs["op"]
        if not self._pays(f"combine {destination.name}", update, _count(path, group) / max(math.prod(shape), 1)):
            return None
        partial = Partial(destination.name, shape, dtype_of(destination), op, span)
        certain = all(isinstance(outer, tirx.For) and static(outer.extent) and not exits(outer) for outer in path)

        def flush(at: list[Var], value: Expr) -> Stmt:
            place = [substitute(index, {axis.loop_var: new for axis, new in zip(kept, at)}) for index in indices]
            once = _flush(call, destination, place, value)
            return once if certain else when(is_changed(value, op), once, span)

        self.ctx.note(
            span, "atomic", f"combined in registers and across the block, to {math.prod(shape)} for each block"
        )
        return (
            partial.declare(),
            partial.update([axis.loop_var for axis in kept], call.args[1], span),
            partial.finish(flush, span),
        )

    def _gather(self, update: Stmt, path: Path, group: ThreadGroup) -> tuple[Stmt, Stmt, Stmt] | str:
        call, span = update.value, update.span
        destination, indices, op = call.args[0].source, starts_of(call.args[0]), call.attrs["op"]
        shape = [static(size) for size in destination.ty.shape]
        named = {name.var for name in find(self.launch.body, tirx.Bind)} & self.uniformity.varying
        if scope_of(destination) != Scope.GLOBAL or (is_arithmetic(indices) and not mentions(indices, named)):
            return "few of its updates provably share an address"
        if None in shape:
            return f"the size of {destination.name} is not a constant"
        dtype = working_dtype(dtype_of(destination))
        # One more cell takes the updates that fall outside the destination, which spares every update a branch.
        size = math.prod(shape)  # type: ignore[arg-type]
        cells = buffer(f"{destination.name}_gathered", [size + 1], dtype, Scope.SHARED)
        if footprint(cells) > min(self.ctx.target.costs.gathered_bytes, spare_bytes(self.launch.body, self.ctx)):
            return f"{destination.name} is too large to gather in shared memory"
        uses = {SHARED_MEMORY: footprint(cells)}
        if not self._pays(f"gather {destination.name}", update, _count(path, group) / max(size, 1), uses):
            return f"a block makes too few updates for the size of {destination.name}"
        flat = SharedLayout.row_major(shape).linear_offset  # type: ignore[arg-type]
        names = [Var("index", index.ty) for index in indices]
        inside = all_of(test for index, end in zip(names, shape) for test in (index >= 0, index < end))
        cell = tirx.Select(inside, expr(flat([cast(index, "int32") for index in names])), expr(size))
        near = ops.ATOMIC.stmt(
            region(cells, [cell]), cast(call.args[1], dtype), span=span, combined=True, **attrs_of(call)
        )

        def flush(at: list[Var]) -> Stmt:
            value = load(cells, [flat(at)])
            return when(is_changed(value, op), _flush(call, destination, at, value), span)

        self.ctx.note(span, "atomic", "gathered in shared memory, and flushed once for each block")
        start = sequence([allocate(cells, span), as_parallel(ops.FILL(whole(cells), identity(op, dtype), span=span))])
        named_indices = [tirx.Bind(name, index, span) for name, index in zip(names, indices)]
        return start, sequence([*named_indices, near]), Parallel.over(shape, flush, span)


def _flush(call: Call, destination: Var, indices: Sequence[Expr], value: Expr) -> Stmt:
    value = cast(value, dtype_of(destination))
    return ops.ATOMIC.stmt(region(destination, indices), value, span=call.span, combined=True, **attrs_of(call))


def _has_wide_atomic(op: str, dtype: str, ctx: Context) -> bool:
    return any((record.op, record.dtype) == (op, dtype) and record.lanes > 1 for record in ctx.target.records(Atomic))


def _count(path: Path, group: ThreadGroup) -> int:
    """About how often a block runs a statement. A loop of run-time size counts once."""
    loops = math.prod(static(outer.extent) or 1 for outer in path if isinstance(outer, tirx.For))
    picks_threads = any(
        isinstance(outer, tirx.IfThenElse) and mentions(header(outer), {group.thread}) for outer in path
    )
    return loops if picks_threads or any(map(is_parallel, path)) else loops * group.size


def _skip_needless(body: Stmt, launch: Launch, ctx: Context) -> Stmt:
    """A stored maximum only grows, so even a stale look at it can show that an update is needless.

    One wide atomic costs less than the look, so this is for dtypes that have none. Where a single atomic is one
    instruction, it also takes many updates to each element before enough of them are needless.
    """
    blocks, group = static(block_count(launch.grid)) or 1, ThreadGroup(launch.thread, launch.threads)
    updates = {stmt: blocks * _count(around, group) for stmt, around in walk(body) if ops.ATOMIC.matches(stmt)}
    native = {(record.op, record.dtype) for record in ctx.target.records(Atomic)}
    atomics = [call for call in find(body, Call) if ops.ATOMIC.matches(call)]
    accesses = effects_of(body).accesses

    def change(stmt: Stmt) -> Stmt | None:
        if not ops.ATOMIC.matches(stmt):
            return None
        (element, value), op, span = stmt.value.args, stmt.value.attrs["op"], stmt.span
        tensor = element.source
        if op not in ("max", "min") or scope_of(tensor) != Scope.GLOBAL or _has_wide_atomic(op, dtype_of(tensor), ctx):
            return None
        alike = sum(c.args[0].source.same_as(tensor) and c.attrs["op"] == op and _is_unobserved(c) for c in atomics)
        if ctx.variant.overlapping or alike != sum(access.buffer.same_as(tensor) for access in accesses):
            return None
        size = math.prod(static(extent) or math.inf for extent in tensor.ty.shape)
        is_rare = (op, dtype_of(tensor)) in native and updates[stmt] < ctx.target.costs.updates_to_skip * size
        doubt = f"{tensor.name} may get too few updates for each element" if is_rare else None
        if not whether(ctx, f"skip on {tensor.name}", span, "needless updates would wait for each other", doubt):
            ctx.note(span, "atomic", f"never skipped: {doubt or 'the schedule says so'}")
            return None
        offer, seen = Var("offer", value.ty), Var("seen", value.ty)
        needless = tirx.GE(seen, offer) if op == "max" else tirx.LE(seen, offer)
        ctx.note(span, "atomic", "skipped where it cannot change the stored value")
        update = ops.ATOMIC.stmt(element, offer, seen, span=span, seen=True, **attrs_of(stmt.value))
        look = tirx.Bind(seen, load(tensor, starts_of(element)), span)
        return sequence([tirx.Bind(offer, value, span), look, when(tirx.Not(needless), update, span)])

    return map_statements(body, lambda stmt: map_statements(stmt, change) if is_parallel(stmt) else None)
