"""Another shape or dtype for the same memory. A view is an index map: the IR sees only the buffer beneath."""

from collections.abc import Sequence
from typing import Any

from tl_core.ir import nodes
from tl_core.ir.dtypes import bits
from tl_core.ir.nodes import Scope
from tl_core.language.builder import fault, in_function
from tl_core.language.control import only_if
from tl_core.language.dtypes import dtype_name
from tl_core.language.integers import Size, product, ravel, same_size, settled, unravel, within
from tl_core.language.tiles import Buffer, Tile, as_tile, shape_text, sizes
from tl_core.language.values import Value, convert, from_ir, named, reinterpreted, select, to_ir


class View(Tile):
    """Its elements start `offset` of their own size into `parent`, and follow in row-major order or by `strides`."""

    def __init__(
        self, name: str, parent: Tile, shape: Sequence[Size], dtype: str, offset: Size = 0, strides: Sequence[Size] = ()
    ) -> None:
        self.name, self.parent, self.shape, self.type, self.base = name, parent, tuple(shape), dtype, parent.base
        self.offset, self.steps = offset, tuple(strides)
        if dtype != parent.type and "bool" in (dtype, parent.type):
            raise fault(f"{parent.type} cannot be viewed as {dtype}", "Convert it with T.copy.")

    def _flat(self, indices: Sequence[Size]) -> Size:
        steps = sum(position * step for position, step in zip(indices, self.steps))
        return self.offset + (steps if self.steps else ravel(indices, self.shape))

    def _inside(self, indices: Sequence[Size]) -> list[Value]:
        """Past the end of a global view's row lies nothing, and not the next row."""
        if self.scope() != Scope.GLOBAL:
            return []
        covers = isinstance(self.parent, Buffer) and not self.steps and isinstance(self.offset, int) and not self.offset
        covers = covers and same_size(_surplus(self, self.parent), 0)
        return [test for pair in list(zip(indices, self.shape))[covers:] for test in within(*pair)]

    def _in_parent(self, indices: Sequence[Size]) -> list[Size]:
        """Axes that the two shapes share at either end pass through, which keeps the indices simple."""
        own, theirs = list(self.shape), list(self.parent.shape)
        if self.steps or not (isinstance(self.offset, int) and self.offset == 0):
            return unravel(self._flat(indices), theirs)
        middle = list(indices)
        head, tail = middle[:0], middle[:0]
        while min(len(own), len(theirs)) > 1 and same_size(own[-1], theirs[-1]):
            tail.insert(0, middle.pop())
            del own[-1], theirs[-1]
        while min(len(own), len(theirs)) > 1 and same_size(product(own[1:]), product(theirs[1:])):
            head.append(middle.pop(0))
            del own[0], theirs[0]
        return [*head, *unravel(ravel(middle, own), theirs), *tail]

    def locate(self, indices: Sequence[Size]) -> tuple[list[Size], list[Value]]:
        if bits(self.type) != bits(self.parent.type):
            raise fault(f"{self.name} views {self.parent.type} as {self.type}, so its elements have no address")
        position, conditions = self.parent.locate(self._in_parent(indices))
        return position, [*self._inside(indices), *conditions]

    def _word(self, flat: Size) -> Value:
        word = self.parent.read(unravel(flat, self.parent.shape))
        return reinterpreted(word, f"uint{bits(word.type)}")

    def read(self, indices: Sequence[Size]) -> Value:
        own, theirs = bits(self.type), bits(self.parent.type)
        wide = f"uint{max(own, theirs, 32)}"
        if own == theirs:
            value = self.parent.read(self._in_parent(indices))
        elif own < theirs:
            flat, ratio = self._flat(indices), theirs // own
            value = convert(convert(self._word(flat // ratio), wide) >> flat % ratio * own, f"uint{own}")
        else:
            flat, ratio = self._flat(indices), own // theirs
            parts = [convert(self._word(flat * ratio + part), wide) << part * theirs for part in range(ratio)]
            value = convert(sum(parts[1:], parts[0]), f"uint{own}")
        value, conditions = reinterpreted(value, self.type), self._inside(indices)
        if not conditions:
            return value
        return select(from_ir(nodes.all_of(map(to_ir, conditions))), value, convert(0, self.type))

    def write(self, indices: Sequence[Size], value: Any) -> None:
        own, theirs, parent = bits(self.type), bits(self.parent.type), self.parent
        stored, wide = convert(value, self.type), f"uint{max(own, theirs, 32)}"
        if own < theirs and self.scope() != Scope.LOCAL:
            raise fault(
                f"storing {self.type} into {self.scope()} memory of {parent.type} would race with its neighbours",
                f"Allocate it as {self.type} and view that as {parent.type}, or store whole {parent.type} values.",
            )

        def put(flat: Size, word: Value) -> None:
            parent.write(unravel(flat, parent.shape), reinterpreted(convert(word, f"uint{theirs}"), parent.type))

        with only_if(*self._inside(indices)):
            if own == theirs:
                parent.write(self._in_parent(indices), reinterpreted(stored, parent.type))
                return
            flat, pattern = self._flat(indices), named(convert(reinterpreted(stored, f"uint{own}"), wide), "pattern")
            if own > theirs:
                for part in range(own // theirs):
                    put(flat * (own // theirs) + part, pattern >> part * theirs)
            else:
                word, place = flat // (theirs // own), flat % (theirs // own) * own
                put(word, convert(self._word(word), wide) & ~(convert(2**own - 1, wide) << place) | pattern << place)


def recounted(count: Size, dtype: str, other: str) -> Size:
    """How many elements of the other dtype fill the same memory."""
    return count * (bits(dtype) // bits(other)) if bits(dtype) > bits(other) else count // (bits(other) // bits(dtype))


def _surplus(a: Tile, b: Tile) -> Size:
    """How much larger one tile is than another, in the smaller of their elements."""
    unit = min(a.type, b.type, key=bits)
    return settled(recounted(product(a.shape), a.type, unit) - recounted(product(b.shape), b.type, unit))


def view(src: Any, shape: Any = None, dtype: Any = None) -> Tile:
    """The same memory, in row-major order, as another shape or dtype."""
    parent = as_tile(src, "the source of a view")
    name = parent.type if dtype is None else dtype_name(dtype)
    if shape is None and parent.shape:
        shape = [*parent.shape[:-1], recounted(parent.shape[-1], parent.type, name)]
    listed = list(shape or ()) if isinstance(shape, tuple | list | None) else [shape]
    free = [axis for axis, size in enumerate(listed) if isinstance(size, int) and size == -1]
    if len(free) == 1:
        listed[free[0]] = 1
        listed[free[0]] = recounted(product(parent.shape), parent.type, name) // product(listed)
    result = View(in_function("a view").take_name(parent.name), parent, sizes(listed), name)
    surplus = _surplus(result, parent)
    if isinstance(surplus, int) and surplus:
        raise fault(
            f"{parent!r} of {parent.type} cannot be viewed as {shape_text(result.shape)} of {name}",
            "A view must have as many bits as its source.",
        )
    unchanged = name == parent.type and result.ndim == parent.ndim and all(map(same_size, result.shape, parent.shape))
    return parent if unchanged else result


def reshape(src: Any, shape: Any) -> Tile:
    return view(src, shape)
