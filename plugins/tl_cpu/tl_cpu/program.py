"""Turns a launch into instructions. Conditions and serial loops become jumps; a parallel loop has code of its own."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tvm import tirx
from tvm.ir import Span, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.errors import CompileError
from tl_core.ir import matrix_moves, nodes, ops
from tl_core.ir.addresses import is_address_space
from tl_core.ir.dtypes import PACKED, dtype_of
from tl_core.ir.effects import effects_of, shared_by_steps
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope
from tl_core.ir.op import Level, op_of
from tl_cpu import barriers, numbers, thread_ops, tile_ops
from tl_cpu.address_space import AddressSpace
from tl_cpu.conflicts import Watched
from tl_cpu.expressions import Expressions
from tl_cpu.machine import STOPPED, Instruction, Lanes, Pause, run_block
from tl_cpu.memory import Memory, Nibbles
from tl_cpu.numbers import Array

_RULES = tile_ops.RULES | thread_ops.RULES
_SPINS = 64
"""Steps of a `while` loop with an atomic in it, after which the other blocks get a turn."""


@dataclass
class Label:
    """A position that is known once the code before it is written."""

    at: int = 0


@dataclass
class Listing:
    code: list[Instruction] = field(default_factory=list)
    loops: list[tuple[Label, Label]] = field(default_factory=list)
    """Where `continue` and `break` lead, for each open loop."""


class Program:
    def __init__(self, func: PrimFunc) -> None:
        self.launch = launch = Launch.of(func)
        self.expression = Expressions()
        self.grid_barrier: Span | None = None
        used = effects_of(launch.body).ops
        self._block_barriers = ops.SYNC_THREADS in used and bool(launch.settings.get("block_barriers"))
        self._by_hand = self._block_barriers or not used.isdisjoint(barriers.OPS)
        self._per_thread = {launch.thread}
        self._arrivals: dict[Var, list[int]] = {}
        self._team = (Label(), Label())
        """The code of the innermost branch that depends on the thread."""
        self._listing = Listing()
        self._indices = [self.expression.slot(var) for var in [launch.thread, *launch.blocks]]
        self._body(launch.body)
        self._mark(self._team[1])
        self.code = self._listing.code

    def arguments(self, given: Mapping[Var, Any]) -> list[Any]:
        """The values that all blocks start with."""
        values: list[Any] = [None] * len(self.expression.slots)
        for var, slot in self.expression.slots.items():
            if var in given and nodes.is_buffer(var):
                array, dtype = np.atleast_1d(given[var]), dtype_of(var)
                values[slot] = Memory(var.name, Nibbles(array, dtype) if dtype in PACKED else array, guarded=True)
            elif var in given:
                values[slot] = np.asarray(given[var]).astype(dtype_of(var))[()]
            elif is_address_space(var):
                values[slot] = AddressSpace(dtype_of(var))
        return values

    def block(self, arguments: list[Any], place: tuple[int, ...]) -> Lanes:
        thread, values = np.arange(self.launch.threads, dtype=np.int32), list(arguments)
        for slot, index in zip(self._indices, [thread, *map(np.int32, place)]):
            values[slot] = index
        return Lanes(thread.shape, values, thread, place[: len(self.launch.blocks)])

    def _add(self, run: Callable[[Lanes], int | None], span: Span | None, together: bool = False) -> None:
        first, end = self._team
        role = (lambda: range(first.at, end.at)) if together and self._by_hand else None
        self._listing.code.append(Instruction(run, span, role))

    def _mark(self, label: Label) -> None:
        label.at = len(self._listing.code)

    def _jump(self, label: Label, span: Span | None) -> None:
        self._add(lambda lanes: label.at, span)

    def _unless(self, condition: Callable[[Lanes], Array], label: Label, span: Span | None) -> None:
        following = len(self._listing.code) + 1
        self._add(lambda lanes: lanes.branch(condition(lanes), following, label.at), span)

    def _assign(self, slot: int, value: Callable[[Lanes], Array], span: Span | None) -> None:
        def for_all(lanes: Lanes) -> None:
            lanes.values[slot] = value(lanes)

        def for_running(lanes: Lanes) -> None:
            new, old = value(lanes), lanes.values[slot]
            lanes.values[slot] = new if lanes.mask is None or old is None else np.where(lanes.mask, new, old)

        # Threads that a barrier holds may be in an earlier step of a loop, with earlier values.
        self._add(for_running if self._by_hand else for_all, span)

    def _body(self, body: Stmt | None) -> None:
        for stmt in nodes.statements(body):
            try:
                getattr(self, f"_{type(stmt).__name__}", self._unknown)(stmt)
            except CompileError as error:
                raise error.locate(stmt.span) from None

    def _unknown(self, stmt: object) -> None:
        op = op_of(stmt)
        raise CompileError(f"the cpu target cannot run {op.name if op else type(stmt).__name__}")

    def _AllocBuffer(self, stmt: tirx.AllocBuffer) -> None:
        buffer, by_hand = stmt.buffer, self._by_hand
        slot, name, shape, dtype = self.expression.slot(buffer), buffer.name, nodes.shape_of(buffer), dtype_of(buffer)
        self._arrivals[buffer] = [int(count) for count in stmt.annotations.get("arrivals", ())]
        is_local = nodes.scope_of(buffer) == Scope.LOCAL
        self._per_thread.update([buffer] * is_local)

        def run(lanes: Lanes) -> None:
            if by_hand and lanes.values[slot] is not None:
                return
            count = math.prod(lanes.shape)
            array = numbers.undefined((count, *shape) if is_local else shape, dtype)
            lanes.values[slot] = Memory(name, array, owner=np.arange(count).reshape(lanes.shape) if is_local else None)

        self._add(run, stmt.span)

    def _Bind(self, stmt: tirx.Bind) -> None:
        rule = _RULES.get(op_of(stmt.value))  # type: ignore[arg-type]
        if rule or self._depends_on_thread(stmt.value):
            self._per_thread.add(stmt.var)
        value = rule(self.expression, stmt.value) if rule else self.expression(stmt.value)
        self._assign(self.expression.slot(stmt.var), value, stmt.span)

    def _depends_on_thread(self, node: object) -> bool:
        return self._by_hand and not self._per_thread.isdisjoint(nodes.variables(node))

    def _BufferStore(self, stmt: tirx.BufferStore) -> None:
        code = self.expression
        slot, indices, value = code.slot(stmt.buffer), code.indices(stmt.indices), code(stmt.value)
        self._add(lambda lanes: lanes.values[slot].store(lanes, indices(lanes), value(lanes)), stmt.span)

    def _Evaluate(self, stmt: tirx.Evaluate) -> None:
        op, call, at = op_of(stmt), stmt.value, len(self._listing.code)
        if op is ops.RETURN:
            self._add(lambda lanes: STOPPED, stmt.span)
        elif op is ops.MATRIX_MOVE:
            self._body(matrix_moves.written_out(call))
        elif op is ops.SYNC_THREADS and self._block_barriers:
            self._add(barriers.of_block(at), stmt.span)
        elif op in (ops.NAMED_SYNC, ops.NAMED_ARRIVE):
            self._add(barriers.numbered(self.expression, call, at), stmt.span)
        elif op in barriers.OPS:
            self._add(barriers.counted(self.expression, call, at, self._arrivals[call.args[0].source]), stmt.span)
        elif op in _RULES:
            self.grid_barrier = stmt.span if op is ops.SYNC_GRID else self.grid_barrier
            action = _RULES[op](self.expression, call)

            def run(lanes: Lanes) -> None:
                action(lanes)

            self._add(run, stmt.span, together=op.level is Level.TILE or op in (ops.SYNC_THREADS, ops.SYNC_GRID))
        else:
            self._unknown(stmt)

    def _IfThenElse(self, stmt: tirx.IfThenElse) -> None:
        otherwise, end, outer = Label(), Label(), self._team
        parts = self._depends_on_thread(stmt.condition)
        self._unless(self.expression(stmt.condition), otherwise, stmt.span)
        self._team = (Label(len(self._listing.code)), otherwise) if parts else outer
        self._body(stmt.then_case)
        if stmt.else_case is not None:
            self._jump(end, stmt.span)
        self._mark(otherwise)
        self._team = (otherwise, end) if parts else outer
        self._body(stmt.else_case)
        self._mark(end)
        self._team = outer

    def _loop(self, test: Callable[[Lanes], Array], stmt: Any, step: Callable[[], None]) -> None:
        start, again, end = Label(len(self._listing.code)), Label(), Label()
        self._unless(test, end, stmt.span)
        self._listing.loops.append((again, end))
        self._body(stmt.body)
        self._listing.loops.pop()
        self._mark(again)
        step()
        self._jump(start, stmt.span)
        self._mark(end)

    def _While(self, stmt: tirx.While) -> None:
        def give_way(lanes: Lanes) -> None:
            lanes.turns += 1
            lanes.pause = None if lanes.turns % _SPINS else Pause.SPIN

        polls = ops.ATOMIC in effects_of(stmt).ops
        self._loop(self.expression(stmt.condition), stmt, lambda: self._add(give_way, stmt.span) if polls else None)

    def _For(self, stmt: tirx.For) -> None:
        if stmt.kind == int(ForKind.PARALLEL):
            self._add(self._parallel(stmt), stmt.span, together=True)
            return
        index, bound = self.expression.slot(stmt.loop_var), self.expression.slot(object())
        zero, one = np.array([0, 1], dtype_of(stmt.loop_var))
        self._assign(bound, self.expression(stmt.extent), stmt.span)
        self._assign(index, lambda lanes: zero, stmt.span)
        self._loop(
            lambda lanes: lanes.values[index] < lanes.values[bound],
            stmt,
            lambda: self._assign(index, lambda lanes: lanes.values[index] + one, stmt.span),
        )

    def _Continue(self, stmt: Stmt) -> None:
        self._jump(self._listing.loops[-1][0], stmt.span)

    def _Break(self, stmt: Stmt) -> None:
        self._jump(self._listing.loops[-1][1], stmt.span)

    def _parallel(self, stmt: tirx.For) -> Callable[[Lanes], None]:
        """Step s runs in the s-th of the running threads, counting round. All steps go at once, unless they write
        their thread's own arrays: then each thread takes its steps in turn."""
        (loops, stmt), code = nodes.parallel_nest(stmt), self.expression
        axes = [(code.slot(loop.loop_var), dtype_of(loop.loop_var), code.integer(loop.extent)) for loop in loops]
        inner = {made.buffer for made in nodes.find(stmt, tirx.AllocBuffer)}
        inner.update(made.var for made in nodes.find(stmt, tirx.Bind))
        inner.update(made.loop_var for made in nodes.find(loops[0], tirx.For))
        outer = [code.slot(var) for var in nodes.variables(stmt) - inner]
        watched = [code.slot(tile) for tile in shared_by_steps(loops[0]) if tile not in inner]
        in_turns = any(nodes.scope_of(buffer) == Scope.LOCAL for buffer in effects_of(stmt).writes - inner)
        enclosing, self._listing, self._by_hand = (self._listing, self._by_hand), Listing(), False
        self._body(stmt)
        body, (self._listing, self._by_hand) = self._listing.code, enclosing

        def run_steps(
            lanes: Lanes, values: list[Any], steps: np.ndarray, indices: Any, thread: Callable[[], np.ndarray]
        ) -> None:
            for slot in outer:
                item = values[slot]
                if isinstance(item, Memory) and item.owner is not None:
                    values[slot] = Memory(item.name, item.array, owner=thread())
                elif isinstance(item, np.ndarray) and item.ndim:
                    held = lanes.of_active(item)
                    values[slot] = held[0] if held.tobytes() == held[:1].tobytes() * len(held) else item[thread()]
            for (slot, dtype, _), index in zip(axes, indices):
                values[slot] = index.astype(dtype)
            running = Lanes(steps.shape, values, None, lanes.place)
            running.steps = steps
            for _ in run_block(body, running):
                pass

        def run(lanes: Lanes) -> None:
            shape = tuple(max(extent(lanes), 0) for _, _, extent in axes)
            count, threads = math.prod(shape), lanes.thread if lanes.mask is None else lanes.of_active(lanes.thread)
            values = list(lanes.values)
            for slot in watched:
                values[slot] = Watched(values[slot])
            if count and not in_turns:
                steps = np.arange(count).reshape(shape)
                run_steps(lanes, values, steps, np.indices(shape, sparse=True), lambda: np.resize(threads, shape))
            for first in range(0, count if in_turns else 0, len(threads)):
                steps = np.arange(first, min(first + len(threads), count))
                run_steps(lanes, list(values), steps, np.unravel_index(steps, shape), threads[: len(steps)].copy)

        return run
