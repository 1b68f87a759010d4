"""Recognises the stores that combine an element with something else, such as `total[i] = x + total[i] - y`."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, Var
from tvm.tirx import Stmt
from tvm_ffi import structural_equal

from tl_core.ir import nodes, ops
from tl_core.ir.dtypes import bits, dtype_of, is_float, update_dtype
from tl_core.ir.effects import effects_of

_NODES = {"add": tirx.Add, "max": tirx.Max, "min": tirx.Min}
_NODES |= {"and": tirx.BitwiseAnd, "or": tirx.BitwiseOr, "xor": tirx.BitwiseXor}
_OPS = {node: op for op, node in _NODES.items()} | {tirx.Sub: "add", tirx.And: "and", tirx.Or: "or"}
_ORDERS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_MOST_NAMES = 150
"""Through which one element is followed. Each takes a few of Python's frames."""


class Update(NamedTuple):
    """A value that is `op(element, operand)`. The element alone has neither."""

    op: str | None = None
    operand: Expr | None = None


class Element:
    """Finds what an expression does to one element of a buffer."""

    def __init__(self, buffer: Var, indices: list[Expr]) -> None:
        self.buffer, self.indices = buffer, indices

    def is_read_by(self, load: TensorLoad) -> bool:
        return load.source.same_as(self.buffer) and structural_equal(list(load.indices), self.indices)

    def through_name(self, name: Var) -> Update | None:
        return None

    def update_in(self, value: Expr) -> Update | None:
        if isinstance(value, TensorLoad):
            return Update() if self.is_read_by(value) else None
        if isinstance(value, Var):
            return self.through_name(value)
        if isinstance(value, tirx.Cast):
            found = self.update_in(value.value) if self._survives(value) else None
            return found and Update(found.op, None if found.op is None else nodes.cast(found.operand, dtype_of(value)))
        if ops.IF_THEN_ELSE.matches(value):
            extreme = as_extreme(*value.args)
            return self._in_choice(*value.args) if extreme is None else self.update_in(extreme)
        if ops.MATH["fma"].matches(value):
            return self._joined("add", value.args[2], tirx.Mul(value.args[0], value.args[1]), tirx.Add)
        if (op := _OPS.get(type(value))) is None:
            return None
        found = self._joined(op, value.a, value.b, type(value))
        return found if found or isinstance(value, tirx.Sub) else self._joined(op, value.b, value.a, type(value))

    def _survives(self, cast: tirx.Cast) -> bool:
        """Whether it keeps what the element can hold."""
        own, to = dtype_of(self.buffer), dtype_of(cast)
        return is_float(to) == is_float(own) and (is_float(own) or (bits(to) >= bits(own) and to != "bool"))

    def _joined(self, op: str, inner: Expr, other: Expr, node: type) -> Update | None:
        found = self.update_in(inner)
        if found is None or found.op not in (None, op):
            return None
        if found.op is None and node is not tirx.Sub:
            return Update(op, other)
        return Update(op, node(_operand(found, op, dtype_of(other)), other))

    def _in_choice(self, condition: Expr, first: Expr, second: Expr) -> Update | None:
        a = self.update_in(first)
        b = a and self.update_in(second)
        if a is None or b is None or len(named := {a.op, b.op} - {None}) != 1:
            return None
        op, dtype = str(named.pop()), dtype_of(first)
        return Update(op, ops.IF_THEN_ELSE(condition, _operand(a, op, dtype), _operand(b, op, dtype), dtype=dtype))


def _operand(update: Update, op: str, dtype: str) -> Expr:
    return nodes.identity(op, dtype) if update.operand is None else update.operand


def as_extreme(condition: Expr, first: Expr, second: Expr) -> Expr | None:
    """`a if a > b else b` and its kin, as a maximum or a minimum."""
    if not isinstance(condition, _ORDERS):
        return None
    greater = isinstance(condition, tirx.GT | tirx.GE)
    if structural_equal([condition.a, condition.b], [second, first]):
        greater = not greater
    elif not structural_equal([condition.a, condition.b], [first, second]):
        return None
    return (tirx.Max if greater else tirx.Min)(first, second)


def with_updates(body: Stmt, fragments: Collection[Var]) -> Stmt:
    """The step of a parallel loop, with each store that updates one of the fragments as a reducing `ops.ATOMIC`."""
    rewriter = _Rewriter(fragments)
    body = rewriter.body(body)
    # A name that only led the element to its update is left over, and would count as a read.
    spent, mentions = set[Var](), Counter(nodes.find(body, Var))
    for bind in reversed(nodes.find(body, tirx.Bind)):
        if bind.var in rewriter.followed and mentions[bind.var] == 1:
            spent.add(bind.var)
            mentions.subtract(nodes.find(bind.value, Var))
    return nodes.rewrite(body, tirx.Bind, lambda bind: nodes.sequence([]) if bind.var in spent else bind)


class _Name(NamedTuple):
    bind: tirx.Bind
    time: int
    beside: list[Stmt]
    """The statements that take its place."""


class _Rewriter:
    def __init__(self, fragments: Collection[Var]) -> None:
        self.fragments = fragments
        self.names: dict[Var, _Name] = {}
        self.followed: set[Var] = set()
        self.written: dict[Var, int] = {}
        """When each buffer was last written, on the way to the present statement."""
        self.time = 0

    def body(self, body: Stmt) -> Stmt:
        # A later update may add to a name's statements, but only while the name's own list is open.
        parts = [self._statement(stmt) for stmt in nodes.statements(body)]
        return nodes.sequence(stmt for part in parts for stmt in part)

    def _statement(self, stmt: Stmt) -> list[Stmt]:
        self.time += 1
        if isinstance(stmt, tirx.IfThenElse):
            return [self._branch(stmt)]
        if isinstance(stmt, tirx.For | tirx.While):
            self._write(stmt)  # an earlier round may have
            inner = self.body(stmt.body)
            is_for = isinstance(stmt, tirx.For)
            return [nodes.with_body(stmt, inner) if is_for else tirx.While(stmt.condition, inner, stmt.span)]
        update = self._update(stmt, stmt.value) if isinstance(stmt, tirx.BufferStore) else None
        made = [stmt if update is None else update]
        if isinstance(stmt, tirx.Bind):
            self.names[stmt.var] = _Name(stmt, self.time, made)
        self._write(stmt)
        return made

    def _write(self, stmt: Stmt) -> None:
        self.written.update(dict.fromkeys(effects_of(stmt).writes, self.time))

    def _branch(self, stmt: tirx.IfThenElse) -> Stmt:
        only = stmt.then_case
        if stmt.else_case is None and isinstance(only, tirx.BufferStore):  # if x > peak[i]: peak[i] = x
            sides = [stmt.condition.a, stmt.condition.b] if isinstance(stmt.condition, _ORDERS) else []
            for old in sides:
                if (found := _Followed(self, only).update_in(old)) is not None and found.op is None:
                    extreme = as_extreme(stmt.condition, only.value, old)
                    if extreme is not None and (update := self._update(only, extreme)) is not None:
                        self._write(stmt)
                        return update
        before = dict(self.written)
        then = self.body(stmt.then_case)
        self.written = before
        otherwise = None if stmt.else_case is None else self.body(stmt.else_case)
        self._write(stmt)
        return tirx.IfThenElse(stmt.condition, then, otherwise, stmt.span)

    def _update(self, store: tirx.BufferStore, value: Expr) -> Stmt | None:
        if store.buffer not in self.fragments:
            return None
        element, dtype = _Followed(self, store), dtype_of(store.buffer)
        if isinstance(value, tirx.Cast) and is_float(dtype):  # the sum is rounded, and not each of its terms
            value = value.value
        found = element.update_in(value)
        if found is None or found.op is None or (dtype == "bool" and found.op not in ("and", "or")):
            return None
        for name, bind in element.operands:
            self.followed.add(name)
            self.names[name].beside.extend(bind)
        operand = nodes.cast(found.operand, update_dtype(dtype))
        place = nodes.region(store.buffer, list(store.indices))
        return ops.ATOMIC.stmt(place, operand, span=store.span, op=found.op, order="relaxed", reduces=True)


class _Followed(Element):
    """The element that a store sets, which may have been read under a name, if nothing has changed since."""

    def __init__(self, rewriter: _Rewriter, store: tirx.BufferStore) -> None:
        super().__init__(store.buffer, list(store.indices))
        self.rewriter, self.depth = rewriter, 0
        inputs = {store.buffer} | effects_of(self.indices).reads
        self.since = max(rewriter.written.get(buffer, 0) for buffer in inputs)
        self.found: dict[Var, Update | None] = {}
        self.operands: list[tuple[Var, list[Stmt]]] = []
        """For each name on the way, what names its part of the operand. That must read memory where the name did."""

    def is_read_by(self, load: TensorLoad) -> bool:
        pairs = zip(load.indices, self.indices)
        return load.source.same_as(self.buffer) and all(structural_equal(*map(self._spelt_out, pair)) for pair in pairs)

    def _spelt_out(self, index: Expr) -> Expr:
        """With the names of arithmetic replaced, once."""
        names = (self.rewriter.names[var].bind for var in nodes.variables(index) if var in self.rewriter.names)
        plain = {name.var: name.value for name in names if not nodes.find(name.value, (TensorLoad, Call))}
        return nodes.substitute(index, plain)

    def through_name(self, name: Var) -> Update | None:
        known = self.rewriter.names.get(name)
        if known is None or known.time < self.since or self.depth > _MOST_NAMES:
            return None
        if name not in self.found:
            self.depth += 1
            found = self.update_in(known.bind.value)
            self.depth -= 1
            if found is not None and found.operand is not None:
                bind = tirx.Bind(Var(name.name, name.ty), found.operand, known.bind.span)
                found = Update(found.op, bind.var)
                self.operands.append((name, [bind]))
            elif found is not None:
                self.operands.append((name, []))
            self.found[name] = found
        return self.found[name]
