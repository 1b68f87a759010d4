"""Portable conversions between float32 and the narrower floats. They round to nearest even."""

from functools import cache

import ml_dtypes
import numpy as np

from tl_core.backend.helper import Helper
from tl_core.backend.printer.storage import c_type
from tl_core.ir.dtypes import SCALE, bits

_INFINITY = "0x7f800000u"


def pattern(value: float, dtype: str) -> int:
    number = np.array(value).astype(dtype)
    return int(number.view(f"u{number.itemsize}"))


def _float(word: str) -> str:
    return f"__builtin_bit_cast(f32, {word})"


@cache
def from_float32(dtype: str) -> Helper:
    """Floats of 8 bits or fewer saturate; the others overflow to infinity."""
    body = "const u32 bits = __builtin_bit_cast(u32, x), size = bits & 0x7fffffffu;\n"
    if dtype == "bfloat16":
        body += f"return size > {_INFINITY} ? 0x7fffu : (bits + 0x7fffu + ((bits >> 16) & 1)) >> 16;"
    elif dtype == SCALE:
        body += (
            f"if (size > {_INFINITY}) return 0xff;\n"
            "if (i32(bits) < 0x600000) return 0;\n"
            "return bits >= 0x7f000000u ? 0xfeu : (bits + 0x400000u) >> 23;"
        )
    else:
        body += _rounding(dtype)
    return Helper.function(f"tl_{c_type(dtype)}_from_f32", c_type(dtype), "f32 x", body)


def _rounding(dtype: str) -> str:
    info, width = ml_dtypes.finfo(dtype), bits(dtype)
    dropped, rebias = 23 - info.nmant, (126 + info.minexp) << 23
    top = pattern(np.inf if width > 8 else float(info.max), dtype)
    # A float whose last place is the narrow type's smallest step: adding it rounds a subnormal into its low bits.
    anchor = f"{pattern(2.0 ** (info.minexp + dropped), 'float32'):#x}u"
    keeps_sign = "code == 0 ? 0 : " if pattern(-0.0, dtype) == 0 else ""
    return (
        f"const u32 sign = (bits >> 31) << {width - 1};\n"
        f"const u32 code = size < {rebias + (1 << 23):#x}u\n"
        f"    ? __builtin_bit_cast(u32, {_float('size')} + {_float(anchor)}) - {anchor}\n"
        f"    : (size - {rebias:#x}u + {(1 << (dropped - 1)) - 1:#x}u + ((size >> {dropped}) & 1)) >> {dropped};\n"
        f"const u32 number = {keeps_sign}sign | (code < {top:#x}u ? code : {top:#x}u);\n"
        f"return size > {_INFINITY} ? {pattern(np.nan, dtype):#x}u | sign : number;"
    )


@cache
def to_float32(dtype: str) -> Helper:
    if dtype == "bfloat16":
        body = f"return {_float('u32(x) << 16')};"
    elif dtype == SCALE:
        body = f"return {_float('x == 0 ? 0x400000u : x == 0xff ? 0x7fc00000u : u32(x) << 23')};"
    else:
        info, width = ml_dtypes.finfo(dtype), bits(dtype)
        sign_bit, top = 1 << (width - 1), pattern(float(info.max), dtype)
        body = f"const u32 size = x & {sign_bit - 1:#x}u, sign = u32(x >> {width - 1}) << 31;\n"
        # The fields in a float32's places differ from the value only by the bias, subnormals included.
        body += f"f32 value = {_float(f'sign | (size << {23 - info.nmant})')} * 0x1p{126 + info.minexp}f;\n"
        if top + 1 < sign_bit:
            # Selections, not early returns: a branch for each element takes the toolchain far longer.
            body += f"value = size > {top:#x} ? {_float('sign | 0x7fc00000u')} : value;\n"
        if np.isinf(np.array(np.inf).astype(dtype)):
            body += f"value = size == {top + 1:#x} ? {_float(f'sign | {_INFINITY}')} : value;\n"
        if width > 4 and pattern(-0.0, dtype) == 0:
            body += f"value = x == {sign_bit:#x} ? {_float('0x7fc00000u')} : value;\n"
        body += "return value;"
    return Helper.function(f"tl_f32_from_{c_type(dtype)}", "f32", f"{c_type(dtype)} x", body)


@cache
def to_odd_float32(dtype: str) -> Helper:
    """Rounds to odd: an inexact result has its last bit set, so rounding it again is as good as rounding once."""
    needs: tuple[Helper, ...] = ()
    if dtype == "float64":
        body = (
            "const f32 near = f32(x);\n"
            "if (f64(near) == x || x != x) return near;\n"
            f"return {_float('(__builtin_bit_cast(u32, near) - (fabs(f64(near)) > fabs(x))) | 1')};"
        )
    else:
        exact, lost = (24, 8) if bits(dtype) == 32 else (53, 11)
        fits = f"(x >> {exact}) == 0" + ("" if dtype.startswith("u") else f" || (x >> {exact}) == -1")
        body = f"if (!({fits}) && (x & {(1 << lost) - 1})) x = ((x >> {lost}) | 1) * {1 << lost};\n"
        if bits(dtype) == 32:
            body += "return f32(x);"
        else:
            needs = (to_odd_float32("float64"),)
            body += f"return {needs[0].name}(f64(x));"
    return Helper.function(f"tl_odd_f32_from_{c_type(dtype)}", "f32", f"{c_type(dtype)} x", body, needs=needs)
