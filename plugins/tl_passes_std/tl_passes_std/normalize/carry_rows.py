"""Under `tl.disable_safe_memory_legalize`, an element past the end of a row is one of a later row, as in C.

    X[i, j]    =>    X[i + j // n, j % n]

The tensor as a whole stays guarded, and so do tile ops and tensors with strides of their own.
"""

from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, cast, const, load, region, rewrite, scope_of, starts_of, store
from tl_core.ir.op import with_args
from tl_passes_std.analysis.conditions import decided, holds
from tl_passes_std.analysis.facts import Facts


def with_carries(func: PrimFunc) -> Stmt:
    facts = Facts(func)

    def carried(tensor: Var, given: list[Expr]) -> list[Expr]:
        indices = list(given)
        if scope_of(tensor) != Scope.GLOBAL or len(tensor.ty.strides):
            return indices
        for axis in range(len(indices) - 1, 0, -1):
            parts = indices[axis - 1], indices[axis], tensor.ty.shape[axis]
            dtype = max(map(dtype_of, parts))
            row, index, size = (cast(part, dtype) for part in parts)
            if not all(holds(decided(test, facts)) for test in (tirx.GE(index, const(0, dtype)), tirx.LT(index, size))):
                size = tirx.max(size, const(1, dtype))
                indices[axis - 1 : axis + 1] = tirx.Add(row, tirx.FloorDiv(index, size)), tirx.FloorMod(index, size)
        return indices

    def change(node: TensorLoad | tirx.BufferStore | Call) -> Expr | Stmt:
        if isinstance(node, TensorLoad):
            return load(node.source, carried(node.source, node.indices))
        if isinstance(node, tirx.BufferStore):
            return store(node.buffer, carried(node.buffer, node.indices), node.value, node.span)
        if not ops.ATOMIC.matches(node):
            return node
        element, *operands = node.args
        return with_args(node, [region(element.source, carried(element.source, starts_of(element))), *operands])

    return rewrite(Launch.of(func).body, (TensorLoad, tirx.BufferStore, Call), change)
