"""The meaning of `ops.MATRIX_MOVE`, in shuffles and plain accesses, for every target that has no such instruction."""

import math

from tvm import ir, tirx
from tvm.ir import Call
from tvm.tirx import Stmt

from tl_core.ir import nodes, ops
from tl_core.ir.dtypes import dtype_of, itemsize

LANES, ROWS, ROW_BYTES, WORD_BYTES = 32, 8, 16, 4
_UNIT_BYTES = 2
"""What a transposed move keeps together."""


def written_out(call: Call) -> Stmt:
    registers, row, lane = call.args
    tile, span = row.source, call.span
    shape, size = nodes.shape_of(tile), itemsize(dtype_of(tile))
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    own = sum(nodes.cast(start, "int32") * step for start, step in zip(nodes.starts_of(row), steps))
    parts: list[Stmt] = []
    for register in range(nodes.extents_of(registers)[0]):
        matrix, byte = divmod(register * size, WORD_BYTES)
        if call.attrs["transposed"]:
            line, column = lane % 4 * 2 + byte // _UNIT_BYTES, lane // 4 * _UNIT_BYTES + byte % _UNIT_BYTES
        else:
            line, column = lane // 4, lane % 4 * WORD_BYTES + byte
        start = ir.Var("row", "int32")
        shuffle = ops.SHUFFLE(own, line + matrix * ROWS, dtype="int32", span=span, mode="index", width=LANES)
        aligned = tirx.EQ(start % (ROW_BYTES // size), nodes.expr(0))
        parts += [tirx.Bind(start, shuffle, span), ops.ASSUME.stmt(aligned, span=span)]
        flat = start + column // size
        at = [flat // steps[0], *(flat // step % extent for step, extent in zip(steps[1:], shape[1:]))]
        if call.attrs["stores"]:
            parts.append(nodes.store(tile, at, nodes.load(registers.source, [register]), span))
        else:
            parts.append(nodes.store(registers.source, [register], nodes.load(tile, at), span))
    return nodes.sequence(parts)
