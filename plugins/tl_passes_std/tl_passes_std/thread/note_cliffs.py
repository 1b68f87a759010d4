"""Tells `explain()` of arrays that end up on the stack, and of many narrow accesses. It changes nothing."""

from tvm import tirx
from tvm.ir import TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir.dtypes import dtype_of, itemsize, split_lanes
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, scope_of, shape_of, statements, static, variables
from tl_core.pipeline import Context
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import bodies


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    constant: set[Var] = set()  # once loops are unrolled
    narrow = ctx.target.vector_bytes // 4

    def visit(block: Stmt, copies: int) -> None:
        for stmt in statements(block):
            unrolls = isinstance(stmt, tirx.For) and static(stmt.extent) and "rolled" not in stmt.annotations
            if unrolls:
                constant.add(stmt.loop_var)
            elif isinstance(stmt, tirx.Bind) and variables(stmt.value) <= constant:
                constant.add(stmt.var)
            for inner in bodies(stmt):
                visit(inner, copies * (stmt.extent.value if unrolls else 1))
            for array, _, node in () if bodies(stmt) else effects_of(stmt).accesses:
                (index,), scope = indices_of(node), scope_of(array)
                if scope == Scope.LOCAL and shape_of(array) != (1,) and not variables(index) <= constant:
                    ctx.note(stmt.span, "stack", f"{array.name} has a run-time index, which may put it on the stack")
                elif scope == Scope.GLOBAL and not isinstance(node, TensorRegion) and copies >= 4:
                    size = itemsize(dtype_of(array)) * split_lanes(dtype_of(index))[1]
                    if size <= narrow and not constant.isdisjoint(variables(index)):
                        ctx.note(stmt.span, "narrow", f"{copies} accesses to {array.name} of {size} bytes each")

    visit(Launch.of(func).body, 1)
    return func
