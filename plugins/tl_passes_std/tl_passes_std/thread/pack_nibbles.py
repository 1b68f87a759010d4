"""Gives each buffer of 4-bit elements bytes to live in.

A global tensor holds two elements in a byte, the even one low. A vector of them is loaded or stored as whole bytes.
A lone element is stored with atomics, since its neighbour may belong to another thread. On chip, each element has
a byte to itself, so no store has a neighbour.
"""

from typing import Any

from tvm import tirx
from tvm.ir import Expr, Span, TensorLoad, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.instructions import Atomic
from tl_core.errors import CompileError
from tl_core.ir import ops, thread_ops
from tl_core.ir.dtypes import PACKED, dtype_of, split_lanes, with_lanes
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    buffer,
    cast,
    const,
    is_buffer,
    load,
    region,
    rewrite,
    scope_of,
    sequence,
    starts_of,
    store,
)
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.common.tree import allocate, allocations


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    storage = {
        each: buffer(each.name, list(each.ty.shape), "uint8", scope_of(each), alignment=each.ty.data_alignment)
        for each in (*filter(is_buffer, func.params), *allocations(launch.body))
        if dtype_of(each) in PACKED
    }
    if not storage:
        return func
    packer = _Packer(storage, func, ctx)
    body = rewrite(launch.body, (tirx.AllocBuffer, tirx.BufferStore, TensorLoad, TensorRegion), packer.change)
    params = [storage.get(param, param) for param in func.params]
    return launch.into(PrimFunc(params, func.body, func.ret_type, func.attrs, func.span), body=sequence([body]))


class _Packer:
    def __init__(self, storage: dict[Var, Var], func: PrimFunc, ctx: Context) -> None:
        self.storage, self.ctx, self.facts, self.span = storage, ctx, Facts(func), Launch.of(func).span
        self.changing = set(storage) if ctx.variant.overlapping else effects_of(func.body).writes
        """The tensors in which an element's neighbour may be stored while the element is read."""

    def change(self, node: Any) -> Any:
        nibbles = node.source if isinstance(node, TensorLoad | TensorRegion) else node.buffer
        if nibbles not in self.storage:
            return node
        held, packed = self.storage[nibbles], scope_of(nibbles) == Scope.GLOBAL
        if isinstance(node, tirx.AllocBuffer):
            return allocate(held, node.span, **node.annotations)
        if isinstance(node, TensorRegion):
            return self._pointer(nibbles, starts_of(node)[0])
        (index,) = node.indices
        if isinstance(node, TensorLoad):
            return _as(self._load(nibbles, index) if packed else load(held, [index]), dtype_of(nibbles))
        value = _as(node.value, "uint8")
        return self._store(held, index, value, node.span) if packed else store(held, [index], value, node.span)

    def _pointer(self, nibbles: Var, index: Expr) -> TensorRegion:
        if scope_of(nibbles) == Scope.GLOBAL and self.facts.divisor(index) % 2 == 0:
            return region(self.storage[nibbles], [self._byte(index)])
        problem = f"a pointer into {nibbles.name} may not point at a byte that holds two {dtype_of(nibbles)} elements"
        hint = "Point at an even element of a tensor, or keep the elements in a uint8 tile, two to a byte."
        raise CompileError(problem, self.span, hint)

    def _byte(self, index: Expr) -> Expr:
        """The bytes for an element, or for a run of them that starts at an even one."""
        if not isinstance(index, tirx.Ramp):
            return self.facts.simplify(index // 2)
        first, count = self._byte(index.base), _lanes(index) // 2
        return tirx.Ramp(first, index.stride, count) if count > 1 else first

    def _shift(self, index: Expr) -> Expr:
        return cast(self.facts.simplify(index % 2 * 4), "uint8")

    def _load(self, nibbles: Var, index: Expr) -> Expr:
        """A byte for each element, which is in its low half."""
        held, place, lanes = self.storage[nibbles], self._byte(index), _lanes(index)
        if lanes > 1:
            pairs = cast(load(held, [place]), with_lanes("uint16", lanes // 2))
            return ops.REINTERPRET(_merged(pairs, tirx.LShift), dtype=with_lanes("uint8", lanes))
        byte = self._load_beside_stores(held, place) if nibbles in self.changing else load(held, [place])
        return tirx.RShift(byte, self._shift(index))

    def _load_beside_stores(self, held: Var, place: Expr) -> Expr:
        """A relaxed atomic load. It is an instruction already, since ATOMIC cannot stand inside an expression."""
        records = {(record.op, record.dtype, record.scope): record for record in self.ctx.target.records(Atomic)}
        helper = records["load", "uint8", Scope.GLOBAL].helper("relaxed", True)
        return thread_ops.INSTRUCTION(region(held, [place]), dtype="uint8", helper=helper, access="a")

    def _store(self, held: Var, index: Expr, value: Expr, span: Span | None) -> Stmt:
        if (lanes := _lanes(index)) > 1:
            pairs = Var("pairs", with_lanes("uint16", lanes // 2))
            joined = cast(_merged(pairs, tirx.RShift), with_lanes("uint8", lanes // 2))
            named = tirx.Bind(pairs, ops.REINTERPRET(value, dtype=dtype_of(pairs)), span)
            return sequence([named, store(held, [self._byte(index)], joined, span)])
        self.ctx.note(span, "store", f"a lone 4-bit element of {held.name} takes atomics, where pairs would not")
        place, shift, placed = Var("place", index.ty), Var("shift", "uint8"), Var("placed", "uint8")
        neighbour = tirx.RShift(const(0xF0, "uint8"), shift)
        # Neither step touches a bit that is right already, so threads that store the same value agree.
        steps = {"and": tirx.BitwiseOr(placed, neighbour), "or": placed}
        return sequence(
            [
                tirx.Bind(place, self._byte(index), span),
                tirx.Bind(shift, self._shift(index), span),
                tirx.Bind(placed, tirx.LShift(value, shift), span),
                *(ops.ATOMIC.stmt(region(held, [place]), steps[op], op=op, order="relaxed", span=span) for op in steps),
            ]
        )


def _lanes(value: Expr) -> int:
    return split_lanes(dtype_of(value))[1]


def _merged(pairs: Expr, shift: type) -> Expr:
    """Shifted left, 0x00ba becomes 0x?b?a. Shifted right, 0x0b0a becomes 0x??ba."""
    four = const(4, "uint16")
    return tirx.BitwiseOr(pairs, shift(pairs, tirx.Broadcast(four, _lanes(pairs)) if _lanes(pairs) > 1 else four))


def _as(value: Expr, scalar: str) -> Expr:
    """Lane by lane, between a 4-bit value and the low half of a byte."""
    return ops.REINTERPRET(value, dtype=with_lanes(scalar, _lanes(value)))
