"""Gives the work of several small blocks to one, whose threads can then take it in vectors.

A processor starts blocks more slowly than blocks of an element for each thread could use its memory.
"""

import math

import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.effects import Access, effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, cast, find, scope_of, sequence, statements, static, substitute, when
from tl_core.ir.op import Level
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import is_arithmetic
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import Parallel, defined_in, is_parallel, walk
from tl_passes_std.schedule.block_order import block_count

_WARPS = 4
_MOST_LANES = 8
_BLOCKS_EACH = 4
"""What must be left for each processor, where the grid's size is known."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    effects, parts = effects_of(launch.body), statements(launch.body)
    promises = [
        stmt for stmt in parts if ops.ASSUME.matches(stmt) and not mentions(stmt, {launch.thread, *launch.blocks})
    ]
    if not effects.writes or any(scope_of(buffer) not in (Scope.GLOBAL, Scope.LOCAL) for buffer in effects.buffers):
        return func
    if any(op.level is not Level.PURE for op in effects.ops - {ops.ASSUME, ops.ATOMIC}) or not _is_brief(launch.body):
        return func
    nest = _as_one_loop(launch, parts[len(promises) :], ctx) if parts[: len(promises)] == promises else None
    if nest is None:
        return func
    threads = _WARPS * ctx.target.lanes
    narrowest = min(bits(dtype_of(buffer)) for buffer in effects.buffers if scope_of(buffer) == Scope.GLOBAL)
    count = threads * min(ctx.target.vector_bytes * 8 // narrowest, _MOST_LANES) // math.prod(nest.extents)
    axis = next((n for n, size in enumerate(launch.grid) if (static(size) or count) >= count), None)
    blocks = static(block_count(launch.grid))
    if count < 2 or axis is None or (blocks is not None and blocks < count * _BLOCKS_EACH * ctx.target.processors):
        return func

    block, size, member = launch.blocks[axis], launch.grid[axis], Var("member", "int32")
    number = block * count + cast(member, dtype_of(block))
    body = substitute(nest.body, {block: number})
    if (static(size) or 1) % count:
        body = when(number < cast(size, dtype_of(block)), body, launch.span)
    merged = nest.stmt(vars=(member, *nest.vars), extents=(count, *nest.extents), body=body)
    grid = (*launch.grid[:axis], (size - 1) // count + 1, *launch.grid[axis + 1 :])
    ctx.note(launch.span, "launch", f"each block does the work of {count}")
    return launch.into(func, grid=grid, threads=threads, body=sequence([*promises, merged]))


def _is_brief(body: Stmt) -> bool:
    """Whether it has no loop of its own, and waits for nobody."""
    loops = [loop for loop in find(body, (tirx.For, tirx.While)) if not is_parallel(loop)]
    atomics = [call for call in find(body, Call) if ops.ATOMIC.matches(call)]
    return not loops and all(call.attrs["order"] == "relaxed" for call in atomics)


def _as_one_loop(launch: Launch, parts: list[Stmt], ctx: Context) -> Parallel | None:
    """The block's work as independent steps, which do not ask what thread they are in."""
    *names, last = parts
    if is_parallel(last):
        nest = Parallel.of(last)
        plain = all(isinstance(name, tirx.Bind) and is_arithmetic(name.value) for name in names)
        if not plain or mentions(parts, {launch.thread}):
            return None
        return Parallel(nest.vars, nest.extents, sequence([*names, nest.body]), nest.span, nest.annotations)
    body = sequence(parts)
    if any(is_parallel(stmt) for stmt, _ in walk(body)) or not _threads_keep_apart(body, launch.thread, ctx):
        return None
    step = Var("i", "int32")
    return Parallel((step,), (launch.threads,), substitute(body, {launch.thread: step}), launch.span)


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
