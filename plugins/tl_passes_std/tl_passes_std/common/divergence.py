"""Moves what all threads must do together out of the branches and loops that only some of them take.

    if c:                  taken = c
        A                  if taken: A
        barrier     =>     barrier
        B                  if taken: B

A loop goes round for all threads, with its body under such a branch, until none has a step left.

A tile op needs more than a barrier does. It must not run unless some thread gets there, and the other threads must
learn the values that it uses. So they follow the loops, branches and names on which the running threads agree.
"""

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.tirx import Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.nodes import (
    Scope,
    buffer,
    const,
    load,
    rewrite,
    scope_of,
    sequence,
    shape_of,
    statements,
    store,
    substitute,
    when,
)
from tl_core.ir.op import attrs_of
from tl_passes_std.analysis.uniformity import Uniformity, is_exit
from tl_passes_std.common.tree import Cell, allocate, bodies, defined_in, map_bodies, walk

Collective = Callable[[Stmt], bool]


def converge(
    stmt: Stmt, is_collective: Collective, agreement: Uniformity | None = None, both_taken: bool = False
) -> Stmt:
    """A branch or loop, rewritten so that every thread reaches its collective statements.

    `agreement`, an analysis in lockstep, is needed unless those are all barriers. `both_taken` says that each arm of
    the branch is known to get some thread.
    """
    return sequence(_Converger(is_collective, agreement).parting(stmt, const(True, "bool"), both_taken))


def _abstaining(stmt: Stmt, active: Expr) -> Stmt:
    """In a vote, the threads that are not running change nothing."""
    if not isinstance(stmt, tirx.Bind) or (vote := ops.VOTE.match(stmt.value)) is None:
        return stmt
    (condition,), attrs = vote.args, attrs_of(vote)
    counted = tirx.Or(tirx.Not(active), condition) if attrs["mode"] == "all" else tirx.And(active, condition)
    return tirx.Bind(stmt.var, ops.VOTE(counted, dtype=dtype_of(vote), span=vote.span, **attrs), stmt.span)


class _Converger:
    def __init__(self, is_collective: Collective, agreement: Uniformity | None) -> None:
        self.is_collective, self.agreement = is_collective, agreement

    def parting(self, stmt: Stmt, active: Expr, both_taken: bool = False) -> list[Stmt]:
        """A branch or loop at which the `active` threads may part."""
        span = stmt.span
        if isinstance(stmt, tirx.IfThenElse):
            taken = self._cell("taken", "bool")
            out = [taken.declare(tirx.And(active, stmt.condition), span)]
            for arm, guard in zip(bodies(stmt), (taken.value, tirx.And(active, tirx.Not(taken.value)))):
                out.append(self._arm(arm, guard, both_taken))
            return out
        going = self._cell("going", "bool")
        out, body, advance = [going.declare(active, span)], stmt.body, None
        if isinstance(stmt, tirx.For):
            dtype = dtype_of(stmt.loop_var)
            step, end = Cell(stmt.loop_var.name, dtype), self._cell("end", dtype)
            out += [step.declare(0, span), end.declare(0, span), when(active, end.set(stmt.extent, span), span)]
            condition, advance = step.value < end.value, step.set(step.value + 1, span)
            body = substitute(body, {stmt.loop_var: step.value})
        else:
            condition = stmt.condition
        steps = [going.set(tirx.Not(part.condition), span) if is_exit(part) else part for part in statements(body)]
        another = [
            going.set(tirx.And(going.value, condition), span),
            when(tirx.Not(thread_ops.SYNC_ANY(going.value, dtype="bool")), tirx.Break(span), span),
        ]
        turn = sequence([*another, self._guarded(sequence(steps), going.value, True), advance])
        return [*out, tirx.While(const(True, "bool"), turn, span)]

    def _cell(self, name: str, dtype: str) -> Cell:
        cell = Cell(name, dtype)
        if self.agreement:
            self.agreement.varying.add(cell.buffer)
        return cell

    def _arm(self, arm: Stmt, active: Expr, taken: bool) -> Stmt:
        found = [inner for inner, _ in walk(arm) if self.is_collective(inner)]
        if not found:
            return when(active, arm, arm.span)
        if taken or all(map(ops.SYNC_THREADS.matches, found)):
            return self._guarded(arm, active, taken)
        return when(thread_ops.SYNC_ANY(active, dtype="bool"), self._guarded(arm, active, True), found[0].span)

    def _guarded(self, body: Stmt, active: Expr, taken: bool) -> Stmt:
        """`body` for the threads in which `active` holds, as statements that all run. If `taken`, there is one."""
        out: list[Stmt] = []
        private: list[Stmt] = []
        names: dict[Var, Expr] = {}

        def flush() -> None:
            if private:
                out.append(when(active, sequence(private), private[0].span))
                private.clear()

        for original in statements(body):
            stmt = substitute(original, names)
            collective = any(self.is_collective(inner) for inner, _ in walk(stmt))
            if isinstance(stmt, tirx.AllocBuffer):
                out.append(stmt)
            elif self.is_collective(stmt):
                flush()
                out.append(self._with_shared_values(_abstaining(stmt, active), active))
            elif taken and self._is_followed(stmt, collective):
                flush()
                out.append(stmt if is_exit(stmt) else map_bodies(stmt, lambda b: self._guarded(b, active, True)))
            elif collective:
                flush()
                out += self.parting(stmt, active)
            elif isinstance(stmt, tirx.Bind):
                cell = self._cell(stmt.var.name, dtype_of(stmt.var))
                if self.agreement and stmt.var in self.agreement.by_data:
                    self.agreement.by_data.add(cell.buffer)
                out.append(cell.declare(const(0, dtype_of(stmt.var)), stmt.span))
                private += [stmt, cell.set(stmt.var, stmt.span)]
                names[stmt.var] = cell.value
            else:
                private.append(stmt)
        flush()
        return sequence(out)

    def _with_shared_values(self, stmt: Stmt, active: Expr) -> Stmt:
        """The running threads tell the others of the variables that those have not kept up with."""
        if self.agreement is None:
            return stmt
        effects, span, out, told = effects_of(stmt), stmt.span, [], {}
        stale = (effects.reads & self.agreement.varying) - effects.writes - self.agreement.by_data
        for cell in dict.fromkeys(access.buffer for access in effects.accesses if access.buffer in stale):
            if shape_of(cell) == (1,):
                notice = buffer(f"{cell.name}_told", [1], dtype_of(cell), Scope.SHARED)
                told[cell] = Var(cell.name, dtype_of(cell))
                tell = when(active, store(notice, [0], load(cell, [0]), span), span)
                out += [allocate(notice, span), tell, tirx.Bind(told[cell], load(notice, [0]), span)]
        return sequence([*out, rewrite(stmt, TensorLoad, lambda read: told.get(read.source, read))]) if told else stmt

    def _is_followed(self, stmt: Stmt, holds_collective: bool) -> bool:
        """Whether the threads that are not running go through `stmt` too."""
        if self.agreement is None or self.agreement.diverges(stmt):
            return False
        if isinstance(stmt, tirx.Bind):
            return stmt.var not in self.agreement.varying
        changed = effects_of(stmt).writes - self.agreement.varying - set(defined_in(stmt))
        return holds_collective or is_exit(stmt) or any(scope_of(tile) == Scope.LOCAL for tile in changed)
