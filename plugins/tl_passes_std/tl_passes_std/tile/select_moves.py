"""Gives each matrix move that the program asks for its instruction, or else writes it out."""

from tvm import tirx
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.instructions import MatrixMove
from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.matrix_moves import LANES, ROW_BYTES, WORD_BYTES, written_out
from tl_core.ir.nodes import extents_of, find, region, rewrite, shape_of, starts_of
from tl_core.ir.thread_ops import INSTRUCTION
from tl_core.pipeline import Context


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if not any(map(ops.MATRIX_MOVE.matches, find(launch.body, tirx.Evaluate))):
        return func

    def selected(stmt: Stmt) -> Stmt:
        if (call := ops.MATRIX_MOVE.match(stmt)) is None:
            return stmt
        registers, row, _ = call.args
        tile, stores, transposed = row.source, bool(call.attrs["stores"]), bool(call.attrs["transposed"])
        size = bits(dtype_of(tile))
        run, words = ROW_BYTES * 8 // size, extents_of(registers)[0] * size // (8 * WORD_BYTES)
        for record in ctx.target.records(MatrixMove) if shape_of(tile)[-1] % run == 0 else ():
            layout = record.layout
            # The lane's word is a piece of one row, unless the instruction transposes.
            turns = layout.coordinate(thread=1, register=0)[0] != 0
            moved = layout.thread_count, layout.register_count * record.element_bits // (8 * WORD_BYTES)
            if (record.stores, turns, moved) == (stores, transposed, (LANES, words)):
                ctx.note(stmt.span, "matrix move", f"{tile.name} is moved by {record.name}")
                whole_row = region(tile, starts_of(row), [*extents_of(row)[:-1], run])
                access = call.attrs["access"]
                return INSTRUCTION.stmt(registers, whole_row, span=stmt.span, helper=record.helper, access=access)
        ctx.note(stmt.span, "matrix move", "by shuffles and plain accesses: no instruction of the target fits")
        return written_out(call)

    return launch.into(func, body=rewrite(launch.body, tirx.Evaluate, selected))
