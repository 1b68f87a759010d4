"""Operators and functions of single values, by value on every target."""

import math
import operator

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.testing import run


def elementwise(target, functions, result, *inputs):
    """Row r of the result is `functions[r]` of the inputs. One kernel computes all the rows."""
    n, (first, second) = len(inputs[0]), (inputs * 2)[:2]

    @T.prim_func
    def program(
        X: T.Tensor((n,), first.dtype), Y: T.Tensor((n,), second.dtype), Out: T.Tensor((len(functions), n), result)
    ):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                for row, function in enumerate(functions):
                    Out[row, i] = function(X[i], Y[i])

    out = np.zeros((len(functions), n), result)
    run(tl_core.compile(program, target=target), first, second, out)
    return out


def test_float_functions(target):
    x, y = np.linspace(0.05, 0.95, 16, dtype="float32"), np.linspace(-2.5, 5, 16, dtype="float32")
    unary = {name: getattr(np, name) for name in ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt"]}
    unary |= {name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
    unary |= {f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan", "sinh", "tanh"]}
    unary |= {"exp10": lambda v: 10**v, "rsqrt": lambda v: v**-0.5, "erf": np.vectorize(math.erf)}
    unary |= {"sigmoid": lambda v: 1 / (1 + np.exp(-v)), "__exp": np.exp}
    cases = [(lambda a, b, name=name: getattr(T, name)(a), reference(x)) for name, reference in unary.items()]
    cases += [
        (lambda a, b: T.acosh(a + 1), np.arccosh(x + 1)),
        (lambda a, b: T.floor(b), np.floor(y)),
        (lambda a, b: T.ceil(b), np.ceil(y)),
        (lambda a, b: T.trunc(b), np.trunc(y)),
        (lambda a, b: T.round(b, "ties-away-from-zero"), np.sign(y) * np.floor(abs(y) + 0.5)),
        (lambda a, b: T.nearbyint(b), np.rint(y)),
        (lambda a, b: T.abs(b) - abs(-b) * 2, -abs(y)),
        (T.pow, x**y),
        (
            lambda a, b: T.power(T.fabs(b), 3) + T.rint(b) + T.ieee_mul(a, T.fast_rcp(a + 1)),
            abs(y) ** 3 + np.rint(y) + x / (x + 1),
        ),
        (lambda a, b: a**2 + 2**b, x**2 + 2**y),
        (T.atan2, np.arctan2(x, y)),
        (T.hypot, np.hypot(x, y)),
        (T.copysign, np.copysign(x, y)),
        (T.nextafter, np.nextafter(x, y)),
        (lambda a, b: T.fmod(b, a), np.fmod(y, x)),
        (lambda a, b: b % a, y % x),
        (lambda a, b: b // a, y // x),
        (lambda a, b: T.fma(a, b, 3), x * y + 3),
        (lambda a, b: T.ldexp(a, T.int32(b)), np.ldexp(x, y.astype("int32"))),
        (lambda a, b: T.clamp(b, -1, 2.5), np.clip(y, -1, 2.5)),
        (lambda a, b: T.min(b, T.infinity("float32")), y),
        (lambda a, b: T.max(b, T.min_value(T.float16)) + T.max_value("int8"), y + 127),
    ]
    out = elementwise(target, [function for function, _ in cases], "float32", x, y)
    np.testing.assert_allclose(out, [expected for _, expected in cases], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ldexp_over_the_whole_range(target, dtype):
    info = np.finfo(dtype)
    span = info.maxexp - info.minexp + info.nmant
    pairs = [(0, 9000), (np.inf, -9000), (1, 2**31 - 1), (-1, -(2**31)), (3, 0), (info.smallest_subnormal, span - 1)]
    pairs += [(info.max, 1 - span), (info.smallest_subnormal * 11, -3), (-0.75, 5)]
    x, exponents = np.array([x for x, _ in pairs], dtype), np.array([n for _, n in pairs], "int32")
    out = elementwise(target, [T.ldexp, lambda a, b: T.ldexp(a, -3)], dtype, x, exponents)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out, [np.ldexp(x, exponents), np.ldexp(x, -3)])


def test_integer_operators(target):
    x, y = np.arange(-40, 40, 5, dtype="int32"), np.resize(np.array([3, -3, 7, -1, 2], "int32"), 16)
    cases = [
        (lambda a, b: a // b, x // y),
        (lambda a, b: a % b, x % y),
        (lambda a, b: T.floordiv(a, 8) * 100 + T.floormod(a, 8), x // 8 * 100 + x % 8),
        (lambda a, b: divmod(a, b)[0] * 100 + divmod(9, b)[1], x // y * 100 + 9 % y),
        (lambda a, b: T.Sub(T.Mul(a, 3), T.Min(T.FloorMod(a, 7), T.meta_var(b))), 3 * x - np.minimum(x % 7, y)),
        *(
            (lambda a, b, name=name: getattr(T, name.upper())(a // 5, b), getattr(operator, name)(x // 5, y))
            for name in ("eq", "ne", "lt", "le", "gt", "ge")
        ),
        (T.ceildiv, -(-x // y)),
        (lambda a, b: T.cdiv(a, 4) + T.align_up(a, 8) * 100, -(-x // 4) - (-x // 8) * 800),
        (T.truncdiv, np.trunc(x / y)),
        (T.truncmod, np.fmod(x, y)),
        (lambda a, b: a / 2 * 2, x),
        (lambda a, b: 7 - a * b + -a, 7 - x * y - x),
        (lambda a, b: (a & b) + (a | 6) * 3 + (5 ^ a) * 5 + ~b, (x & y) + (x | 6) * 3 + (5 ^ x) * 5 + ~y),
        (lambda a, b: T.bitwise_xor(T.bitwise_and(a, b), T.bitwise_or(T.bitwise_not(a), 1)), x & y ^ (~x | 1)),
        (lambda a, b: (a >> 2) + (1 << (b & 7)), (x >> 2) + (1 << (y & 7))),
        (lambda a, b: T.shift_left(a, 3) + T.shift_right(a, 1), x * 8 + (x >> 1)),
        (lambda a, b: a**3, x**3),
        (lambda a, b: T.max(a, b, 1) * 100 + T.min(a, b), np.maximum(np.maximum(x, y), 1) * 100 + np.minimum(x, y)),
        (lambda a, b: T.popcount(a), [(int(v) % 2**32).bit_count() for v in x]),
        (lambda a, b: T.clz(a), [32 - (int(v) % 2**32).bit_length() for v in x]),
        (lambda a, b: T.if_then_else(a < b, a, 9), np.where(x < y, x, 9)),
        (lambda a, b: T.Select(T.And(a > 0, b > 0), 1, 2), np.where((x > 0) & (y > 0), 1, 2)),
        (lambda a, b: T.Or(a >= 20, T.Not(b != 2)), (x >= 20) | (y == 2)),
        (lambda a, b: (a > 0) + (b > 0), (x > 0) * 1 + (y > 0)),
        (lambda a, b: a * 2**27 * 4 + T.int64(b), x.astype("int64") * 2**29 + y),
        (lambda a, b: (T.uint8(a) & 15) - 8, (x & 15) - 8),
        (lambda a, b: T.cast(a, T.uint32) >> 28, x.view("uint32") >> 28),
        (lambda a, b: T.Cast(T.int8, a * 9), (x * 9).astype("int8")),
        (lambda a, b: a.astype(np.uint16) & T.uint16(a), x.astype("uint16")),
        (lambda a, b: T.uint64(a) >> 60, x.astype("uint64") >> np.uint64(60)),
        (lambda a, b: T.reinterpret(T.float32(a), "int32"), x.astype("float32").view("int32")),
        (lambda a, b: T.reinterpret("uint32", a) & 0x80000000, (x < 0) * 2**31),
        (lambda a, b: sum(T.index_to_coordinates(a + 40, (5, 4, 4))), sum(np.unravel_index(x + 40, (5, 4, 4)))),
    ]
    out = elementwise(target, [function for function, _ in cases], "int64", x, y)
    np.testing.assert_array_equal(out, [expected for _, expected in cases])


def test_rounding_saturation_and_nan(target):
    x = np.array([np.nan, 1, np.inf, -1e6, 1 + 2**-8, 1 + 2**-11, 0.3, 17], "float32")
    y = np.array([2, np.nan, 0, 0, 1, 1, 1, 1], "float32")
    cases = [
        (T.max, np.fmax(x, y)),
        (T.min, np.fmin(x, y)),
        (lambda a, b: T.isnan(a) + 2 * T.isinf(a) + 4 * T.isfinite(a), [1, 4, 2, 4, 4, 4, 4, 4]),
        (lambda a, b: T.bool(b), y != 0),
        (lambda a, b: T.bfloat16(a), x.astype("bfloat16")),
        (lambda a, b: T.float16(a), [np.nan, 1, np.inf, -np.inf, 1 + 2**-8, 1, np.float16(0.3), 17]),
        (lambda a, b: T.float8_e4m3fn(a), [np.nan, 1, 448, -448, 1, 1, 0.3125, 16]),
        (lambda a, b: T.cast(a, T.fp8.determine_fp8_type("e5m2")), [np.nan, 1, 57344, -57344, 1, 1, 0.3125, 16]),
        (lambda a, b: T.float4_e2m1fn(T.max(a, -100)), [-6, 1, 6, -6, 1, 1, 0.5, 6]),
        (lambda a, b: (b + 1e8) - 1e8, y * 0),
        (lambda a, b: a * 0, [np.nan, 0, np.nan, 0, 0, 0, 0, 0]),
        (lambda a, b: T.float16(b) * 1e6, y * 1e6),
        (lambda a, b: T.float64(b) * 0.1, y.astype("float64") * 0.1),
        (lambda a, b: T.float(b) * 0.1, y * np.float32(0.1)),
    ]
    out = elementwise(target, [function for function, _ in cases], "float64", x, y)
    np.testing.assert_array_equal(out, [np.asarray(expected, "float64") for _, expected in cases])


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ("float16", 2, "float16"),
        ("float16", 0.5, "float32"),
        ("float16", 10**6, "float32"),
        ("float16", "bfloat16", "float32"),
        ("float16", "int64", "float16"),
        ("float8_e4m3fn", "float8_e4m3fn", "float32"),
        ("int8", "int8", "int8"),
        ("uint8", 1, "int32"),
        ("int32", "uint32", "uint32"),
        ("int32", 2**40, "int64"),
        ("uint32", -1, "int64"),
        ("int64", 0.5, "float32"),
        ("bool", "bool", "int32"),
    ],
)
def test_promotion(left, right, dtype):
    assert (T.dtype(left)(1) + (T.dtype(right)(1) if isinstance(right, str) else right)).dtype == dtype


def test_dtypes_in_every_spelling():
    class TorchDtype:
        def __repr__(self):
            return "torch.float32"

    spellings = ["float32", "float", T.float, T.float32, np.float32, np.dtype("float32"), float, TorchDtype()]
    assert {T.dtype(spelling) for spelling in spellings} == {"float32"}
    assert (T.half, T.float8_e4m3, T.dtype(int), T.dtype(np.bool_)) == ("float16", "float8_e4m3fn", "int32", "bool")
    assert (T.bfloat16.bits, T.int64.bytes, T.float4_e2m1fn.bits) == (16, 8, 4)


def test_a_dtype_equals_its_other_spellings():
    assert all(T.float32 == other for other in ("float", float, np.float32, np.dtype("float32")))
    assert all(T.float32 != other for other in ("float16", int, np.float64, None))


def test_each_name_of_a_dtype_casts_to_it(target):
    names = {"char": "int8", "uchar": "uint8", "short": "int16", "int16": "int16", "ushort": "uint16", "int": "int32"}
    names |= {"uint": "uint32", "long": "int64", "ulong": "uint64", "int4": "int4", "uint4": "uint4"}
    x = np.array([-70001, -200, -9, 7, 300, 2**33 + 5], "int64")
    out = elementwise(target, [lambda a, b, name=name: getattr(T, name)(a) for name in names], "float64", x)
    np.testing.assert_array_equal(out, [x.astype(dtype).astype("float64") for dtype in names.values()])

    names = {"double": "float64", "e4m3_float8": "float8_e4m3fn", "e5m2_float8": "float8_e5m2"}
    names |= {"e4m3fnuz_float8": "float8_e4m3fnuz"}
    names |= {name: name for name in ("float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu")}
    x = np.array([0.001, 0.3, 1.1, 13.7, 200], "float32")
    out = elementwise(target, [lambda a, b, name=name: getattr(T, name)(a) for name in names], "float64", x)
    np.testing.assert_array_equal(out, [x.astype(dtype).astype("float64") for dtype in names.values()])


def test_sizes_are_worked_out_in_python_integers():
    results = [T.ceildiv(7, 2), T.max(3, np.int64(4)), T.min(3, 4), T.floordiv(-7, 2), T.truncdiv(-7, 2), T.abs(-2)]
    assert results == [4, 4, 3, -4, -3, 2]
    assert T.if_then_else(2 > 1, "this", "that") == "this"
