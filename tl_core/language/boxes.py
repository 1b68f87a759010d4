"""The boxes of memory beneath a view. TMA moves boxes, and a view that merges or splits axes is seldom just one."""

from tvm.ir import TensorRegion

from tl_core.ir import nodes
from tl_core.language.integers import settled
from tl_core.language.tiles import Tile
from tl_core.language.values import to_ir

_MOST_PIECES = 8


def box_pairs(a: Tile, b: Tile) -> list[tuple[TensorRegion, TensorRegion]]:
    """Two tiles of one shape, cut along their first axis into the fewest parts that are boxes in both. Else empty."""
    shape = [size for size in a.shape if isinstance(size, int)]
    if not shape or len(shape) < a.ndim or not all(shape):
        return []
    for count in (count for count in range(1, _MOST_PIECES + 1) if shape[0] % count == 0):
        rows, pairs = shape[0] // count, []
        for first in range(0, shape[0], rows):
            boxes = [_box(tile, first, [rows, *shape[1:]]) for tile in (a, b)]
            if boxes[0] is not None and boxes[1] is not None:
                pairs.append((boxes[0], boxes[1]))
        if len(pairs) == count:
            return pairs
    return []


def _box(tile: Tile, first: int, shape: list[int]) -> TensorRegion | None:
    """The region under the rows from `first` on, if each of their axes runs along one of the buffer's, in order."""
    if tile.type != tile.base.type or tile.is_annotated():
        return None
    start = [first, *[0] * (len(shape) - 1)]
    corner, conditions = tile.locate(start)
    extents, reached = [1] * len(corner), -1

    def moves(steps: list[int]) -> list[int | None]:
        there, more = tile.locate([at + step for at, step in zip(start, steps)])
        conditions.extend(more)
        return [move if isinstance(move := settled(b - a), int) else None for a, b in zip(corner, there)]

    for axis, size in enumerate(shape):
        if size > 1:
            moved = moves([(size - 1) * (other == axis) for other in range(len(shape))])
            along = [other for other, move in enumerate(moved) if move != 0]
            if len(along) != 1 or along[0] <= reached or moved[along[0]] != size - 1:
                return None
            extents[reached := along[0]] = size
    if moves([size - 1 for size in shape]) != [size - 1 for size in extents] or conditions:
        return None
    return nodes.region(tile.base.var, [*map(to_ir, corner)], extents)
