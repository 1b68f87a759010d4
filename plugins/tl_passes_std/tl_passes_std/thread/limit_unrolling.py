"""Settles which loops are unrolled.

A plain loop that indexes a thread's array is, since registers have no run-time index. No loop is if it would unroll to
so much code that the toolchain needs many seconds for it. Its arrays then go to memory, but a thread that has so much
to do has few registers to spare anyway.
"""

from tvm import tirx
from tvm.ir import Call
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.dtypes import dtype_of, split_lanes
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, loop, scope_of, sequence, statements, static
from tl_core.pipeline import Context
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import allocated_bytes, bodies, footprint, header, rebuilt

_BRANCH, _LOOP, _ACCESS, _CONVERSION = 6, 24, 2, 6
"""What the toolchain spends on each, in plain statements."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, limit = Launch.of(func), ctx.target.costs.unrolled_statements
    has_room = allocated_bytes(launch.body, Scope.LOCAL) <= 4 * ctx.target.registers_each(launch.threads)

    def visit(block: Stmt) -> tuple[Stmt, int]:
        parts = [one(stmt) for stmt in statements(block)]
        return sequence(stmt for stmt, _ in parts), sum(size for _, size in parts)

    def one(stmt: Stmt) -> tuple[Stmt, int]:
        if not bodies(stmt):
            return stmt, _size(stmt)
        inner, sizes = zip(*map(visit, bodies(stmt)))
        stmt, size = rebuilt(stmt, inner), sum(sizes)
        if isinstance(stmt, tirx.AttrStmt):
            return stmt, size
        is_serial = isinstance(stmt, tirx.For) and stmt.kind == ForKind.SERIAL and "rolled" not in stmt.annotations
        if is_serial and static(stmt.extent) and size * stmt.extent.value <= limit and _picks_registers(stmt, ctx):
            stmt = loop(stmt.loop_var, stmt.extent, stmt.body, ForKind.UNROLLED, stmt.span, **stmt.annotations)
        if not (isinstance(stmt, tirx.For) and stmt.kind == ForKind.UNROLLED):
            return stmt, size + _size(header(stmt)) + (_BRANCH if isinstance(stmt, tirx.IfThenElse) else _LOOP)
        copies = stmt.annotations.get("factor") or static(stmt.extent) or 1
        # Registers that a gemm works on in the background must stay registers.
        if size * copies <= limit or thread_ops.PIN in effects_of(stmt).ops:
            return stmt, size * copies
        # Twice as much is worth it for arrays that fit in registers, and would otherwise go to memory.
        if has_room and size * copies <= 2 * limit and _picks_registers(stmt, ctx):
            return stmt, size * copies
        ctx.note(stmt.span, "loop", "not unrolled, as each thread has too much to do")
        return loop(stmt.loop_var, stmt.extent, stmt.body, span=stmt.span, rolled=True), size + _LOOP

    return launch.into(func, body=visit(launch.body)[0])


def _picks_registers(stmt: tirx.For, ctx: Context) -> bool:
    return any(
        scope_of(array) == Scope.LOCAL
        and footprint(array) <= 4 * ctx.target.thread_registers
        and mentions(indices_of(node), {stmt.loop_var})
        for array, _, node in effects_of(stmt.body).accesses
    )


def _size(node: object) -> int:
    effects = effects_of(node)
    choices = sum(map(ops.IF_THEN_ELSE.matches, find(node, Call))) if ops.IF_THEN_ELSE in effects.ops else 0
    far = sum(scope_of(access.buffer) != Scope.LOCAL for access in effects.accesses)
    lanes = split_lanes(dtype_of(node.value))[1] if isinstance(node, tirx.BufferStore) else 1
    lone = sum("float8" in dtype_of(c) + dtype_of(c.value) for c in find(node, tirx.Cast)) if lanes == 1 else 0
    return -(-lanes // 2) + len(effects.ops) + _ACCESS * far + _BRANCH * min(choices, far) + _CONVERSION * lone
