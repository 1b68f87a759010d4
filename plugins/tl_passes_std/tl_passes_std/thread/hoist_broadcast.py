"""Names each constant that is broadcast to a vector, once, at the top of the kernel.

for i in range(n):                            constant_0 = float16(2)
    y[i*8:+8] = x[i*8:+8] * broadcast(2)  ->  for i in range(n):
                                                  y[i*8:+8] = x[i*8:+8] * broadcast(constant_0)
"""

from itertools import count

from tvm import tirx
from tvm.ir import Expr, Var
from tvm.tirx import PrimFunc

from tl_core.ir.dtypes import dtype_of, split_lanes
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import cast, find, rewrite, sequence, variables
from tl_core.pipeline import Context


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if not find(launch.body, tirx.Broadcast):
        return func
    taken = {var.name for var in variables(func)}
    names = (name for number in count() if (name := f"constant_{number}") not in taken)
    binds: dict[tuple[str, ...], tirx.Bind] = {}

    def hoist(node: tirx.Broadcast) -> Expr:
        key = _identity(node.value)
        if key is None:
            return node
        if key not in binds:
            binds[key] = tirx.Bind(Var(next(names), dtype_of(node.value)), node.value, launch.span)
        return tirx.Broadcast(binds[key].var, node.lanes)

    body = rewrite(rewrite(launch.body, tirx.Cast, _convert_first), tirx.Broadcast, hoist)
    return launch.into(func, body=sequence([*binds.values(), body]))


def _convert_first(node: tirx.Cast) -> Expr:
    """Converts a constant itself, rather than each lane that it is spread over."""
    value, dtype = node.value, split_lanes(dtype_of(node))[0]
    if isinstance(value, tirx.Broadcast) and _identity(value.value):
        return tirx.Broadcast(cast(value.value, dtype), value.lanes)
    return cast(value, dtype) if isinstance(value, tirx.IntImm | tirx.FloatImm) else node


def _identity(value: Expr) -> tuple[str, ...] | None:
    """Equal for equal constants, and None for anything else. As text, -0.0 is not 0.0, and NaN is NaN."""
    if isinstance(value, tirx.Cast):
        inner = _identity(value.value)
        return inner and (dtype_of(value), *inner)
    return (dtype_of(value), repr(value.value)) if isinstance(value, tirx.IntImm | tirx.FloatImm) else None
