"""Buffers. Outside a global tensor a load gives 0 and a store is dropped; outside any other buffer is an error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tl_cpu import numbers
from tl_cpu.errors import ExecutionError
from tl_cpu.machine import Lanes
from tl_cpu.numbers import Array


class Nibbles:
    """Indexes bytes as pairs of 4-bit elements, the even one in the low half."""

    def __init__(self, packed: np.ndarray, dtype: str) -> None:
        self.bytes, self.dtype = packed.view(np.uint8), np.dtype(dtype)
        self.shape = (*packed.shape[:-1], packed.shape[-1] * 2)

    def _split(self, key: Sequence[Any]) -> tuple[tuple[Array, ...], Array]:
        if isinstance(key[0], slice):
            key = np.ix_(*(np.arange(part.start, part.stop) for part in key))
        *leading, last = np.broadcast_arrays(*key)
        return (*leading, last // 2), (last % 2 * 4).astype(np.uint8)

    def __getitem__(self, key: Sequence[object]) -> Array:
        at, shift = self._split(key)
        return numbers.reinterpret(self.bytes[at] >> shift, self.dtype.name)

    def __setitem__(self, key: Sequence[object], value: Array) -> None:
        at, shift = self._split(key)
        codes = np.broadcast_to(np.asarray(value).view(np.uint8) & np.uint8(15), shift.shape)
        for half in (0, 4):
            chosen = shift == half
            where = tuple(axis[chosen] for axis in at)
            self.bytes[where] = self.bytes[where] & (0xF0 >> half) | codes[chosen] << half


class Memory:
    def __init__(self, name: str, array: Any, guarded: bool = False, owner: Array | None = None) -> None:
        self.name, self.array, self.guarded, self.dtype = name, array, guarded, array.dtype.name
        self.owner = owner
        """For a local buffer, whose array has one more axis in front: which row each lane uses."""
        self.shape = array.shape if owner is None else array.shape[1:]

    def _inside(self, lanes: Lanes, indices: Sequence[Array]) -> Array | None:
        """Which lanes' indices are in range; None if all are."""
        inside = None
        for index, size in zip(indices, self.shape):
            if (index.min() < 0 or index.max() >= size) if index.ndim else not 0 <= index < size:
                here = (index >= 0) & (index < np.int64(size))
                inside = here if inside is None else inside & here
        if inside is not None and not self.guarded and (outside := lanes.of_active(~inside)).any():
            found = tuple(int(lanes.of_active(index)[outside][0]) for index in indices)
            raise ExecutionError(
                f"index {found} is outside {self.name}, whose shape is {self.shape}, in block {lanes.place}"
            )
        return inside

    def _key(self, indices: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(indices) if self.owner is None else (self.owner, *indices)

    def load(self, lanes: Lanes, indices: Sequence[Array]) -> Array:
        inside = self._inside(lanes, indices)
        if inside is None:
            return self.array[self._key(indices)]
        if not inside.any():
            return np.zeros((), self.dtype)[()]
        found = np.array(self.array[self._key([np.where(inside, index, 0) for index in indices])])
        found[~np.broadcast_to(inside, found.shape)] = np.zeros((), self.dtype)
        return found[()]

    def store(self, lanes: Lanes, indices: Sequence[Array], value: Array) -> None:
        inside, key = self._inside(lanes, indices), self._key(indices)
        chosen = lanes.mask if inside is None else lanes.within(inside)
        if chosen is not None:
            chosen, value, *parts = np.broadcast_arrays(chosen, value, *key)
            key, value = tuple(part[chosen] for part in parts), value[chosen]
        elif value.ndim:
            value, *parts = np.broadcast_arrays(value, *key)
            key = tuple(parts)
        self.array[key] = value

    def update(self, lanes: Lanes, op: str, indices: Sequence[Array], operands: Sequence[Array], wanted: bool) -> Array:
        """An atomic in each running lane, in the order of the lanes. It gives the previous values if `wanted`."""
        inside = self._inside(lanes, indices)
        kept = slice(None) if inside is None else lanes.of_active(inside)
        key = tuple(lanes.of_active(index)[kept] for index in indices)
        given = [lanes.of_active(operand)[kept] for operand in operands]
        if given and given[0].dtype != self.array.dtype:  # a reduction into a narrow fragment rounds once
            wide = numbers.cast(self.array, given[0].dtype.name)
            numbers.COMBINE[op].at(wide, key, *given)
            self.array[key] = numbers.cast(wide[key], self.dtype)
            return None
        if not wanted and op in numbers.COMBINE:
            numbers.COMBINE[op].at(self.array, key, *given)
            return None
        previous = np.zeros(int(lanes.active().sum()), self.dtype)
        if len(key[0]):
            previous[kept] = self.array[key] if op == "load" else self._in_turns(op, key, given)
        return lanes.to_active(previous)

    def _in_turns(self, op: str, key: tuple[np.ndarray, ...], operands: list[np.ndarray]) -> np.ndarray:
        """Each turn takes one update of each element."""
        flat = np.ravel_multi_index(key, self.shape)
        order = np.argsort(flat, kind="stable")
        turns = np.arange(len(flat)) - np.searchsorted(flat[order], flat[order])
        previous = np.empty(len(flat), self.dtype)
        for chosen in np.split(order[np.argsort(turns, kind="stable")], np.cumsum(np.bincount(turns))[:-1]):
            where, new = tuple(axis[chosen] for axis in key), operands[0][chosen]
            old = previous[chosen] = self.array[where]
            if op == "cas":
                pattern = f"uint{old.itemsize * 8}"
                new = np.where(old.view(pattern) == operands[1][chosen].view(pattern), new, old)
            self.array[where] = numbers.COMBINE[op](old, new) if op in numbers.COMBINE else new
        return previous


class Box:
    """A region of a buffer."""

    def __init__(self, lanes: Lanes, memory: Memory, starts: Sequence[int], extents: Sequence[int]) -> None:
        self.memory, self.dtype, self.shape = memory, memory.dtype, tuple(max(extent, 0) for extent in extents)
        self.key = tuple(slice(start, start + extent) for start, extent in zip(starts, self.shape))
        self.part: tuple[slice, ...] | None = None
        """If the region overhangs: the part of it that is inside. `key` is then that part of the buffer."""
        if all(0 <= axis.start and axis.stop <= size for axis, size in zip(self.key, memory.shape)):  # noqa: SIM300
            return
        if not memory.guarded and 0 not in self.shape:
            text = ", ".join(f"{axis.start}:{axis.stop}" for axis in self.key)
            raise ExecutionError(
                f"[{text}] is outside {memory.name}, whose shape is {memory.shape}, in block {lanes.place}"
            )
        self.key = tuple(
            slice(min(max(axis.start, 0), size), min(max(axis.stop, 0), size))
            for axis, size in zip(self.key, memory.shape)
        )
        self.part = tuple(slice(max(k.start - s, 0), max(k.stop - s, 0)) for k, s in zip(self.key, starts))

    def read(self) -> np.ndarray:
        """The values. They may be a view of the buffer."""
        if self.part is None:
            return self.memory.array[self.key]
        values = np.zeros(self.shape, self.dtype)
        values[self.part] = self.memory.array[self.key]
        return values

    def _fitted(self, values: Array) -> Array:
        if not values.ndim:
            return values
        values = values.reshape(self.shape)
        return values if self.part is None else values[self.part]

    def write(self, values: Array) -> None:
        self.memory.array[self.key] = self._fitted(numbers.cast(values, self.dtype))

    def update(self, op: str, values: Array) -> None:
        target, given = self.memory.array[self.key], self._fitted(numbers.cast(values, self.dtype))
        if 0 in target.strides and target.size:  # elements that share an address
            numbers.COMBINE[op].at(target, tuple(np.indices(target.shape)), given)
        else:
            target[...] = numbers.COMBINE[op](target, given)
