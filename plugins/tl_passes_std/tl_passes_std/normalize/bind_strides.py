"""Fits a function to its class of call.

Each tensor gets explicit strides and its alignment, what the launcher has checked becomes an
assumption, and the symbols become parameters. For a wide call, index arithmetic moves to 64 bits.
"""

import math

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of, itemsize
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    buffer,
    cast,
    expr,
    extents_of,
    find,
    is_buffer,
    load,
    region,
    rewrite,
    scope_of,
    sequence,
    starts_of,
    static,
    store,
    strides_of,
    substitute,
)
from tl_core.ir.op import with_args
from tl_core.pipeline import Context
from tl_core.pipeline.variant import ALIGNMENT, NARROW_LIMIT
from tl_passes_std.analysis.conditions import COMPARISONS
from tl_passes_std.analysis.facts import is_arithmetic
from tl_passes_std.tree import defined_in


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    tensors = {position: param for position, param in enumerate(func.params) if is_buffer(param)}
    wide = ctx.variant.wide or any(_static_reach(tensor) >= NARROW_LIMIT for tensor in tensors.values())
    bound, host, promises = {}, list(launch.host), []
    for position, tensor in tensors.items():
        dtype, strides = dtype_of(tensor), _strides(tensor, wide)
        regular = position not in ctx.variant.irregular
        for axis, stride in enumerate(strides):
            if not regular or static(stride) is not None:
                continue
            if axis == len(strides) - 1:
                strides[axis] = expr(1)
                continue
            if not isinstance(stride, Var):
                strides[axis] = Var(f"{tensor.name}_stride{axis}", stride.ty)
                host.append(tirx.Bind(strides[axis], stride, launch.span))
            step = expr(ALIGNMENT * 8 // bits(dtype), dtype_of(stride))
            promises.append(ops.ASSUME.stmt(tirx.EQ(strides[axis] % step, step * 0), span=launch.span))
        alignment = ALIGNMENT if regular else itemsize(dtype)
        bound[tensor] = buffer(tensor.name, list(tensor.ty.shape), dtype, Scope.GLOBAL, strides, alignment)

    body = sequence([*promises, substitute(_Widener(launch.body).run() if wide else launch.body, bound)])
    params = [bound.get(param, param) for param in func.params]
    mentioned = find([[list(t.ty.shape), list(t.ty.strides)] for t in tensors.values()] + [func.body], Var)
    known = {*func.params, *defined_in(func.body)}
    symbols = dict.fromkeys(var for var in mentioned if var not in known and not _is_axis(var, launch))
    func = PrimFunc([*params, *symbols], func.body, func.ret_type, func.attrs, func.span)
    settings = {**launch.settings, "wide": wide, "exclusive": not ctx.variant.overlapping}
    return launch.into(func, body=body, host=tuple(host), settings=settings)


def _is_axis(var: Var, launch: Launch) -> bool:
    return var.name.startswith(("blockIdx.", "threadIdx."))


def _strides(tensor: Var, wide: bool) -> list[Expr]:
    if len(tensor.ty.strides):
        return strides_of(tensor)
    shape = [size if static(size) is not None or not wide else cast(size, "int64") for size in tensor.ty.shape]
    if len({dtype_of(size) for size in shape if static(size) is None}) > 1:
        shape = [cast(size, "int64") for size in shape]
    return strides_of(buffer("", shape, "int8", Scope.GLOBAL))


def _static_reach(tensor: Var) -> int:
    """How many elements a tensor spans at least, when it is not empty."""
    sizes = [static(size) or 1 for size in tensor.ty.shape]
    if not len(tensor.ty.strides):
        return math.prod(sizes)
    return max(sum((size - 1) * abs(static(step) or 0) for size, step in zip(sizes, tensor.ty.strides)), *sizes)


_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod, tirx.Min, tirx.Max)


class _Widener:
    """Moves to 64 bits the arithmetic that leads to a global index, or compares such indices.

    The leaves are widened, not the results, and a named 32-bit value gets a wide twin beside it.
    """

    def __init__(self, body: Stmt) -> None:
        self.body = body
        self.values = {bind.var: bind.value for bind in find(body, tirx.Bind)}
        self.twins: dict[Var, tirx.Bind] = {}

    def run(self) -> Stmt:
        kinds = (TensorLoad, tirx.BufferStore, TensorRegion, tirx.Cast, *COMPARISONS)
        body = rewrite(self.body, kinds, self._use)
        return rewrite(body, tirx.Bind, lambda bind: sequence([bind, self.twins.get(bind.var)]))

    def _use(self, node: tvm_ffi.Object) -> tvm_ffi.Object:
        if isinstance(node, COMPARISONS):
            narrow = dtype_of(node.a) == "int32" and is_arithmetic(node)
            return type(node)(self._widen(node.a), self._widen(node.b)) if narrow else node
        if isinstance(node, tirx.Cast):
            named = isinstance(node.value, Var) and (dtype_of(node.value), dtype_of(node)) == ("int32", "int64")
            return self._widen(node.value) if named else node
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

    def _wide_uses(self, value: Expr) -> Expr:
        return rewrite(value, (TensorLoad, *COMPARISONS), self._use)
