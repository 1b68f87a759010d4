"""Index arithmetic in 64 bits, for calls whose offsets do not fit in 32.

    at = Rows[b] << 20              at = Rows[b] << 20
    Y[b] = X[at + i]         =>     at64 = int64(Rows[b]) << 20
                                    Y[b] = X[at64 + int64(i)]

The leaves are widened, not the results. A name gets a wide twin beside it, and a buffer on chip becomes one of int64,
which is narrowed again where it is read for another purpose. `offsets` decides what must be exact.
"""

from enum import IntEnum

import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of, is_float
from tl_core.ir.nodes import (
    Index,
    Scope,
    buffer,
    cast,
    extents_of,
    find,
    load,
    loop,
    mutate,
    region,
    scope_of,
    sequence,
    shape_of,
    starts_of,
    static,
    store,
    variables,
)
from tl_core.ir.op import with_args
from tl_passes_std.analysis.conditions import COMPARISONS
from tl_passes_std.analysis.facts import is_arithmetic
from tl_passes_std.analysis.linear import DIVISIONS
from tl_passes_std.common.tree import allocations
from tl_passes_std.normalize.offsets import ARITHMETIC, BITWISE, SHIFTS, Offsets, carried_arguments

_NARROW = ("int32", "uint32")
_TESTS = (*COMPARISONS, tirx.EQ, tirx.NE)
_USES = (Var, TensorLoad, TensorRegion, Call, tirx.Cast, *_TESTS, tirx.BufferStore, tirx.Bind, tirx.For)


class _Magnitude(IntEnum):
    """How large a value, or a step on the way to it, grows with the tensors."""

    SMALL = 0
    SIZE = 1
    PRODUCT = 2


def widened(body: Stmt, tensors: list[Var]) -> Stmt:
    """Moves to 64 bits the arithmetic that leads to a global index, compares such indices, or counts over sizes."""
    return _Widener(body, tensors).narrow(body)


class _Widener:
    def __init__(self, body: Stmt, tensors: list[Var]) -> None:
        self.offsets = offsets = Offsets(body, tensors)
        self.magnitudes = dict.fromkeys(variables([list(tensor.ty.shape) for tensor in tensors]), _Magnitude.SIZE)
        names, loops = find(body, tirx.Bind), find(body, tirx.For)
        for bind in names:
            self.magnitudes[bind.var] = self._magnitude(bind.value)

        self.tests = set(filter(self._compares_offsets, find(body, _TESTS)))
        self.casts = set(filter(self._keeps_offset, find(body, tirx.Cast)))
        counts = [each.extent for each in loops] + [a.extent for part in find(body, TensorRegion) for a in part.region]
        self.counts = {count for count in counts if count in offsets.scaled or self._magnitude(count)}
        sides = [side for test in self.tests for side in (test.a, test.b)]
        offsets.require([*sides, *(node.value for node in self.casts), *self.counts])

        needed = offsets.exact & offsets.growing
        long = [each.loop_var for each in loops if dtype_of(each.loop_var) == "int32" and self._magnitude(each.extent)]
        self.indices = {var: Var(var.name, "int64") for var in long}
        aliases = [bind.var for bind in names if isinstance(bind.value, (*ARITHMETIC, Var)) or bind.var in needed]
        self.twins = {
            var: Var(var.name, "int64") for var in aliases if var in offsets.exact and dtype_of(var) in _NARROW
        }
        self.buffers = {
            tile: buffer(tile.name, shape_of(tile), "int64", scope_of(tile))
            for tile in allocations(body)
            if tile in needed and dtype_of(tile) in _NARROW
        }

    def _magnitude(self, value: Expr) -> _Magnitude:
        if not isinstance(value, (*ARITHMETIC, tirx.LShift)):
            return self.magnitudes.get(value, _Magnitude.SMALL)
        least, most = sorted(map(self._magnitude, (value.a, value.b)))
        if most is _Magnitude.PRODUCT or (most and isinstance(value, tirx.Mul | tirx.LShift)):
            return _Magnitude.PRODUCT
        if isinstance(value, DIVISIONS):
            return _Magnitude.SMALL
        return least if isinstance(value, tirx.Min) else most

    def _compares_offsets(self, test: Expr) -> bool:
        if dtype_of(test.a) not in _NARROW:
            return False
        if test.a in self.offsets.scaled or test.b in self.offsets.scaled:
            return True
        on_bits = test.a in self.offsets.bit_patterns or test.b in self.offsets.bit_patterns
        return isinstance(test, COMPARISONS) and dtype_of(test.a) == "int32" and is_arithmetic(test) and not on_bits

    def _keeps_offset(self, node: tirx.Cast) -> bool:
        value, dtype, offsets = node.value, dtype_of(node), self.offsets
        if dtype_of(value) not in _NARROW or not (bits(dtype) == 64 or is_float(dtype)):
            return False
        if not is_float(dtype) and (node in offsets.exact or value in offsets.scaled):
            return True
        named = isinstance(value, Var) and dtype == "int64"
        return (named or self._magnitude(value) is _Magnitude.PRODUCT) and not offsets.may_be_hash(value)

    def narrow(self, node: Stmt | Expr) -> Stmt | Expr:
        """`node` in its own dtype, with the offsets that it uses widened."""
        return mutate(node, _USES, self._use)

    def _use(self, node: tvm_ffi.Object, mutator: tvm_ffi.StructuralMutator) -> tvm_ffi.Object:
        if isinstance(node, Var):
            return cast(self.indices[node], "int32") if node in self.indices else self.buffers.get(node, node)
        if isinstance(node, Stmt):
            return self._statement(node, mutator)
        if isinstance(node, TensorRegion):
            extents = [self._count(extent) for extent in extents_of(node)]
            return region(*self._place(node.source, starts_of(node)), extents)
        if isinstance(node, TensorLoad):
            return cast(load(*self._place(node.source, node.indices)), dtype_of(node))
        if ops.FILL.matches(node) and node.args[0].source in self.buffers:
            return with_args(node, [self.narrow(node.args[0]), self._wide(node.args[1])])
        if node in self.tests:
            return type(node)(self._wide(node.a), self._wide(node.b))
        return cast(self._wide(node.value), dtype_of(node)) if node in self.casts else mutator.default_mutate(node)

    def _statement(self, stmt: Stmt, mutator: tvm_ffi.StructuralMutator) -> Stmt:
        if isinstance(stmt, tirx.BufferStore):
            value = self._wide(stmt.value) if stmt.buffer in self.buffers else self.narrow(stmt.value)
            return store(*self._place(stmt.buffer, stmt.indices), value, stmt.span)
        if isinstance(stmt, tirx.Bind):
            twin = (
                tirx.Bind(self.twins[stmt.var], self._wide(stmt.value), stmt.span) if stmt.var in self.twins else None
            )
            return sequence([tirx.Bind(stmt.var, self.narrow(stmt.value), stmt.span), twin])
        index = self.indices.get(stmt.loop_var, stmt.loop_var)
        extent = self._wide(stmt.extent) if stmt.extent in self.counts else self.narrow(stmt.extent)
        return loop(index, extent, self.narrow(stmt.body), stmt.kind, stmt.span, **stmt.annotations)

    def _place(self, tile: Var, indices: list[Expr]) -> tuple[Var, list[Expr]]:
        change = self._wide if scope_of(tile) == Scope.GLOBAL else self.narrow
        return self.buffers.get(tile, tile), [change(index) for index in indices]

    def _count(self, extent: Index) -> Index:
        if static(extent) is not None:
            return extent
        return cast(self._wide(extent), dtype_of(extent)) if extent in self.offsets.scaled else self.narrow(extent)

    def _wide(self, value: Expr) -> Expr:
        """The exact value, as an int64 if it has 32 bits."""
        if dtype_of(value) not in _NARROW:
            return self.narrow(value)
        if isinstance(value, Var) and (value in self.twins or value in self.indices):
            return self.twins[value] if value in self.twins else self.indices[value]
        if isinstance(value, TensorLoad) and value.source in self.buffers:
            return load(*self._place(value.source, value.indices))
        if not self.offsets.is_hash(value):
            grows = value in self.offsets.growing
            if isinstance(value, ARITHMETIC) or (grows and isinstance(value, BITWISE)):
                return type(value)(self._wide(value.a), self._wide(value.b))
            if grows and isinstance(value, SHIFTS):
                return type(value)(self._wide(value.a), cast(self.narrow(value.b), "int64"))
            if grows and isinstance(value, tirx.BitwiseNot):
                return tirx.BitwiseNot(self._wide(value.a))
            if isinstance(value, Call) and (carried := carried_arguments(value)):
                args = [self._wide(arg) if at in carried else self.narrow(arg) for at, arg in enumerate(value.args)]
                return with_args(value, args, "int64")
        return cast(self.narrow(value), "int64")
