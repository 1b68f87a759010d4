"""Memory as programs see it: buffers, slices of them, their elements, and mutable variables."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from tvm import tirx
from tvm.ir import TensorRegion, Var

from tl_core.ir import nodes
from tl_core.ir.dtypes import PACKED
from tl_core.ir.nodes import Scope
from tl_core.language import limits
from tl_core.language.builder import fault, in_kernel
from tl_core.language.dtypes import DType
from tl_core.language.integers import Size, settled
from tl_core.language.values import LEAF, Value, convert, index, size_over, to_ir


def shape_text(shape: Sequence[Any]) -> str:
    return f"({', '.join(map(repr, shape))}{',' if len(shape) == 1 else ''})"


def sizes(shape: Any, what: str = "a size") -> tuple[Size, ...]:
    """A shape as the user gave it: a sequence, or one size."""
    given = list(shape) if isinstance(shape, Sequence) and not isinstance(shape, str) else [shape]
    if len(given) > limits.RANK:
        raise fault(f"a shape may have {limits.RANK} axes, and this one has {len(given)}")
    found = tuple(settled(index(size, what)) for size in given)
    if any(isinstance(size, int) and size < 0 for size in found):
        raise fault(f"{what} cannot be negative, as in {shape_text(found)}")
    return found


class Tile:
    """An array of elements in one scope."""

    name: str
    shape: tuple[Size, ...]
    type: str
    base: "Buffer"
    """The buffer that holds the elements."""

    @property
    def dtype(self) -> DType:
        return DType(self.type)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def scope(self) -> str:
        return nodes.scope_of(self.base.var)

    def read(self, indices: Sequence[Size]) -> Value:
        raise NotImplementedError

    def write(self, indices: Sequence[Size], value: Any) -> None:
        raise NotImplementedError

    def locate(self, indices: Sequence[Size]) -> tuple[list[Size], list[Value]]:
        """An element's indices in `base`, and the conditions under which it is there at all."""
        raise NotImplementedError

    def region(self) -> TensorRegion | None:
        """The tile as a region of a buffer; None for a view, which is not one."""
        return None

    def access_ptr(self, access: Any = "rw", offset: Any = 0, extent: Any = None) -> Any:
        from tl_core.language.pointers import access_ptr  # pointers are made of tiles

        return access_ptr(self, access, offset=offset, extent=extent)

    @property
    def data(self) -> Any:
        return self.access_ptr()

    def __getitem__(self, key: Any) -> "Element | Slice":
        starts, extents = self._box(key)
        return Element(self, starts) if all(extent is None for extent in extents) else self.part(starts, extents)

    def _box(self, key: Any) -> tuple[list[Size], list[Size | None]]:
        keys = list(key) if isinstance(key, tuple | list) else [key]
        dots = [position for position, item in enumerate(keys) if item is ...]
        if dots:
            keys[dots[0] : dots[0] + 1] = [slice(None)] * (self.ndim - len(keys) + 1)
        if len(keys) > self.ndim:
            raise fault(f"{self!r} has {self.ndim} axes, but is given {len(keys)} indices")
        keys += [slice(None)] * (self.ndim - len(keys))
        axes = [self._axis(item, size) for item, size in zip(keys, self.shape)]
        return [start for start, _ in axes], [extent for _, extent in axes]

    def _axis(self, key: Any, size: Size) -> tuple[Size, Size | None]:
        def position(given: Any) -> Size:
            found = index(given)
            return size + found if isinstance(found, int) and found < 0 else found

        if not isinstance(key, slice):
            return position(key), None
        if key.step is not None and not (isinstance(key.step, int) and key.step == 1):
            raise fault(
                f"a slice of {self.name} cannot have a step, and this one has {key.step!r}",
                "Index the elements in a T.Parallel loop.",
            )
        start = 0 if key.start is None else position(key.start)
        extent = settled((size if key.stop is None else position(key.stop)) - start)
        if isinstance(extent, int) and extent < 0:
            raise fault(f"this slice of {self.name} ends {-extent} before it starts", "A slice is start:stop.")
        return start, extent

    def part(self, starts: Sequence[Size], extents: Sequence[Size | None]) -> "Slice":
        """The box from `starts`. An axis whose extent is None is dropped."""
        return Slice(self, list(starts), list(extents))

    def __setitem__(self, key: Any, value: Any) -> None:
        starts, extents = self._box(key)
        if any(extent is not None for extent in extents):
            raise fault(
                f"an assignment sets one element, but this is a slice of {self!r}",
                "Give an index for each axis, or use T.copy or T.fill.",
            )
        self.write(starts, value)

    def __len__(self) -> int:
        return self.shape[0].__index__()

    def __iter__(self) -> Iterator[Any]:
        raise fault(f"a loop cannot run over {self!r}", "Loop over its indices, with T.Parallel or T.serial.")

    def _not_a_number(self, *_: Any) -> NoReturn:
        raise fault(f"{self!r} is a tile, and operators take single values", "Index it, in a T.Parallel loop.")

    __bool__ = __neg__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _not_a_number
    __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _not_a_number

    def __repr__(self) -> str:
        return f"{self.name} (shape {shape_text(self.shape)})"


class Buffer(Tile):
    def __init__(self, name: str, shape: Sequence[Size], dtype: str, scope: str, strides: Sequence[Size] = ()) -> None:
        self.name, self.shape, self.type, self.base = name, tuple(shape), dtype, self
        last = shape[-1] if shape else 1
        if dtype in PACKED and scope == Scope.GLOBAL and isinstance(last, int) and last % 2:
            raise fault(
                f"{name} holds two {dtype} in each byte, so its last size must be even, not {last}", "Pad its rows."
            )
        self.var: Var = nodes.buffer(name, [*map(to_ir, shape)], dtype, scope, [*map(to_ir, strides)])

    @property
    def strides(self) -> tuple[Size, ...]:
        return tuple(settled(Value(stride)) for stride in nodes.strides_of(self.var))

    def read(self, indices: Sequence[Size]) -> Value:
        builder = in_kernel(f"reading {self.name}")
        load = nodes.load(self.var, [to_ir(position) for position in indices])
        return Value(load, builder.now(), size_over([position for position in indices if isinstance(position, Value)]))

    def write(self, indices: Sequence[Size], value: Any) -> None:
        builder = in_kernel(f"writing {self.name}")
        stored = convert(value, self.type).expr
        builder.emit(nodes.store(self.var, [to_ir(position) for position in indices], stored, builder.span))

    def locate(self, indices: Sequence[Size]) -> tuple[list[Size], list[Value]]:
        return list(indices), []

    def region(self) -> TensorRegion:
        return nodes.whole(self.var)

    def on_fill(self) -> None:
        """Told of each `T.fill`."""


class Slice(Tile):
    """A box within a buffer or a view."""

    def __init__(self, parent: Tile, starts: list[Size], extents: list[Size | None]) -> None:
        self.parent, self.starts, self.extents = parent, starts, extents
        self.name, self.type, self.base = parent.name, parent.type, parent.base
        self.shape = tuple(extent for extent in extents if extent is not None)

    @property
    def full_shape(self) -> tuple[Size, ...]:
        """With 1 for each dropped axis."""
        return tuple(1 if extent is None else extent for extent in self.extents)

    def in_parent(self, indices: Sequence[Size]) -> list[Size]:
        given = iter(indices)
        return [start if extent is None else start + next(given) for start, extent in zip(self.starts, self.extents)]

    def part(self, starts: Sequence[Size], extents: Sequence[Size | None]) -> "Slice":
        given = iter(extents)
        return Slice(self.parent, self.in_parent(starts), [None if e is None else next(given) for e in self.extents])

    def read(self, indices: Sequence[Size]) -> Value:
        return self.parent.read(self.in_parent(indices))

    def write(self, indices: Sequence[Size], value: Any) -> None:
        self.parent.write(self.in_parent(indices), value)

    def locate(self, indices: Sequence[Size]) -> tuple[list[Size], list[Value]]:
        return self.parent.locate(self.in_parent(indices))

    def region(self) -> TensorRegion | None:
        if not isinstance(self.parent, Buffer):
            return None
        return nodes.region(self.base.var, [*map(to_ir, self.starts)], [*map(to_ir, self.full_shape)])


class Element(Value):
    """`tile[i, j]`: a value, and also a place, for atomics, pointers and the corner of a copy."""

    def __init__(self, tile: Tile, indices: Sequence[Size]) -> None:
        value = tile.read(indices)
        super().__init__(value.expr, value.moment, value.size)
        self.tile, self.indices = tile, list(indices)

    def __repr__(self) -> str:
        return self.name or f"an element of {self.tile.name}"


class Variable(Value):
    """A name that assignment stores into: from `T.alloc_var`, or a `T.Ref` parameter."""

    def __init__(self, tile: Tile, indices: Sequence[Size], born: int = 0) -> None:
        self.tile, self.indices = tile, list(indices)
        self.born = born
        """The number of the statement that allocated it. Only that one can give it a name."""
        self._expr, self.moment, self.size, self.type, self.name = None, None, LEAF, tile.type, tile.name

    @property
    def expr(self) -> Any:
        return self.current().expr

    def current(self) -> Element:
        return Element(self.tile, self.indices)

    def assign(self, value: Any) -> None:
        self.tile.write(self.indices, value)

    def __getitem__(self, key: Any) -> Any:
        return self.tile[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tile[key] = value

    __iter__ = None


def allocate(
    name: str, shape: Any, dtype: str, scope: str, kind: Callable[..., Buffer] = Buffer, **annotations: Any
) -> Any:
    """A new on-chip buffer, which lasts to the end of the current block."""
    builder, found = in_kernel("an allocation"), sizes(shape) or (1,)
    count = 1
    for size in found:
        if not isinstance(size, int) or size == 0:
            raise fault(
                f"the shape of {name} must be positive and known at compile time, not {shape_text(found)}",
                "Allocate a tile of fixed size, and loop over the tensor.",
            )
        count *= size
    limit = limits.LOCAL_ELEMENTS if scope == Scope.LOCAL else limits.TILE_ELEMENTS
    if count > limit:
        raise fault(
            f"{name} has {count} elements, shape {shape_text(found)}, and a {scope} buffer may have {limit}",
            "Allocate a smaller tile, and loop over the tensor.",
        )
    buffer = kind(name, found, dtype, scope)
    builder.emit(tirx.AllocBuffer(buffer.var, annotations=annotations, span=builder.span))
    return buffer


def as_tile(given: Any, what: str) -> Tile:
    """`given` as a tile. An element is a tile with no axes."""
    if isinstance(given, Tile):
        return given
    if isinstance(given, Element | Variable):
        return given.tile.part(given.indices, [None] * len(given.indices))
    raise fault(f"{what} must be a buffer or a slice of one, not {given!r}")
