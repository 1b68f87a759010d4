"""Expressions: indices, values and conditions.

`steps` are the integers that differ from one step of a loop, or one thread, to the next. `avoid` lists the
tiles that other steps write.
"""

import math

from tests.fuzz.writer import COMPUTABLE, Value, holds, listed

_LARGEST = 2**20
_HASH_FACTORS = (1103515245, 747796405, 1000003, 3 * 2**20, 16777619)


def cast(value, dtype):
    return value if value.dtype == dtype else value._replace(text=f'T.cast({value}, "{dtype}")', dtype=dtype)


def as_int(value):
    return value if value.dtype in ("int32", "int64") else cast(value, "int32")


def literal(number):
    return Value(str(number) if number >= 0 else f"({number})", number, number)


def within(w, value, low, high):
    """The value, folded into a range if it may leave it."""
    if low <= value.low and value.high <= high:
        return value
    if w.chance(0.15) and value.dtype in COMPUTABLE and holds(value.dtype, low, high):
        return Value(f"T.clamp({value}, {low}, {high})", low, high, value.dtype)
    value = as_int(value)
    folded = f"{value} % {high - low + 1}"
    return Value(f"({folded} - {-low})" if low else f"({folded})", low, high, value.dtype)


def hashed(w, value):
    """Arithmetic that wraps. The result is any int32."""
    text = f"{cast(value, 'int32')} * {w.pick(*_HASH_FACTORS)}" + w.pick("", " + 12345", " + 2147483000")
    return w.pick(f"({text})", f"(({text}) >> 7)", f"(({text}) // 6)", f"T.max({text}, 5)")


def index(w, size, steps, avoid=(), depth=1):
    """An index below `size`."""
    step, other = (w.pick(*steps, *steps, *w.scalars[-1:]) for _ in range(2))
    room, kind = size - 1 - step.high, w.between(0, 11)
    if kind <= 3 and room >= 0 and step.low >= 0:
        return w.pick(f"{step}", f"{step}", f"{step} + {w.between(0, room)}", f"{size - 1} - {step}")
    if kind == 4:
        return str(w.between(0, size - 1))
    if kind == 5 and step.low >= 0:
        return f"{step} // {step.high // size + w.pick(1, 2)}"
    if kind == 6 and depth:
        return f"{as_int(read(w, steps, avoid, depth - 1))} % {size}"
    if kind == 7:
        return w.pick(f"({step} * {other.high + 1} + {other}) % {size}", f"({step} ^ {other}) % {size}")
    if kind == 8 and w.chance(0.4):
        return f"{hashed(w, step)} % {size}"
    if kind == 9:
        return f"T.max(T.min({step} - {w.between(0, 2)}, {size - 1}), 0)"
    return f"({step} {w.pick('+', '-', '*')} {w.between(1, 5)}) % {size}"


def indices(w, tile, steps, avoid=(), depth=1):
    """Mostly the steps whose ranges match the tile's axes, as programs have it."""
    left, found = list(steps), []
    plain = w.chance(0.75)
    for size in tile.shape:
        match = next((step for step in left if (step.low, step.high) == (0, size - 1)), None)
        if match and plain:
            left.remove(match)
            found.append(match.text)
        elif not tile.writable and tile.scope == "global" and w.chance(0.3):
            step = w.pick(*steps)
            found.append(w.pick(f"{step} - 2", f"{step} * 2", f"{step} + {w.pick(*w.scalars)}"))
        else:
            found.append(index(w, size, steps, avoid, depth))
    return found


def _viewed(w, tile, steps, avoid):
    """An element, through another shape or dtype."""
    total, tile.unread = math.prod(tile.shape), False
    if tile.dtype in ("int8", "uint8") and w.chance(0.6):
        dtype, low, high = w.pick(("uint4", 0, 15), ("int4", -8, 7))
        place = index(w, total * 2, steps, avoid, 0)
        return Value(f'T.cast(T.view({tile.name}, ({total * 2},), "{dtype}")[{place}], "int32")', low, high)
    if tile.dtype in ("int32", "int16", "uint16") and w.chance(0.5):
        total *= 4 if tile.dtype == "int32" else 2
        return Value(f'T.view({tile.name}, ({total},), "uint8")[{index(w, total, steps, avoid, 0)}]', 0, 255, "uint8")
    rows = w.pick(*[rows for rows in range(1, 65) if total % rows == 0])
    place = listed(index(w, size, steps, avoid, 0) for size in (rows, total // rows))
    return Value(f"T.reshape({tile.name}, ({rows}, {total // rows}))[{place}]", tile.low, tile.high, tile.dtype)


def read(w, steps, avoid=(), depth=1):
    tiles = [tile for tile in w.tiles if tile not in avoid]
    sizes = {step.high + 1 for step in steps}
    tiles += [tile for tile in tiles if sizes.issuperset(tile.shape) or tile.unread] * 3
    if not tiles or w.chance(0.1):
        low = w.pick(-3, 0)
        shape = [step.high + 1 for step in steps if 0 <= step.high < 300][:2] or [5]
        tiles = [w.window(shape, w.dtype(low, 3), low, 3)]
    tile = w.pick(*tiles)
    if tile.scope != "global" and w.chance(0.06):
        return _viewed(w, tile, steps, avoid)
    return tile.read(indices(w, tile, steps, avoid, depth))


def combine(w, a, b):
    op = w.pick("+", "-", "*", "max", "min", "+", "*")
    if op == "*" and a.magnitude * b.magnitude > _LARGEST:
        op = "-"
    apply = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__, "max": max, "min": min}[op]
    ends = [apply(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    low, high = min(*ends, a.low, b.low), max(*ends, a.high, b.high)
    natural = a.dtype in COMPUTABLE and holds(a.dtype, low, high) and w.chance(0.8)
    dtype = a.dtype if natural else w.dtype(low, high, COMPUTABLE)
    a, b = cast(a, dtype), cast(b, dtype)
    result = Value(f"T.{op}({a}, {b})" if op.isalpha() else f"({a} {op} {b})", min(ends), max(ends), dtype)
    return result if result.magnitude <= _LARGEST else within(w, result, -50, 50)


def value(w, steps, avoid=(), depth=2, extra=()):
    """`extra` are values that the caller has at hand."""
    kind = w.between(0, 11)
    if not depth or kind < 2:
        leaf = w.between(0, 9)
        if leaf > 7:
            return w.pick(*steps, *w.scalars) if leaf == 8 else literal(w.between(-2, 4))
        return w.pick(*extra) if extra and leaf > 3 else read(w, steps, avoid)
    a = value(w, steps, avoid, depth - 1, extra)
    if kind < 8:
        return combine(w, a, value(w, steps, avoid, depth - 1, extra))
    if kind < 10:
        b = literal(w.between(0, 1)) if w.chance(0.5) else value(w, steps, avoid, depth - 1, extra)
        low, high = min(a.low, b.low), max(a.high, b.high)
        dtype = a.dtype if holds(a.dtype, low, high) else w.dtype(low, high)
        test = condition(w, steps, avoid)
        return Value(f"T.if_then_else({test}, {cast(a, dtype)}, {cast(b, dtype)})", low, high, dtype)
    a, by = as_int(a), w.pick(2, 3, 4, 7)
    return w.pick(
        Value(f"({a} // {by})", a.low // by, a.high // by, a.dtype),
        Value(f"T.abs({a})", 0, a.magnitude, a.dtype),
        Value(f"({a} & {by})", 0, by, a.dtype),
        Value(f"({a} >> 1)", a.low >> 1, a.high >> 1, a.dtype),
        Value(f"({hashed(w, a)} % {by})", 0, by - 1),
    )


def condition(w, steps, avoid=(), depth=1):
    """With `w.scalars` as the steps, it is the same in all threads."""
    kind, step = w.between(0, 8), w.pick(*steps)
    compare = w.pick("<", ">=", "<=", ">", "!=", "==")
    if kind < 3:
        return f"{step} {compare} {w.between(step.low, max(step.high, step.low))}"
    if kind < 5:
        return f"{step} + {w.pick(*w.scalars)} * {w.pick(1, 4, -2)} {compare} {w.pick(*steps, *w.scalars)}"
    if kind == 5:
        return f"{step} % {w.pick(2, 3)} {w.pick('==', '!=')} {w.between(0, 1)}"
    if kind == 6 and depth:
        sides = [condition(w, steps, avoid, 0) for _ in range(2)]
        return w.pick(f"({sides[0]} and {sides[1]})", f"({sides[0]} or {sides[1]})", f"(not {sides[0]})")
    return f"{as_int(read(w, steps, avoid, 0))} {compare} {w.between(0, 1)}"
