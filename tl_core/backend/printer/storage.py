"""How each dtype is held in C, and how its constants are written."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from tl_core.backend.helper import Helper
from tl_core.backend.printer.code import BITWISE, PRIMARY, UNARY, Code, call, infix
from tl_core.ir.dtypes import FLOAT8, PACKED, SIGNED, is_float, itemsize, split_lanes

# fmt: off
_TYPES = {
    "int8": ("i8", "signed char"), "int16": ("i16", "short"), "int32": ("i32", "int"), "int64": ("i64", "long long"),
    "uint8": ("u8", "unsigned char"), "uint16": ("u16", "unsigned short"), "uint32": ("u32", "unsigned"),
    "uint64": ("u64", "unsigned long long"), "float32": ("f32", "float"), "float64": ("f64", "double"),
    "float16": ("f16", "u16"), "bfloat16": ("bf16", "u16"), "int4": ("i4", "u8"), "uint4": ("u4", "u8"),
    "float8_e4m3fn": ("e4m3", "u8"), "float8_e5m2": ("e5m2", "u8"), "float8_e8m0fnu": ("e8m0", "u8"),
    "float8_e4m3fnuz": ("e4m3fnuz", "u8"), "float8_e5m2fnuz": ("e5m2fnuz", "u8"), "float4_e2m1fn": ("e2m1", "u8"),
}
# fmt: on
TYPE_NAMES = (*(name for name, _ in _TYPES.values()), "bool")


def _typedefs() -> str:
    aliases: dict[str, list[str]] = {}
    for name, held_as in _TYPES.values():
        aliases.setdefault(held_as, []).append(name)
    return "".join(f"typedef {held_as} {', '.join(names)};\n" for held_as, names in aliases.items())


TYPEDEFS = _typedefs()
"""The scalar types. A narrow float is its bits, and a 4-bit value is the low half of a byte."""

HALVES = ("float16", "bfloat16")
ENCODED = frozenset((*HALVES, *FLOAT8, *PACKED))
"""The dtypes on whose storage C's arithmetic means nothing."""

_SUFFIXES = {"int32": "", "uint32": "u", "int64": "ll", "uint64": "ull"}
_WIDEST_ACCESS = 16


@cache
def c_type(dtype: str) -> str:
    scalar, lanes = split_lanes(dtype)
    name = scalar if scalar == "bool" else _TYPES[scalar][0]
    return name if lanes == 1 else f"{name}x{lanes}"


@cache
def size_of(dtype: str) -> int:
    scalar, lanes = split_lanes(dtype)
    return itemsize(scalar) * lanes


@cache
def word_dtype(dtype: str) -> str:
    """Of the array `w` in a vector's struct. Lanes narrower than 32 bits are packed, the first lowest."""
    scalar = split_lanes(dtype)[0]
    if scalar == "bool" or itemsize(scalar) >= 4:
        return scalar
    return "uint16" if size_of(dtype) == 2 else "uint32"


@cache
def lanes_per_word(dtype: str) -> int:
    return size_of(word_dtype(dtype)) // size_of(split_lanes(dtype)[0])


@cache
def type_helpers(dtype: str) -> tuple[Helper, ...]:
    """What a helper `needs` in order to mention `c_type(dtype)`."""
    lanes = split_lanes(dtype)[1]
    if lanes == 1:
        return ()
    name, words = c_type(dtype), f"{c_type(word_dtype(dtype))} w[{lanes // lanes_per_word(dtype)}]"
    return (Helper(name, f"struct alignas({min(size_of(dtype), _WIDEST_ACCESS)}) {name} {{ {words}; }};"),)


def bit_cast(value: Code, dtype: str) -> Code:
    return call("__builtin_bit_cast", Code(c_type(dtype)), value)


def lane_of_word(word: Code, scalar: str, position: int) -> Code:
    shift = 8 * size_of(scalar) * position
    return call(c_type(scalar), infix(word, ">>", Code(str(shift))) if shift else word)


def packed_word(parts: Sequence[Code], dtype: str, word: str) -> Code:
    """Values of `dtype`, side by side in one `word`."""
    if len(parts) == 1:
        return parts[0]
    width, terms = 8 * size_of(dtype), []
    for position, part in enumerate(parts):
        unextended = call(f"u{width}", part) if dtype in SIGNED else part
        terms.append(f"(u32({unextended.text}) << {width * position})" if position else f"u32({unextended.text})")
    joined = Code(" | ".join(terms), BITWISE)
    return joined if word == "uint32" else call(c_type(word), joined)


@lru_cache(maxsize=1024)
def integer(value: int, dtype: str) -> Code:
    if dtype == "bool":
        return Code("true" if value else "false")
    if dtype not in _SUFFIXES:
        return Code(f"{c_type(dtype)}({value & 15 if dtype in PACKED else value})", PRIMARY, abs(value), value)
    if value == -(1 << (8 * size_of(dtype) - 1)):  # whose magnitude would be a literal of a wider type
        return Code(f"({value + 1}{_SUFFIXES[dtype]} - 1)", PRIMARY, -value, value)
    return Code(f"{value}{_SUFFIXES[dtype]}", UNARY if value < 0 else PRIMARY, abs(value), value)


def literal(value: float, dtype: str) -> Code:
    if not is_float(dtype):
        return integer(int(value), dtype)
    with np.errstate(over="ignore"):
        number = np.array(value).astype(dtype)
    if dtype not in ENCODED and math.isfinite(number):
        text = f"{number[()]!s}f" if dtype == "float32" else repr(value)
        return Code(text, UNARY if text.startswith("-") else PRIMARY)
    pattern = f"{int(number.view(f'u{size_of(dtype)}')):#x}"
    if dtype in ENCODED:
        return Code(f"{c_type(dtype)}({pattern} /* {float(number):g} */)")
    return bit_cast(Code(f"{pattern}{'u' if dtype == 'float32' else 'ull'} /* {float(number)} */"), dtype)
