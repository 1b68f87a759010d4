"""`T.annotate_layout`: a hint for a tile on chip, and the addresses of a tensor's elements."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tl_core.ir import ops
from tl_core.ir.nodes import Scope
from tl_core.language import scalars
from tl_core.language.builder import fault, in_block
from tl_core.language.integers import Size, product, reshaped, same_size, settled, within
from tl_core.language.kernel import annotating
from tl_core.language.layouts import Layout
from tl_core.language.tiles import Buffer, Tile, shape_text
from tl_core.language.values import select, static_int


def _placement(tensor: Tile, layout: Layout) -> Callable[[Sequence[Size]], list[Size]]:
    """From an element's indices to those of the element that has its address."""
    layout = layout if isinstance(layout, Layout) else Layout(tensor.shape, layout)
    is_whole = len(layout.shape) == tensor.ndim and all(map(same_size, layout.shape, tensor.shape))
    if not (isinstance(tensor, Buffer) and type(layout) is Layout and layout.forward_fn and is_whole):
        raise fault(f"the layout of {tensor!r} must be a T.Layout of that shape, with a function", "Leave it out.")
    stored = layout.get_output_shape()
    if isinstance(surplus := settled(product(stored) - product(tensor.shape)), int) and surplus > 0:
        raise fault(f"this layout needs {shape_text(stored)} elements, more than {tensor!r} has", "Pad the tensor.")

    def place(indices: Sequence[Size]) -> list[Size]:
        first, *rest = reshaped(layout(*indices), stored, tensor.shape)
        inside = [test for pair in zip(indices, tensor.shape) for test in within(*pair)]
        return [select(scalars.And(True, *inside), first, tensor.shape[0]) if inside else first, *rest]

    return place


def annotate_layout(layout_map: Mapping[Any, Any]) -> None:
    """Asks for a layout for each tile."""
    builder = in_block("T.annotate_layout")
    assert builder.launch is not None
    for tile, layout in layout_map.items():
        if not isinstance(tile, Tile) or not (isinstance(layout, Layout) or callable(layout)):
            raise fault(f"T.annotate_layout maps tiles to layouts, not {tile!r} to {layout!r}")
        if tile.scope() == Scope.GLOBAL:
            annotating(tile, "layout").placements[tile] = _placement(tile, layout)
        elif isinstance(layout, Layout) and isinstance(tile, Buffer) and tile.scope() in (Scope.SHARED, Scope.FRAGMENT):
            if math.prod(tile.shape) % static_int(math.prod(layout.shape), "the size of a layout", 1):  # type: ignore[arg-type]
                raise fault(f"a layout of shape {shape_text(layout.shape)} does not fit {tile!r}")
            if (hint := layout.hint(tile, builder.launch.threads)) is not None:
                builder.emit(ops.ANNOTATE_LAYOUT.stmt(tile.as_region(), span=builder.span, **hint))
