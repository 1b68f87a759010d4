"""Fits a function to its class of call.

Each tensor gets explicit strides and its alignment, what the launcher has checked becomes an
assumption, and the symbols become parameters. For a wide call, index arithmetic moves to 64 bits.
"""

import math

from tvm import tirx
from tvm.ir import Expr, Var
from tvm.tirx import PrimFunc

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of, itemsize
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    buffer,
    cast,
    expr,
    find,
    is_buffer,
    sequence,
    static,
    strides_of,
    substitute,
)
from tl_core.pipeline import Context
from tl_core.pipeline.variant import ALIGNMENT, NARROW_LIMIT
from tl_passes_std.common.tree import defined_in
from tl_passes_std.normalize.carry_rows import with_carries
from tl_passes_std.normalize.widen import widened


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

    body = with_carries(func) if ctx.options["tl.disable_safe_memory_legalize"] else launch.body
    if wide:
        body = widened(body, list(tensors.values()))
    body = sequence([*promises, substitute(body, bound)])
    params = [bound.get(param, param) for param in func.params]
    mentioned = find([[list(t.ty.shape), list(t.ty.strides)] for t in tensors.values()] + [func.body], Var)
    known = {*func.params, *defined_in(func.body)}
    symbols = dict.fromkeys(var for var in mentioned if var not in known and not _is_axis(var, launch))
    func = PrimFunc([*params, *symbols], func.body, func.ret_type, func.attrs, func.span)
    settings = {**launch.settings, "wide": wide}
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
