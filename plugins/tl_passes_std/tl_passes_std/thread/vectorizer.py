"""Rewrites one step of a loop as operations on vectors, with a lane for each of several steps.

An access is as wide as its contiguity and alignment allow, and is split or gathered otherwise. A statement
that cannot take a vector runs lane by lane, between the others. A guard that may flip within the vector
is tested once for all lanes, and only a vector that fails goes lane by lane. So is the alignment of an address.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile

import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, Span, TensorLoad, Var
from tvm.tirx import Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.addresses import is_address_space
from tl_core.ir.dtypes import bits, dtype_of, is_integer, split_lanes, with_lanes
from tl_core.ir.effects import effects_of
from tl_core.ir.nodes import (
    Index,
    Scope,
    expr,
    find,
    load,
    mutate,
    region,
    rewrite,
    scope_of,
    sequence,
    statements,
    static,
    store,
    substitute,
)
from tl_core.ir.op import with_args
from tl_passes_std.analysis.coalescing import likely_divisor
from tl_passes_std.analysis.conditions import COMPARISONS, same_for_all, shortfall, throughout
from tl_passes_std.analysis.facts import Facts, at
from tl_passes_std.analysis.linear import DIVISIONS, Linear, mentions
from tl_passes_std.analysis.tables import power_of_two_in
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import bodies, counted, fresh, map_bodies, stored_bits
from tl_passes_std.thread.runs import Covering, adjacent, covering_loads, widest_access

_STRICT = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, tirx.Cast)
"""Nodes that always work out their operands."""
_ON_LANES = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, tirx.LShift, tirx.RShift, *DIVISIONS)
"""Unlike the bitwise ones, these cannot work on a word of packed lanes."""
_LONGEST_STEP = 4
"""Between the lanes of a load that is worth taking in whole runs."""


class Vectorizer:
    def __init__(
        self, lane: Var, lanes: int, facts: Facts, vector_bytes: int, carried: set[Var], granules: dict[Var, int]
    ) -> None:
        self.lane, self.lanes, self.facts, self.vector_bytes, self.carried = lane, lanes, facts, vector_bytes, carried
        self.granules = granules
        self.vectors: dict[Var, Var] = {}
        """For each named value that differs between lanes, the vector that holds it."""
        self.widths: dict[str, int] = {}
        self.entered: set[Var] = set()
        """The indices of the inner loops that all lanes may go through together."""
        self.trusted: set[Var] = set()
        """Where the code under way has tested that their addresses are aligned."""

    def run(self, body: Stmt) -> Stmt:
        def settle(test: Expr) -> Expr:
            if (form := shortfall(test)) is not None and form.slope(self.lane) is None:
                test = type(test)(self.facts.simplify(test.a), self.facts.simplify(test.b))  # the lane may divide away
            steady = mentions(test, {self.lane}) and same_for_all(test, self.lane, self.lanes, self.facts)
            return at(test, {self.lane: 0}) if steady else test

        return self._block(rewrite(body, COMPARISONS, settle))

    def _varies(self, node: object) -> bool:
        return mentions(node, {self.lane, *self.vectors})

    def _in_lane(self, node: object, lane: Index) -> Expr:
        picks = {name: thread_ops.LANE(vector, lane, dtype=dtype_of(name)) for name, vector in self.vectors.items()}
        return at(substitute(node, picks), {self.lane: lane})

    def _lane_by_lane(self, stmt: Stmt) -> Stmt:
        return counted("lane", self.lanes, lambda lane: self._in_lane(fresh(stmt), lane), span=stmt.span)

    def _block(self, body: Stmt) -> Stmt:
        return sequence([self._statement(stmt) for stmt in statements(body)])

    def _statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.IfThenElse):
            if not self._varies(stmt.condition):
                return map_bodies(stmt, self._block)
            everywhere = self._everywhere(stmt.condition)
            if everywhere is None or static(everywhere) == 0:
                return self._lane_by_lane(stmt)
            edge = self._lane_by_lane(stmt)
            return tirx.IfThenElse(everywhere, self._block(stmt.then_case), edge, stmt.span)
        if ops.ASSUME.matches(stmt):
            return sequence([])
        if isinstance(stmt, tirx.For) and stmt.loop_var in self.entered and not self._varies(stmt.extent):
            return map_bodies(stmt, self._block)
        if bodies(stmt):
            return self._lane_by_lane(stmt)
        if isinstance(stmt, tirx.BufferStore) and stmt.buffer in self.carried:
            return self._fold(stmt)
        if isinstance(stmt, tirx.BufferStore):
            names, value = self._with_narrow_operands_named(stmt.value, stmt.span)
            return sequence([*names, self._store(store(stmt.buffer, list(stmt.indices), value, stmt.span))])
        if ops.ATOMIC.matches(stmt.value):
            return self._atomic(stmt)
        if not (isinstance(stmt, tirx.Bind) and self._varies(stmt.value)):
            return stmt
        names, value = self._with_narrow_operands_named(stmt.value, stmt.span)
        value = self._value(value)
        self.vectors[stmt.var] = Var(stmt.var.name, value.ty)
        return sequence([*names, tirx.Bind(self.vectors[stmt.var], value, stmt.span)])

    def _with_narrow_operands_named(self, value: Expr, span: Span | None) -> tuple[list[Stmt], Expr]:
        """Narrow integers are worked on lane by lane, or each op would unpack and pack them. Their loads stay wide."""
        names: list[Stmt] = []
        if not any(map(_unpacks, find(value, _ON_LANES))):
            return names, value

        def visit(part: Expr, mutator: tvm_ffi.StructuralMutator) -> Expr:
            is_lazy = isinstance(part, tirx.And | tirx.Or) or ops.IF_THEN_ELSE.matches(part)
            if not (is_lazy or isinstance(part, TensorLoad)):
                return mutator.default_mutate(part)
            if not (self._varies(part) and _reads_memory(part)):
                return part
            vector, name = self._value(part), Var("taken", part.ty)
            self.vectors[name] = Var("taken", vector.ty)
            names.append(tirx.Bind(self.vectors[name], vector, span))
            return name

        return names, mutate(value, (TensorLoad, Call, tirx.And, tirx.Or), visit)

    def _fold(self, stmt: tirx.BufferStore) -> Stmt:
        """A store that the next lane builds on. What it takes in from other memory can still come in vectors."""
        names: list[Stmt] = []

        def visit(part: Expr, mutator: tvm_ffi.StructuralMutator) -> Expr:
            sources = effects_of(part).reads
            if stmt.buffer in sources:
                return mutator.default_mutate(part) if isinstance(part, _STRICT) else part
            if all(scope_of(source) == Scope.LOCAL for source in sources) or not self._varies(part):
                return part
            names.append(self._statement(tirx.Bind(name := Var("taken", part.ty), part, stmt.span)))
            return name

        value = mutate(stmt.value, (*_STRICT, TensorLoad, Call, tirx.And, tirx.Or, *DIVISIONS), visit)
        return sequence([*names, self._lane_by_lane(store(stmt.buffer, list(stmt.indices), value, stmt.span))])

    def _everywhere(self, condition: Expr) -> Expr | None:
        return None if mentions(condition, self.vectors) else throughout(condition, {self.lane: self.lanes}, self.facts)

    def _pieces(self, buffer: Var, index: Expr) -> tuple[Expr, int]:
        """Where the first lane is, and how many lanes one access can take."""
        index = index if mentions(index, self.vectors) else self.facts.simplify(index)
        first, width, size = at(index, {self.lane: 0}), 1, stored_bits(buffer)
        if not mentions(index, self.vectors) and Linear.of(index).slope(self.lane) == 1:
            first = self.facts.simplify(first)
            room = self.lanes if scope_of(buffer) == Scope.LOCAL else widest_access(buffer, self.vector_bytes)
            divisor = likely_divisor(buffer, first, self.facts) if buffer in self.trusted else self.facts.divisor(first)
            width = power_of_two_in(divisor, min(room, self.lanes))
        if scope_of(buffer) != Scope.LOCAL:
            self.widths[buffer.name] = max(width * size // 8, 1)
        return first, width

    def _each_piece(
        self, buffer: Var, index: Expr, values: list[Expr], span: Span | None, make: Callable[..., Expr]
    ) -> list:
        """Statements that name `values`, followed by `make(index, width, *values)` for each access."""
        first, width = self._pieces(buffer, index)
        values = [self._vector(value) for value in values]
        if width == self.lanes:
            return [make(first, width, *values)]
        names = [Var("lanes", value.ty) for value in values]
        out = [tirx.Bind(name, value, span) for name, value in zip(names, values)]
        for start in range(0, self.lanes, width):
            place = first + start if width > 1 else self.facts.simplify(self._in_lane(index, start))
            out.append(make(place, width, *(_slice(name, start, width) for name in names)))
        return out

    def _store(self, stmt: tirx.BufferStore) -> Stmt:
        def make(index: Expr, width: int, value: Expr) -> Stmt:
            return store(stmt.buffer, [adjacent(index, width)], value, stmt.span)

        def stores(value: Expr) -> Stmt:
            return sequence(self._each_piece(stmt.buffer, stmt.indices[0], [value], stmt.span, make))

        if (aligned := self._alignment_test(stmt.buffer, stmt.indices[0])) is None:
            return stores(stmt.value)
        name = Var("stored", stmt.value.ty)
        named, narrow = self._statement(tirx.Bind(name, stmt.value, stmt.span)), stores(name)
        with self._trusting(stmt.buffer):
            return sequence([named, tirx.IfThenElse(aligned, stores(name), narrow, stmt.span)])

    def _alignment_test(self, buffer: Var, index: Expr) -> Expr | None:
        """Whether the lanes start on the boundary that they are only likely to. None if there is no such doubt."""
        if not is_address_space(buffer) or buffer in self.trusted:
            return None
        sure = self._pieces(buffer, index)[1]
        with self._trusting(buffer):
            first, likely = self._pieces(buffer, index)
        if likely <= sure:
            return None
        form = Linear.of(first)
        doubtful = Linear({key: f for key, f in form.terms.items() if f % likely}, form.constant % likely)
        return tirx.EQ(doubtful.build("int64") % likely, expr(0, "int64"))

    @contextmanager
    def _trusting(self, buffer: Var) -> Iterator[None]:
        self.trusted.add(buffer)
        yield
        self.trusted.remove(buffer)

    def _atomic(self, stmt: tirx.Bind | tirx.Evaluate) -> Stmt:
        call, span, answers = stmt.value, stmt.span, []
        element, *operands = call.args

        def make(index: Expr, width: int, *values: Expr) -> Stmt:
            args = [region(element.source, [index], [width]), *values]
            if isinstance(stmt, tirx.Evaluate):
                return tirx.Evaluate(with_args(call, args), span)
            answers.append(Var(stmt.var.name, with_lanes(dtype_of(call), width)))
            return tirx.Bind(answers[-1], with_args(call, args, dtype_of(answers[-1])), span)

        out = self._each_piece(element.source, indices_of(element)[0], operands, span, make)
        if isinstance(stmt, tirx.Bind):
            self.vectors[stmt.var] = Var(stmt.var.name, with_lanes(dtype_of(call), self.lanes))
            out.append(tirx.Bind(self.vectors[stmt.var], self._join(answers), span))
        return sequence(out)

    def _join(self, parts: list[Expr]) -> Expr:
        return parts[0] if len(parts) == 1 else tirx.Shuffle(parts, [expr(lane) for lane in range(self.lanes)])

    def _gather(self, value: Expr) -> Expr:
        return self._join([self._in_lane(value, lane) for lane in range(self.lanes)])

    def _vector(self, value: Expr) -> Expr:
        return self._value(value) if self._varies(value) else tirx.Broadcast(value, self.lanes)

    def _value(self, value: Expr) -> Expr:
        """The vector for a value that differs between lanes."""
        dtype = with_lanes(dtype_of(value), self.lanes)
        if isinstance(value, Var):
            return self.vectors.get(value) if value in self.vectors else adjacent(expr(0, dtype_of(value)), self.lanes)
        if isinstance(value, TensorLoad):
            return self._load(value)
        if _ends_narrow_arithmetic(value) and not _reads_memory(value):
            return self._gather(value)
        if isinstance(value, tirx.Cast):
            return tirx.Cast(dtype, self._value(value.value))
        if isinstance(value, tirx.Select):
            return tirx.Select(*map(self._vector, (value.condition, value.true_value, value.false_value)))
        if ops.IF_THEN_ELSE.matches(value):
            return self._choice(value, dtype)
        if isinstance(value, Call):
            return with_args(value, [self._vector(arg) for arg in value.args], dtype)
        if isinstance(value, tirx.Not | tirx.BitwiseNot):
            return type(value)(self._value(value.a))
        if isinstance(value, tirx.And | tirx.Or) and not _is_harmless(value.b):
            return self._gather(value)
        return type(value)(self._vector(value.a), self._vector(value.b))

    def _load(self, read: TensorLoad) -> Expr:
        tensor, (index,) = read.source, read.indices
        if (aligned := self._alignment_test(tensor, index)) is not None:
            narrow = self._gather(read)
            with self._trusting(tensor):
                return ops.IF_THEN_ELSE(aligned, self._load(read), narrow, dtype=dtype_of(narrow))
        first, width = self._pieces(tensor, index)
        if width < self.lanes and (picked := self._covering(tensor, index)) is not None:
            if len(picked.loads) < self.lanes // width:
                self.widths[tensor.name] = max(bits(dtype_of(part)) for part in picked.loads) // 8
                return picked.vector()
        if width == 1:
            return self._gather(read)
        return self._join([load(tensor, [adjacent(first + start, width)]) for start in range(0, self.lanes, width)])

    def _covering(self, tensor: Var, index: Expr) -> Covering | None:
        """For lanes that lie at fixed, short distances: spaced, shifted, or in pairs as for `X[j // 2]`."""
        if scope_of(tensor) == Scope.LOCAL or stored_bits(tensor) < 8 or mentions(index, self.vectors):
            return None
        index = self.facts.simplify(index)
        first = self.facts.simplify(at(index, {self.lane: 0}))
        if (slope := Linear.of(index).slope(self.lane)) is not None:
            steps = [slope * lane for lane in range(self.lanes)]
        else:
            gaps = [Linear.of(self.facts.simplify(at(index, {self.lane: lane})), first) for lane in range(self.lanes)]
            steps = [gap.constant for gap in takewhile(lambda gap: not gap.terms, gaps)]
        if len(steps) < self.lanes or not any(steps) or max(map(abs, steps)) > _LONGEST_STEP * (self.lanes - 1):
            return None
        limit = min(self.granules.get(tensor, self.vector_bytes), self.vector_bytes)
        picked = covering_loads(tensor, first, steps, limit, self.facts)
        return picked if tensor in self.granules or picked.elements == len(set(picked.picks)) else None

    def _choice(self, choice: Call, dtype: str) -> Expr:
        condition, chosen, other = choice.args
        if not self._varies(condition):
            return with_args(choice, [condition, self._vector(chosen), self._vector(other)], dtype)
        if _is_harmless(chosen) and _is_harmless(other):
            return tirx.Select(*map(self._vector, choice.args))
        everywhere = self._everywhere(condition)
        if everywhere is None or static(everywhere) == 0:
            return self._gather(choice)
        return with_args(choice, [everywhere, self._vector(chosen), self._gather(choice)], dtype)


def _is_narrow(value: Expr) -> bool:
    return is_integer(dtype_of(value)) and 8 <= bits(dtype_of(value)) < 32


def _unpacks(value: Expr) -> bool:
    return isinstance(value, _ON_LANES) and _is_narrow(value)


def _ends_narrow_arithmetic(value: Expr) -> bool:
    inner = value.value if isinstance(value, tirx.Cast) else value
    return _is_narrow(inner) and any(map(_unpacks, find(inner, _ON_LANES)))


def _reads_memory(value: Expr) -> bool:
    return any(scope_of(source) != Scope.LOCAL for source in effects_of(value).reads)


def _is_harmless(value: Expr) -> bool:
    """Whether it may be worked out in lanes that do not want it."""
    divides = any(is_integer(dtype_of(node)) and not static(node.b) for node in find(value, DIVISIONS))
    return not divides and not find(value, TensorLoad)


def _slice(vector: Var, start: int, width: int) -> Expr:
    if width == 1:
        return thread_ops.LANE(vector, start, dtype=split_lanes(dtype_of(vector))[0])
    return tirx.Shuffle([vector], [expr(lane) for lane in range(start, start + width)])
