"""Layouts as pictures. This module needs matplotlib, which the extra "plot" installs."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from tl_core.ir.dtypes import bits
from tl_core.ir.layouts import Layout, SharedLayout

_WIDTH = 13.0  # of the figure, in inches
_CLOSE_ROWS = 16
_BANK_BITS = 32
_BANKS_OF_A_COLOUR = 4
_HUES = np.array([*colormaps["tab20"].colors[::2], *colormaps["tab20b"].colors[1::4], (0.2, 0.2, 0.2)])  # type: ignore[attr-defined]


class _Sheet(NamedTuple):
    """What to show of each element, as matrices."""

    hue: np.ndarray
    depth: np.ndarray
    """How strong the colour is, from 0 to 1."""
    labels: list[tuple[str, np.ndarray]]
    key: list[str]
    """What each hue stands for."""
    caption: str
    close_columns: int


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    """The matrices of any leading axes lie below each other."""
    return math.prod(shape[:-1]), shape[-1] if shape else 1


def holders(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """For each element, the lowest thread that holds it, and in which register."""
    threads, registers = np.indices((layout.thread_count, layout.register_count))
    slots = threads * layout.register_count + registers
    lowest = np.full(layout.padded_shape or (1,), slots.size)
    where = tuple(np.broadcast_to(axis, slots.shape) for axis in layout.table() or [np.zeros((), int)])
    np.minimum.at(lowest, where, slots)
    return np.divmod(lowest[tuple(slice(size) for size in layout.shape)].reshape(layout.shape), layout.register_count)


def banks_of(layout: SharedLayout, dtype: str, banks: int = 32) -> np.ndarray:
    """For each element, the bank in which it starts."""
    offsets = np.broadcast_to(layout.offset(list(np.indices(layout.shape))), layout.shape)
    return offsets * bits(dtype) // _BANK_BITS % banks


def _fragment_sheet(layout: Layout, lanes: int) -> _Sheet:
    thread, register = (part.reshape(_as_matrix(layout.shape)) for part in holders(layout))
    caption = "thread and register"
    if layout.replication > 1:
        caption += f" (the lowest of the {layout.replication} threads that hold each element)"
    key = [f"warp {warp}" for warp in range(thread.max() // lanes + 1)]
    depth = 0.2 + 0.5 * (thread % lanes * 0.618 % 1)  # steps of the golden ratio keep nearby lanes apart
    return _Sheet(thread // lanes, depth, [("t", thread), ("r", register)], key, caption, 32)


def _shared_sheet(layout: SharedLayout, dtype: str, banks: int) -> _Sheet:
    bank = banks_of(layout, dtype, banks).reshape(_as_matrix(layout.shape))
    hue, within = np.divmod(bank, _BANKS_OF_A_COLOUR)
    key = [f"banks {first}–{first + _BANKS_OF_A_COLOUR - 1}" for first in range(0, banks, _BANKS_OF_A_COLOUR)]
    columns = min(64, banks * _BANK_BITS // bits(dtype))
    return _Sheet(hue, 0.35 + 0.1 * within, [("", bank)], key, f"bank of each {dtype}", columns)


def _tint(hue: Any, depth: Any) -> np.ndarray:
    return 1 - (1 - _HUES[hue % len(_HUES)]) * np.asarray(depth)[..., None]


def draw(
    layout: Layout | SharedLayout, *, name: str = "", dtype: str = "float32", lanes: int = 32, banks: int = 32
) -> Figure:
    """A fragment's elements coloured by warp, or a shared tile's by bank. Save it with `savefig`.

    A large tile is shown whole, with its top left corner enlarged and labelled below.
    """
    sheet = _fragment_sheet(layout, lanes) if isinstance(layout, Layout) else _shared_sheet(layout, dtype, banks)
    colours = _tint(sheet.hue, sheet.depth)
    rows, columns = sheet.hue.shape
    close_rows, close_columns = min(rows, _CLOSE_ROWS), min(columns, sheet.close_columns)
    cell = min(0.5, (_WIDTH - 0.6) / close_columns)
    heights = [close_rows * cell + 0.1]
    if (close_rows, close_columns) != (rows, columns):
        heights.insert(0, min(4.5, max(0.4, _WIDTH * rows / columns)))
    key_rows = math.ceil(len(sheet.key) / 8)
    size = (_WIDTH, sum(heights) + 0.6 * len(heights) + 0.25 * key_rows + 0.5)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(f"{name}: {layout}" if name else str(layout), parse_math=False)
    *whole, close = figure.subplots(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    for axes in whole:
        axes.imshow(colours, interpolation="nearest", aspect="equal" if 1 / 8 <= columns / rows <= 8 else "auto")
        axes.add_patch(Rectangle((-0.5, -0.5), close_columns, close_rows, fill=False, linewidth=1.5, clip_on=False))
        axes.set_xticks(range(0, columns, max(1, 1 << columns.bit_length() - 1 >> 2)))
        axes.set_yticks(range(0, rows, max(1, 1 << rows.bit_length() - 1 >> 2)))
        axes.set_title("the whole tile", fontsize=10)
    close.imshow(colours[:close_rows, :close_columns], interpolation="nearest")
    close.set_title(f"the framed corner: {sheet.caption}" if whole else sheet.caption, fontsize=10)
    _label_cells(close, sheet, close_rows, close_columns)
    key = [Patch(color=tuple(_tint(hue, 0.55)), label=text) for hue, text in enumerate(sheet.key)]
    figure.legend(handles=key, loc="outside lower center", ncols=8, frameon=False, fontsize=9)
    return figure


def _label_cells(axes: Any, sheet: _Sheet, rows: int, columns: int) -> None:
    axes.set_xticks(range(0, columns, 1 if columns <= 32 else 4))
    axes.set_yticks(range(rows))
    axes.tick_params(length=0, labelsize=8)
    axes.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, color="white", linewidth=0.6)
    axes.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, color="white", linewidth=0.6)
    for row, column in np.ndindex(rows, columns):
        text = "\n".join(f"{prefix}{values[row, column]}" for prefix, values in sheet.labels)
        axes.text(column, row, text, ha="center", va="center", fontsize=7, in_layout=False)
