"""Copies and fills, and how the two sides of an elementwise tile op are lined up."""

from collections.abc import Sequence

from tl_core.ir import ops
from tl_core.ir.dtypes import TF32
from tl_core.ir.nodes import Scope
from tl_core.language import hints, scalars
from tl_core.language.annotations import Annotations, arguments_in
from tl_core.language.boxes import box_pairs
from tl_core.language.builder import choice, fault, in_block, in_kernel
from tl_core.language.integers import Size, is_one, same_size, unravel, within
from tl_core.language.layouts import loop_hint
from tl_core.language.loops import every_element
from tl_core.language.tiles import Buffer, Element, Slice, Tile, Variable, allocate, as_tile, shape_text
from tl_core.language.values import Value, convert, index, named, select, static_int
from tl_core.language.vector_tiles import scalars_of


def squeezed(tile: Tile) -> Tile:
    """The tile without its axes of extent 1."""
    if not any(map(is_one, tile.shape)):
        return tile
    return tile.part([0] * tile.ndim, [None if is_one(size) else size for size in tile.shape])


def _from_corner(corner: Element | Variable, other: Tile) -> Tile:
    """The tile that starts at an element, with the other side's extents on its last axes."""
    rank = len(corner.indices)
    for shape in (other.full_shape if isinstance(other, Slice) else other.shape, other.shape, squeezed(other).shape):
        while len(shape) > rank and is_one(shape[0]):
            shape = shape[1:]
        if len(shape) <= rank:
            return corner.tile.part(corner.indices, [*[None] * (rank - len(shape)), *shape])
    raise fault(f"{other!r} has more axes than {corner.tile!r}", "Use T.reshape on one side.")


def _lined_up(tile: Tile, other: Tile) -> Tile:
    """The tile without its axes of extent 1, except for those that face a run-time extent of the other, squeezed."""
    spare, facing = other.ndim - sum(not is_one(size) for size in tile.shape), list(other.shape)
    if spare <= 0:
        return squeezed(tile)
    extents: list[Size | None] = []
    for size in reversed(tile.shape):
        is_kept = not is_one(size) or (spare > 0 and bool(facing) and not isinstance(facing[-1], int))
        extents.insert(0, size if is_kept else None)
        if is_kept:
            spare, facing = spare - is_one(size), facing[:-1]
    return tile.part([0] * tile.ndim, extents) if tile.shape else tile


def matched(what: str, source: object, destination: object) -> tuple[Tile, Tile]:
    """Both sides as tiles of one shape. Where an extent is known only at run time, the smaller one counts."""
    a, b = as_tile(source, f"the source of {what}"), as_tile(destination, f"the destination of {what}")
    if isinstance(source, Element | Variable) and isinstance(destination, Tile):
        a = _from_corner(source, b)
    elif isinstance(destination, Element | Variable) and isinstance(source, Tile):
        b = _from_corner(destination, a)
    small_a, small_b = _lined_up(a, squeezed(b)), _lined_up(b, squeezed(a))
    pairs = list(zip(small_a.shape, small_b.shape))
    if small_a.ndim != small_b.ndim or any(isinstance(x, int) and isinstance(y, int) and x != y for x, y in pairs):
        raise fault(
            f"{what} needs equal shapes, but {a.name} gives {shape_text(a.shape)} and {b.name} {shape_text(b.shape)}",
            "Slice the larger side, or give only its first element, as in A[i, j].",
        )
    shape = [_common(x, y) for x, y in pairs]
    if all(size is x and (size is y or isinstance(size, int)) for size, (x, y) in zip(shape, pairs)):
        return small_a, small_b
    return small_a.part([0] * len(shape), shape), small_b.part([0] * len(shape), shape)


def _common(x: Size, y: Size) -> Size:
    return x if x is y or same_size(x, y) else scalars.min(x, y)


def is_local(*tiles: Tile) -> bool:
    return any(tile.scope() == Scope.LOCAL for tile in tiles)


def scratch(like: Tile, scope: str | None = None, dtype: str | None = None) -> Tile:
    """A new on-chip tile of the same shape."""
    scope = scope or (Scope.SHARED if like.scope() == Scope.GLOBAL else like.scope())
    return allocate(f"{like.name}_staged", like.shape, dtype or like.type, scope)


def staged(tile: Tile, scope: str | None = None) -> Tile:
    """A new on-chip copy of the tile."""
    temporary = scratch(tile, scope)
    copy(tile, temporary)
    return temporary


def emit_copy(what: str, src: object, dst: object, barrier: Sequence[object] = (), **attrs: object) -> bool:
    """Gives whether it became a tile op, and not a loop."""
    src, dst = scalars_of(src), scalars_of(dst)
    source, destination = matched(what, src, dst)
    own = is_local(source, destination) or not (isinstance(src, Tile) or isinstance(dst, Tile))
    builder = in_kernel(what) if own else in_block(what)
    if isinstance(src, Element) and not isinstance(dst, Tile):  # a name keeps the value that it was given
        destination.write([], src)
        return False
    rounds = destination.type == TF32 != source.type  # to the IR, it is float32
    regions = None if own or rounds else (source.as_region(), destination.as_region())
    if regions is not None and all(region is not None for region in regions):
        builder.emit(ops.COPY.stmt(*regions, *barrier, span=builder.span, **attrs))
        return True
    if barrier and regions is not None and (pieces := box_pairs(source, destination)):
        for piece in pieces:
            builder.emit(ops.COPY.stmt(*piece, *barrier, span=builder.span, **attrs))
        return True
    if "multicast" in attrs:
        raise fault(f"{what} can multicast only from a slice of a tensor to a slice of a shared tile")
    if source.base is destination.base and source.shape:  # a tile op reads everything before it writes
        source = staged(source, Scope.LOCAL if own else None)
    kept = ("hint", "asynchronous") if destination.scope() == Scope.SHARED else ("hint",)
    marks = {key: attrs[key] for key in kept if key in attrs}
    with every_element(destination.shape, own, **marks) as indices:
        destination.write(indices, source.read(indices))
    return False


def copy(
    src: object,
    dst: object,
    coalesced_width: object = None,
    disable_tma: bool = False,
    eviction_policy: object = None,
    *,
    annotations: Annotations = None,
    loop_layout: object = None,
    prefer_instruction: object = None,
) -> None:
    """Copies a tile, converting its dtype. One side may be just the first element."""
    (disable_tma,) = arguments_in(annotations, "T.copy", disable_tma=disable_tma)
    attrs = {"disable_tma": True} if disable_tma else {}
    hint = loop_hint(coalesced_width, loop_layout, annotations)
    emit_copy("T.copy", src, dst, (), **attrs, **hint, **eviction(eviction_policy, annotations))


def eviction(policy: object, annotations: Annotations) -> dict[str, object]:
    """The attribute of a copy that tells the L2 cache how long to keep what TMA moves."""
    policies = ("evict_normal", "evict_first", "evict_last")
    given = (annotations or {}).get("eviction_policy", policy or 0)
    name = policies[static_int(given, "the eviction policy", 0, 2)] if isinstance(given, int) else given
    return {} if choice("the eviction policy", name, policies) == policies[0] else {"eviction": name}


def async_copy(
    src: object,
    dst: object,
    coalesced_width: object = None,
    *,
    annotations: Annotations = None,
    loop_layout: object = None,
) -> None:
    """Starts a copy into a shared tile, and closes a group of copies. `T.ptx_wait_group` waits for it."""
    arguments_in(annotations, "T.async_copy")
    emit_copy("T.async_copy", src, dst, (), asynchronous=True, **loop_hint(coalesced_width, loop_layout, annotations))
    hints.ptx_commit_group()


def transpose(src: object, dst: object, annotations: object = None) -> None:
    """Copies a tile with its last two axes exchanged."""
    source, destination = as_tile(src, "the source of T.transpose"), as_tile(dst, "the destination of T.transpose")
    turned = _turned(destination.shape)
    if not 2 <= source.ndim == destination.ndim or not all(map(same_size, source.shape, turned)):
        raise fault(f"T.transpose needs an m×n and an n×m tile, not {source!r} and {destination!r}")
    in_block("T.transpose")
    source = staged(source) if source.base is destination.base else source
    with every_element(destination.shape, is_local(source, destination)) as indices:
        destination.write(indices, source.read(_turned(indices)))


def _turned(axes: Sequence[Size]) -> list[Size]:
    return [*axes[:-2], *reversed(axes[-2:])]


def fill(buffer: object, value: object, annotations: object = None) -> None:
    """Sets every element of a tile."""
    buffer = scalars_of(buffer)
    tile = as_tile(buffer, "the destination of T.fill")
    own = is_local(tile) or not isinstance(buffer, Tile)
    builder = in_kernel("T.fill") if own else in_block("T.fill")
    stored, region = convert(value, tile.type), None if own else tile.as_region()
    tile.base.on_fill()
    if stored.moment is not None:
        stored = named(stored, "value")
    if region is not None:
        builder.emit(ops.FILL.stmt(region, stored.expr, span=builder.span))
        return
    with every_element(tile.shape, own) as indices:
        tile.write(indices, stored)


def clear(buffer: object, annotations: object = None) -> None:
    """Sets every element of a tile to 0."""
    fill(buffer, 0)


def im2col(
    img: object,
    col: object,
    nhw_step: object,
    c_step: object,
    kernel: int,
    stride: int,
    dilation: int,
    pad: object,
    eviction_policy: object = None,
    annotations: Annotations = None,
) -> None:
    """Gathers one tile of the patch matrix of an NHWC image: rows are output pixels, columns (kh, kw, channel)."""
    image, patches = as_tile(img, "the image"), as_tile(col, "the patches")
    if image.ndim != 4 or patches.ndim != 2:
        raise fault(f"T.im2col needs an image of 4 axes and a tile of 2, not {image!r} and {patches!r}")
    in_block("T.im2col")
    arguments_in(annotations, "T.im2col")
    kernel, stride, dilation = (static_int(n, "the kernel, stride and dilation", 1) for n in (kernel, stride, dilation))
    nhw_step, c_step, pad = (index(n, "a block or the padding of T.im2col") for n in (nhw_step, c_step, pad))
    is_guarded = isinstance(image, Buffer) and image.scope() == Scope.GLOBAL  # so its padding reads as 0 anyway
    batch, height, width, channels = image.shape
    outputs = [(size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1 for size in (height, width)]
    with every_element(patches.shape, False) as (row, column):
        n, y, x = unravel(nhw_step * patches.shape[0] + row, [batch, *outputs])
        dy, dx, channel = unravel(c_step * patches.shape[1] + column, [kernel, kernel, channels])
        at = [n, y * stride + dy * dilation - pad, x * stride + dx * dilation - pad, channel]
        pixel: Value = image.read(at)
        inside = [] if is_guarded else [test for pair in zip(at[:3], image.shape) for test in within(*pair)]
        patches.write([row, column], select(scalars.And(True, dy < kernel, *inside), pixel, 0))
