"""The classes of call that get a kernel of their own."""

from dataclasses import dataclass

ALIGNMENT = 16
"""In bytes."""

NARROW_LIMIT = 2**31 - 2**24
"""Sizes and offsets below this leave room in 32 bits for a tile that overhangs."""


@dataclass(frozen=True)
class Variant:
    """What passes may assume of a call. The default is the usual class."""

    irregular: frozenset[int] = frozenset()
    """The positions of the tensor parameters that are not regular. A regular tensor is not empty and starts on
    `ALIGNMENT`. Of its strides that are not constants, the last is 1 and the others are positive multiples of
    `ALIGNMENT` bytes."""
    wide: bool = False
    """Whether some size, stride or offset, in elements, reaches `NARROW_LIMIT`, or the grid passes its limits."""
    overlapping: bool = False
    """Whether a tensor that the program writes may share memory with another."""
