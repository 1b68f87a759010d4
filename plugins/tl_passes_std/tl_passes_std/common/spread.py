"""Deals a tile's elements out to threads."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache

from tl_core.ir.layouts import Digit, Layout, copies
from tl_passes_std.analysis.tables import divisors


@lru_cache(maxsize=1024)
def spread(
    shape: tuple[int, ...], threads: int, axis: int, width: int, lanes: int, may_replicate: bool = True
) -> Layout:
    """Runs of up to `width` elements along `axis`, dealt to the threads so that each gets as few as can be."""
    while width > 1 and (math.prod(shape) < width * threads or (shape[axis] % width and shape[axis] < 8 * width)):
        width //= 2
    order = [axis, *(other for other in reversed(range(len(shape))) if other != axis)]
    sizes = [-(-shape[axis] // width), *(shape[other] for other in order[1:])]

    def cost(shares: tuple[int, ...]) -> tuple[int, ...]:
        rounds = math.prod(-(-size // share) for size, share in zip(sizes, shares))
        # A row within one warp is reduced without shared memory.
        return rounds, math.prod(shares), -min(shares[0], lanes), shares[0]

    shares = min(_shares(tuple(sizes), threads), key=cost)
    runs = [width, *[1] * (len(shape) - 1)]
    dealt = [Digit(share, place, run) for share, place, run in zip(shares, order, runs)]
    rounds = [Digit(-(-size // d.extent), d.axis, d.stride * d.extent) for size, d in zip(sizes, dealt)]
    spare = threads // math.prod(shares)
    rest = copies(spare) if may_replicate else Digit(spare, order[-1], rounds[-1].stride * rounds[-1].extent)
    return Layout(shape, [*dealt, rest], [(width, axis, 1), *rounds])


def _shares(sizes: tuple[int, ...], threads: int) -> Iterator[tuple[int, ...]]:
    """The ways to give each axis some of the threads, none far more than it has elements."""
    if not sizes:
        yield ()
        return
    options = divisors(threads)
    useful = len(list(itertools.takewhile(lambda share: share < sizes[0], options))) + 1
    for share in options[:useful]:
        for rest in _shares(sizes[1:], threads // share):
            yield share, *rest
