"""The border with the program's own C++: the types that cross it, and the names that it may use undeclared.

Emitted source holds a narrow float as its bits. Across the border it is a `tl_number`, which converts and computes
as a number, and derives from the vendor's type where there is one. So a function may take a float, a `half_t`, an
`__half` or a template's parameter, and likewise a pointer.
"""

import re
from pathlib import Path

from tl_core.backend.helper import Helper
from tl_core.backend.own_source import OwnSource
from tl_core.backend.printer.code import UNARY, Code, call
from tl_core.backend.printer.scalars import Scalars
from tl_core.backend.printer.storage import ENCODED, TYPE_NAMES, c_type
from tl_core.ir.dtypes import PACKED, finite_range, is_float
from tl_core.ir.ops import MATH

_OPERATORS = "".join(
    f"""\
  friend __device__ {"tl_number" if symbol in "+-*/" else "bool"} operator{symbol}(tl_number a, tl_number b) {{ return f32(a) {symbol} f32(b); }}
  template <class T, tl_if<!__is_class(T)> = 0> friend __device__ auto operator{symbol}(tl_number a, T b) {{ return f32(a) {symbol} b; }}
  template <class T, tl_if<!__is_class(T)> = 0> friend __device__ auto operator{symbol}(T a, tl_number b) {{ return a {symbol} f32(b); }}
"""  # noqa: E501
    for symbol in ("+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=")
) + "".join(
    f"  template <class T> __device__ tl_number& operator{symbol}=(T b) {{ return *this = *this {symbol} b; }}\n"
    for symbol in "+-*/"
)
_NUMBER = Helper(
    "tl_number",
    f"""\
template <bool> struct tl_only {{}};
template <> struct tl_only<true> {{ using type = int; }};
template <bool holds> using tl_if = typename tl_only<holds>::type;
template <class Bits> struct tl_stored {{ union {{ Bits storage, __x; }}; }};
template <class Format, class Base, class Bits> struct tl_number : Base {{
  tl_number() = default;
  __device__ tl_number(const Base& x) : Base(x) {{}}
  template <class T, tl_if<!__is_class(T)> = 0> __device__ tl_number(T x) {{ *(Bits*)this = Format::encode(f32(x)); }}
  template <class T, tl_if<__is_class(T)> = 0> __device__ explicit tl_number(T x) : tl_number(f32(x)) {{}}
  __device__ operator f32() const {{ return Format::decode(raw()); }}
  template <class = void> __device__ operator f64() const {{ return Format::decode(raw()); }}
  __device__ Bits raw() const {{ return *(const Bits*)this; }}
  __device__ Base to_half() const {{ return *this; }}
  __device__ Base to_nv_bfloat16() const {{ return *this; }}
  static __device__ tl_number bitcast(Bits bits) {{ tl_number x; *(Bits*)&x = bits; return x; }}
  friend __device__ tl_number operator-(tl_number a) {{ return -f32(a); }}
{_OPERATORS}}};""",
)

_NUMBER_NAMES = {
    "half_t": "float16",
    "bfloat16_t": "bfloat16",
    "fp8_e4_t": "float8_e4m3fn",
    "fp8_e5_t": "float8_e5m2",
    "fp8_e8_t": "float8_e8m0fnu",
    "fp4_e2_t": "float4_e2m1fn",
}
"""TileLang's."""
_INTEGERS = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
_TYPES = {
    **{f"{dtype}_t": c_type(dtype) for dtype in _INTEGERS},
    "uint": "u32",
    "ushort": "u16",
    "uchar": "u8",
    "intptr_t": "i64",
    "uintptr_t": "u64",
    "size_t": "decltype(sizeof 0)",
    "ptrdiff_t": "long",
    "tfloat32_t": "f32",
}
_LIMITS = {
    **{dtype.upper(): dtype for dtype in _INTEGERS},
    "SHRT": "int16",
    "USHRT": "uint16",
    "INT": "int32",
    "UINT": "uint32",
    "LLONG": "int64",
    "ULLONG": "uint64",
}
_SUFFIXES = {"uint32": "u", "int64": "ll", "uint64": "ull"}
_MACROS = {
    **{f"{name}_MAX": f"{finite_range(dtype)[1]}{_SUFFIXES.get(dtype, '')}" for name, dtype in _LIMITS.items()},
    **{f"{name}_MIN": f"(-{finite_range(dtype)[1]}{_SUFFIXES.get(dtype, '')} - 1)" for name, dtype in _LIMITS.items()},
    "FLT_MAX": "0x1.fffffep127f",
    "FLT_MIN": "0x1p-126f",
    "FLT_EPSILON": "0x1p-23f",
    "DBL_MAX": "0x1.fffffffffffffp1023",
    "DBL_MIN": "0x1p-1022",
    "DBL_EPSILON": "0x1p-52",
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000u)",
    "NAN": "__builtin_bit_cast(float, 0x7fc00000u)",
    "M_PI": "3.14159265358979323846",
    "M_E": "2.7182818284590452354",
    "M_LOG2E": "1.4426950408889634074",
    "M_LN2": "0.69314718055994530942",
    "M_SQRT2": "1.41421356237309504880",
    "M_SQRT1_2": "0.70710678118654752440",
    "TL_DEVICE_NOINLINE": "__device__ __attribute__((noinline))",
}
_FUNCTIONS = {name + suffix for name in (*MATH, "fabs", "fmin", "fmax") for suffix in ("", "f")}
_IN_STD = {*_TYPES, *_FUNCTIONS, "min", "max", "memcpy", "memset", "printf"}

_DEFINITION = re.compile(
    r"\b(?:using\s+(\w+)\s*=|(?:struct|class|union)\s+(\w+)\s*[{:]|typedef\b[^;{]*?(\w+)\s*;|define\s+(\w+))"
)


class Border:
    """For one translation unit."""

    def __init__(self, speller: Scalars, own: OwnSource) -> None:
        self.speller, self.own = speller, own
        code = "\n".join([own.code, *own.functions])
        self._defined = {"".join(groups) for groups in _DEFINITION.findall(code)}
        self._qualified = set(re.findall(r"\bstd::(\w+)", code))
        self._used = set(re.findall(r"\w+", code)) - self._defined
        self._declarations = [text for names, text in speller.dialect.declarations.items() if self._uses(names)]
        self._used |= set(re.findall(r"\w+", "\n".join(self._declarations)))
        self._headers = [header for header in speller.dialect.vendor_headers if self._uses(header.names)]
        speller.use(*(Helper(f"<{header.path}>", f"#include <{header.path}>") for header in self._headers))

    def _uses(self, names: str) -> bool:
        return any(map(re.compile(names).fullmatch, self._used))

    def _number(self, dtype: str) -> str:
        """The type in which the program's own C++ sees a narrow float."""
        name, bits = f"tl_{c_type(dtype)}_number", c_type(dtype)
        inner = Scalars(self.speller.dialect, self.speller.numerics)
        decode, encode = inner.cast(Code("a"), dtype, "float32"), inner.cast(Code("a"), "float32", dtype)
        base = next((header.types[dtype] for header in self._headers if dtype in header.types), f"tl_stored<{bits}>")
        definition = (
            f"struct tl_{bits}_format {{\n"
            f"  static __device__ f32 decode({bits} a) {{ return {decode.text}; }}\n"
            f"  static __device__ {bits} encode(f32 a) {{ return {encode.text}; }}\n"
            f"}};\nusing {name} = tl_number<tl_{bits}_format, {base}, {bits}>;"
        )
        self.speller.use(Helper(name, definition, needs=(_NUMBER, *inner.used.values())))
        return name

    def value_out(self, value: Code, dtype: str) -> Code:
        if _is_number(dtype):
            return call(f"{self._number(dtype)}::bitcast", value)
        return self.speller.cast(value, dtype, "int32") if dtype in PACKED else value

    def pointer_out(self, pointer: Code, dtype: str) -> Code:
        element = self._number(dtype) if _is_number(dtype) else c_type(dtype)
        return Code(f"({element}*){pointer.within(UNARY)}", UNARY)

    def value_in(self, result: Code, dtype: str) -> Code:
        if _is_number(dtype):
            return Code(f"{call(self._number(dtype), result).text}.raw()")
        if dtype in PACKED:
            return self.speller.cast(call("i32", result), "int32", dtype)
        return call(self.speller.type(dtype), result)

    def prelude(self) -> str:
        """The program's text, after what declares the names that it uses and does not define."""
        if not self.own.exists:
            return ""
        used = self._used
        numbers = {name: dtype for name, dtype in _NUMBER_NAMES.items() if name in used}
        hidden = [name for name in TYPE_NAMES if name in self._defined]
        before = [
            "// The program's own C++",
            *(f"typedef {held} {name};" for name, held in _TYPES.items() if name in used),
            *(f"using {name} = {self._number(dtype)};" for name, dtype in numbers.items()),
            *(f"namespace cutlass {{ using ::{name}; }}" for name in numbers if "cutlass" in used),
            *(f"#ifndef {name}\n#define {name} {value}\n#endif" for name, value in _MACROS.items() if name in used),
            *(f"namespace tl_std {{ using ::{name}; }}" for name in sorted(self._qualified & _IN_STD)),
            *([Path(__file__).with_name("standard.h").read_text("utf-8")] if "std" in used else []),
            *self._declarations,
            *(f"#define {name} tl_own_{name}" for name in hidden),
        ]
        if "TL_DEVICE" in used | self._defined:  # TileLang's is not static
            before += ["#undef TL_DEVICE", *["#define TL_DEVICE __device__ __forceinline__"] * ("TL_DEVICE" in used)]
        return "".join(f"{line}\n" for line in before) + self.own.text + "".join(f"#undef {name}\n" for name in hidden)


def _is_number(dtype: str) -> bool:
    return dtype in ENCODED and is_float(dtype)
