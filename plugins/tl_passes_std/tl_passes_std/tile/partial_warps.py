"""Gives a whole warp to the shuffles and votes that only some of its lanes reach.

    if lane < 16:                      taken = lane < 16
        y = ballot(x, mask=0xffff)  =>     y = ballot(taken and x)
        B                                  if taken: B

The hardware's instructions wait for every lane that they name, and the printer always names them all.
"""

from dataclasses import replace

from tvm import tirx
from tvm.ir import Call
from tvm.tirx import Stmt

from tl_core.ir import ops
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import find
from tl_core.ir.op import op_of
from tl_passes_std.analysis.uniformity import Uniformity
from tl_passes_std.common.divergence import converge
from tl_passes_std.common.tree import map_statements, walk


def _is_partial(call: object) -> bool:
    return isinstance(call, Call) and op_of(call) in (ops.SHUFFLE, ops.VOTE, ops.SYNC_WARP) and "partial" in call.attrs


def _is_meeting(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.Bind | tirx.Evaluate) and _is_partial(stmt.value)


def with_whole_warps(launch: Launch) -> Launch:
    if not any(map(_is_partial, find(launch.body, Call))):
        return launch
    uniformity = Uniformity(launch)

    def change(stmt: Stmt) -> Stmt | None:
        if not any(_is_meeting(inner) for inner, _ in walk(stmt)):
            return stmt
        return converge(stmt, _is_meeting, both_taken=True) if uniformity.diverges(stmt) else None

    return replace(launch, body=map_statements(launch.body, change))
