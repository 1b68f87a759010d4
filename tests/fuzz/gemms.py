"""Matrix products: alone, in pipelined loops, and chained as in attention."""

import math
from contextlib import contextmanager

from tests.fuzz import tile_ops
from tests.fuzz.tile_ops import new_tile, over
from tests.fuzz.values import as_int, condition, value, within
from tests.fuzz.writer import EXACT, Value

# fmt: off
_OPERANDS = [
    *["float16", "bfloat16"] * 5, "int8", "int8", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float32",
    "float32", "float64", "uint8", "int16", "int32",
]
# fmt: on


def accumulator(w, operand, most):
    if "int" in operand:
        return w.dtype(-most, most, [*["int32"] * 8, "int64", "int16", "float32"])
    return "float64" if operand == "float64" else w.dtype(-most, most, [*["float32"] * 10, "float16", "bfloat16"])


def _sizes(w):
    """(m, n, k): for groups of warps, for single warps, or anything."""
    groups = max(w.threads // 128, 1)
    if w.threads % 128 == 0 and (w.regular or w.chance(0.7)):
        return 64 * w.pick(groups, groups, groups, 1, 2), w.pick(32, 16, 64, 64, 8, 48, 128, 80), w.pick(32, 16, 64, 64)
    if w.chance(0.65):
        return w.pick(16, 32, 64, 48), w.pick(16, 8, 32, 64, 24), w.pick(16, 32, 8, 64)
    return w.pick(5, 1, 17, 33, 16), w.pick(3, 1, 9, 20, 32), w.pick(7, 1, 4, 18, 40)


def settings(w, transpose_a, transpose_b, clear=False):
    policy = w.pick("Square", "FullRow", "Square", "FullCol")
    given = {"transpose_A": transpose_a, "transpose_B": transpose_b, "clear_accum": clear}
    return "".join(f", {key}={flag}" for key, flag in given.items() if flag) + f", policy=T.GemmWarpPolicy.{policy}"


def _limits(dtype):
    return max(-3, EXACT[dtype][0]), 3


def _operand(w, shape, dtype, scope):
    """The text for a matrix: a tile in scope, a new one, or a part of a new one."""
    known = [tile for tile in w.tiles if (tile.shape, tile.dtype) == (shape, dtype) and tile.magnitude <= 3]
    if known and w.chance(0.7):
        return w.pick(*known).part()
    larger, starts = list(shape), [0, 0]
    if w.chance(0.25) and math.prod(shape) <= 2048:
        axis = w.between(0, 1)
        larger[axis] += (extra := w.pick(shape[axis], shape[axis], 8, 3))
        starts[axis] = w.pick(extra, 0, f"{w.pick(*w.scalars)} % 2 * {extra}")
    w.tiles.append(tile := new_tile(w, tuple(larger), dtype, scope, 3))
    tile.unread = False
    return tile.part() if tuple(larger) == shape else tile.part(starts, shape)


def _sums(w, shape, operand, most, scope="fragment"):
    """An accumulator that starts small, and may grow by `most`."""
    dtype = accumulator(w, operand, most + 3)
    if w.chance(0.6):
        tile = w.allocate(scope, shape, dtype, 0, 0)
        w.emit(f"T.clear({tile.name})")
    else:
        tile = new_tile(w, shape, dtype, scope, 3)
    tile.low, tile.high = -most - 3, most + 3
    return tile


def gemm(w):
    if w.elements > 12000:
        return
    (m, n, k), dtype, flips = _sizes(w), w.pick(*_OPERANDS), (w.chance(0.25), w.chance(0.5))
    times, parts = w.pick(1, 1, 1, 2), w.pick(*[1] * 8, 2)
    c = _sums(w, (m, n * parts), dtype, 9 * k * times, w.pick(*["fragment"] * 9, "shared"))
    for _ in range(times):
        a = _operand(w, (k, m) if flips[0] else (m, k), dtype, w.pick("shared", "shared", "fragment"))
        b = _operand(w, (n, k) if flips[1] else (k, n), dtype, w.pick(*["shared"] * 6, "fragment", "global"))
        clear = w.pick(False, False, True, condition(w, w.scalars))
        sums = c.name if parts == 1 else c.part([0, f"{w.pick(*w.scalars)} % 2 * {n}"], (m, n))
        w.emit(f"T.gemm({a}, {b}, {sums}{settings(w, *flips, clear)})")
        flips = flips if w.chance(0.5) else flips[::-1]
    w.tiles.append(c)


def _load(w, tile, along):
    """Fills a tile from a new tensor, in one of the ways that programs do."""
    dtype = tile.dtype if w.chance(0.92) else w.dtype(tile.low, tile.high)
    source, kind = w.window(tile.shape, dtype, tile.low, tile.high, along=along), w.between(0, 13)
    if kind == 13:
        with over(w, tile.shape) as steps:
            w.emit(f"{tile.at(steps)} = {source.at(steps)}")
    else:
        text = source.at([0] * len(tile.shape)) if kind < 4 else source.part()
        w.emit(f"T.copy({text}, {tile.name}{', disable_tma=True' * (kind == 12)})")
    tile.unread = False


@contextmanager
def _steps(w, most):
    """A pipelined loop of at most `most` steps. It gives the number of the tile to load."""
    k, block = Value(w.name("k"), 0, most - 1), w.pick(*w.blocks)
    kind, stages = w.between(0, 12), w.pick(2, 3, 2, 1, 4, 0, 3, 5)
    if kind < 5 or kind > 9:
        bound = most
    elif kind < 7:
        bound = f"T.min({block} + {w.between(0, 2)}, {most})"
    elif kind == 7:
        bound = w.scalar_parameter(0, most)
    elif kind == 8:
        bound = w.window((1,), "int32", 0, most, along=[block]).at([0])
    else:
        bound = f"{w.pick(*w.scalars)} % 2, {most}"
    if cursor := w.chance(0.1) and w.name("cursor"):
        w.emit(f'{cursor} = T.alloc_var("int32", init={w.pick(*w.scalars)} % {most})')
    with w.block(f"for {k} in T.Pipelined({bound}, num_stages={stages}):", most, [k], loop=True):
        if w.chance(0.08):
            with w.block(f"if {condition(w, w.scalars)}:"):
                w.emit(w.pick("continue", "break"))
        if w.chance(0.12):
            page = w.window((most,), "int32", 0, most - 1, along=[None]).at([k])
            w.emit(f"{(k := k._replace(text=w.name('page')))} = {page}")
        step = k._replace(text=cursor or k.text)
        if w.chance(0.12):
            with w.block(f"if {condition(w, w.scalars)}:"):
                yield step
        else:
            yield step
        if cursor:
            w.emit(f"{cursor} = ({cursor} + {as_int(value(w, w.scalars, depth=0))} + 1) % {most}")
        if w.chance(0.05):
            with w.block(f"if {condition(w, w.scalars)}:"):
                w.emit("break")


def _meanwhile(w, other_work, *visible, chance=0.15):
    """Perhaps some unrelated statement, which may look at the given tiles."""
    if w.chance(chance):
        with w.block("if True:"):
            w.tiles = [*w.tiles[-1:], *visible]
            for tile in visible:
                tile.writable = False
            w.store(w.pick(*visible)) if w.chance(0.15) else other_work(w)
            for tile in visible:
                tile.writable = True


def deliver(w, tile):
    """The usual ends of an accumulator."""
    kind = w.between(0, 5)
    if kind < 2 and math.prod(tile.shape) <= 8192:
        # Rounding to a narrow float is exactly defined, so it need not be exact.
        dtype = w.pick("float16", "bfloat16", tile.dtype) if tile.magnitude < 60000 else tile.dtype
        staged = w.allocate("shared", tile.shape, dtype, 0, 0)
        w.emit(f"T.copy({tile.name}, {staged.name})")
        along = (*w.blocks, None)[1::-1]
        w.emit(f"T.copy({staged.name}, {w.window(tile.shape, dtype, 0, 0, True, along).part()})")
        tile.unread = False
    elif kind == 2 and tile.magnitude * w.trips < 2**14:
        tile_ops.tile_atomic(w, tile)
    if math.prod(tile.shape) <= 4096:
        w.tiles.append(tile)
    else:
        w.observe([tile])


def matmul(w, other_work):
    (m, n, k), flips = _sizes(w), (w.chance(0.2), w.chance(0.5))
    dtype = w.pick(*_OPERANDS[:14] if w.regular else _OPERANDS)
    if dtype in ("float32", "float64", "int32"):
        k = min(k, 16)
    most = w.pick(3, 1, 2, 5, 8, 8, 9, 11) if m * n <= 4096 else w.pick(2, 3, 8)
    most = 8 if w.regular and w.chance(0.4) else most  # enough steps for a cluster
    column, row = (*w.blocks, None)[:2]
    a = w.allocate(w.pick(*["shared"] * 9, "fragment"), (k, m) if flips[0] else (m, k), dtype, *_limits(dtype))
    b = w.allocate("shared", (n, k) if flips[1] else (k, n), dtype, *_limits(dtype))
    twice = w.chance(0.12)
    c = _sums(w, (m, n), dtype, 9 * k * most * (1 + twice))
    if resident := w.chance(0.15):
        _load(w, a, [None, row] if flips[0] else [row, None])
    fed_back = new_tile(w, b.shape, dtype, "global", 3) if w.chance(0.06) else None
    with _steps(w, most) as step:
        if not resident:
            _load(w, a, [step, row] if flips[0] else [row, step])
        for _ in range(1 + twice):
            if fed_back:
                w.emit(f"T.copy({fed_back.part()}, {b.name})")
            else:
                _load(w, b, [column, step] if flips[1] else [step, column])
            _meanwhile(w, other_work, a, b, c)
            clear = f"{step} == 0" if w.chance(0.1) else False
            w.emit(f"T.gemm({a.name}, {b.name}, {c.name}{settings(w, *flips, clear)})")
        _meanwhile(w, other_work, a, b, c)
        if fed_back:
            w.tiles.append(c)
            with over(w, b.shape) as steps:
                w.emit(f"{fed_back.at(steps)} = {within(w, value(w, steps), b.low, b.high)}")
    if w.chance(0.12):
        # The tile finds another use.
        _load(w, b, None) if w.chance(0.6) else w.emit(f"T.fill({b.name}, 1)")
        b.unread = True
        w.tiles.append(b)
    c.unread = True
    deliver(w, c)


def deep_attention(w, other_work):
    """Enough work in each step for two or three groups of warps to take turns."""
    depth, width = w.pick((256, 256), (384, 128), (448, 64)) if w.threads == 256 else (320, 192)
    attention(w, other_work, (w.threads // 2, w.pick(16, 16, 32), depth, width))


def attention(w, other_work, sizes=None):
    """Two chained gemms with a mask and a running maximum, and whole numbers in place of exponentials."""
    (m, n, depth), dtype = _sizes(w), w.pick(*["float16", "bfloat16"] * 7, "float8_e4m3fn", "float32")
    n, width, most = min(n + n % 16, 64), w.pick(depth, 16, 32), w.pick(3, 1, 2, 4, 8, 8)
    depth, (block, head) = min(depth, 16 if dtype == "float32" else 64), (*w.blocks, None)[:2]
    if sizes:
        (m, n, depth, width), dtype, most = sizes, w.pick("float16", "bfloat16"), min(most, 4)
    q = w.allocate(w.pick(*["shared"] * 5, "fragment"), (m, depth), dtype, -3, 3)
    keys, flip = w.allocate("shared", (n, depth), dtype, -3, 3), w.chance(0.3)
    items = w.allocate("shared", (width, n) if flip else (n, width), dtype, -3, 3)
    score = w.allocate("fragment", (m, n), "float32", -9 * depth, 9 * depth)
    weight = w.allocate(w.pick(*["fragment"] * 6, "shared"), (m, n), dtype, -3, 3)
    peak, mass = (w.allocate("fragment", (m,), "float32", -9 * depth, 9 * depth) for _ in range(2))
    mass.low, mass.high = -3 * n * most, 3 * n * most
    _load(w, q, [block, None])
    w.emit(f"T.fill({peak.name}, -4)")
    w.emit(f"T.clear({mass.name})")
    out = _sums(w, (m, width), dtype, 9 * n * most)
    with _steps(w, most) as step:
        _load(w, keys, [step, head])
        if early := w.chance(0.3):
            _load(w, items, [head, step] if flip else [step, head])
        mask, clear = w.between(0, 4), False
        if mask < 3:
            with over(w, (m, n)) as (i, j):
                causal = f"{step} * {n} + {j} <= {block} * {m} + {i}"
                test = w.pick(causal, f"{step} * {n} + {j} < {most * n - 5}", f"{causal} and {j} + 70 > {i}")
                hidden = w.pick('-T.infinity("float32")', "-2")
                sides = w.pick(f"{test}, 0, {hidden}", f"not ({test}), {hidden}, 0")
                w.emit(f"{score.at([i, j])} = T.if_then_else({sides})")
        elif not (clear := mask == 3):
            w.emit(f"T.clear({score.name})")
        w.emit(f"T.gemm({q.name}, {keys.name}, {score.name}{settings(w, False, True, clear)})")
        if w.chance(0.2):
            with over(w, (m, n)) as (i, j):
                test = f"{step} * {n} + {j} <= {block} * {m} + {i} + {w.pick(*w.scalars)}"
                w.emit(f"{score.at([i, j])} = T.if_then_else({test}, {score.at([i, j])}, -1)")
        w.emit(f"T.reduce_max({score.name}, {peak.name}, dim=1, clear=False)")
        _meanwhile(w, other_work, peak, q, keys, out)
        with over(w, (m, n)) as (i, j):
            gap = f'T.cast(T.max({score.at([i, j])} - {peak.at([i])}, -999), "int32")'
            w.emit(f"{score.at([i, j])} = {gap} % 7 - 3")
        if w.chance(0.7):
            w.emit(f"T.reduce_sum({score.name}, {mass.name}, dim=1, clear=False)")
        w.emit(f"T.copy({score.name}, {weight.name})")
        if w.chance(0.7):
            with over(w, (m, width)) as (i, j):
                w.emit(f"{out.at([i, j])} *= {within(w, as_int(peak.read([i])), -1, 1)}")
        if not early:
            _load(w, items, [head, step] if flip else [step, head])
        w.emit(f"T.gemm({weight.name}, {items.name}, {out.name}{settings(w, False, flip)})")
        _meanwhile(w, other_work, weight, items, out, chance=0.05)
    peak.unread = out.unread = True
    w.tiles += [peak, mass]
    deliver(w, out)


def stream(w, other_work):
    """A pipelined loop with no gemm, which carries values from step to step."""
    if w.elements > 9000:
        return
    shape, most = w.shape(most=1024), w.pick(3, 1, 2, 6)
    carried = new_tile(w, shape, w.dtype(-20, 20), tile_ops.on_chip(w), 20)
    loaded = [w.allocate("shared", shape, w.dtype(-3, 3), -3, 3) for _ in range(w.between(1, 2))]
    if kept := w.chance(0.2):
        w.emit(f"T.clear({loaded[0].name})")
    with _steps(w, most) as step:
        for tile in loaded:
            along = [None] * len(shape)
            along[w.between(0, len(shape) - 1)] = step
            if kept and tile is loaded[0]:
                with w.block(f"if {condition(w, w.scalars)}:"):
                    _load(w, tile, along)
            else:
                _load(w, tile, along)
        w.tiles += loaded
        with over(w, shape) as steps:
            own = [tile.read(steps) for tile in [carried, *loaded]]
            total = Value(f"({as_int(own[0])} * 2 + {as_int(own[-1])})", -43, 43)
            mixed = as_int(value(w, steps, [carried], 1, own))
            total = Value(f"({total} + {mixed})", -43 + mixed.low, 43 + mixed.high)
            w.emit(f"{carried.at(steps)} = {within(w, total, -20, 20)}")
        _meanwhile(w, other_work, carried, chance=0.4)
    carried.unread = True
    w.tiles.append(carried)
