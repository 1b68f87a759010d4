"""Elements of a fragment that a loop's threads fetch from other lanes of their own warp."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tl_core.ir.layouts import Layout, count, digit_values
from tl_core.ir.op import Level, Op
from tl_passes_std.analysis.fragments import Indexing
from tl_passes_std.analysis.tables import NotEnumerable, prime_digits

FETCH = Op("std.fetch", Level.TILE, "rw")
"""(fragment, fetched; move): gives each step of a loop the element that a `LaneMove` names."""


@dataclass(frozen=True, eq=False)
class LaneMove:
    loop: Layout
    held: Layout
    indexing: Indexing
    sources: tuple[tuple[int, ...], ...]
    """For each of a thread's steps, the registers in which some lane finds its element. Each takes one shuffle."""

    @staticmethod
    def of(loop: Layout, indexing: Indexing, held: Layout, lanes: int) -> "LaneMove | None":
        """None unless each step's element is in the warp that runs the step."""
        if indexing.unrolled or loop.thread_count != held.thread_count or loop.thread_count % lanes:
            return None
        shape, steps = (loop.thread_count, loop.register_count), loop.table()
        try:
            wanted = [np.broadcast_to(axis, shape) for axis in indexing.at(steps)]
        except NotEnumerable:
            return None
        busy = np.ones(shape, bool)
        for axis, size in [*zip(steps, loop.shape), *zip(wanted, held.shape)]:
            busy &= (axis >= 0) & (axis < size)
        threads = np.arange(loop.thread_count)[:, None]
        if (busy & (holder(held, wanted, threads) // lanes != threads // lanes)).any():
            return None
        registers = np.broadcast_to(held.register_of(wanted), shape)
        sources = (np.unique(registers[busy[:, step], step]).tolist() for step in range(shape[1]))
        return LaneMove(loop, held, indexing, tuple(map(tuple, sources)))

    @property
    def shuffles(self) -> int:
        return sum(map(len, self.sources))


def holder(held: Layout, coordinate: Sequence[Any], asker: Any) -> Any:
    """Of the threads that hold an element, the one that is nearest to `asker`. They may be arrays or expressions."""
    digits, thread = prime_digits(held.threads), 0
    for position, (digit, own) in enumerate(zip(digits, digit_values(digits, asker))):
        value = coordinate[digit.axis] // digit.stride % digit.extent if digit.stride else own
        thread = thread + value * count(digits[:position])
    return thread
