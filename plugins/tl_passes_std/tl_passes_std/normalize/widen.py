"""Index arithmetic in 64 bits, for calls whose offsets do not fit in 32."""

from enum import IntEnum

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of, is_float
from tl_core.ir.nodes import (
    Scope,
    cast,
    extents_of,
    find,
    load,
    loop,
    region,
    rewrite,
    scope_of,
    sequence,
    starts_of,
    static,
    store,
    substitute,
)
from tl_core.ir.op import with_args
from tl_passes_std.analysis.conditions import COMPARISONS
from tl_passes_std.analysis.facts import is_arithmetic
from tl_passes_std.analysis.linear import DIVISIONS
from tl_passes_std.analysis.wrapping import LARGE

_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, *DIVISIONS)


class _Magnitude(IntEnum):
    """How large a value, or a step on the way to it, grows with the tensors."""

    SMALL = 0
    SIZE = 1
    PRODUCT = 2


class Widener:
    """Moves to 64 bits the arithmetic that leads to a global index, compares such indices, or counts over `sizes`.

    The leaves are widened, not the results, and a named 32-bit value gets a wide twin beside it.
    """

    def __init__(self, body: Stmt, sizes: set[Var]) -> None:
        self.magnitudes = dict.fromkeys(sizes, _Magnitude.SIZE)
        for bind in find(body, tirx.Bind):
            self.magnitudes[bind.var] = self._magnitude(bind.value)
        self.body = rewrite(body, tirx.For, self._loop)
        self.values = {bind.var: bind.value for bind in find(self.body, tirx.Bind)}
        self.twins: dict[Var, tirx.Bind] = {}

    def run(self) -> Stmt:
        kinds = (TensorLoad, tirx.BufferStore, TensorRegion, tirx.Cast, *COMPARISONS)
        body = rewrite(self.body, kinds, self._use)
        return rewrite(body, tirx.Bind, lambda bind: sequence([bind, self.twins.get(bind.var)]))

    def _loop(self, stmt: tirx.For) -> Stmt:
        if dtype_of(stmt.loop_var) != "int32" or self._magnitude(stmt.extent) is _Magnitude.SMALL:
            return stmt
        index = Var(stmt.loop_var.name, "int64")
        body = substitute(stmt.body, {stmt.loop_var: cast(index, "int32")})
        return loop(index, stmt.extent, body, stmt.kind, stmt.span, **stmt.annotations)

    def _magnitude(self, value: Expr) -> _Magnitude:
        if not isinstance(value, _ARITHMETIC):
            return self.magnitudes.get(value, _Magnitude.SMALL)
        least, most = sorted(map(self._magnitude, (value.a, value.b)))
        if most is _Magnitude.PRODUCT or (most and isinstance(value, tirx.Mul)):
            return _Magnitude.PRODUCT
        return _Magnitude.SMALL if isinstance(value, DIVISIONS) else least if isinstance(value, tirx.Min) else most

    def _use(self, node: tvm_ffi.Object) -> tvm_ffi.Object:
        if isinstance(node, COMPARISONS):
            narrow = dtype_of(node.a) == "int32" and is_arithmetic(node)
            return type(node)(self._widen(node.a), self._widen(node.b)) if narrow else node
        if isinstance(node, tirx.Cast):
            if dtype_of(node.value) != "int32" or not (dtype_of(node) == "int64" or is_float(dtype_of(node))):
                return node
            named = isinstance(node.value, Var) and dtype_of(node) == "int64"
            counts = self._magnitude(node.value) is _Magnitude.PRODUCT and not self._is_hash(node.value)
            return cast(self._widen(node.value), dtype_of(node)) if named or counts else node
        tensor = node.buffer if isinstance(node, tirx.BufferStore) else node.source
        if scope_of(tensor) != Scope.GLOBAL:
            return node
        if isinstance(node, TensorRegion):
            return region(tensor, [self._widen(start) for start in starts_of(node)], extents_of(node))
        indices = [self._widen(index) for index in node.indices]
        return load(tensor, indices) if isinstance(node, TensorLoad) else store(tensor, indices, node.value, node.span)

    def _widen(self, value: Expr) -> Expr:
        if dtype_of(value) != "int32":
            return value
        if isinstance(value, DIVISIONS) and self._is_hash(value.a):
            return cast(value, "int64")
        if isinstance(value, _ARITHMETIC):
            return type(value)(self._widen(value.a), self._widen(value.b))
        if ops.IF_THEN_ELSE.matches(value):
            condition, *sides = value.args
            return with_args(value, [self._wide_uses(condition), *map(self._widen, sides)], "int64")
        if isinstance(value, tirx.Cast) and dtype_of(value.value) == "int64":
            return value.value
        if isinstance(value, Var) and isinstance(named := self.values.get(value), (*_ARITHMETIC, Var)):
            if value not in self.twins:
                twin = Var(value.name, "int64")
                self.twins[value] = tirx.Bind(twin, self._widen(self._wide_uses(named)))
            return self.twins[value].var
        return cast(value, "int64")

    def _is_hash(self, value: Expr) -> bool:
        """Whether it multiplies data, or by a huge odd constant. Such a dividend is meant to wrap."""
        products = find(self._written_out(value), tirx.Mul)
        factors = [abs(static(side) or 0) for product in products for side in (product.a, product.b)]
        huge = any(factor >= LARGE and factor % 2 for factor in factors)
        return huge or any(find(self._written_out(product), TensorLoad) for product in products)

    def _written_out(self, value: Expr) -> list[Expr]:
        """`value`, and the values of all the names that it depends on."""
        found, seen = [value], set[Var]()
        for each in found:
            names = {var for var in find(each, Var) if var in self.values} - seen
            seen |= names
            found += [self.values[var] for var in names]
        return found

    def _wide_uses(self, value: Expr) -> Expr:
        return rewrite(value, (TensorLoad, *COMPARISONS), self._use)
