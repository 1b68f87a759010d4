"""A program being written: its text, its parameters, and what is in scope.

Every tile and value holds whole numbers in a known range that its dtype represents exactly. The order of
a sum then cannot show, and results compare with ==.
"""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

# fmt: off
EXACT = {
    "bool": (0, 1), "float8_e5m2": (-8, 8), "float8_e5m2fnuz": (-8, 8), "float8_e4m3fn": (-16, 16),
    "float8_e4m3fnuz": (-16, 16), "int8": (-127, 127), "uint8": (0, 255), "bfloat16": (-256, 256),
    "float16": (-2048, 2048), "int16": (-32767, 32767), "uint16": (0, 65535), "float32": (-2**24, 2**24),
    "int32": (-2**30, 2**30), "uint32": (0, 2**30), "int64": (-2**30, 2**30), "uint64": (0, 2**30),
    "float64": (-2**30, 2**30), "int4": (-8, 7), "uint4": (0, 15), "float4_e2m1fn": (-4, 4),
}
# fmt: on
USUAL = ["float32", "float16", "int32", "bfloat16"]
PACKED = ["int4", "uint4", "float4_e2m1fn"]
"""For on-chip tiles only."""
ANY = [*USUAL * 4, *(dtype for dtype in EXACT if dtype not in PACKED)]
COMPUTABLE = [dtype for dtype in ANY if dtype != "bool" and "float8" not in dtype]

_SIZES = [4, 1, 2, 3, 5, 7, 8, 8, 12, 16, 16, 16, 24, 32, 32, 33, 48, 64, 64, 100, 128, 130, 256]


def holds(dtype, low, high):
    return EXACT[dtype][0] <= low and high <= EXACT[dtype][1]


def listed(items):
    return ", ".join(map(str, items))


def plus(start, step):
    return str(step if start == 0 else start if step == 0 else f"{start} + {step}")


class Value(NamedTuple):
    text: str
    low: int
    high: int
    dtype: str = "int32"

    def __str__(self):
        return self.text

    @property
    def magnitude(self):
        return max(-self.low, self.high)


@dataclass(eq=False)
class Tile:
    """An on-chip tile, or the block's window on a global tensor. Its range includes 0."""

    names: list[str]
    """More than one, if the same memory is passed as several parameters."""
    scope: str
    shape: tuple[int, ...]
    dtype: str
    low: int
    high: int
    corner: tuple = ()
    """Of a window. It may have leading axes, which the window lacks."""
    writable: bool = True
    unread: bool = False
    """Whether it holds results that nothing has looked at."""
    turn: count = field(default_factory=count)

    @property
    def name(self):
        return self.names[next(self.turn) % len(self.names)]

    @property
    def magnitude(self):
        return max(-self.low, self.high)

    def fits(self, other):
        return self.low <= other.low and other.high <= self.high

    def at(self, indices):
        corner = self.corner or (0,) * len(self.shape)
        lead = len(corner) - len(self.shape)
        return f"{self.name}[{listed([*corner[:lead], *map(plus, corner[lead:], indices)])}]"

    def part(self, starts=None, extents=None):
        if starts is None and not self.corner:
            return self.name
        corner = self.corner or (0,) * len(self.shape)
        lead = len(corner) - len(self.shape)
        firsts = map(plus, corner[lead:], starts or [0] * len(self.shape))
        slices = [f"{first} : {first} + {size}" for first, size in zip(firsts, extents or self.shape)]
        return f"{self.name}[{listed([*corner[:lead], *slices])}]"

    def read(self, indices):
        self.unread = False
        return Value(self.at(indices), self.low, self.high, self.dtype)


class Writer:
    def __init__(self, random, grid, threads, irregular):
        self.random, self.threads = random, threads
        self.irregular = irregular
        """The chance that a tensor has an awkward address or strides."""
        self.regular = False
        """Whether to favour the sizes that the fastest instructions need."""
        self.blocks = [Value(name, 0, size - 1) for name, size in zip(("bx", "by", "bz"), grid)]
        self.symbols, self.parameters, self.arguments, self.top, self.lines = [], {}, [], [], []
        self.tiles = []
        self.scalars = list(self.blocks)
        """Integers that are the same in all threads."""
        self.depth, self.trips, self.loops, self.divergent, self.elements = 0, 1, 0, False, 0
        self.parted = False
        """Whether some threads may have returned."""
        self._numbers = count()

    def chance(self, probability):
        return self.random.random() > 1 - probability

    def pick(self, *options):
        return self.random.choice(options)

    def between(self, low, high):
        return self.random.randint(low, high)

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def dtype(self, low, high, among=ANY):
        return self.pick(*[dtype for dtype in among if holds(dtype, low, high)] or ["int64"])

    def shape(self, rank=None, most=2048):
        """Often made of sizes already in use, so that tiles line up."""
        known = [size for tile in self.tiles for size in tile.shape]
        rank = rank or self.pick(2, 1, 2, 2, 1, 2, 3)
        shape = [self.pick(*known) if known and self.chance(0.6) else self.pick(*_SIZES) for _ in range(rank)]
        while math.prod(shape) > most:
            shape[shape.index(max(shape))] //= 2
        return tuple(shape)

    @contextmanager
    def block(self, header, trips=1, scalars=(), divergent=False, loop=False):
        """An indented body. What it brings into scope leaves with it."""
        outer = self.tiles, self.scalars, self.trips, self.divergent, self.loops
        self.emit(header)
        self.depth, start = self.depth + 1, len(self.lines)
        self.tiles, self.scalars = list(self.tiles), [*self.scalars, *scalars]
        self.trips, self.divergent = self.trips * max(trips, 1), self.divergent or divergent
        self.loops += loop
        yield
        self.observe(tile for tile in self.tiles if tile not in outer[0])
        if len(self.lines) == start:
            self.emit("pass")
        self.depth -= 1
        self.tiles, self.scalars, self.trips, self.divergent, self.loops = outer

    def observe(self, tiles):
        for tile in [tile for tile in tiles if tile.unread and tile.scope != "global"]:
            self.store(tile)

    def store(self, tile):
        """Copies a tile to a new output."""
        dtype = tile.dtype if self.chance(0.7) else self.dtype(tile.low, tile.high)
        out, tile.unread = self.window(tile.shape, dtype, tile.low, tile.high, writable=True), False
        self.emit(f"T.copy({tile.name}, {out.part()})")

    def allocate(self, scope, shape, dtype, low, high):
        """A tile that is not yet in scope, as it holds nothing."""
        tile = Tile([self.name(scope[0])], scope, tuple(shape), dtype, min(low, 0), max(high, 0), unread=True)
        line = f'{tile.name} = T.alloc_{scope}({tile.shape}, "{dtype}")'
        self.emit(line) if self.chance(0.3) else self.top.append(line)
        self.elements += math.prod(shape)
        return tile

    def scalar_parameter(self, low, high):
        name, dtype = self.name("p"), self.pick("int32", "int32", "int64")
        self.parameters[name] = f"T.{dtype}"
        self.arguments.append(f"{name} = {self.between(low, high)}")
        return Value(name, low, high, dtype)

    def window(self, shape, dtype, low, high, writable=False, along=None):
        """A new tensor. `along` has for each axis the index, or None, by which the window moves in whole steps.

        No two blocks share an element of a writable window.
        """
        dtype = "int8" if dtype in PACKED else dtype
        if along is None:
            movers = [*self.blocks, *([] if writable else self.scalars[-2:]), *[None] * len(shape)]
            along = self.random.sample([m for m in movers if m is None or 0 <= m.low <= m.high < 12], len(shape))
        lead = [block for block in self.blocks[::-1] if block not in along and (writable or self.chance(0.1))]
        lead = [block for block in lead if block.high or self.chance(0.3)]
        corner, sizes = [block.text for block in lead], [block.high + 1 for block in lead]
        for size, mover in zip(shape, along):
            start, extent = (0, size) if mover is None else (f"{mover} * {size}", (mover.high + 1) * size)
            if self.chance(0.02 if self.regular else 0.08):
                start = plus(start, self.pick(1, 8, 16, 3) if writable or start == 0 else self.pick(1, 8, -8, -3))
            if self.chance(0.08 if self.regular else 0.2):
                extent = max(extent - self.pick(8, 1, 16, 3, -8, -1, size // 2), 1)
            corner.append(start)
            sizes.append(0 if self.chance(0.003) else extent)
        low, high = min(low, 0), max(high, 0)
        name = self.tensor("Y" if writable else "X", sizes, dtype, low, high)
        return Tile([name], "global", tuple(shape), dtype, low, high, tuple(corner), writable)

    def tensor(self, stem, sizes, dtype, low, high):
        name, declared, more = self.name(stem), list(sizes), ""
        for axis in (axis for axis in range(len(sizes)) if self.chance(0.12)):
            declared[axis] = self._symbol("n")
        kind = f"T.Tensor(({listed(declared)},)"
        if self.chance(self.irregular + 0.05):
            strides, step = [], self.pick(1, 1, 2, -1) if self.chance(self.irregular) else 1
            for size in sizes[::-1]:
                strides.insert(0, step)
                step = abs(step) * max(size, 1)
                step += self.pick(0, 1, 3) if self.chance(self.irregular) else -step % 16
            named = [self._symbol("stride") if stride < 0 or self.chance(0.6) else stride for stride in strides]
            kind, more = f"T.StridedTensor(({listed(declared)},), ({listed(named)},)", f", strides={strides}"
        if self.chance(self.irregular):
            more += f", offset={self.between(1, 3)}"
        self.parameters[name] = f'{kind}, "{dtype}")'
        self.arguments.append(f'{name} = array({tuple(sizes)}, "{dtype}", {low}, {high}, {len(self.arguments)}{more})')
        return name

    def alias(self, tile):
        """Passes a window's tensor a second time."""
        name = self.name("Z")
        self.parameters[name] = self.parameters[tile.names[0]]
        self.arguments.append(f"{name} = {tile.names[0]}")
        tile.names.append(name)

    def shifted_windows(self, shape, dtype, low, high):
        """Two windows on one tensor, the second a few elements further along its rows."""
        base, shift = self.name("both"), self.pick(1, 16, 3, 8)
        sizes = [*(block.high + 1 for block in self.blocks), *shape]
        whole = (*sizes[:-1], sizes[-1] + shift)
        strides = tuple(math.prod(whole[axis + 1 :]) for axis in range(len(whole)))
        self.arguments.append(f'{base} = array({whole}, "{dtype}", {low}, {high}, {len(self.arguments)})')
        for columns in (f":-{shift}", f"{shift}:"):
            self.parameters[name := self.name("Y")] = f'T.StridedTensor({tuple(sizes)}, {strides}, "{dtype}")'
            self.arguments.append(f"{name} = {base}[..., {columns}]")
            yield Tile([name], "global", shape, dtype, low, high, (*map(str, self.blocks), *[0] * len(shape)))

    def _symbol(self, stem):
        name = self.name(stem)
        self.symbols.append(f'{name} = T.dynamic("{name}", "{self.pick("int32", "int32", "int32", "int64")}")')
        return name

    def text(self, options, run_time_grid=0.2):
        """A module with `program`, `arguments()` and `options`."""
        grid = [block.high + 1 for block in self.blocks]
        if self.chance(0.5 if self.regular else run_time_grid):
            # A size that only the call knows.
            grid[0], size = self._symbol("blocks"), grid[0]
            self.parameters["Grid"] = f'T.Tensor(({grid[0]},), "int8")'
            self.arguments.append(f'Grid = array(({size},), "int8")')
        if self.chance(0.06):
            # One element, seen often enough to need 64-bit offsets.
            self.parameters["Wide"] = 'T.StridedTensor((2**31 - 1,), (0,), "int8")'
            self.arguments.append('Wide = array((2**31 - 1,), "int8", strides=[0])')
        lines = [
            "import tl_core.language as T",
            "from tests.fuzz.arrays import array",
            "",
            *self.symbols,
            f"options = {options}",
            "",
            "@T.prim_func",
            "def program(",
            *(f"    {name}: {kind}," for name, kind in self.parameters.items()),
            "):",
            f"    with T.Kernel({listed(grid)}, threads={self.threads}) as ({listed(self.blocks)}):",
            *(f"        {line}" for line in ["tx = T.get_thread_binding()", *self.top, *self.lines]),
            "",
            "def arguments():",
            *(f"    {line}" for line in self.arguments),
            f"    return [{listed(self.parameters)}]",
        ]
        return "\n".join(lines) + "\n"
