"""Moves what all threads must do together out of the branches and loops that only some of them take.

    if c:                  taken = c
        A                  if taken: A
        barrier     =>     barrier
        B                  if taken: B

A loop goes round for all threads, with its body under such a branch, until none has a step left.
"""

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.nodes import const, sequence, statements, substitute, when
from tl_passes_std.analysis.uniformity import is_exit
from tl_passes_std.tree import Cell, bodies, walk

Collective = Callable[[Stmt], bool]


def converge(stmt: Stmt, is_collective: Collective, both_taken: bool = False) -> Stmt:
    """A branch or loop, rewritten so that every thread reaches its collective statements.

    `both_taken` says that each arm of the branch is known to get some thread.
    """
    return sequence(_collective(stmt, const(True, "bool"), is_collective, both_taken))


def _guarded(body: list[Stmt], active: Expr, is_collective: Collective, taken: bool = False) -> list[Stmt]:
    """`body` for the threads in which `active` holds, as statements that all threads run."""
    out: list[Stmt] = []
    private: list[Stmt] = []
    names: dict = {}

    def flush() -> None:
        if private:
            out.append(when(active, sequence(private), private[0].span))
            private.clear()

    for original in body:
        stmt = substitute(original, names)
        if isinstance(stmt, tirx.AllocBuffer):
            out.append(stmt)
        elif isinstance(stmt, tirx.Bind):
            cell = Cell(stmt.var.name, dtype_of(stmt.var))
            out.append(cell.declare(const(0, dtype_of(stmt.var)), stmt.span))
            private += [stmt, cell.set(stmt.var, stmt.span)]
            names[stmt.var] = cell.value
        elif not any(is_collective(inner) for inner, _ in walk(stmt)):
            private.append(stmt)
        else:
            flush()
            if not is_collective(stmt):
                out += _collective(stmt, active, is_collective)
            elif taken or ops.SYNC_THREADS.matches(stmt):
                out.append(stmt)
            else:
                out.append(when(thread_ops.SYNC_ANY(active, dtype="bool"), stmt, stmt.span))
    flush()
    return out


def _collective(stmt: Stmt, active: Expr, is_collective: Collective, both_taken: bool = False) -> list[Stmt]:
    span = stmt.span
    if isinstance(stmt, tirx.IfThenElse):
        taken = Cell("taken", "bool")
        out = [taken.declare(tirx.And(active, stmt.condition), span)]
        for branch, guard in zip(bodies(stmt), (taken.value, tirx.And(active, tirx.Not(taken.value)))):
            out += _guarded(statements(branch), guard, is_collective, both_taken)
        return out
    going = Cell("going", "bool")
    out, body = [going.declare(active, span)], stmt.body
    if isinstance(stmt, tirx.For):
        dtype = dtype_of(stmt.loop_var)
        step, end = Cell(stmt.loop_var.name, dtype), Cell("end", dtype)
        out += [step.declare(0, span), end.declare(0, span), when(active, end.set(stmt.extent, span), span)]
        condition = step.value < end.value
        body = sequence([substitute(body, {stmt.loop_var: step.value}), step.set(step.value + 1, span)])
    else:
        condition = stmt.condition
    steps = [going.set(tirx.Not(part.condition), span) if is_exit(part) else part for part in statements(body)]
    another = [
        going.set(tirx.And(going.value, condition), span),
        when(tirx.Not(thread_ops.SYNC_ANY(going.value, dtype="bool")), tirx.Break(span), span),
    ]
    turn = sequence([*another, *_guarded(steps, going.value, is_collective)])
    return [*out, tirx.While(const(True, "bool"), turn, span)]
