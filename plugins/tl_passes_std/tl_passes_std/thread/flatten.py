"""Gives every buffer one dimension. Shared offsets are not swizzled yet, so that they can still be analysed."""

import math
from typing import Any

from tvm import tirx
from tvm.ir import Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import PrimFunc

from tl_core.ir import thread_ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.effects import effects_of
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
from tl_passes_std.common.tree import allocate, allocations, layouts_in, reshaped, without


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, facts = Launch.of(func), Facts(func)
    layouts = layouts_in(launch.body)
    flat = {param: reshaped(param, [1]) for param in func.params if is_buffer(param)}
    for tile in allocations(launch.body):
        flat[tile] = reshaped(tile, [layouts[tile].size if tile in layouts else math.prod(shape_of(tile))])

    def offset(buffer: Var, indices: list[Expr]) -> Expr:
        if scope_of(buffer) == Scope.LOCAL and len(indices) == 1 and dtype_of(indices[0]) == "int32":
            return indices[0]
        dtype = "int64" if launch.settings["wide"] and scope_of(buffer) == Scope.GLOBAL else "int32"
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
    updated = {access.buffer for access in effects_of(launch.body).accesses if access.mode == "a"}
    whole_words = [n for n, param in enumerate(func.params) if param in updated and _fills_whole_words(param, facts)]
    func = PrimFunc([flat.get(param, param) for param in func.params], func.body, func.ret_type, func.attrs, func.span)
    return launch.into(func, body=body, host=host, settings={**launch.settings, "whole_words": whole_words})


def _fills_whole_words(tensor: Var, facts: Facts) -> bool:
    """Whether each 32-bit word that holds some of the tensor holds nothing else."""
    (*strides, last), step = strides_of(tensor) or [None], max(32 // bits(dtype_of(tensor)), 1)
    if step == 1:
        return True
    runs = [*strides, *list(tensor.ty.shape)[-1:]]
    return (
        tensor.ty.data_alignment >= 4
        and last is not None
        and static(last) == 1
        and all(facts.divisor(n) % step == 0 for n in runs)
    )
