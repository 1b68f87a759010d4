"""Gives the work of several small blocks to one, whose threads can then take it in vectors.

An SM starts blocks more slowly than blocks of an element for each thread could use its memory.

    with T.Kernel(n) as b:                with T.Kernel(n / 4) as b:
        for i in T.Parallel(128):    =>       for member, i in T.Parallel(4, 128):
            Y[b, i] = X[b, i]                     Y[4 * b + member, i] = X[4 * b + member, i]

Every tile gets the same leading axis. The block must have no serial loop, wait for nobody, and either not ask which
thread it is in or keep its threads' accesses apart.
"""

import math
from itertools import takewhile

import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.effects import Access, effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    cast,
    find,
    scope_of,
    sequence,
    shape_of,
    statements,
    static,
    substitute,
    when,
    whole,
)
from tl_core.ir.op import Level, with_args
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import is_arithmetic
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.common.choices import whether
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.marks import COMBINE
from tl_passes_std.common.stages import in_stages, with_stages
from tl_passes_std.common.tree import Parallel, allocate, allocations, block_count, defined_in, fresh, is_parallel, walk


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    tensors = [buffer for buffer in effects_of(launch.body).buffers if scope_of(buffer) == Scope.GLOBAL]
    parts = _as_loops(launch, ctx) if tensors and _is_brief(launch.body) else None
    if parts is None:
        return func
    threads, narrowest = (
        ctx.target.costs.merged_warps * ctx.target.lanes,
        min(bits(dtype_of(tensor)) for tensor in tensors),
    )
    steps = max(math.prod(Parallel.of(stmt).extents) for stmt in parts if is_parallel(stmt))
    largest = max([steps, *(math.prod(shape_of(stmt.buffer)) for stmt in parts if isinstance(stmt, tirx.AllocBuffer))])
    count = threads * min(ctx.target.vector_bytes * 8 // narrowest, ctx.target.costs.merged_lanes) // largest
    axis = next((n for n, size in enumerate(launch.grid) if (static(size) or count) >= count), None)
    blocks = static(block_count(launch.grid))
    if count < 2 or axis is None:
        return func
    is_sparse = blocks is not None and blocks < count * ctx.target.costs.blocks_to_fill * ctx.target.sms
    doubt = "too few blocks would be left to fill the GPU" if is_sparse else None
    if not whether(ctx, "merged", launch.span, "a thread would have less than a vector to do", doubt):
        return func
    size = launch.grid[axis]
    grid = (*launch.grid[:axis], (size - 1) // count + 1, *launch.grid[axis + 1 :])
    ctx.note(launch.span, "launch", f"each block does the work of {count}")
    return launch.into(func, grid=grid, threads=threads, body=_merged(parts, launch.blocks[axis], size, count))


def _merged(parts: list[Stmt], block: Var, size: Expr, count: int) -> Stmt:
    tiles = {stmt.buffer: with_stages(stmt.buffer, count) for stmt in parts if isinstance(stmt, tirx.AllocBuffer)}

    def change(stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.AllocBuffer):
            return allocate(tiles[stmt.buffer], stmt.span, **stmt.annotations)
        if (combine := COMBINE.match(stmt)) is not None:
            return tirx.Evaluate(with_args(combine, [whole(tiles[combine.args[0].source])]), stmt.span)
        if not is_parallel(stmt):
            return stmt
        nest, member = Parallel.of(stmt), Var("member", "int32")
        number = block * count + cast(member, dtype_of(block))
        body = in_stages(substitute(nest.body, {block: number}), {old: (new, member) for old, new in tiles.items()})
        if (static(size) or 1) % count:
            body = when(number < cast(size, dtype_of(block)), body, stmt.span)
        return nest.stmt(vars=(member, *nest.vars), extents=(count, *nest.extents), body=body)

    return sequence(map(change, parts))


def _is_brief(body: Stmt) -> bool:
    """Whether it has no loop of its own, and waits for nobody."""
    if any(op.level is not Level.PURE for op in effects_of(body).ops - {ops.ASSUME, ops.ATOMIC, COMBINE}):
        return False
    loops = [loop for loop in find(body, (tirx.For, tirx.While)) if not is_parallel(loop)]
    atomics = [call for call in find(body, Call) if ops.ATOMIC.matches(call)]
    return not loops and all(call.attrs["order"] == "relaxed" for call in atomics)


def _as_loops(launch: Launch, ctx: Context) -> list[Stmt] | None:
    """The block's work as tiles and parallel loops, which do not ask what thread they are in."""
    parts, own = statements(launch.body), {launch.thread, *launch.blocks}
    promises = list(takewhile(lambda stmt: ops.ASSUME.matches(stmt) and not mentions(stmt, own), parts))
    body = sequence(parts[len(promises) :])
    if any(is_parallel(stmt) for stmt, _ in walk(body)):
        loops = None if mentions(body, {launch.thread}) else _with_names_inside(body, ctx)
        return None if loops is None else promises + loops
    on_chip = any(scope_of(tile) != Scope.LOCAL for tile in allocations(body))
    if on_chip or not _threads_keep_apart(body, launch.thread, ctx):
        return None
    return [
        *promises,
        Parallel.over([launch.threads], lambda at: substitute(body, {launch.thread: at[0]}), launch.span),
    ]


def _with_names_inside(body: Stmt, ctx: Context) -> list[Stmt] | None:
    """Each loop works out for itself the named values that it uses. None if that could change them."""
    out, names, written = [], [], effects_of(body).writes
    for stmt in statements(body):
        if isinstance(stmt, tirx.Bind):
            effects = effects_of(stmt.value)
            if not effects.only_computes or effects.reads & written or (effects.reads and ctx.variant.overlapping):
                return None
            names.append(stmt)
        elif is_parallel(stmt):
            nest = Parallel.of(stmt)
            step = statements(nest.body)
            for name in reversed(names):
                step = [name, *step] if mentions(step, {name.var}) else step
            out.append(nest.stmt(body=fresh(sequence(step))))
        elif COMBINE.matches(stmt) or _is_plain_tile(stmt):
            out.append(stmt)
        else:
            return None
    return out


def _is_plain_tile(stmt: Stmt) -> bool:
    allocates = isinstance(stmt, tirx.AllocBuffer)
    return allocates and scope_of(stmt.buffer) != Scope.LOCAL and set(stmt.annotations) <= {"partial"}


def _threads_keep_apart(body: Stmt, thread: Var, ctx: Context) -> bool:
    """Whether no thread's access has to come before or after another thread's."""
    accesses = [access for access in effects_of(body).accesses if scope_of(access.buffer) == Scope.GLOBAL]
    names = set(defined_in(body))
    for tensor in {access.buffer for access in accesses if access.mode != "r"}:
        first, *others = (access for access in accesses if access.buffer.same_as(tensor))
        if others and not (_is_own(first, thread, names) and all(_is_alike(first, other) for other in others)):
            return False
    return not ctx.variant.overlapping


def _is_own(access: Access, thread: Var, names: set[Var]) -> bool:
    plain = [index for index in indices_of(access.node) if is_arithmetic(index) and not mentions(index, names)]
    return any(Linear.of(index).slope(thread) for index in plain)


def _is_alike(a: Access, b: Access) -> bool:
    return bool(tvm_ffi.structural_equal(indices_of(a.node), indices_of(b.node)))
