"""Device loops. Each becomes loops that start at 0 and step by 1."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tvm import ir, tirx
from tvm.tirx import ForKind, Stmt

from tl_core.ir import nodes
from tl_core.ir.effects import effects_of
from tl_core.language import limits
from tl_core.language.annotations import Annotations
from tl_core.language.builder import Kind, fault, in_kernel
from tl_core.language.conflicts import with_reductions
from tl_core.language.control import only_if
from tl_core.language.integers import Size, product, settled, unravel
from tl_core.language.layouts import loop_hint
from tl_core.language.scalars import ceildiv
from tl_core.language.tiles import sizes
from tl_core.language.values import Value, as_value, index, named, select, static_int


class Loop:
    """What a `for` statement runs over. `enter(names)` opens the body and gives the indices."""

    def __init__(
        self,
        axes: int,
        enter: Callable[[list[str]], AbstractContextManager[list[Value]]],
        steps: range | None = None,
        index: Value | None = None,
    ) -> None:
        self.axes, self.enter = axes, enter
        self.index = index
        """If each thread takes exactly one step, that step. A name that is given the loop stands for it."""
        self.steps = steps
        """The indices, if Python knows them. Such a loop may also stand around launches."""

    def __iter__(self) -> Iterator[Any]:
        raise fault(
            "a device loop works only as the subject of a `for` statement, in a program or a macro",
            "If this is in a helper function, put @T.macro on it.",
        )


@contextmanager
def nest(
    extents: Sequence[Size], kind: ForKind, names: Sequence[str] = (), **annotations: object
) -> Iterator[list[Value]]:
    """Loops inside each other, one for each extent."""
    builder, bounds = in_kernel("a loop"), [as_value(extent).expr for extent in extents]
    names = [*names, *(f"i{axis}" for axis in range(len(names), len(bounds)))]
    variables = [ir.Var(name, bound.ty) for name, bound in zip(names, bounds)]
    builder.extents.update(zip(variables, bounds))
    count = product(extent for extent in extents if isinstance(extent, int))
    if kind == ForKind.PARALLEL and count > limits.PARALLEL_STEPS:
        raise fault(
            f"this parallel loop has {count} steps, and the limit is {limits.PARALLEL_STEPS}",
            "Share the work among more blocks.",
        )
    opened = Kind.PARALLEL if kind == ForKind.PARALLEL else Kind.LOOP if len(bounds) == 1 else Kind.GRID
    with builder.block(opened, count if kind in (ForKind.UNROLLED, ForKind.VECTORIZED) else 1) as block:
        outer, block.index = builder.parallel_indices, variables[0] if opened is Kind.LOOP else None
        builder.parallel_indices = outer + variables if opened is Kind.PARALLEL else outer
        yield [Value(var) for var in variables]
        builder.parallel_indices = outer
    body = _one_parallel_nest(block.statements(), variables) if opened is Kind.PARALLEL else block.body()
    for var, bound in zip(reversed(variables), reversed(bounds)):
        body = nodes.loop(var, bound, body, kind, builder.span, **annotations | builder.loop_marks)
    if count > 0 and all(extent > 0 for extent in extents if isinstance(extent, int)):
        is_whole_nest = opened is Kind.PARALLEL and not builder.inside(Kind.PARALLEL)
        builder.emit(with_reductions(body, builder.launch.thread) if is_whole_nest else body)  # type: ignore[union-attr]


def _is_parallel(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and stmt.kind == int(ForKind.PARALLEL)


def _one_parallel_nest(body: list[Stmt], outer: list[ir.Var]) -> Stmt:
    """The body of a parallel loop. Names that stand before an inner parallel loop move into that one."""
    inner = [loop for stmt in body for loop in nodes.find(stmt, tirx.For) if _is_parallel(loop)]
    if not inner:
        return nodes.sequence(body)
    *names, last = body
    loops, last = nodes.parallel_nest(last)
    own = {*outer, *(stmt.var for stmt in names if isinstance(stmt, tirx.Bind))}
    before = effects_of(nodes.sequence(names))
    if (
        len(loops) != len(inner)
        or not all(isinstance(stmt, tirx.Bind) for stmt in names)
        or not before.only_computes
        or before.reads & effects_of(last).writes
        or any(own & nodes.variables(loop.extent) for loop in loops)
    ):
        error = fault(
            "a T.Parallel inside another must be the whole body of it, with extents that do not depend on it",
            "Write T.Parallel(m, n), or make the inner loop T.serial.",
        )
        error.line = int(inner[0].span.line)
        raise error
    last = nodes.sequence([*names, last])
    for loop in reversed(loops):
        last = nodes.with_body(loop, last)
    return last


def _counted(kind: ForKind, start: object, stop: object, step: object, **annotations: object) -> Loop:
    start, stop = (0, start) if stop is None else (start, stop)
    first, end = index(start, "a loop bound"), index(stop, "a loop bound")
    stride = settled(index(1 if step is None else step, "a loop step"))
    if isinstance(stride, int):
        if stride == 0:
            raise fault("a loop's step cannot be 0")
        count = ceildiv(end - first, stride) if stride > 0 else ceildiv(first - end, -stride)
    else:
        count = select(stride > 0, ceildiv(end - first, stride), ceildiv(first - end, -stride))
    count = settled(count)
    if not isinstance(count, int) and kind != ForKind.PARALLEL:
        kind = ForKind.SERIAL

    @contextmanager
    def enter(names: list[str]) -> Iterator[list[Value]]:
        plain = isinstance(first, int) and isinstance(stride, int) and (first, stride) == (0, 1)
        with nest([count], kind, names if plain else [f"{names[0]}_step"], **annotations) as (position,):
            yield [position if plain else named(first + position * stride, names[0])]

    known = isinstance(first, int) and isinstance(end, int) and isinstance(stride, int)
    return Loop(1, enter, range(first, end, stride) if known else None)


def serial(start: object, stop: object = None, step: object = None, *, annotations: object = None) -> Loop:
    """Each thread runs every step, in order."""
    return _counted(ForKind.SERIAL, start, stop, step)


def unroll(
    start: object,
    stop: object = None,
    step: object = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: object = None,
) -> Loop:
    """A serial loop that is written out. With an `unroll_factor`, how far is left to the toolchain."""
    return _counted(ForKind.UNROLLED if unroll_factor is None else ForKind.SERIAL, start, stop, step)


def vectorized(start: object, stop: object = None, *, annotations: object = None) -> Loop:
    """A serial loop that uses vector instructions where it can."""
    return _counted(ForKind.VECTORIZED, start, stop, None)


def Pipelined(
    start: object,
    stop: object = None,
    num_stages: int = 0,
    order: Sequence[int] | None = None,
    stage: Sequence[int] | None = None,
    sync: object = None,
    group: Sequence[Sequence[int]] | None = None,
    annotations: object = None,
) -> Loop:
    """A serial loop whose copies run up to `num_stages` steps ahead.

    `order` and `stage` have a number for each statement, or for each `group` of statements: its place in the loop, and
    by how many steps it lags. Without `num_stages`, they ask for as many stages as they span.
    """
    lags = [static_int(each, "a stage") for each in stage or ()]
    stages = static_int(num_stages, "num_stages", 0) or max([-1, *lags]) + 1
    return _counted(ForKind.SERIAL, start, stop, None, stages=stages, **_stated_order(order, lags, group))


def _stated_order(
    order: Sequence[int] | None, lags: list[int], group: Sequence[Sequence[int]] | None
) -> dict[str, list[int]]:
    """The annotations that give each statement its place and its stage."""
    places = [static_int(each, "an order") for each in order or range(len(lags))]
    lags, groups = lags or [0] * len(places), group or [[number] for number in range(len(places))]
    if not places:
        return {}
    if not len(places) == len(lags) == len(groups):
        raise fault("T.Pipelined's order, stage and group must be equally long")
    owners = sorted((static_int(member, "a group's statement"), n) for n, each in enumerate(groups) for member in each)
    if [member for member, _ in owners] != [*range(len(owners))]:
        raise fault("T.Pipelined's group must name each statement once, counting from 0")
    return {"order": [places[n] for _, n in owners], "stage": [lags[n] for _, n in owners]}


def _box(what: str, kind: ForKind, extents: Sequence[object], **marks: object) -> Loop:
    if not extents:
        raise fault(f"{what} needs at least one extent")
    shape = sizes(extents, f"an extent of {what}")
    return Loop(len(shape), lambda names: nest(shape, kind, names, **marks))


def Parallel(
    *extents: object,
    coalesced_width: object = None,
    loop_layout: object = None,
    prefer_async: object = None,
    annotations: Annotations = None,
) -> Loop:
    """Independent steps, shared out among the threads of the block. Each happens once."""
    waits_itself = prefer_async and (annotations or {}).get("parallel_async_without_async_commit_wait")
    marks = loop_hint(coalesced_width, loop_layout, annotations) | ({"asynchronous": True} if waits_itself else {})
    return _box("T.Parallel", ForKind.PARALLEL, extents, **marks)


def parallel(start: object, stop: object = None, *, annotations: object = None) -> Loop:
    """TVM's spelling of a parallel loop over one range."""
    return _box("T.parallel", ForKind.PARALLEL, [start]) if stop is None else _counted(ForKind.PARALLEL, start, stop, 1)


def grid(*extents: object) -> Loop:
    """Serial loops inside each other."""
    return _box("T.grid", ForKind.SERIAL, extents)


def Persistent(
    domain: object,
    wave_size: object,
    index: object,
    group_size: object = 8,
    num_stages: int = 0,
    annotations: object = None,
) -> Loop:
    """This block's share of the coordinates in `domain`, when `wave_size` blocks take turns and this is `index`."""
    shape, (wave, first, group) = sizes(domain), sizes([wave_size, index, group_size], "an argument of T.Persistent")
    total, last = product(shape), shape[-1]
    # Strips of `group` columns keep the tiles of one wave close together.
    strip = group if isinstance(last, int) and isinstance(group, int) and 0 < group < last and last % group == 0 else 0

    @contextmanager
    def enter(names: list[str]) -> Iterator[list[Value]]:
        with nest([ceildiv(total, wave)], ForKind.SERIAL, ["wave"]) as (turn,):
            flat = named(turn * wave + first, "tile")
            with only_if(flat < total):
                if strip:
                    which, *coordinates, column = unravel(flat, [last // strip, *shape[:-1], strip])
                    coordinates.append(which * strip + column)
                else:
                    coordinates = unravel(flat, shape)
                yield [named(as_value(position), name) for position, name in zip(coordinates, names)]

    return Loop(len(shape), enter)


@contextmanager
def every_element(shape: Sequence[Size], own: bool, **marks: object) -> Iterator[Sequence[Size]]:
    """A loop over a shape: run by each thread on its `own`, or else shared out among them, with these `marks`."""
    if not own:
        with nest(shape or [1], ForKind.PARALLEL, (), **marks) as indices:
            yield indices[: len(shape)]
    elif not shape:
        yield []
    else:
        short = all(isinstance(size, int) for size in shape) and product(shape) <= 256
        with nest(shape[:-1], ForKind.UNROLLED if short else ForKind.SERIAL) as outer:
            with nest(shape[-1:], ForKind.VECTORIZED if short else ForKind.SERIAL) as inner:
                yield [*outer, *inner]
