"""What each op does that every thread performs for itself."""

import numpy as np
from tvm.ir import Call

from tl_core.errors import CompileError
from tl_core.ir import nodes, ops
from tl_core.ir.dtypes import dtype_of, is_float
from tl_core.ir.op import Op, op_of
from tl_cpu.errors import ExecutionError
from tl_cpu.expressions import Expressions
from tl_cpu.machine import Lanes, Pause
from tl_cpu.memory import Memory
from tl_cpu.numbers import Array
from tl_cpu.tile_ops import Action, Rule, nothing


def _atomic(code: Expressions, call: Call) -> Action:
    element, *rest = call.args
    slot, indices, operands = code.slot(element.source), code.indices(nodes.starts_of(element)), [*map(code, rest)]
    op, wanted = str(call.attrs["op"]), dtype_of(call) != "void"
    return lambda lanes: lanes.values[slot].update(lanes, op, indices(lanes), [o(lanes) for o in operands], wanted)


def _store_part(code: Expressions, call: Call) -> Action:
    element, part, value = call.args[0], code(call.args[1]), code(call.args[2])
    slot, indices, dtype = code.slot(element.source), code.indices(nodes.starts_of(element)), dtype_of(call.args[2])

    def run(lanes: Lanes) -> None:
        whole = lanes.values[slot]
        parts = Memory(whole.name, whole.array[..., None].view(dtype), whole.guarded)
        parts.store(lanes, [*indices(lanes), part(lanes)], value(lanes))

    return run


def _shuffle(code: Expressions, call: Call) -> Action:
    value, other = map(code, call.args)
    mode, width = str(call.attrs["mode"]), int(call.attrs["width"])

    def run(lanes: Lanes) -> Array:
        thread, given = lanes.thread, other(lanes)
        lane = thread % width
        wanted = {"index": given, "xor": lane ^ given, "up": lane - given, "down": lane + given}[mode]
        source = thread - lane + wanted
        source = np.where((wanted >= 0) & (wanted < width) & (source < len(thread)), source, thread)
        if (absent := lanes.active() & ~lanes.active()[source]).any():
            first = int(absent.argmax())
            raise ExecutionError(f"thread {first} reads from thread {source[first]}, which does not reach this shuffle")
        return np.broadcast_to(value(lanes), lanes.shape)[source]

    return run


def _vote(code: Expressions, call: Call) -> Action:
    condition, mode, width = code(call.args[0]), str(call.attrs["mode"]), int(call.attrs["width"])

    def run(lanes: Lanes) -> Array:
        counted = lanes.active() & (condition(lanes) != (mode == "all"))
        marks = counted.astype(np.uint64) << (lanes.thread % width).astype(np.uint64)
        ballot = np.bitwise_or.reduceat(marks, lanes.thread[::width])[lanes.thread // width]
        return ballot if mode == "ballot" else ballot != 0 if mode == "any" else ballot == 0

    return run


def _check(code: Expressions, call: Call) -> Action:
    condition = code(call.args[0])
    problem = f"assertion failed: {call.attrs['message']}" if op_of(call) is ops.ASSERT else "T.assume does not hold"

    def run(lanes: Lanes) -> None:
        if lanes.within(~condition(lanes)).any():
            raise ExecutionError(f"{problem.removesuffix(': ')}, in block {lanes.place}")

    return run


def _print(code: Expressions, call: Call) -> Action:
    values, texts = [*map(code, call.args)], [*map(str, call.attrs["texts"])]

    def text(number: Array) -> str:
        return f"{float(number):g}" if is_float(number.dtype.name) else str(number)

    def run(lanes: Lanes) -> None:
        columns = [lanes.of_active(value(lanes)) for value in values]
        for lane in range(lanes.active().sum()):
            print(texts[0] + "".join(text(column[lane]) + after for column, after in zip(columns, texts[1:])))

    return run


def _sync_grid(code: Expressions, call: Call) -> Action:
    def run(lanes: Lanes) -> None:
        lanes.pause = Pause.GRID

    return run


def _extern(code: Expressions, call: Call) -> Action:
    raise CompileError(
        f"the cpu target interprets tile IR, so it cannot call the C++ function {call.attrs['name']}",
        hint='Use a simulator, such as target="sim:sm_90", which compiles the prelude for the host.',
    )


RULES: dict[Op, Rule] = {
    ops.ATOMIC: _atomic,
    ops.STORE_PART: _store_part,
    ops.SHUFFLE: _shuffle,
    ops.VOTE: _vote,
    ops.ASSERT: _check,
    ops.ASSUME: _check,
    ops.PRINT: _print,
    ops.SYNC_GRID: _sync_grid,
    ops.EXTERN: _extern,
    ops.SYNC_THREADS: nothing,
    ops.SYNC_WARP: nothing,
    ops.SET_REGISTERS: nothing,
}
