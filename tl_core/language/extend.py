"""For plugins: how a new `T.` function turns its arguments into IR, and adds a statement to the program.

def scale(tile, factor):
    emit(SCALE, region(tile), value(factor, tile.dtype))
"""

from typing import Any

from tvm.ir import Expr, TensorRegion

from tl_core.ir.op import Level, Op
from tl_core.language.builder import fault, in_block, in_kernel
from tl_core.language.dtypes import dtype_name
from tl_core.language.tiles import as_tile
from tl_core.language.values import as_value, convert

__all__ = ["emit", "fault", "region", "value"]


def region(tile: object) -> TensorRegion:
    """The IR for a buffer, a slice or one element. Each of these also has `dtype`, and the first two `shape`."""
    found = as_tile(tile, "this argument").as_region()
    if found is None:
        raise fault(f"this op cannot take the view {tile!r}", "Copy it into a tile first.")
    return found


def value(number: Any, dtype: Any = None) -> Expr:
    """The IR for a device value or a Python number, converted to `dtype` if there is one."""
    return (as_value(number) if dtype is None else convert(number, dtype_name(dtype))).expr


def emit(op: Op, *arguments: object, **attrs: object) -> None:
    """Adds a call of `op` at the user's current line."""
    builder = (in_block if op.level is Level.TILE else in_kernel)(op.name)
    builder.emit(op.stmt(*arguments, span=builder.span, **attrs))
