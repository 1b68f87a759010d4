"""Gives a lane its own value where a shuffle points outside its group, or at a thread that the block does not have.

    shuffle(x, lane, "down")   =>   shuffle(x, lane if 0 <= lane < width and thread + lane < threads else 0, "down")

Hardware wraps the first round, and gives rubbish for the second.
"""

from tvm import tirx
from tvm.ir import Call, Expr
from tvm.tirx import PrimFunc

from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import all_of, cast, const, expr, rewrite
from tl_core.ir.op import with_args
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if ops.SHUFFLE not in effects_of(launch.body).ops:
        return func
    facts, thread = Facts(func), launch.thread

    def guarded(call: Call) -> Expr:
        if not ops.SHUFFLE.matches(call):
            return call
        (value, lane), mode, width = call.args, str(call.attrs["mode"]), int(call.attrs["width"])
        lane, conditions = cast(lane, "int32"), []
        low, high = facts.bounds(lane)
        if low < 0 or high >= width:
            conditions.append(cast(lane, "uint32") < const(width, "uint32"))
        if launch.threads % width and mode != "up":
            sources = {"index": thread // width * width + lane, "xor": thread ^ lane, "down": thread + lane}
            conditions.append(sources[mode] < launch.threads)
        own = thread % width if mode == "index" else expr(0)
        return with_args(call, [value, tirx.Select(all_of(conditions), lane, own)]) if conditions else call

    return launch.into(func, body=rewrite(launch.body, Call, guarded))
