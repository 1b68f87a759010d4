"""Works round ptxas, which merges registers that have no value when a loop starts.

If the loop loads several of them from one address, each under its own condition, they all end up in one register.
So every array that a loop writes and that outlives its steps starts as zeros. Where nothing could read those, the
toolchain drops them.
"""

from itertools import pairwise

from tvm import tirx
from tvm.ir import Call, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.backend.helper import Helper
from tl_core.ir.dtypes import dtype_of, itemsize
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, rewrite, scope_of, sequence, shape_of, static, whole
from tl_core.ir.thread_ops import INSTRUCTION, PIN
from tl_core.pipeline import Context

# The simulator leaves the array unset, so that a program which reads it too early still shows that.
_START = Helper.function("tl_start", "void", "void* array, i32 bytes", "memset(array, 0, bytes);", "nothing")


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    carried = _carried(launch.body) - _set_at_once(launch.body)

    def started(made: tirx.AllocBuffer) -> Stmt:
        if (array := made.buffer) not in carried:
            return made
        size = shape_of(array)[0] * itemsize(dtype_of(array))
        return sequence([made, INSTRUCTION.stmt(whole(array), size, span=made.span, helper=_START, access="w")])

    return launch.into(func, body=rewrite(launch.body, tirx.AllocBuffer, started)) if carried else func


def _carried(body: Stmt) -> set[Var]:
    found: set[Var] = set()
    for loop in filter(_stays_a_loop, find(body, (tirx.For, tirx.While))):
        # A loop's wgmma sets or needs all of its registers, and the toolchain would not drop zeros there.
        pinned = {call.args[0].source for call in find(loop, Call) if PIN.matches(call)}
        found |= effects_of(loop).writes - pinned - {made.buffer for made in find(loop, tirx.AllocBuffer)}
    return {array for array in found if scope_of(array) == Scope.LOCAL}


def _stays_a_loop(loop: tirx.For | tirx.While) -> bool:
    if isinstance(loop, tirx.While) or static(loop.extent) is None or "factor" in loop.annotations:
        return True
    return loop.kind not in (ForKind.UNROLLED, ForKind.VECTORIZED)


def _set_at_once(body: Stmt) -> set[Var]:
    """The variables that are declared with a value."""
    return {
        made.buffer
        for block in find(body, tirx.SeqStmt)
        for made, following in pairwise(block.seq)
        if isinstance(made, tirx.AllocBuffer) and isinstance(following, tirx.BufferStore)
        if following.buffer.same_as(made.buffer) and shape_of(made.buffer)[0] == 1
    }
