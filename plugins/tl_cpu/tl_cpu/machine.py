"""Runs instructions for many lanes at once. A lane is a thread of a block, or a step of a parallel loop.

Lanes that branch apart form groups, each with its own position in the code. The group that is furthest behind always
goes first, so groups meet again after a condition or a loop, and statements take effect in order for all threads. Only
hand-written barriers hold a group back and let another overtake it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from tvm.ir import Span

from tl_cpu.errors import ExecutionError
from tl_cpu.numbers import Array


class Pause(Enum):
    """Why a block lets the others run."""

    GRID = "it waits at T.sync_grid"
    SPIN = "it seems to wait for a flag"


class Waiter(NamedTuple):
    at: int
    mask: np.ndarray


@dataclass
class Barrier:
    arrived: int = 0
    phase: int = 0
    waiters: list[Waiter] = field(default_factory=list)


class Lanes:
    """The state of a block's threads, or of the steps of one of its parallel loops."""

    def __init__(self, shape: tuple[int, ...], values: list[Any], thread: Array, place: tuple[int, ...]) -> None:
        self.shape, self.thread, self.place = shape, thread, place
        self.values = values
        """By slot: each variable's value, which broadcasts to `shape`, and each buffer's memory."""
        self.mask: np.ndarray | None = None
        """The lanes that are running now; None for all. It broadcasts to `shape`."""
        self.ready: dict[int, np.ndarray] = {}
        """The other groups that can run, by position."""
        self.gathering: dict[int, np.ndarray] = {}
        """Groups at a tile op, that wait for the rest of their role."""
        self.barriers: dict[Any, Barrier] = {}
        self.pause: Pause | None = None
        self.turns = 0
        self.steps: Array = None
        """In a parallel loop whose tiles are watched, each lane's number among all the steps."""

    def active(self) -> np.ndarray:
        return np.broadcast_to(True if self.mask is None else self.mask, self.shape)

    def of_active(self, value: Array) -> np.ndarray:
        """The value in each running lane, as a flat array."""
        spread = np.broadcast_to(value, self.shape)
        return spread.ravel() if self.mask is None else spread[self.active()]

    def to_active(self, flat: np.ndarray) -> np.ndarray:
        """The reverse of `of_active`."""
        spread = np.zeros(self.shape, flat.dtype)
        spread[self.active()] = flat
        return spread

    def uniform(self, value: Array) -> Array:
        if not value.ndim:
            return value
        found = self.of_active(value)
        if (found != found[0]).any() and (found == found).any():
            raise ExecutionError("the whole block does this once, but its threads disagree about the arguments")
        return found[0]

    def within(self, condition: Array) -> np.ndarray:
        return condition if self.mask is None else self.mask & condition

    def park(self, at: int, mask: Array) -> None:
        self.ready[at] = self.ready[at] | mask if at in self.ready else mask

    def branch(self, condition: Array, then: int, otherwise: int) -> int:
        if not condition.ndim:
            return then if condition else otherwise
        taken, skipped = self.within(condition), self.within(~condition)
        if not taken.any():
            return otherwise
        if skipped.any():
            self.park(otherwise, skipped)
            self.mask = taken
        return then

    def end_phase(self, barrier: Barrier) -> None:
        barrier.arrived, barrier.phase = 0, barrier.phase + 1
        for at, mask in barrier.waiters:
            self.park(at + 1, mask)
        barrier.waiters = []

    def held(self) -> Iterator[Waiter]:
        return (waiter for barrier in self.barriers.values() for waiter in barrier.waiters)

    def is_coming(self, role: range) -> bool:
        """Whether threads that a barrier held back are still within these positions."""
        return any(waiter.at in role for waiter in self.held())


BLOCK_BARRIER = (None, 0)
"""The key of numbered barrier 0, which is the block's."""

STOPPED = -1
"""What an instruction gives in place of the next position, once it has put all the running lanes aside."""


class Instruction(NamedTuple):
    run: Callable[[Lanes], int | None]
    """It gives the next position, or None for the one that follows."""
    span: Span | None
    role: Callable[[], range] | None = None
    """For what the threads do together in hand-scheduled code: the positions from which threads must be awaited."""


def _next_group(lanes: Lanes, code: list[Instruction]) -> int | None:
    """Makes the group that is furthest behind the running one, and gives its position."""
    for at in list(lanes.gathering):
        role = code[at].role()  # type: ignore[misc]
        if at in lanes.ready:
            lanes.gathering[at] = lanes.gathering[at] | lanes.ready.pop(at)
        if not lanes.is_coming(role) and not any(other in role for other in lanes.ready):
            lanes.park(at, lanes.gathering.pop(at))
    if not lanes.ready and {key for key, barrier in lanes.barriers.items() if barrier.waiters} == {BLOCK_BARRIER}:
        # The other threads have ended, or wait for these at a tile op.
        lanes.end_phase(lanes.barriers[BLOCK_BARRIER])
    if not lanes.ready:
        stuck = [*lanes.held(), *map(Waiter, lanes.gathering, lanes.gathering.values())]
        if stuck:
            lines = sorted({int(span.line) for at, _ in stuck if (span := code[at].span) is not None})
            problem = f"deadlock: every thread of block {lanes.place} has ended, or waits on one of the lines {lines}"
            raise ExecutionError(problem).locate(code[stuck[0].at].span)
        return None
    at = min(lanes.ready)
    mask = lanes.ready.pop(at)
    lanes.mask = None if mask.all() else mask
    return at


def run_block(code: list[Instruction], lanes: Lanes) -> Iterator[Pause]:
    at: int | None = 0
    end, ready = len(code), lanes.ready
    while at is not None:
        if at == end:
            at = _next_group(lanes, code)
            continue
        run, span, role = code[at]
        if role is not None and (at in lanes.gathering or lanes.is_coming(role())):
            lanes.gathering[at] = lanes.active() | lanes.gathering.get(at, False)
            at = _next_group(lanes, code)
            continue
        try:
            target = run(lanes)
        except ExecutionError as error:
            raise error.locate(span) from None
        at = at + 1 if target is None else target
        if lanes.pause is not None:
            yield lanes.pause
            lanes.pause = None
        if at == STOPPED:
            at = _next_group(lanes, code)
        elif ready and at >= min(ready):
            lanes.park(at, np.True_ if lanes.mask is None else lanes.mask)
            at = _next_group(lanes, code)
