"""Hand-written barriers. Threads that must wait are put aside until the barrier's phase ends."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from tvm.ir import Call

from tl_core.ir import nodes, ops
from tl_core.ir.op import op_of
from tl_cpu.errors import ExecutionError
from tl_cpu.expressions import Expressions
from tl_cpu.machine import BLOCK_BARRIER, STOPPED, Barrier, Lanes, Waiter
from tl_cpu.numbers import Array

OPS = (ops.BARRIER_ARRIVE, ops.BARRIER_WAIT, ops.NAMED_SYNC, ops.NAMED_ARRIVE)


def _each_barrier(lanes: Lanes, array: int | None, number: Array) -> Iterator[tuple[int, Barrier, np.ndarray]]:
    """The barriers that the running threads name, each with those threads."""
    for which in np.unique(lanes.of_active(number)).tolist():
        yield which, lanes.barriers.setdefault((array, which), Barrier()), lanes.active() & (number == which)


def _arrive(lanes: Lanes, barrier: Barrier, threads: int, needed: int) -> None:
    phases, rest = divmod(barrier.arrived + threads, needed)
    for _ in range(phases):
        lanes.end_phase(barrier)
    barrier.arrived = rest


def counted(code: Expressions, call: Call, at: int, arrivals: Sequence[int]) -> Callable[[Lanes], int | None]:
    """An arrival or a wait, at position `at`, on an element of an array of barriers."""
    element = call.args[0]
    array, number = code.slot(element.source), code(nodes.starts_of(element)[0])
    parity = code(call.args[1]) if op_of(call) is ops.BARRIER_WAIT else None

    def run(lanes: Lanes) -> int | None:
        for which, barrier, threads in _each_barrier(lanes, array, number(lanes)):
            if not 0 <= which < len(arrivals):
                raise ExecutionError(f"{element.source.name} has {len(arrivals)} barriers, so none numbered {which}")
            if parity is None:
                _arrive(lanes, barrier, 1 if "once" in call.attrs else int(threads.sum()), arrivals[which])
                continue
            waits = threads & (parity(lanes) % 2 == barrier.phase % 2)
            if waits.any():
                barrier.waiters.append(Waiter(at, waits))
            if (threads & ~waits).any():
                lanes.park(at + 1, threads & ~waits)
        return None if parity is None else STOPPED

    return run


def of_block(at: int) -> Callable[[Lanes], int | None]:
    """A wait, at position `at`, for all the block's threads, wherever they wait."""

    def run(lanes: Lanes) -> int | None:
        barrier, threads = lanes.barriers.setdefault(BLOCK_BARRIER, Barrier()), lanes.active()
        barrier.waiters.append(Waiter(at, threads))
        _arrive(lanes, barrier, int(threads.sum()), threads.size)
        return STOPPED

    return run


def numbered(code: Expressions, call: Call, at: int) -> Callable[[Lanes], int | None]:
    number, needed, waits = code(call.args[0]), code.integer(call.args[1]), op_of(call) is ops.NAMED_SYNC

    def run(lanes: Lanes) -> int | None:
        for _, barrier, threads in _each_barrier(lanes, None, number(lanes)):
            if waits:
                barrier.waiters.append(Waiter(at, threads))
            _arrive(lanes, barrier, int(threads.sum()), needed(lanes))
        return STOPPED if waits else None

    return run
