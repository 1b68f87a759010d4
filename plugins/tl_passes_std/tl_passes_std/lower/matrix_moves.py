"""Moves data between shared memory and registers a few small matrices at a time, where the layouts match.

An instruction fits a shared access if, for each run of a thread's steps, the warp's elements form the rows
that it moves. The data then passes through an array with one element for each step.
"""

from collections.abc import Sequence

import numpy as np
import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, Var
from tvm.tirx import Stmt

from tl_core.backend.instructions import MatrixMove
from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.layouts import Layout, offsets
from tl_core.ir.nodes import Index, Scope, buffer, cast, load, mutate, region, scope_of, shape_of, store
from tl_core.ir.thread_ops import INSTRUCTION
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.analysis.tables import NotEnumerable, digits_of, evaluate
from tl_passes_std.analysis.uniformity import Uniformity
from tl_passes_std.common.marks import ThreadGroup
from tl_passes_std.common.tree import Parallel, allocate, counted
from tl_passes_std.lower.registers import Lowering


def with_matrix_moves(
    nest: Parallel, body: Stmt, step: Index, group: ThreadGroup, lowering: Lowering, uniformity: Uniformity
) -> tuple[list[Stmt], Stmt, list[Stmt]]:
    """What goes before a loop, its new body, and what goes after it."""
    layout: Layout = nest.annotations["layout"]
    before: list[Stmt] = []
    after: list[Stmt] = []
    whole_warps = group.size % lowering.target.lanes == 0
    if not (isinstance(body, tirx.BufferStore) and whole_warps and layout.padded_shape == layout.shape):
        return before, body, after

    def staged(tile: Var, indices: Sequence[Expr], stores: bool) -> Var | None:
        if scope_of(tile) != Scope.SHARED or (layout.replication > 1 and tile.same_as(body.buffer)):
            return None
        if (found := _match(nest, tile, indices, stores, group, lowering, uniformity)) is None:
            return None
        record, address = found
        array, count = (
            buffer(f"{tile.name}_moved", [layout.register_count], dtype_of(tile), Scope.LOCAL),
            record.layout.register_count,
        )

        def move(number: Index) -> Stmt:
            row = region(tile, address(number), [*[1] * (len(indices) - 1), record.layout.shape[1]])
            registers = region(array, [number * count], [count])
            return INSTRUCTION.stmt(
                registers, row, span=nest.span, helper=record.helper, access="rw" if stores else "wr"
            )

        before.append(allocate(array))
        (after if stores else before).append(counted("m", layout.register_count // count, move, span=nest.span))
        lowering.ctx.note(nest.span, nest.annotations.get("label", "loop"), f"{tile.name} is moved by {record.name}")
        return array

    def visit(node: Expr, mutator: tvm_ffi.StructuralMutator) -> Expr:
        if isinstance(node, TensorLoad):
            array = staged(node.source, list(node.indices), stores=False)
            return node if array is None else load(array, [step])
        return (
            node
            if isinstance(node, tirx.And | tirx.Or) or ops.IF_THEN_ELSE.matches(node)
            else mutator.default_mutate(node)
        )

    value = mutate(body.value, (TensorLoad, Call, tirx.And, tirx.Or), visit)
    if (array := staged(body.buffer, list(body.indices), stores=True)) is not None:
        return before, store(array, [step], value, body.span), after
    return before, store(body.buffer, list(body.indices), value, body.span), after


def _match(
    nest: Parallel,
    tile: Var,
    indices: Sequence[Expr],
    stores: bool,
    group: ThreadGroup,
    lowering: Lowering,
    uniformity: Uniformity,
) -> tuple | None:
    """The widest record that fits, and a function from a move's number to the indices of this lane's row."""
    layout: Layout = nest.annotations["layout"]
    size, target = bits(dtype_of(tile)), lowering.target
    records = [
        record
        for record in target.records(MatrixMove)
        if (record.stores, record.element_bits) == (stores, size)
        and layout.register_count % record.layout.register_count == 0
    ]
    if not (records and indices):
        return None
    steps, table, origin = dict(zip(nest.vars, layout.table())), [], []
    for index in indices:
        form = Linear.of(index)
        moving = {key: factor for key, factor in form.terms.items() if mentions(key.key, steps)}
        origin.append(Linear({k: f for k, f in form.terms.items() if k not in moving}, form.constant).build("int32"))
        try:
            table.append(
                np.broadcast_to(evaluate(Linear(moving).build("int32"), steps), (group.size, layout.register_count))
            )
        except NotEnumerable:
            return None
    # A plain access can take as many steps as a thread has side by side.
    run = np.cumprod(table[-1][0] - table[-1][0, 0] == np.arange(layout.register_count)).sum()
    records = [record for record in records if record.layout.register_count > run]
    if not records or uniformity.varies(origin) or mentions(origin, set(lowering.arrays.values())):
        return None
    for record in sorted(records, key=lambda record: -record.layout.register_count):
        columns = record.layout.shape[1]
        if shape_of(tile)[-1] % columns or lowering.facts.divisor(origin[-1]) % columns:
            continue
        first = [axis[: target.lanes, : record.layout.register_count] for axis in table]
        if _row_starts(record, first) is None or (starts := _row_starts(record, table)) is None:
            continue
        by_thread, by_move = digits_of([axis[:, 0] for axis in starts]), digits_of([axis[0] for axis in starts])
        if by_thread is None or by_move is None or any((a != a[:, :1] + a[:1] - a[0, 0]).any() for a in starts):
            continue
        own = [
            cast(a, "int32") + int(b[0, 0]) + c
            for a, b, c in zip(origin, starts, offsets(by_thread, group.thread, len(table)))
        ]
        return record, lambda number: [a + b for a, b in zip(own, offsets(by_move, number, len(table)))]  # noqa: B023
    return None


def _row_starts(record: MatrixMove, table: list[np.ndarray]) -> list[np.ndarray] | None:
    """For each (thread, move), where the row that the thread points to starts; None if the rows are not rows."""
    lanes, count = record.layout.thread_count, record.layout.register_count
    rows, columns = (np.broadcast_to(axis, (lanes, count)) for axis in record.layout.table())
    lane, register = np.nonzero(columns == 0)
    order = np.argsort(rows[lane, register])
    starts = []
    for axis, values in enumerate(table):
        # Axes: warp, move, lane, register.
        held = values.reshape(len(values) // lanes, lanes, -1, count).transpose(0, 2, 1, 3)
        start, last = held[:, :, lane[order], register[order]], axis == len(table) - 1
        if (held != start[:, :, rows] + columns * last).any() or (last and (start % record.layout.shape[1]).any()):
            return None
        starts.append(start[:, :, np.arange(lanes) % len(order)].transpose(0, 2, 1).reshape(len(values), -1))
    return starts
