"""CUDA's functions on the bits of a word."""

from tl_core.ir.dtypes import bits
from tl_core.language.scalars import clz, popcount
from tl_core.language.values import Value, as_value, convert, integer, named, select


def ffs(value: object) -> Value:
    """The place of the lowest bit that is set, counted from 1; 0 if there is none."""
    word = named(integer(value, "T.__ffs"), "word")
    return convert(bits(word.type) - clz(word & -word), "int32")


def fns(mask: object, base: object, offset: object) -> Value:
    """The place of the `offset`-th set bit of 32, counted up from `base`, or down if `offset` is negative.

    With an offset of 0 it is `base`, if that bit is set. Where there is no such bit, the result has all bits set.
    """
    start, count = named(convert(integer(base, "T.__fns"), "int32"), "base"), named(as_value(offset), "count")
    word = convert(integer(mask, "T.__fns"), "uint32")
    below = convert(popcount(word & (convert(1, "uint32") << start) - 1), "int32")
    here = convert(word >> start & 1, "int32")
    # How many set bits lie below the wanted one.
    rank = named(below + select(count > 0, count - 1, select(count < 0, here + count, 0)), "rank")
    place = as_value(0)
    for step in (16, 8, 4, 2, 1):
        lower = convert(popcount(word & (convert(1, "uint32") << place + step) - 1), "int32")
        place = named(select(lower <= rank, place + step, place), "place")
    exists = (rank >= 0) & (rank < convert(popcount(word), "int32")) & ((count != 0) | (here != 0))
    return convert(select(exists, place, -1), "uint32")
