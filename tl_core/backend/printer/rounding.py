"""Portable code for casts and arithmetic that round other than to the nearest even number."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tl_core.backend.helper import Helper
from tl_core.backend.printer import narrow
from tl_core.backend.printer.code import Code
from tl_core.backend.printer.storage import c_type, literal
from tl_core.ir.dtypes import SCALE, bits, computed_as, float_format
from tl_core.ir.rounding import Conversion, random_bits

if TYPE_CHECKING:
    from tl_core.backend.printer.scalars import Scalars

Body = Callable[..., str]

_FLOAT32_FRACTION = 23
_TO_WHOLE = {"rn": "rintf(steps)", "rna": "roundf(steps)"}
_AWAY_FROM_ZERO = {"rz": "false", "rp": "!(a < 0)", "rm": "a < 0"}


def from_float32(conversion: Conversion) -> Body:
    """Counts the steps of the narrow float that make up the value, and rounds that count. All else is exact."""
    dtype, rounding, saturate = conversion
    if dtype == SCALE:
        return lambda *_: _scale(conversion)
    fraction, lowest_exponent, largest = float_format(dtype)

    def body(inner: "Scalars", a: Code, random: Code | None = None) -> str:
        top, lowest = literal(largest, "float32").text, f"{(127 + lowest_exponent) << _FLOAT32_FRACTION:#x}u"
        away = _AWAY_FROM_ZERO.get(rounding, "true")
        whole = _TO_WHOLE.get(rounding, f"{away} ? ceilf(steps) : truncf(steps)")
        if random is not None:
            count = random_bits(dtype)
            one_and_random = f"0x3f800000u | (b & {(1 << count) - 1:#x}u) << {_FLOAT32_FRACTION - count}"
            whole = f"truncf(steps) + (steps - truncf(steps) >= 2 - __builtin_bit_cast(f32, {one_and_random}))"
        lines = [
            "const u32 field = __builtin_bit_cast(u32, a) & 0x7f800000u;",
            f"const u32 power = field < {lowest} ? {lowest} : field > 0x7f000000u ? 0x7f000000u : field;",
            f"const f32 steps = fabsf(a) * __builtin_bit_cast(f32, 0x7f800000u - power) * 0x1p{fraction - 1}f;",
            f"const f32 whole = {whole};",
            f"const f32 size = whole * 0x1p-{fraction}f * __builtin_bit_cast(f32, power);",
            f"const bool saturates = {'true' if saturate else f'!({away}) && field != 0x7f800000u'};",
            f"const f32 value = copysignf(size > {top} && saturates ? {top} : size, a);",
        ]
        result = inner.cast(Code("value"), "float32", computed_as(dtype)).text
        if bits(dtype) <= 8 and not saturate:  # their plain casts saturate
            overflows = [f"{narrow.pattern(sign * float('inf'), dtype):#x}" for sign in (-1, 1)]
            result = f"fabsf(value) > {top} ? {c_type(dtype)}(a < 0 ? {overflows[0]} : {overflows[1]}) : {result}"
        return "\n".join([*lines, f"return {result};"])

    return body


def _scale(conversion: Conversion) -> str:
    """A power of two has no sign and no zero. The lowest, 2**-127, lies half way up float32's subnormals."""
    random = f"(b & 0xffffu) << {_FLOAT32_FRACTION - random_bits(SCALE)}"
    carry = {"rz": "0", "rm": "0", "rp": "0x7fffffu", "rs": random}.get(conversion.rounding, "0x400000u")
    return (
        "const u32 size = __builtin_bit_cast(u32, a) & 0x7fffffffu;\n"
        "const u32 even = size >= 0x800000u ? size : size > 0x400000u ? 2 * (size - 0x400000u) : 0;\n"
        f"const u32 code = (even + ({carry})) >> {_FLOAT32_FRACTION};\n"
        f"return size > 0x7f800000u ? 0xffu : code > 0xfeu ? {'0xfeu' if conversion.saturate else '0xffu'} : code;"
    )


def _directed(inner: "Scalars", dtype: str, rounding: str) -> str:
    """Returns `near` or its neighbour, given that `side` has the sign of the exact result minus `near`."""
    wide = inner.cast(Code("near"), dtype, "float64").text
    moves = {"rp": "side > 0", "rm": "side < 0", "rz": f"(side < 0 && {wide} > 0) || (side > 0 && {wide} < 0)"}
    towards = literal({"rp": float("inf"), "rm": -float("inf"), "rz": 0.0}[rounding], dtype)
    return f"return {moves[rounding]} ? {inner.apply('nextafter', dtype, Code('near'), towards).text} : near;"


def float32_from_float64(rounding: str) -> Body:
    start = "const f32 near = f32(a);\nconst i32 side = (a > near) - (a < near);\n"
    return lambda inner, _: start + _directed(inner, "float32", rounding)


# The exact sum of four doubles is a list of parts that do not overlap, so it has the sign of the largest that is not 0.
_EXCESS = Helper.function(
    "tl_excess",
    "i32",
    "f64 a, f64 b, f64 c, f64 d",
    """\
// The sign of a * b + c - d, exactly; 0 unless a, b and c are finite. d is 0, or the nearest number to the rest.
#pragma STDC FP_CONTRACT OFF
if (a - a != 0 || b - b != 0 || c - c != 0 || d != d) return 0;
if (d - d != 0) return d > 0 ? -1 : 1;
if (a == 0 || b == 0) return (c > d) - (c < d);
i32 ea, eb, ec;
a = frexp(a, &ea), b = frexp(b, &eb), frexp(c, &ec);
const i32 e = ea + eb;
if (c != 0 && ec - e > 200) return c != d ? (c > d) - (c < d) : a * b > 0 ? 1 : -1;
c = c != 0 && e - ec > 200 ? copysign(0x1p-200, c) : ldexp(c, -e);
const f64 high = a * b;
f64 parts[4] = {fma(a, b, -high), high, c, -ldexp(d, -e)};
for (i32 next = 2; next < 4; ++next) {
  for (i32 at = 0; at < next; ++at) {
    const f64 x = parts[next], y = parts[at], sum = x + y, moved = sum - x;
    parts[at] = (x - (sum - moved)) + (y - moved), parts[next] = sum;
  }
}
i32 sign = 0;
for (const f64 part : parts) sign = part == 0 ? sign : part > 0 ? 1 : -1;
return sign;""",
)
_SIDES = {
    "add": "{a}, 1, {b}, {near}",
    "sub": "{a}, 1, -{b}, {near}",
    "mul": "{a}, {b}, 0, {near}",
    "fma": "{a}, {b}, {c}, {near}",
    "div": "-{near}, fabs({b}), {b} < 0 ? -{a} : {a}, 0",
    "sqrt": "-{near}, {near}, {a}, 0",
}
"""The arguments of `_EXCESS` that tell on which side of `near` the exact result lies."""
_NEGATED = {"add": "ab", "sub": "ab", "fma": "ac"}
"""The operands to negate for the opposite result."""


def arithmetic(operation: str, dtype: str, rounding: str) -> Body:
    """Takes the nearest result, and steps to its neighbour if it lies on the wrong side of the exact one."""

    def body(inner: "Scalars", *args: Code) -> str:
        if rounding == "rm" and operation in _NEGATED:  # by symmetry, which also makes x - x give -0
            flipped = [inner.apply("neg", dtype, arg) if arg.text in _NEGATED[operation] else arg for arg in args]
            return f"return {inner.apply('neg', dtype, inner.apply(f'ieee_{operation}_rp', dtype, *flipped)).text};"
        inner.use(_EXCESS)
        near = inner.apply(operation if operation == "fma" else f"ieee_{operation}", dtype, *args)
        wide = {value.text: inner.cast(value, dtype, "float64").text for value in (*args, Code("near"))}
        side = f"{_EXCESS.name}({_SIDES[operation].format(**wide)})"
        if operation == "div":  # an infinite quotient of finite numbers has overflowed
            overflowed = "{near} - {near} != 0 && {a} - {a} == 0 && fabs({b}) > 0 ? ({near} > 0 ? -1 : 1)"
            side = f"{overflowed.format(**wide)} : {side}"
        start = f"const {c_type(dtype)} near = {near.text};\nconst i32 side = {side};\n"
        return start + _directed(inner, dtype, rounding)

    return body
