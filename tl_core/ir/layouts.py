"""Where the elements of a tile live: in which thread and register, or at which shared address."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


class Digit(NamedTuple):
    """One digit of a mixed-radix number. Each of its `extent` values moves `stride` further along `axis`."""

    extent: int
    axis: int
    stride: int


def copies(extent: int) -> Digit:
    """A digit that moves nowhere: the threads that differ in it hold the same elements."""
    return Digit(extent, 0, 0)


def canonical(digits: Iterable[Sequence[int]]) -> tuple[Digit, ...]:
    """The same map in the fewest digits."""
    merged: list[Digit] = []
    for extent, axis, stride in digits:
        digit = Digit(int(extent), int(axis) if stride else 0, int(stride))
        if digit.extent == 1:
            continue
        if merged and (last := merged[-1]).axis == digit.axis and last.stride * last.extent == digit.stride:
            merged[-1] = last._replace(extent=last.extent * digit.extent)
        else:
            merged.append(digit)
    return tuple(merged)


def count(digits: Iterable[Digit]) -> int:
    return math.prod(digit.extent for digit in digits)


def digit_values(digits: Sequence[Digit], number: Any) -> list[Any]:
    """The digits of a number below `count(digits)`. It may be an int, an array or an expression."""
    values, weight = [], 1
    for position, digit in enumerate(digits):
        value = number // weight if weight > 1 else number
        values.append(value if position == len(digits) - 1 else value % digit.extent)
        weight *= digit.extent
    return values


def offsets(digits: Sequence[Digit], number: object, rank: int) -> list[Any]:
    """How far `number` moves along each axis."""
    moved: list[Any] = [0] * rank
    for digit, value in zip(digits, digit_values(digits, number)):
        if digit.stride:
            moved[digit.axis] = moved[digit.axis] + value * digit.stride
    return moved


@dataclass(frozen=True)
class Layout:
    """Maps (thread, register) to a coordinate of a fragment, or to a step of a parallel loop.

    Both numbers are read as mixed-radix digits, least significant first, and each digit moves along one
    axis. The 16×8 accumulator of a common matrix instruction is

        Layout((16, 8), threads=[(4, 1, 2), (8, 0, 1)], registers=[(2, 1, 1), (2, 0, 8)])

                  column 0   1     2     3    ...   7
        row 0      t0.r0  t0.r1 t1.r0 t1.r1   ... t3.r1
        row 1      t4.r0  t4.r1 t5.r0 t5.r1   ... t7.r1
        ...
        row 8      t0.r2  t0.r3 t1.r2 t1.r3   ... t3.r3

    Along each axis the digits tile a range with no gap or overlap. That range may pass the shape: the
    surplus is padding, which is masked. Equal maps are equal values.
    """

    shape: tuple[int, ...]
    threads: tuple[Digit, ...]
    registers: tuple[Digit, ...]

    def __init__(
        self, shape: Iterable[int], threads: Iterable[Sequence[int]], registers: Iterable[Sequence[int]]
    ) -> None:
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "threads", canonical(threads))
        object.__setattr__(self, "registers", canonical(registers))

    @property
    def thread_count(self) -> int:
        return count(self.threads)

    @property
    def register_count(self) -> int:
        return count(self.registers)

    @property
    def replication(self) -> int:
        """How many threads hold each element."""
        return count(digit for digit in self.threads if not digit.stride)

    @cached_property
    def padded_shape(self) -> tuple[int, ...]:
        digits = [digit for digit in self.threads + self.registers if digit.stride]
        return tuple(count(digit for digit in digits if digit.axis == axis) for axis in range(len(self.shape)))

    def is_valid(self) -> bool:
        """Whether the digits cover the shape, with each element in one register of its threads."""
        reach = [1] * len(self.shape)
        for digit in sorted((d for d in self.threads + self.registers if d.stride), key=lambda d: d.stride):
            if digit.stride != reach[digit.axis]:
                return False
            reach[digit.axis] *= digit.extent
        return all(digit.stride for digit in self.registers) and all(r >= n for r, n in zip(reach, self.shape))

    def coordinate(self, thread: object, register: object) -> list[Any]:
        """Where a thread's register is. The two may be ints, arrays or expressions."""
        rank = len(self.shape)
        return [a + b for a, b in zip(offsets(self.threads, thread, rank), offsets(self.registers, register, rank))]

    def table(self) -> list[np.ndarray]:
        """For each axis, the coordinates as an array that broadcasts to (threads, registers)."""
        threads = np.arange(self.thread_count, dtype=np.int32)[:, None]
        registers = np.arange(self.register_count, dtype=np.int32)[None, :]
        return [np.atleast_2d(axis) for axis in self.coordinate(threads, registers)]

    def register_of(self, coordinate: Sequence[Any]) -> Any:
        """The register in which an element's threads hold it."""
        register, weight = 0, 1
        for extent, axis, stride in self.registers:
            value = coordinate[axis] // stride if stride > 1 else coordinate[axis]
            register = register + (value if extent * stride == self.padded_shape[axis] else value % extent) * weight
            weight *= extent
        return register

    def __str__(self) -> str:
        def text(digits: tuple[Digit, ...]) -> str:
            return " ".join(f"{e}:{s}@{a}" if s else f"{e}:copies" for e, a, s in digits) or "1"

        return f"{'×'.join(map(str, self.shape))} threads({text(self.threads)}) registers({text(self.registers)})"


class Swizzle(NamedTuple):
    """XORs `bits` bits of an element offset, from bit `low` up, with those `shift` places higher.

    Runs of 2**low elements stay together, and the pattern repeats every `period` elements.
    """

    bits: int = 0
    low: int = 0
    shift: int = 0

    @property
    def period(self) -> int:
        return 1 << (self.low + self.shift + self.bits)

    def apply(self, offset: Any) -> Any:
        return offset ^ ((offset >> self.shift) & (((1 << self.bits) - 1) << self.low)) if self.bits else offset


@dataclass(frozen=True)
class SharedLayout:
    """Maps a coordinate of a shared tile to an element offset.

    The last axis is cut into panels `panel` elements wide. A panel holds all rows (the axis before the
    last) and the panels follow each other, as do the matrices of any leading axes. With one panel this
    is row-major order. The swizzle comes last, and is kept apart since integer analysis cannot see through it.
    """

    shape: tuple[int, ...]
    panel: int
    swizzle: Swizzle = Swizzle()  # noqa: RUF009  (immutable)
    alignment: int = 16
    """Of the tile's first byte."""

    @staticmethod
    def row_major(shape: Sequence[int], swizzle: Swizzle = Swizzle()) -> "SharedLayout":  # noqa: B008
        return SharedLayout(tuple(shape), shape[-1] if shape else 1, swizzle)

    @property
    def size(self) -> int:
        """In elements, with room for the swizzle to permute the last run."""
        run = 1 << (self.swizzle.low + self.swizzle.bits)
        return -(-math.prod(self.shape) // run) * run

    def linear_offset(self, coordinate: Sequence[Any]) -> Any:
        """The offset before the swizzle. The coordinate may hold ints, arrays or expressions."""
        if len(self.shape) < 2 or self.panel == self.shape[-1]:
            sizes, digits = self.shape, list(coordinate)
        else:
            *leading, rows, columns = self.shape
            *outer, row, column = coordinate
            sizes = (*leading, columns // self.panel, rows, self.panel)
            digits = [*outer, column // self.panel, row, column % self.panel]
        return sum(digit * math.prod(sizes[axis + 1 :]) for axis, digit in enumerate(digits))

    def offset(self, coordinate: Sequence[object]) -> Any:
        return self.swizzle.apply(self.linear_offset(coordinate))

    def __str__(self) -> str:
        order = "row-major" if not self.shape or self.panel == self.shape[-1] else f"panels of {self.panel}"
        bits, low, shift = self.swizzle
        swizzle = f", {bits} bits from bit {low} swizzled by bit {low + shift}" if bits else ""
        return f"{'×'.join(map(str, self.shape))} {order}{swizzle}"
