"""Printing, calls of the user's own source, and a packed dot product."""

import re
from typing import Any

from tvm.tirx import ForKind

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, is_float
from tl_core.language.builder import fault, in_block, in_kernel
from tl_core.language.copies import is_local
from tl_core.language.dtypes import dtype_name
from tl_core.language.loops import nest
from tl_core.language.pointers import Pointer, pointer_to
from tl_core.language.tiles import Tile
from tl_core.language.values import Value, as_value, convert, math, reinterpreted, to_ir


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Prints a line: a value once for each thread or parallel step, and a tile once for each element."""
    builder, lead = in_kernel("T.print"), f"{msg} " if msg else ""
    if obj is None or isinstance(obj, str):
        builder.emit(ops.PRINT.stmt(span=builder.span, texts=[f"{lead}{obj or ''}".strip()]))
    elif not isinstance(obj, Tile):
        builder.emit(ops.PRINT.stmt(to_ir(obj), span=builder.span, texts=[lead, ""]))
    else:
        if not is_local(obj):
            in_block("T.print of a tile")
        with nest(obj.shape, ForKind.SERIAL if is_local(obj) else ForKind.PARALLEL) as indices:
            texts = [f"{lead}{obj.name}[", *[", "] * (obj.ndim - 1), "] = ", ""]
            builder.emit(ops.PRINT.stmt(*map(to_ir, [*indices, obj.read(indices)]), span=builder.span, texts=texts))


def call_extern(dtype: Any, func_name: str, *args: Any) -> Value | None:
    """Calls a function of the launch's prelude. Buffers and pointers are passed as addresses."""
    builder = in_kernel("T.call_extern")
    if not isinstance(func_name, str) or not re.fullmatch(r"[\w:]+(<[\w:<>, *-]*>)?", func_name, re.ASCII):
        raise fault(f"{func_name!r} is not the name of a function", "Define the function in T.Kernel's prelude.")
    pointers = [pointer_to(arg, "T.call_extern") if isinstance(arg, Tile | Pointer) else None for arg in args]
    arguments = [to_ir(arg) if pointer is None else pointer.region() for arg, pointer in zip(args, pointers)]
    attrs = {"name": func_name, "access": "".join("-" if pointer is None else pointer.access for pointer in pointers)}
    if dtype is None or dtype in ("handle", "void", ""):
        builder.emit(ops.EXTERN.stmt(*arguments, span=builder.span, **attrs))
        return None
    call = ops.EXTERN(*arguments, dtype=dtype_name(dtype), span=builder.span, **attrs)
    return Value(builder.bind(builder.take_name("result"), call))


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds to the int32 element C the products of four int8 elements, from A and from B on."""
    a, b, total = (pointer_to(side, "T.dp4a") for side in (A, B, C))
    if (a.tile.type, b.tile.type) != ("int8", "int8") or bits(total.tile.type) != 32 or is_float(total.tile.type):
        raise fault(f"T.dp4a takes int8, int8 and int32, not {a.tile.type}, {b.tile.type} and {total.tile.type}")

    def word(start: Pointer) -> Value:
        packed = as_value(0)
        for lane in range(4):
            packed |= convert(reinterpreted(start.element(lane), "uint8"), "int32") << 8 * lane
        return packed

    total.tile.write(total.indices, math("dp4a", word(a), word(b), convert(total.element(), "int32")))
