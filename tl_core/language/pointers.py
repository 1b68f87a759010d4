"""Addresses. A pointer is a place in a known buffer, so layouts and guards apply to whatever goes through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm.ir import TensorRegion

from tl_core.ir import nodes
from tl_core.language.builder import choice, fault, in_function
from tl_core.language.dtypes import dtype_name
from tl_core.language.integers import Size, ravel, unravel
from tl_core.language.parameters import Tensor, ptr
from tl_core.language.tiles import Element, Slice, Tile, Variable, sizes
from tl_core.language.values import index, to_ir
from tl_core.language.views import View, recounted

_ACCESS = {"r": "r", "w": "u", "rw": "u"}  # a write through a pointer may be partial, so the rest stays live


@dataclass(frozen=True, eq=False)
class Pointer:
    tile: Tile
    indices: Sequence[Size]
    access: str = "u"

    def __add__(self, offset: Any) -> "Pointer":
        """Further along in row-major order."""
        step = index(offset, "an offset")
        if isinstance(step, int) and step == 0:
            return self
        return Pointer(self.tile, unravel(ravel(self.indices, self.tile.shape) + step, self.tile.shape), self.access)

    def element(self, step: Size = 0) -> Element:
        """The element `step` further along the last axis."""
        *leading, last = self.indices or [0]
        return Element(self.tile, [*leading, last + step] if self.indices else [])

    def region(self) -> TensorRegion:
        return nodes.region(self.tile.base.var, [*map(to_ir, self.tile.locate(self.indices)[0])])


def pointer_to(given: Any, what: str) -> Pointer:
    """The address of an element, or of a tile's first."""
    if isinstance(given, Pointer):
        return given
    if isinstance(given, Element | Variable):
        tile, indices = given.tile, given.indices
    elif isinstance(given, Tile):
        tile, indices = given, [0] * given.ndim
    else:
        raise fault(f"{what} needs a buffer, an element of one, or a pointer, not {given!r}")
    return Pointer(tile.parent, tile.in_parent(indices)) if isinstance(tile, Slice) else Pointer(tile, indices)


def address_of(obj: Any) -> Pointer:
    return pointer_to(obj, "T.address_of")


def access_ptr(base: Any, access_type: Any = "r", *extents: Any, offset: Any = 0, extent: Any = None) -> Pointer:
    """An address, with what will be done through it: "r", "w" or "rw"."""
    mode = {1: "r", 2: "w", 3: "rw"}.get(access_type, access_type)
    start = pointer_to(base, "T.access_ptr")
    return Pointer(start.tile, start.indices, _ACCESS[choice("the access type", mode, _ACCESS)]) + offset


def make_tensor(pointer: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Tile:
    """A tensor at an address: of a `T.ptr` parameter, or within another buffer."""
    builder = in_function("T.make_tensor")
    if isinstance(pointer, ptr) and pointer.tensor is None:
        pointer.tensor = Tensor(shape, dtype, strides).buffer(pointer.name)
        return pointer.tensor
    if isinstance(pointer, ptr):
        pointer = pointer.tensor
    if not isinstance(pointer, Pointer | Tile):
        raise fault(
            f"T.make_tensor needs a T.ptr parameter or a T.address_of, not {pointer!r}",
            "An address held in an integer cannot be checked. Pass one tensor and a table of offsets into it.",
        )
    start, name = pointer_to(pointer, "T.make_tensor"), dtype_name(dtype)
    offset = recounted(ravel(start.indices, start.tile.shape), start.tile.type, name)
    steps = () if strides is None else sizes(strides, "a stride")
    return View(builder.take_name(start.tile.name), start.tile, sizes(shape), name, offset, steps)
