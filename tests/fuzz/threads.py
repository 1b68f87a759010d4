"""Statements that each thread runs for itself. In each, the threads write different elements."""

import math

from tests.fuzz.tile_ops import destination, on_chip
from tests.fuzz.values import as_int, combine, condition, index, value, within
from tests.fuzz.writer import Value


def thread(w):
    return Value("tx", 0, w.threads - 1)


def _unravelled(flat, shape):
    return [f"({flat}) // {math.prod(shape[axis + 1 :])} % {size}" for axis, size in enumerate(shape)]


def _write(w, steps, extra=()):
    """All threads read before any writes, so the value may come from the same tile."""
    tile = destination(w)
    total = math.prod(tile.shape)
    flat = w.pick("tx", f"tx + {w.pick(*w.scalars)} % {total}", f"{total - 1} - tx")
    line = f"{tile.at(_unravelled(flat, tile.shape))} = "
    line += within(w, value(w, steps, extra=extra), tile.low, tile.high).text
    tile.unread = True
    if total >= w.threads:
        w.emit(line)
        return
    with w.block(f"if tx < {w.pick(total, total, 1)}:", divergent=True):
        w.emit(line)


def _statements(w, steps, variable, depth, in_loop=False):
    for _ in range(w.between(1, 2)):
        kind = w.between(0, 8 if depth else 3)
        if kind < 2:
            _write(w, steps, [variable])
        elif kind < 4:
            w.emit(f"{variable} = {within(w, combine(w, variable, value(w, steps, depth=1)), -20, 20)}")
        elif kind < 6:
            with w.block(f"if {condition(w, [*steps, variable])}:", divergent=True):
                _statements(w, steps, variable, depth - 1, in_loop)
                if in_loop and w.chance(0.4):
                    w.emit(w.pick("break", "continue"))
            if w.chance(0.4):
                with w.block("else:", divergent=True):
                    _statements(w, steps, variable, depth - 1, in_loop)
        elif kind < 8:
            k = Value(w.name("k"), 0, 2)
            extent = w.pick(3, f"{w.pick(*steps, variable)} % 4")
            with w.block(f"for {k} in T.serial({extent}):", 3, divergent=True):
                _statements(w, [*steps, k], variable, depth - 1, True)
        else:
            left = Value(w.name("left"), 0, 3)
            w.emit(f'{left} = T.alloc_var("int32", init={w.pick(*steps)} % 4)')
            with w.block(f"while {left} > 0:", 3, divergent=True):
                w.emit(f"{left} -= 1")
                _statements(w, [*steps, left], variable, depth - 1, True)


def scalar_code(w):
    destination(w)
    variable = Value(w.name("own"), -20, 20)
    w.emit(f'{variable} = T.alloc_var("int32", init={within(w, thread(w), -20, 20)})')
    _statements(w, [thread(w)], variable, 2)
    if w.threads % 32 == 0 and not (w.divergent or w.parted or w.loops) and w.chance(0.3):
        how = w.pick(f"shfl_xor({variable}, 5)", f"shfl_down({variable}, 3)", f"warp_reduce_max({variable})")
        w.emit(f"{variable} = T.{how}")
    _write(w, [thread(w)], [variable] * 3)


def strided(w):
    """The threads share out a tile by hand."""
    tile = destination(w)
    total, k = math.prod(tile.shape), w.name("k")
    if total > 16 * w.threads:
        return
    with w.block(f"for {k} in T.serial(tx, {total}, {w.threads}):", 16, divergent=True):
        place = _unravelled(k, tile.shape)
        steps = [Value(f"({text})", 0, size - 1) for text, size in zip(place, tile.shape)]
        w.emit(f"{tile.at(place)} = {within(w, value(w, steps), tile.low, tile.high)}")
    tile.unread = True


def local_array(w):
    """Each thread moves a short row through an array of its own."""
    width = w.pick(4, 8, 2, 3, 16, 6)
    if w.threads * width > 2048:
        return
    dtype, row, lane = w.dtype(-3, 3), w.name("row"), Value(w.name("e"), 0, width - 1)
    source = w.window((w.threads, width), dtype, -3, 3)
    w.emit(f'{row} = T.alloc_local(({width},), "{dtype}")')
    with w.block(f"for {lane} in T.{w.pick('vectorized', 'unroll')}({width}):"):
        w.emit(f"{row}[{lane}] = {source.at(['tx', lane])}")
    shape, steps = (w.threads, width), [thread(w), lane]
    out = (
        w.allocate(on_chip(w), shape, dtype, -3, 3)
        if w.chance(0.4) and not (w.divergent or w.parted or w.loops)
        else None
    )
    out = out or w.window(shape, dtype, -3, 3, writable=True)
    with w.block(f"for {lane} in T.{w.pick('vectorized', 'serial')}({width}):"):
        own = [Value(f"{row}[{place}]", -3, 3, dtype) for place in (lane, index(w, width, [lane]))]
        if w.chance(0.4):
            w.emit(f"{row}[{lane}] = {within(w, value(w, steps, extra=own), -3, 3)}")
        w.emit(f"{out.at(['tx', lane])} = {within(w, value(w, steps, extra=own, depth=1), -3, 3)}")
    w.tiles.append(out)


def one_element(w):
    """Every thread writes one value to one element."""
    tile = destination(w)
    place = [index(w, size, w.scalars) for size in tile.shape]
    line = f"{tile.at(place)} = {within(w, value(w, w.scalars), tile.low, tile.high)}"
    tile.unread = True
    if w.chance(0.5):
        w.emit(line)
        return
    with w.block(f"if tx == {w.between(0, w.threads - 1)}:", divergent=True):
        w.emit(line)


def thread_atomic(w):
    most = 3 * w.threads * w.trips * math.prod(block.high + 1 for block in w.blocks)
    tile = w.window((w.pick(1, 4, 40),), w.dtype(-most, most, ["int32", "float32"]), -3, 3, along=[None])
    update, op = within(w, as_int(value(w, [thread(w)], depth=1)), -3, 3), w.pick("add", "max", "min")
    w.emit(f"T.atomic_{op}({tile.at([index(w, tile.shape[0], [thread(w)])])}, {update})")
