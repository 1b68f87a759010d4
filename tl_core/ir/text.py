"""IR as text for people: dumps, diffs, and before-and-after tests. Equal IR gives equal text.

    def scale(A: float32[n, 64]):
      launch bx in (n + 7) // 8; tx in 128:
        alloc tile: shared float32[8, 64]
        copy(A[bx * 8:+8, 0:64], tile)
        for i in parallel(8):
          ...

`start:+extent` is a range. `&B[i]` is a region of one element, and a buffer's bare name is all of it. Literals
other than int32 and float32 show their type. Variables that share a name in one scope are numbered: `i`, `i'2`.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Call, Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir.dtypes import dtype_of
from tl_core.ir.nodes import is_buffer, is_whole, scope_of, statements, static
from tl_core.ir.op import attrs_of

# Python's precedence, loosest first. Integer `Div` and `Mod` round to zero, unlike Python's.
_LEVELS: list[dict[type, str]] = [
    {tirx.Or: "or"},
    {tirx.And: "and"},
    {},  # not
    {tirx.EQ: "==", tirx.NE: "!=", tirx.LT: "<", tirx.LE: "<=", tirx.GT: ">", tirx.GE: ">="},
    {tirx.BitwiseOr: "|"},
    {tirx.BitwiseXor: "^"},
    {tirx.BitwiseAnd: "&"},
    {tirx.LShift: "<<", tirx.RShift: ">>"},
    {tirx.Add: "+", tirx.Sub: "-"},
    {tirx.Mul: "*", tirx.Div: "/", tirx.FloorDiv: "//", tirx.FloorMod: "%"},
]
_BINARY = {kind: (level, sign) for level, signs in enumerate(_LEVELS) for kind, sign in signs.items()}
_NOT, _COMPARISON, _BITWISE, _SUM, _ATOM = 2, 3, range(4, 8), 8, len(_LEVELS)

_FUNCTIONS: dict[type, tuple[str, ...]] = {
    tirx.Min: ("min", "a", "b"),
    tirx.Max: ("max", "a", "b"),
    tirx.Mod: ("truncmod", "a", "b"),
    tirx.Select: ("select", "condition", "true_value", "false_value"),
    tirx.Ramp: ("ramp", "base", "stride", "lanes"),
    tirx.Broadcast: ("broadcast", "value", "lanes"),
    tirx.Shuffle: ("pick_lanes", "vectors", "indices"),
}
_LOOPS = {
    int(ForKind.SERIAL): "range",
    int(ForKind.PARALLEL): "parallel",
    int(ForKind.VECTORIZED): "vectorized",
    int(ForKind.UNROLLED): "unroll",
    int(ForKind.THREAD_BINDING): "bound",
}


def to_text(node: PrimFunc | Stmt | Expr, *, lines: bool = False) -> str:
    """A function, statement or expression. With `lines`, each statement ends in the number of the user's line."""
    writer = _Writer(lines)
    if isinstance(node, PrimFunc):
        writer.function(node)
    elif isinstance(node, Stmt):
        writer.body(node)
    else:
        return writer.value(node)
    return "\n".join(writer.output)


def _is_bound(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and stmt.thread_binding is not None


class _Writer:
    def __init__(self, lines: bool) -> None:
        self.show_lines = lines
        self.output: list[str] = []
        self.depth = 0
        self.names: dict[Var, str] = {}
        self.taken: set[str] = set()

    def define(self, var: Var) -> str:
        name = plain = str(var.name)
        number = 1
        while name in self.taken:
            number += 1
            name = f"{plain}'{number}"
        self.taken.add(name)
        self.names[var] = name
        return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Names are free again when a scope ends, so that a change in one loop renames nothing in the next."""
        outer = set(self.taken)
        yield
        self.taken = outer

    def line(self, text: str, stmt: Stmt | None = None) -> None:
        if self.show_lines and stmt is not None and isinstance(stmt.span, ir.Span):
            text += f"  # line {stmt.span.line}"
        self.output.append("  " * self.depth + text)

    def block(self, head: str, stmt: Stmt | None, body: Stmt) -> None:
        self.line(f"{head}:", stmt)
        self.depth += 1
        with self.scope():
            self.body(body)
        self.depth -= 1

    def function(self, func: PrimFunc) -> None:
        attrs = dict(func.attrs.items()) if func.attrs is not None else {}
        name, _ = attrs.pop("name", "kernel"), attrs.pop("global_symbol", None)
        for param in func.params:
            self.define(param)
        params = ", ".join(f"{self.names[param]}: {self.type_of(param)}" for param in func.params)
        self.block(f"def {name}({params}){self.annotations(attrs)}", None, func.body)

    def body(self, stmt: Stmt) -> None:
        parts = statements(stmt)
        for part in parts:
            self.statement(part)
        if not parts:
            self.line("pass")

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, tirx.For):
            with self.scope():
                self.launch(stmt) if _is_bound(stmt) else self.loop(stmt)
        elif isinstance(stmt, tirx.IfThenElse):
            self.block(f"if {self.value(stmt.condition)}", stmt, stmt.then_case)
            if stmt.else_case is not None:
                self.block("else", None, stmt.else_case)
        elif isinstance(stmt, tirx.AttrStmt):
            self.block(f"with {stmt.attr_key}({self.values([stmt.node, stmt.value])})", stmt, stmt.body)
        elif isinstance(stmt, tirx.While):
            self.block(f"while {self.value(stmt.condition)}", stmt, stmt.body)
        else:
            self.line(self.simple(stmt), stmt)

    def simple(self, stmt: Stmt) -> str:
        if isinstance(stmt, tirx.BufferStore):
            return f"{self.value(stmt.buffer)}[{self.values(stmt.indices)}] = {self.value(stmt.value)}"
        if isinstance(stmt, tirx.Evaluate):
            return self.value(stmt.value)
        if isinstance(stmt, tirx.Bind):
            value = self.value(stmt.value)
            return f"{self.define(stmt.var)}: {self.type_of(stmt.var)} = {value}"
        if isinstance(stmt, tirx.AllocBuffer):
            return f"alloc {self.define(stmt.buffer)}: {self.type_of(stmt.buffer)}{self.annotations(stmt.annotations)}"
        name = type(stmt).__name__
        return name.lower() if isinstance(stmt, tirx.Break | tirx.Continue) else f"<{name}>"

    def loop(self, stmt: tirx.For) -> None:
        bounds = [stmt.extent] if static(stmt.min) == 0 else [stmt.min, stmt.min + stmt.extent]
        steps = self.values(bounds) + ("" if stmt.step is None else f", step={self.value(stmt.step)}")
        head = f"for {self.define(stmt.loop_var)} in {_LOOPS[int(stmt.kind)]}({steps})"
        self.block(head + self.annotations(stmt.annotations), stmt, stmt.body)

    def launch(self, stmt: tirx.For) -> None:
        nest = [stmt]
        while _is_bound(nest[-1].body):
            nest.append(nest[-1].body)
        *grid, threads = (f"{self.define(axis.loop_var)} in {self.value(axis.extent)}" for axis in nest)
        head = f"launch {', '.join(reversed(grid))}; {threads}{self.annotations(nest[-1].annotations)}"
        self.block(head, stmt, nest[-1].body)

    def type_of(self, var: Var) -> str:
        if not is_buffer(var):
            return _dtype(var)
        scope = "" if scope_of(var) == "global" else f"{scope_of(var)} "
        strides = f" strides [{self.values(var.ty.strides)}]" if len(var.ty.strides) else ""
        return f"{scope}{dtype_of(var)}[{self.values(var.ty.shape)}]{strides}"

    def keywords(self, attrs: Mapping[str, object]) -> list[str]:
        return [f"{key}={self.value(attrs[key])}" for key in sorted(attrs, key=str)]

    def annotations(self, attrs: Mapping[str, object]) -> str:
        return f" {{{', '.join(self.keywords(attrs))}}}" if len(attrs) else ""

    def values(self, items: Any) -> str:
        return ", ".join(self.value(item) for item in items)

    def value(self, item: Any, least: int = 0) -> str:
        """An expression or an attribute's value, in brackets if it binds less tightly than `least`."""
        if (binary := _BINARY.get(type(item))) is not None:
            level, sign = binary
            # Few remember how bitwise operators bind, and comparisons must not look chained.
            floor = _ATOM if level in _BITWISE else level + (level == _COMPARISON)
            text = f"{self.value(item.a, floor)} {sign} {self.value(item.b, max(floor, level + 1))}"
        elif isinstance(item, tirx.Not):
            level, text = _NOT, f"not {self.value(item.a, _NOT)}"
        else:
            return self.atom(item)
        return f"({text})" if level < least else text

    def atom(self, item: object) -> str:
        if isinstance(item, Var):
            return self.names.get(item) or str(item.name)
        if isinstance(item, tirx.IntImm | tirx.FloatImm):
            return _literal(item)
        if isinstance(item, TensorLoad):
            return f"{self.value(item.source)}[{self.values(item.indices)}]"
        if isinstance(item, TensorRegion):
            return self.region(item)
        if isinstance(item, Call):
            return self.call(item)
        if isinstance(item, tirx.Cast):
            return f"{dtype_of(item)}({self.value(item.value)})"
        if isinstance(item, tirx.BitwiseNot):
            return f"~{self.value(item.a, _ATOM)}"
        if type(item) in _FUNCTIONS:
            name, *fields = _FUNCTIONS[type(item)]
            return f"{name}({self.values(getattr(item, field) for field in fields)})"
        if isinstance(item, str):
            return json.dumps(str(item), ensure_ascii=False)
        if isinstance(item, tvm_ffi.Array | list | tuple):
            return f"[{self.values(item)}]"
        if isinstance(item, Mapping):
            return self.annotations(item).lstrip() or "{}"
        return str(item) if isinstance(item, int | float | None) else f"<{' '.join(str(item).split())}>"

    def region(self, part: TensorRegion) -> str:
        name = self.value(part.source)
        if all(static(axis.extent) == 1 for axis in part.region):
            return f"&{name}[{self.values(axis.min for axis in part.region)}]"
        return name if is_whole(part) else f"{name}[{', '.join(map(self.range, part.region))}]"

    def range(self, axis: ir.Range) -> str:
        if static(axis.extent) == 1:
            return self.value(axis.min)
        if static(axis.min) == 0:
            return f"0:{self.value(axis.extent)}"
        return f"{self.value(axis.min)}:+{self.value(axis.extent, _SUM + 1)}"

    def call(self, call: Call) -> str:
        attrs, name = attrs_of(call), str(call.op.name).removeprefix("tl.")
        if "helper" in attrs:
            name = f"{name} {attrs.pop('helper')}"
            attrs.pop("access", None)
        if name == "reinterpret":
            name += f"<{dtype_of(call)}>"
        return f"{name}({', '.join([*map(self.value, call.args), *self.keywords(attrs)])})"


def _dtype(value: Expr) -> str:
    return dtype_of(value) if hasattr(value.ty, "dtype") else "handle"


def _literal(value: tirx.IntImm | tirx.FloatImm) -> str:
    dtype = dtype_of(value)
    if dtype == "bool":
        return str(bool(value.value))
    text = str(np.float32(value.value) if dtype == "float32" else value.value)
    return text if dtype in ("int32", "float32") else f"{dtype}({text})"
