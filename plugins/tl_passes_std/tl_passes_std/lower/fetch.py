"""A `LaneMove` as shuffles."""

from tvm import tirx
from tvm.ir import Call, Var
from tvm.tirx import Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.nodes import cast, const, expr, load, sequence, store, substitute
from tl_passes_std.analysis.lane_moves import LaneMove, holder
from tl_passes_std.common import marks
from tl_passes_std.common.marks import ThreadGroup
from tl_passes_std.lower.registers import Lowering


def lower_fetch(call: Call, group: ThreadGroup, lowering: Lowering) -> Stmt:
    move: LaneMove = call.attrs["move"]
    (held, fetched), span = (lowering.arrays[arg.source] for arg in call.args), call.span
    dtype, lanes, simplify, out = dtype_of(held), lowering.target.lanes, lowering.facts.simplify, []
    for step, sources in enumerate(move.sources):
        place = zip(move.indexing.steps, move.loop.coordinate(group.thread, step))
        known = {var: cast(expr(index), dtype_of(var)) for var, index in place}
        wanted = [cast(substitute(index, known), "int32") for index in move.indexing.indices]
        lane = simplify(holder(move.held, wanted, group.thread) % lanes)
        value = const(0, dtype)  # for a step that is masked in all threads
        for source in sources:
            other = Var("other", dtype)
            shuffled = ops.SHUFFLE(load(held, [source]), lane, dtype=dtype, span=span, mode="index", width=lanes)
            out.append(tirx.Bind(other, shuffled, span))
            is_it = tirx.EQ(simplify(move.held.register_of(wanted)), expr(source))
            value = other if source == sources[0] else tirx.Select(is_it, other, value)
        out.append(store(fetched, [step], value, span))
    return marks.scope(marks.STEPS, sequence(out), span)
