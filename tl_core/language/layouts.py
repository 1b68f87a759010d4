"""Where a tile's elements live.

On chip a layout is a hint: it changes speed, never a result, so one that does not fit is dropped. On a global tensor
it says which address each element has, and is always kept.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tl_core.errors import CompileError
from tl_core.ir import layouts
from tl_core.ir.nodes import Scope
from tl_core.language.annotations import Annotations
from tl_core.language.builder import fault
from tl_core.language.integers import Size, extents_of, ravel, reshaped
from tl_core.language.tiles import Buffer, sizes
from tl_core.language.values import constant, static_int


class Layout:
    """A map from the coordinates of a shared tile or a tensor to its addresses."""

    def __init__(
        self,
        shape: object,
        forward_fn: Callable[..., object] | None = None,
        kind: str | None = None,
        width: int | None = None,
    ) -> None:
        self.shape: tuple[Any, ...] = sizes(shape)  # one for a tensor may have run-time sizes
        self.forward_fn, self.kind, self.width = forward_fn, kind, width

    def __call__(self, *indices: object) -> list[Any]:
        mapped = indices if self.forward_fn is None else self.forward_fn(*indices)
        return list(mapped) if isinstance(mapped, tuple | list) else [mapped]

    def get_input_shape(self) -> list[int]:
        return list(self.shape)

    def get_output_shape(self) -> list[Size]:
        return extents_of(self, self.shape)

    def hint(self, tile: Buffer, threads: int) -> dict[str, object] | None:
        """The attributes of `ops.ANNOTATE_LAYOUT`."""
        width = {"width": self.width} if self.width else {}
        return {"kind": self.kind, **width} if self.kind and tile.scope() == Scope.SHARED else None


class Fragment(Layout):
    """A map from a fragment's coordinates, and a replica's number, to a thread and one of its registers."""

    def __init__(
        self,
        shape: object,
        forward_fn: Callable[..., object] | None = None,
        forward_thread_fn: Callable[..., object] | None = None,
        replicate: int = 1,
        forward_index_fn: Callable[..., object] | None = None,
    ) -> None:
        super().__init__([static_int(size, "the size of a layout", 1) for size in sizes(shape)], forward_fn)
        if forward_fn is None and forward_thread_fn is None:
            raise fault("T.Fragment needs forward_fn or forward_thread_fn")
        self.thread_fn, self.copies = forward_thread_fn, static_int(replicate, "replicate", 1, 1024)
        listed = inspect.signature(forward_fn or forward_thread_fn).parameters.values()  # type: ignore[arg-type]
        needed = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in listed)
        self._takes_replica = self.copies > 1 or needed > len(self.shape)

    def map_forward_thread(self, indices: Sequence[int]) -> list[int]:
        """The first thread that holds an element."""
        return [self._thread(indices, 0)]

    def replicate(self, replicate: int) -> "Fragment":
        """The same, with further threads holding copies."""
        span = self._thread([size - 1 for size in self.shape], self.copies - 1) + 1

        def thread(*at: int) -> int:
            return self._thread(at[:-1], at[-1] % self.copies) + at[-1] // self.copies * span

        return self if replicate == 1 else Fragment(self.shape, None, thread, self.copies * replicate)

    def repeat(
        self, repeats: Sequence[int], repeat_on_thread: bool = False, lower_dim_first: bool = True
    ) -> "Fragment":
        """This layout side by side along each axis: in further threads, or else in further registers."""
        span = self._thread([size - 1 for size in self.shape], self.copies - 1) + 1
        order = 1 if lower_dim_first else -1

        def thread(*at: int) -> int:
            which, inner = zip(*map(divmod, at[:-1], self.shape))
            number = ravel(which[::order], repeats[::order])
            return self._thread(inner, at[-1]) + static_int(number, "a repeat") * span * repeat_on_thread

        return self._like([size * count for size, count in zip(self.shape, repeats)], thread)

    def reshape(self, shape: object) -> "Fragment":
        """The same elements in row-major order, under another shape."""
        new = sizes(shape)

        def thread(*at: int) -> int:
            return self._thread([static_int(index, "an index") for index in reshaped(at[:-1], new, self.shape)], at[-1])

        return self._like(new, thread)

    def _like(self, shape: object, thread: Callable[..., int]) -> "Fragment":
        """`thread` takes the coordinates and the replica."""
        made = Fragment(shape, None, thread, self.copies)
        made._takes_replica = True
        return made

    def _thread(self, coordinate: Sequence[int], replica: int) -> int:
        function = self.forward_fn or self.thread_fn
        assert function is not None
        found: Any = function(*coordinate, *[replica] * self._takes_replica)
        found = found[0] if self.forward_fn else found
        return static_int(constant(found), "the thread of a T.Fragment")

    def _digits(self, axis: int) -> Iterator[tuple[int, layouts.Digit]]:
        """The runs over which the thread is linear along an axis, each with the threads that one step moves."""
        extents = [*self.shape, self.copies]

        def thread(position: int) -> int:
            *coordinate, replica = (position if other == axis else 0 for other in range(len(extents)))
            return self._thread(coordinate, replica)

        stride = 1
        while stride < extents[axis]:
            moved, count = thread(stride), 2
            while count * stride < extents[axis] and thread(count * stride) == count * moved:
                count += 1
            yield moved, layouts.Digit(count, axis, stride) if axis < len(self.shape) else layouts.copies(count)
            stride *= count

    def hint(self, tile: Buffer, threads: int) -> dict[str, object] | None:
        found = self.digits(threads) if tile.scope() == Scope.FRAGMENT and self.shape == tile.shape else None
        return found and {"kind": "fragment", **found}

    def digits(self, threads: int | None = None) -> dict[str, object] | None:
        """Those of the threads and the registers, as flat lists. The `threads` beyond its own hold copies."""
        digits = [pair for axis in reversed(range(len(self.shape) + 1)) for pair in self._digits(axis)]
        spread, reach = [], 1
        for moved, digit in sorted(pair for pair in digits if pair[0]):
            if moved != reach:
                return None
            spread.append(digit)
            reach *= digit.extent
        registers = [digit for moved, digit in digits if not moved and digit.stride]
        threads = threads or reach
        layout = layouts.Layout(self.shape, [*spread, layouts.copies(max(threads // reach, 1))], registers)
        if layout.thread_count != threads or not layout.is_valid():
            return None
        return {name: [n for digit in getattr(layout, name) for n in digit] for name in ("threads", "registers")}


def loop_hint(coalesced_width: object, loop_layout: object, annotations: Annotations) -> dict[str, object]:
    """What a parallel loop or a copy carries of the layout that the program asks for. It leaves out what is no use."""
    given = annotations or {}
    width, layout = given.get("coalesced_width", coalesced_width), given.get("parallel_loop_layout", loop_layout)
    hint: dict[str, object] = {}
    with suppress(CompileError):
        hint |= {} if width is None else {"run": static_int(width, "coalesced_width", 1)}
    with suppress(CompileError):  # its threads may be known only at run time
        if isinstance(layout, Fragment) and (digits := layout.digits()):
            hint |= {"shape": list(layout.shape), **digits}
    return {"hint": hint} if hint else {}
