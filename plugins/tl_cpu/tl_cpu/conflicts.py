"""Finds the steps of a parallel loop that meet at one element on chip.

Any number may store the same value. No step may read an element that another changes, unless it has stored
that value itself. Atomics are not looked at.
"""

from collections.abc import Sequence

import numpy as np

from tl_cpu.errors import ExecutionError
from tl_cpu.machine import Lanes
from tl_cpu.memory import Memory
from tl_cpu.numbers import Array

_NOBODY, _SEVERAL = -1, -2


class _Users:
    """For each element, the step that has done something to it."""

    def __init__(self, size: int) -> None:
        self.step = np.full(size, _NOBODY)

    def others(self, elements: np.ndarray, steps: np.ndarray) -> np.ndarray:
        found = self.step[elements]
        return (found != _NOBODY) & (found != steps)

    def add(self, elements: np.ndarray, steps: np.ndarray) -> None:
        several = self.others(elements, steps)
        self.step[elements] = steps
        self.step[elements[several | (self.step[elements] != steps)]] = _SEVERAL


class Watched(Memory):
    """A tile, for the length of one parallel loop."""

    def __init__(self, tile: Memory) -> None:
        super().__init__(tile.name, tile.array)
        self._readers, self._writers, self._changers = (_Users(self.array.size) for _ in range(3))
        self._stores: list[np.ndarray] = []
        """Each element that was stored, paired with the step that did so."""

    def _places(self, lanes: Lanes, indices: Sequence[Array]) -> tuple[np.ndarray, np.ndarray]:
        self._inside(lanes, indices)
        return np.ravel_multi_index([*map(lanes.of_active, indices)], self.shape), lanes.of_active(lanes.steps)

    def _bits(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values).view(f"uint{8 * self.array.itemsize}")

    def _require_none(self, wrong: np.ndarray, elements: np.ndarray, problem: str, lanes: Lanes) -> None:
        if wrong.any():
            element = tuple(map(int, np.unravel_index(elements[wrong][0], self.shape)))
            raise ExecutionError(f"{problem} element {element} of {self.name}, in block {lanes.place}")

    def load(self, lanes: Lanes, indices: Sequence[Array]) -> Array:
        elements, steps = self._places(lanes, indices)
        if self._stores and (self._writers.step[elements] != _NOBODY).any():
            foreign = ~np.isin(steps * self.array.size + elements, np.concatenate(self._stores))
            elements, steps = elements[foreign], steps[foreign]
        late = self._changers.others(elements, steps)
        self._require_none(late, elements, "a step of T.Parallel reads what another step changes:", lanes)
        self._readers.add(elements, steps)
        return super().load(lanes, indices)

    def store(self, lanes: Lanes, indices: Sequence[Array], value: Array) -> None:
        elements, steps = self._places(lanes, indices)
        new, old = self._bits(lanes.of_active(value)), self._bits(self.array.flat[elements])
        super().store(lanes, indices, value)
        differs = (self._bits(self.array.flat[elements]) != new) | (
            self._writers.others(elements, steps) & (old != new)
        )
        self._require_none(differs, elements, "several steps of T.Parallel store different values in", lanes)
        self._change(lanes, elements[old != new], steps[old != new])
        self._writers.add(elements, steps)
        self._stores.append(steps * self.array.size + elements)

    def _change(self, lanes: Lanes, elements: np.ndarray, steps: np.ndarray) -> None:
        early = self._readers.others(elements, steps)
        self._require_none(early, elements, "a step of T.Parallel changes what another step reads:", lanes)
        self._changers.add(elements, steps)
