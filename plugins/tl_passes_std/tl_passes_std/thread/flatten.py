"""Gives every buffer one dimension. Shared offsets are not swizzled yet, so that they can still be analysed."""

import math
from typing import Any

from tvm import tirx
from tvm.ir import Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import PrimFunc

from tl_core.ir import thread_ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    cast,
    expr,
    extents_of,
    is_buffer,
    load,
    region,
    rewrite,
    scope_of,
    shape_of,
    starts_of,
    static,
    store,
    strides_of,
)
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.linear import Linear
from tl_passes_std.analysis.tables import power_of_two_in
from tl_passes_std.common.tree import allocate, allocations, layouts_in, reshaped, without

_SMALL = 2**14
"""No loop of more steps than this is written out."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, facts = Launch.of(func), Facts(func)
    layouts = layouts_in(launch.body)
    flat = {param: reshaped(param, [1]) for param in func.params if is_buffer(param)}
    for tile in allocations(launch.body):
        flat[tile] = reshaped(tile, [layouts[tile].size if tile in layouts else math.prod(shape_of(tile))])

    def offset(buffer: Var, indices: list[Expr]) -> Expr:
        if scope_of(buffer) == Scope.LOCAL and len(indices) == 1 and dtype_of(indices[0]) == "int32":
            return indices[0]
        wide = scope_of(buffer) == Scope.GLOBAL and (launch.settings["wide"] or _has_huge_terms(buffer, indices, facts))
        dtype = "int64" if wide else "int32"
        indices = [Linear.of(index).build(dtype) if dtype == "int32" else cast(index, dtype) for index in indices]
        if buffer in layouts:
            return facts.simplify(layouts[buffer].linear_offset(indices))
        return facts.simplify(
            sum((i * cast(stride, dtype) for i, stride in zip(indices, strides_of(buffer))), expr(0, dtype))
        )

    def change(node: Any) -> Any:
        if isinstance(node, tirx.AllocBuffer):
            return allocate(flat[node.buffer], node.span, **node.annotations)
        if isinstance(node, tirx.BufferStore):
            return store(flat[node.buffer], [offset(node.buffer, list(node.indices))], node.value, node.span)
        if isinstance(node, TensorLoad):
            return load(flat[node.source], [offset(node.source, list(node.indices))])
        length = static(extents_of(node)[-1]) if len(node.region) else 1
        return region(flat[node.source], [offset(node.source, starts_of(node))], [length or 1])

    kinds = (tirx.AllocBuffer, tirx.BufferStore, TensorLoad, TensorRegion)
    body = rewrite(without(launch.body, lambda stmt: thread_ops.TOUCH.matches(stmt)), kinds, change)
    host = tuple(rewrite(bind, kinds, change) for bind in launch.host)
    granules = [_granule(param, facts) if is_buffer(param) else 0 for param in func.params]
    func = PrimFunc([flat.get(param, param) for param in func.params], func.body, func.ret_type, func.attrs, func.span)
    return launch.into(func, body=body, host=host, settings={**launch.settings, "granules": granules})


def _has_huge_terms(tensor: Var, indices: list[Expr], facts: Facts) -> bool:
    """Whether steps that lie far outside the tensor would need constants of more than 32 bits."""
    total = 0
    for index, stride in zip(indices, strides_of(tensor)):
        form, step = Linear.of(index), abs(static(stride) or 1)
        total += abs(form.constant) * step
        for atom, factor in form:
            most = max(map(abs, facts.bounds(atom))) if abs(factor) * step > _SMALL else 0
            total += abs(factor) * step * (most if 0 < most <= _SMALL else 1)
    return total >= 2**31


def _granule(tensor: Var, facts: Facts) -> int:
    """The most bytes such that each aligned run of that many lies wholly inside the tensor, or outside it."""
    strides, sizes, width = strides_of(tensor), list(tensor.ty.shape), bits(dtype_of(tensor))
    if not strides or static(strides[-1]) != 1:
        return width // 8
    elements = math.gcd(*map(facts.divisor, [*strides[:-1], sizes[-1]]))
    return power_of_two_in(elements * width, tensor.ty.data_alignment * 8) // 8


def granules_of(func: PrimFunc) -> dict[Var, int]:
    """For each tensor, once its shape is gone, what `_granule` found."""
    return dict(zip(func.params, map(int, Launch.of(func).settings.get("granules", ()))))
