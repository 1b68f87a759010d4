"""Turns buffers of 4-bit elements into buffers of bytes, so that no later pass meets half an address.

On chip, each element gets a byte of its own. A global tensor keeps two in a byte. A parallel loop that stores
neighbours stores whole bytes, and any other store swaps its half in atomically.
"""

from typing import Any

from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.errors import CompileError
from tl_core.ir import ops
from tl_core.ir.dtypes import PACKED, dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    buffer,
    cast,
    const,
    find,
    is_buffer,
    load,
    region,
    rewrite,
    scope_of,
    sequence,
    statements,
    static,
    store,
    strides_of,
    substitute,
    when,
)
from tl_core.ir.op import op_of, with_args
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.tile.elementwise import as_parallel
from tl_passes_std.tree import Cell, Parallel, allocate, fresh, is_parallel, map_statements


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    declared = [*filter(is_buffer, func.params), *(stmt.buffer for stmt in find(launch.body, tirx.AllocBuffer))]
    twins = {tile: _of_bytes(tile) for tile in declared if dtype_of(tile) in PACKED}
    if not twins:
        return func
    func = launch.into(func, body=map_statements(launch.body, lambda stmt: _without_regions(stmt, twins)))
    body = _Unpacker(twins, Facts(func)).run(Launch.of(func).body)
    params = [twins.get(param, param) for param in func.params]
    return launch.into(PrimFunc(params, func.body, func.ret_type, func.attrs, func.span), body=body)


def _of_bytes(tile: Var) -> Var:
    shape, strides = list(tile.ty.shape), []
    if scope_of(tile) == Scope.GLOBAL:
        shape[-1], strides = shape[-1] // 2, [*(stride // 2 for stride in strides_of(tile)[:-1]), 1]
    return buffer(tile.name, shape, "uint8", scope_of(tile), strides, tile.ty.data_alignment)


def _without_regions(stmt: Stmt, twins: dict[Var, Var]) -> Stmt | None:
    """Copies and fills become loops. A layout made for 4-bit elements is dropped."""
    op = op_of(stmt)
    if op not in (ops.COPY, ops.FILL, ops.ANNOTATE_LAYOUT) or twins.keys().isdisjoint(effects_of(stmt).buffers):
        return None
    call = stmt.value
    if op is not ops.COPY:
        return as_parallel(call) if op is ops.FILL else sequence([])
    source, destination, *barrier = call.args
    if source.source.same_as(destination.source):
        raise CompileError("a copy within one buffer of 4-bit elements", call.span, "Copy through another tile.")
    return sequence([as_parallel(with_args(call, [source, destination])), *(ops.SYNC_THREADS.stmt() for _ in barrier)])


def _code(value: Expr) -> Expr:
    """The four bits, as an int32."""
    return cast(value if dtype_of(value) == "uint4" else ops.REINTERPRET(value, dtype="uint4"), "int32")


def _place(indices: Any) -> tuple[list[Expr], Expr]:
    """A global element's byte, and the shift of its half."""
    *leading, last = indices
    return [*leading, last // 2], cast(last % 2, "int32") * 4


class _Unpacker:
    def __init__(self, twins: dict[Var, Var], facts: Facts) -> None:
        self.twins, self.facts = twins, facts

    def run(self, body: Stmt) -> Stmt:
        body = rewrite(map_statements(body, self._statement), TensorLoad, self._load)
        for call in find(body, Call):
            if not self.twins.keys().isdisjoint(effects_of(call).buffers):
                raise CompileError(
                    "this op cannot take a buffer of 4-bit elements", call.span, "Copy them into a wider tile first."
                )
        return body

    def _load(self, node: TensorLoad) -> Expr:
        twin, dtype = self.twins.get(node.source), dtype_of(node)
        if twin is None:
            return node
        if scope_of(twin) == Scope.GLOBAL:
            byte, shift = _place(node.indices)
            code = cast(tirx.RShift(cast(load(twin, byte), "int32"), shift), "uint4")
        else:
            code = cast(load(twin, list(node.indices)), "uint4")
        return code if dtype == "uint4" else ops.REINTERPRET(code, dtype=dtype)

    def _statement(self, stmt: Stmt) -> Stmt | None:
        if isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in self.twins:
            return allocate(self.twins[stmt.buffer], stmt.span)
        if is_parallel(stmt):
            return self._in_pairs(Parallel.of(stmt))
        if not isinstance(stmt, tirx.BufferStore) or (twin := self.twins.get(stmt.buffer)) is None:
            return None
        if scope_of(twin) != Scope.GLOBAL:
            return store(twin, list(stmt.indices), cast(_code(stmt.value), "uint8"), stmt.span)
        return self._swapped_in(twin, stmt)

    def _in_pairs(self, nest: Parallel) -> Stmt | None:
        """A loop that only stores neighbours from an even index on, as one with half the steps."""
        *names, last = statements(nest.body) or [None]
        var, extent = nest.vars[-1], static(nest.extents[-1])
        twin = self.twins.get(last.buffer) if isinstance(last, tirx.BufferStore) else None
        if twin is None or scope_of(twin) != Scope.GLOBAL or extent is None or extent % 2:
            return None
        if not all(isinstance(stmt, tirx.Bind) for stmt in names) or not effects_of(sequence(names)).only_computes:
            return None
        indices = list(last.indices)
        for bind in reversed(names):
            indices = [substitute(index, {bind.var: bind.value}) for index in indices]
        start = self.facts.simplify(indices[-1] - cast(var, dtype_of(indices[-1])))
        if mentions([*indices[:-1], start], {var}) or self.facts.divisor(start) % 2:
            return None
        pair = Var(var.name, var.ty)
        *low_names, low = statements(fresh(substitute(nest.body, {var: pair * 2})))
        *high_names, high = statements(fresh(substitute(nest.body, {var: pair * 2 + 1})))
        byte = cast(tirx.BitwiseOr(_code(low.value), _code(high.value) * 16), "uint8")
        at = [*indices[:-1], start // 2 + cast(pair, dtype_of(start))]
        body = sequence([*low_names, *high_names, store(twin, at, byte, last.span)])
        return nest.stmt(vars=(*nest.vars[:-1], pair), extents=(*nest.extents[:-1], extent // 2), body=body)

    def _swapped_in(self, twin: Var, stmt: tirx.BufferStore) -> Stmt:
        (byte, shift), span = _place(stmt.indices), stmt.span
        code, seen, expected = Var("code", "int32"), Var("seen", "uint8"), Cell("expected", "uint8")
        kept = tirx.BitwiseAnd(cast(expected.value, "int32"), tirx.RShift(const(0xF0), shift))
        wanted = cast(tirx.BitwiseOr(kept, tirx.LShift(code, shift)), "uint8")
        swap = ops.ATOMIC(region(twin, byte), wanted, expected.value, dtype="uint8", op="cas", order="relaxed")
        done = when(tirx.EQ(seen, expected.value), tirx.Break(span), span)
        attempt = sequence([tirx.Bind(seen, swap, span), done, expected.set(seen, span)])
        start = [tirx.Bind(code, _code(stmt.value), span), expected.declare(const(0, "uint8"), span)]
        return sequence([*start, tirx.While(const(True, "bool"), attempt, span)])
