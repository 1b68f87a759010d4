"""Lets a vector's lanes go through an inner loop together, so that what it loads comes in vectors too.

    for v in range(8):                          for v in range(8): t[v] = 0
        t = alloc_var(0)                  =>    for k in range(n):
        for k in range(n): t += X[k, v]             for v in range(8): t[v] += X[k, v]
        y[v] = t                                for v in range(8): y[v] = t[v]

Each lane gets its own element of a step's variables. The lanes enter a loop together when its length is the same for
all, and no lane can meet another's work in it.
"""

from tvm import tirx
from tvm.ir import TensorLoad, Var
from tvm.tirx import Stmt

from tl_core.ir.effects import effects_of
from tl_core.ir.nodes import Scope, find, load, rewrite, scope_of, shape_of, store, variables, with_body
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.common.elementwise import indices_of
from tl_passes_std.common.tree import allocate, allocations, defined_in, reshaped, without


def gains_from(inner: tirx.For, lane: Var) -> bool:
    """Whether neighbouring lanes have neighbouring elements of a tensor or a shared tile in an inner loop."""
    accesses = effects_of(inner.body).accesses
    return any(
        scope_of(a.buffer) != Scope.LOCAL and Linear.of(indices_of(a.node)[0]).slope(lane) == 1 for a in accesses
    )


def keeps_lanes_apart(inner: tirx.For, carried: set[Var], independent: bool) -> bool:
    """`carried` is what lanes share anyway. With `independent`, they promise to share nothing else off the thread."""
    effects, own = effects_of(inner), set(defined_in(inner))
    moving = {a.buffer for a in effects.accesses if a.mode != "r" and mentions(indices_of(a.node), own)}
    is_promised = independent and all(scope_of(buffer) != Scope.LOCAL for buffer in moving)
    return effects.buffers.isdisjoint(carried) and (not moving or is_promised)


def with_own_variables(stmt: tirx.For) -> tuple[list[Stmt], tirx.For]:
    """Arrays with an element for each step, and the loop with those in place of its variables."""
    arrays = {cell: reshaped(cell, [stmt.extent]) for cell in allocations(stmt.body) if shape_of(cell) == (1,)}

    def expanded(node: TensorLoad | tirx.BufferStore) -> object:
        if isinstance(node, TensorLoad):
            return load(arrays[node.source], [stmt.loop_var]) if node.source in arrays else node
        return store(arrays[node.buffer], [stmt.loop_var], node.value, node.span) if node.buffer in arrays else node

    body = without(stmt.body, lambda part: isinstance(part, tirx.AllocBuffer) and part.buffer in arrays)
    body = rewrite(body, (TensorLoad, tirx.BufferStore), expanded)
    if find(body, (tirx.Ramp, tirx.AllocBuffer)) or not variables(body).isdisjoint(arrays):
        return [], stmt
    return [allocate(array, stmt.span) for array in arrays.values()], with_body(stmt, body)
