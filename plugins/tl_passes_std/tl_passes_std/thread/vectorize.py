"""Turns into operations on vectors each vectorised loop, and each plain one that walks along a tensor's row.

An access is as wide as its contiguity and alignment allow, and is split or gathered otherwise. A statement
that cannot take a vector runs lane by lane, between the others. A guard that may flip within the vector
is tested once for all lanes, and only a vector that fails goes lane by lane. So is the alignment of an address.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, Span, TensorLoad, TensorRegion, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.addresses import is_address_space
from tl_core.ir.dtypes import bits, dtype_of, is_float, is_integer, split_lanes, with_lanes
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Index,
    Scope,
    expr,
    find,
    load,
    loop,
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
from tl_core.ir.op import Level, with_args
from tl_core.pipeline import Context
from tl_passes_std.analysis.coalescing import likely_divisor
from tl_passes_std.analysis.conditions import COMPARISONS, same_for_all, shortfall, throughout
from tl_passes_std.analysis.facts import Facts, at, is_arithmetic
from tl_passes_std.analysis.linear import DIVISIONS, Linear, mentions
from tl_passes_std.analysis.tables import power_of_two_in
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import bodies, counted, defined_in, fresh, map_bodies, stored_bits, walk
from tl_passes_std.thread.fission import Fission
from tl_passes_std.thread.flatten import granules_of
from tl_passes_std.thread.interchange import gains_from, keeps_lanes_apart, with_own_variables
from tl_passes_std.thread.runs import adjacent, covering_loads, widest_access

_WIDEST = 32
_STRICT = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, tirx.Cast)
"""Nodes that always work out their operands."""
_LONGEST_STEP = 4
"""Between the lanes of a load that is worth taking in whole runs."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, facts = Launch.of(func), Facts(func)
    granules = granules_of(func)

    def change(stmt: tirx.For) -> Stmt:
        extent, span, asked = static(stmt.extent), stmt.span, stmt.kind == ForKind.VECTORIZED
        if extent is None:
            return loop(stmt.loop_var, stmt.extent, stmt.body, span=span) if asked else stmt
        if asked and extent == 1 and not find(stmt.body, tirx.Break):  # so that the loop around it may take vectors
            return at(stmt.body, {stmt.loop_var: 0})
        lanes = power_of_two_in(extent, _WIDEST if asked else _natural_width(stmt, facts, ctx))
        if lanes == 1 or not _is_worthwhile(stmt):
            return loop(stmt.loop_var, extent, stmt.body, ForKind.UNROLLED, span) if asked else stmt
        arrays, enters = list[Stmt](), False
        if asked and lanes == extent and _entered(stmt):
            made, expanded = with_own_variables(stmt)
            if enters := _may_distribute(expanded, ctx) and bool(_entered(expanded, _carried(expanded))):
                arrays, stmt = made, expanded
        distributes = enters or _may_distribute(stmt, ctx)
        if extent <= _WIDEST and not enters and (not distributes or find(stmt.body, (tirx.For, tirx.While))):
            parts = Fission(stmt, ctx.variant.overlapping)
            if parts.after or (asked and parts.before):
                rest = loop(stmt.loop_var, extent, parts.rest.body, ForKind.UNROLLED, span)
                before, after = (rewrite(sequence(side), tirx.For, change) for side in (parts.before, parts.after))
                return sequence([before, rest, after])
        if not distributes:
            return loop(stmt.loop_var, extent, stmt.body, ForKind.UNROLLED, span) if asked else stmt

        widths: dict[str, int] = {}

        def part(number: Index) -> Stmt:
            lane = stmt.loop_var if lanes == extent else Var(stmt.loop_var.name, stmt.loop_var.ty)
            facts.count(lane, lanes)
            if isinstance(number, Var):
                facts.count(number, extent // lanes)
            vectorizer = _Vectorizer(lane, lanes, facts, ctx.target.vector_bytes, _carried(stmt), granules)
            vectorizer.entered = _entered(stmt, vectorizer.carried) if enters else set()
            body = vectorizer.run(
                stmt.body if lanes == extent else at(stmt.body, {stmt.loop_var: number * lanes + lane})
            )
            widths.update(vectorizer.widths)
            return body

        vectors = counted("part", extent // lanes, part, ForKind.UNROLLED if asked else stmt.kind, span=span)
        for name, size in widths.items():
            ctx.note(span, stmt.annotations.get("label", "loop"), f"{name} is accessed {size} bytes at a time")
        return sequence([*arrays, vectors]) if asked or widths else stmt

    return launch.into(func, body=rewrite(launch.body, tirx.For, change))


def _natural_width(stmt: tirx.For, facts: Facts, ctx: Context) -> int:
    """For an innermost loop: how many steps make the widest aligned run of a tensor or a shared tile."""
    if stmt.annotations or find(stmt.body, (tirx.For, tirx.While)):
        return 1
    widths = [1]
    for tensor, _, node in effects_of(stmt.body).accesses:
        if scope_of(tensor) != Scope.LOCAL and Linear.of(_index(node)).slope(stmt.loop_var) == 1:
            first = facts.divisor(at(_index(node), {stmt.loop_var: 0}))
            widths.append(power_of_two_in(first, widest_access(tensor, ctx.target.vector_bytes)))
    return max(widths)


def _is_worthwhile(stmt: tirx.For) -> bool:
    """Registers gain from vectors only when they hold narrow floats in pairs."""
    buffers = effects_of(stmt.body).buffers
    return any(scope_of(b) != Scope.LOCAL or (is_float(dtype_of(b)) and bits(dtype_of(b)) < 32) for b in buffers)


def _entered(stmt: tirx.For, carried: set[Var] | None = None) -> set[Var]:
    """The indices of the inner loops that the lanes should enter together. Given `carried`, those that they may."""
    independent = "independent" in stmt.annotations
    return {
        inner.loop_var
        for inner in find(stmt.body, tirx.For)
        if gains_from(inner, stmt.loop_var) and (carried is None or keeps_lanes_apart(inner, carried, independent))
    }


def _index(node: TensorLoad | tirx.BufferStore | TensorRegion) -> Expr:
    return indices_of(node)[0]


def _carried(stmt: tirx.For) -> set[Var]:
    """The buffers through which one lane might see another's work."""
    accesses, lane, carried = effects_of(stmt.body).accesses, stmt.loop_var, set()
    independent = "independent" in stmt.annotations
    for buffer, mode, node in accesses:
        if mode not in "wu" or (independent and scope_of(buffer) != Scope.LOCAL):
            continue
        others = [_index(access.node) for access in accesses if access.buffer.same_as(buffer)]
        alike = independent or all(_never_cross(index, _index(node), stmt) for index in others)
        if not (alike and Linear.of(_index(node)).slope(lane)):
            carried.add(buffer)
    return carried


def _never_cross(index: Expr, other: Expr, stmt: tirx.For) -> bool:
    """Whether two accesses meet in the same step or not at all, as those to `i` and to `i + extent` do."""
    if tvm_ffi.structural_equal(index, other):
        return True
    apart, slope, extent = Linear.of(index, other), Linear.of(index).slope(stmt.loop_var), static(stmt.extent)
    is_steady = is_arithmetic(index) or not effects_of(index).reads & effects_of(stmt.body).writes
    is_steady = is_steady and not mentions(index, set(defined_in(stmt.body)))
    return bool(slope and extent and is_steady and not apart.terms and abs(apart.constant) >= abs(slope) * extent)


def _may_distribute(stmt: tirx.For, ctx: Context) -> bool:
    """Whether each statement may run for all lanes before the next runs for any."""
    effects, inner = effects_of(stmt.body), [part for part, _ in walk(stmt.body)]
    if any(isinstance(part, tirx.AllocBuffer | tirx.Break) for part in inner) or find(
        stmt.body, (tirx.Ramp, tirx.Broadcast, tirx.Shuffle)
    ):
        return False
    if any(op.level is not Level.PURE for op in effects.ops - {ops.ATOMIC, ops.ASSUME}):
        return False
    watched = _carried(stmt)
    if "independent" not in stmt.annotations:
        if ctx.variant.overlapping and any(scope_of(buffer) == Scope.GLOBAL for buffer in effects.writes):
            return False
        watched |= {access.buffer for access in effects.accesses if access.mode == "a"}
    own = [effects_of(part.condition if isinstance(part, tirx.IfThenElse) else part).buffers for part in inner]
    return all(sum(buffer in used for used in own) == 1 for buffer in watched)


class _Vectorizer:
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
        if isinstance(stmt, tirx.BufferStore):
            return self._fold(stmt) if stmt.buffer in self.carried else self._store(stmt)
        if ops.ATOMIC.matches(stmt.value):
            return self._atomic(stmt)
        if not (isinstance(stmt, tirx.Bind) and self._varies(stmt.value)):
            return stmt
        value = self._value(stmt.value)
        self.vectors[stmt.var] = Var(stmt.var.name, value.ty)
        return tirx.Bind(self.vectors[stmt.var], value, stmt.span)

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

        out = self._each_piece(element.source, _index(element), operands, span, make)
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
        if width < self.lanes and tensor in self.granules and stored_bits(tensor) >= 8:
            step = None if mentions(index, self.vectors) else Linear.of(self.facts.simplify(index)).slope(self.lane)
            if step and abs(step) <= _LONGEST_STEP:
                limit = min(self.granules[tensor], self.vector_bytes)
                picked = covering_loads(tensor, self.facts.simplify(first), step, self.lanes, limit, self.facts)
                if len(picked.vectors) < self.lanes // width:
                    self.widths[tensor.name] = max(bits(dtype_of(part)) for part in picked.vectors) // 8
                    return picked
        if width == 1:
            return self._gather(read)
        return self._join([load(tensor, [adjacent(first + start, width)]) for start in range(0, self.lanes, width)])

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


def _is_harmless(value: Expr) -> bool:
    """Whether it may be worked out in lanes that do not want it."""
    divides = any(is_integer(dtype_of(node)) and not static(node.b) for node in find(value, DIVISIONS))
    return not divides and not find(value, TensorLoad)


def _slice(vector: Var, start: int, width: int) -> Expr:
    if width == 1:
        return thread_ops.LANE(vector, start, dtype=split_lanes(dtype_of(vector))[0])
    return tirx.Shuffle([vector], [expr(lane) for lane in range(start, start + width)])
