"""Code that streams through tensors: small blocks, spaced and shifted accesses, turned tiles, and loops of loads."""

from contextlib import nullcontext

from tests.fuzz.threads import thread
from tests.fuzz.tile_ops import over
from tests.fuzz.values import combine, condition, value, within
from tests.fuzz.writer import COMPUTABLE, Value


def _tensors(w, shape, count=1):
    dtype = w.dtype(-3, 3)
    sources = [w.window(shape, dtype if w.chance(0.7) else w.dtype(-3, 3), -3, 3) for _ in range(count)]
    return *sources, w.window(shape, dtype, -3, 3, writable=True)


def _result(w, steps, *taken):
    return within(w, combine(w, w.pick(*taken), value(w, steps, depth=w.between(0, 1), extra=taken)), -3, 3)


def pointwise(w):
    """A whole program, of about an element for each thread."""
    by_thread = w.chance(0.5)
    shape = (w.threads,) if by_thread else w.shape(most=300)
    a, b, out = _tensors(w, shape, 2)
    if w.chance(0.15):
        w.alias(out)
    with nullcontext([thread(w)]) if by_thread else over(w, shape) as steps:
        taken = [a.read(steps), b.read(steps), *[out.read(steps)] * w.chance(0.3)]
        if by_thread and w.chance(0.2):
            taken.append(out.read([f"(tx + 1) % {w.threads}"]))
        with w.block(f"if {condition(w, steps)}:") if w.chance(0.3) else nullcontext():
            w.emit(f"{out.at(steps)} = {_result(w, steps, *taken)}")


def spaced(w):
    """Each step reads and writes a few neighbours, in statements of their own."""
    parts, rows, width = w.pick(2, 2, 4, 3), w.pick(1, 4, 5), w.pick(32, 8, 64, 256, 13)
    source, out = _tensors(w, (rows, parts * width))
    if w.chance(0.1):
        w.alias(out)
    with over(w, (rows, width)) as steps:
        i, j = steps
        places = [[i, f"{parts} * {j} + {part}"] for part in range(parts)]
        near = [f"{j} + {w.between(-3, 9)}", f"{parts * width - 1} - {j}", f"{j} * 2 - 1"]
        taken = [*map(source.read, places), source.read([i, w.pick(*near)])]
        for place in w.random.choices(places, k=parts) if w.chance(0.2) else w.random.sample(places, parts):
            own = [out.read(w.pick(*places))] * w.chance(0.15)
            w.emit(f"{out.at(place)} = {_result(w, steps, *taken, *own * 3)}")


def own_row(w):
    """Each thread walks along a row in a plain loop."""
    length = w.pick(8, 4, 16, 48, 6, 64)
    if w.threads * length > 4096:
        return
    source, out = _tensors(w, (w.threads, length))
    k, total = Value(w.name("k"), 0, length - 1), Value(w.name("total"), -3 * length, 3 * length)
    w.emit(f'{total} = T.alloc_var("int32")')
    with w.block(f"for {k} in T.{w.pick('serial', 'unroll')}({length}):"):
        steps, kind = [thread(w), k], w.between(0, 3)
        taken = source.read(steps)
        if kind:
            w.emit(f'{total} += T.cast({_result(w, steps, taken)}, "int32")')
        if kind < 2:
            earlier = [out.read(["tx", f"T.max({k} - 1, 0)"])] * w.chance(0.3)
            w.emit(f"{out.at(steps)} = {_result(w, steps, taken, *earlier, *[total] * kind)}")
    w.emit(f"{out.at(['tx', 0])} = {within(w, total, -3, 3)}")


def turned(w):
    shape, dtype = w.pick((32, 32), (64, 32), (48, 40), (16, 64)), w.dtype(-3, 3)
    source, tile = w.window(shape, dtype, -3, 3), w.allocate("fragment", shape, dtype, -3, 3)
    out = w.window(shape[::-1], dtype, -3, 3, writable=True)
    w.emit(f"T.copy({source.part()}, {tile.name})")
    with over(w, shape) as steps:
        w.emit(f"{out.at(steps[::-1])} = {tile.at(steps)}")
    w.tiles.append(tile)


def loop_of_loads(w):
    shape, k = w.shape(most=512), Value(w.name("k"), 0, w.between(2, 4))
    dtype, most = w.dtype(-3, 3, COMPUTABLE), 3 * k.high + 3
    tile, sums = w.allocate("fragment", shape, dtype, -3, 3), w.allocate("fragment", shape, "float32", -most, most)
    source = w.window(shape, w.dtype(-3, 3), -3, 3, along=[*[None] * (len(shape) - 1), k])
    w.emit(f"T.clear({sums.name})")
    extent = w.pick(k.high + 1, f"{w.pick(*w.scalars)} % {k.high + 2}")
    with w.block(f"for {k} in T.Pipelined({extent}, num_stages=2):", k.high + 1, [k]):
        w.emit(f"T.copy({source.part()}, {tile.name})")
        with over(w, shape) as steps:
            w.emit(f'{sums.at(steps)} += T.cast({tile.at(steps)}, "float32")')
        if w.chance(0.2):
            with w.block(f"if {condition(w, [k])}:"):
                w.emit(w.pick("break", "continue"))
    w.tiles.append(sums)
