"""The values that printed arithmetic computes, against NumPy and ml_dtypes."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from tvm import tirx

from tl_core.ir import nodes, ops, thread_ops
from tl_core.ir.dtypes import FLOAT8, SIGNED, UNSIGNED, dtype_of, finite_range, itemsize, split_lanes, with_lanes
from tl_core.ir.rounding import DIRECTED

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NARROW = ("float16", "bfloat16", *FLOAT8)
RANDOM = np.random.default_rng


def cast(dtype):
    return lambda value: tirx.Cast(with_lanes(dtype, split_lanes(dtype_of(value))[1]), value)


def math_op(name):
    def formula(*args):
        dtype = dtype_of(args[0])
        return ops.MATH[name](*args, dtype=with_lanes("bool", split_lanes(dtype)[1]) if name[:2] == "is" else dtype)

    return formula


def padded(values, multiple=128):
    return np.resize(values, -(-values.size // multiple) * multiple)


def every_value(dtype):
    return np.arange(256 ** itemsize(dtype)).astype(f"u{itemsize(dtype)}").view(dtype)


def saturated(values, dtype):
    if dtype == "float8_e8m0fnu":  # before 0.7, ml_dtypes rounds these up and not to the nearest
        values = np.where(values < 1.5 * 2.0**-127, 0, values)
    return (np.clip(values, *finite_range(dtype)) if itemsize(dtype) == 1 else values).astype(dtype)


def check(cases, bits=True):
    """Equal bit for bit, except that any NaN stands for any other."""
    for label, got, expected in cases:
        assert got.dtype == expected.dtype, label
        raw = f"u{got.itemsize}"
        same = got.view(raw) == expected.view(raw) if bits else got == expected
        wrong = np.flatnonzero(~(same | ((got != got) & (expected != expected))))
        assert not wrong.size, f"{label}: at {wrong[:4]}, {got[wrong[:4]]} is not {expected[wrong[:4]]}"


def boundaries(dtype):
    """As float32: each value of a narrow float, each tie between two, and the neighbours of those."""
    values = np.unique(every_value(dtype).astype(np.float64))
    values = values[np.isfinite(values)]
    points = np.r_[values, (values[1:] + values[:-1]) / 2, 1.5 * values[-1] - values[-2] / 2].astype(np.float32)
    points = points[:: 7 if itemsize(dtype) > 1 else 1]
    near = [np.nextafter(points, np.float32(side)) for side in (-np.inf, np.inf)]
    return padded(
        np.r_[points, near[0], near[1], np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 1e38, -1e38, 1e-45, 65520])]
    )


def test_narrow_floats_convert_as_ml_dtypes_does_and_float8_saturates(code):
    cases = []
    for dtype in NARROW:
        wide, narrow = boundaries(dtype), padded(every_value(dtype)[:: 1 if itemsize(dtype) == 1 else 5].copy())
        for lanes in (1, 2, 4):
            cases.append((f"to {dtype} x{lanes}", code.map(cast(dtype), [wide], lanes), saturated(wide, dtype)))
            for other in ("float32", "float16", "bfloat16", "float8_e4m3fn"):
                if other != dtype and (lanes != 2 or other == "float32"):
                    expected = saturated(narrow.astype(np.float32), other)
                    cases.append((f"{dtype} to {other} x{lanes}", code.map(cast(other), [narrow], lanes), expected))
    code.run()
    check(cases)


def test_four_bit_values(code):
    nibbles, wide = padded(np.arange(16, dtype=np.uint8)), padded(np.arange(-8, 8, 0.125, dtype=np.float32))
    cases = []
    for dtype in ("float4_e2m1fn", "int4", "uint4"):
        for lanes in (1, 4):
            packed, byte = with_lanes(dtype, lanes), with_lanes("uint8", lanes)
            decoded = code.map(lambda x, d=packed: cast("float32")(ops.REINTERPRET(x, dtype=d)), [nibbles], lanes)
            cases.append((f"from {packed}", decoded, nibbles.view(dtype).astype(np.float32)))
            source = wide if "float" in dtype else wide.astype(np.int32)
            encoded = code.map(lambda x, d=dtype, b=byte: ops.REINTERPRET(cast(d)(x), dtype=b), [source], lanes)
            expected = saturated(source, dtype) if "float" in dtype else source.astype(dtype)
            cases.append((f"to {packed}", encoded, expected.view(np.uint8) & 15))
    code.run()
    check(cases)


def nearest(value, dtype):
    """The exact value, rounded once, to nearest even."""
    step = Fraction(2) ** (math.floor(math.log2(abs(value))) - ml_dtypes.finfo(dtype).nmant)
    return float(round(Fraction(value) / step) * step)


def test_wide_values_are_rounded_only_once(code):
    """Each lies a hair off a tie of the narrow type, and rounding to float32 first would put it on the tie."""
    cases = []
    for dtype in ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"):
        ties = [1 + (2 * k + 1) * 2.0 ** -(ml_dtypes.finfo(dtype).nmant + 1) for k in range(4)]
        sources = {
            "float64": [s * (tie + hair) for tie in ties for hair in (-(2.0**-40), 0, 2.0**-40) for s in (1, -1)]
        }
        if dtype == "bfloat16":
            for source, scale in (("int32", 30), ("uint32", 31), ("int64", 40), ("int64", 62), ("uint64", 63)):
                signs = (1, -1) if source in SIGNED else (1,)
                near = [s * (int(tie * 2**scale) + hair) for tie in ties for hair in (-1, 0, 1) for s in signs]
                sources[source] = sources.get(source, []) + near
        for source, values in sources.items():
            expected = padded(np.array([nearest(value, dtype) for value in values]).astype(dtype))
            cases.append((f"{source} to {dtype}", code.map(cast(dtype), [padded(np.array(values, source))]), expected))
    code.run()
    check(cases)


def test_floats_become_integers_by_truncating_and_saturating(code):
    ends = [
        sign * 2.0**power + nudge for sign in (1, -1) for power in (7, 8, 15, 16, 31, 32, 63, 64) for nudge in (-1, 0)
    ]
    cases = []
    for source in ("float16", "float32", "float64"):
        values = padded(np.array([*ends, 0.9, -0.9, 2.5, -2.5, 2e9, 1e19, np.inf, -np.inf, np.nan]).astype(source))
        for dtype in (*SIGNED, *UNSIGNED):
            low, high = finite_range(dtype)
            expected = np.array([0 if x != x else int(min(max(x, low), high)) for x in values.tolist()], dtype)
            cases += [(f"{source} to {dtype}", code.map(cast(dtype), [values], lanes), expected) for lanes in (1, 2)]
    code.run()
    check(cases)


def hard_integers(dtype, seed):
    low, high = finite_range(dtype)
    edges = np.array([value for value in (low, low + 1, -3, -1, 0, 1, 2, 7, high - 1, high) if value >= low], dtype)
    grid = np.repeat(edges, edges.size) if seed else np.tile(edges, edges.size)
    return np.r_[grid, RANDOM(seed).integers(low, high, 512 - grid.size, dtype)]


INTEGER_OPS = {
    tirx.Add: np.add,
    tirx.Sub: np.subtract,
    tirx.Mul: np.multiply,
    tirx.FloorDiv: np.floor_divide,
    tirx.FloorMod: np.mod,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.LT: np.less,
    tirx.BitwiseXor: np.bitwise_xor,
}


@pytest.mark.parametrize("dtypes", [SIGNED, UNSIGNED], ids=["signed", "unsigned"])
def test_integers_wrap_and_divide_downwards(code, dtypes):
    cases = []
    for dtype in dtypes:
        a, b, width = hard_integers(dtype, 0), hard_integers(dtype, 1), 8 * itemsize(dtype)
        counts = (b % (width + 9)).astype(dtype)
        raw = a.view(f"u{itemsize(dtype)}")
        for lanes in (1, 16 // itemsize(dtype)):
            table = [(node, (a, b), reference(a, b)) for node, reference in INTEGER_OPS.items()]
            table += [(tirx.LShift, (a, counts), a << counts), (tirx.RShift, (a, counts), a >> counts)]
            table += [(tirx.BitwiseNot, (a,), ~a), (math_op("abs"), (a,), abs(a)), (math_op("neg"), (a,), -a)]
            table.append((math_op("popcount"), (a,), np.array([int(x).bit_count() for x in raw], dtype)))
            table.append((math_op("clz"), (a,), np.array([width - int(x).bit_length() for x in raw], dtype)))
            for position, (formula, inputs, expected) in enumerate(table):
                cases.append((f"{dtype} x{lanes} #{position}", code.map(formula, inputs, lanes), expected))
        for divisor in (1, 8, 5, *((-4, -1) if dtype in SIGNED else ())):
            for node in (tirx.FloorDiv, tirx.FloorMod):
                got = code.map(lambda x, n=node, d=divisor: n(x, nodes.const(d, dtype_of(x))), [a])
                cases.append((f"{dtype} {node.__name__} {divisor}", got, INTEGER_OPS[node](a, a.dtype.type(divisor))))
    code.run()
    check(cases)


def test_the_toolchain_may_not_assume_that_nothing_overflows(code):
    a = hard_integers("int32", 0)
    step = np.arange(32, dtype=np.int32)
    cases = [
        ("x + 1 > x", code.map(lambda x: tirx.GT(tirx.Add(x, nodes.const(1)), x), [a]), a + 1 > a),
        ("x * 4 / 4", code.map(lambda x: tirx.FloorDiv(tirx.Mul(x, nodes.const(4)), nodes.const(4)), [a]), a * 4 // 4),
        ("widened", code.map(lambda x: tirx.Cast("int64", x * x), [a]), (a * a).astype(np.int64)),
        ("hash", code.map(lambda _: code.thread * 1103515245 % 1000, [step]), step * 1103515245 % 1000),
    ]
    code.run()
    check(cases)


FLOAT_OPS = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Div: operator.truediv,
    tirx.Max: np.fmax,
    tirx.Min: np.fmin,
    tirx.LE: operator.le,
    tirx.NE: operator.ne,
}


def test_floats_round_correctly_and_a_number_beats_nan(code):
    cases = []
    for dtype in ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e8m0fnu"):
        edges = np.array([0, -0.0, 1, -2.5, np.inf, -np.inf, np.nan, 2.0**-20])
        a = saturated(np.r_[np.tile(edges, 8), RANDOM(0).normal(0, 9, 448)], dtype)
        b = saturated(np.r_[np.repeat(edges, 8), RANDOM(1).normal(0, 9, 448)], dtype)
        x, y = (values.astype(np.float64 if dtype == "float64" else np.float32) for values in (a, b))
        for lanes in (1, 16 // itemsize(dtype)):
            table = [(node, (a, b), reference(x, y)) for node, reference in FLOAT_OPS.items()]
            table += [(math_op(name), (a,), getattr(np, name)(x)) for name in ("abs", "sqrt", "isnan", "isfinite")]
            table += [
                (math_op("neg"), (a,), -x),
                (lambda p, q: tirx.Select(p < q, q, p), (a, b), np.where(x < y, y, x)),
            ]
            for position, (formula, inputs, exact) in enumerate(table):
                expected = exact if exact.dtype == bool else saturated(exact, dtype)
                cases.append((f"{dtype} x{lanes} #{position}", code.map(formula, inputs, lanes), expected))
    code.run()
    check(cases, bits=False)


REFERENCES = {
    **{name: getattr(np, name) for name in ops.MATH if hasattr(np, name)},
    "ieee_add": np.add,
    "ieee_sub": np.subtract,
    "ieee_mul": np.multiply,
    "ieee_div": np.divide,
    "ieee_sqrt": np.sqrt,
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: x**-0.5,
    "erf": np.vectorize(math.erf),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "neg": np.negative,
    "fma": lambda x, y, z: x * y + z,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
    "nan_max": np.maximum,
    "nan_min": np.minimum,
}
ARITY = {**dict.fromkeys(("pow", "atan2", "fmod", "hypot", "copysign", "nextafter"), 2), "fma": 3}
ARITY |= dict.fromkeys(("ieee_add", "ieee_sub", "ieee_mul", "ieee_div", "nan_max", "nan_min"), 2)


@pytest.mark.parametrize(("fast", "tolerance"), [(False, 1e-6), (True, 1e-3)], ids=["accurate", "fast"])
def test_every_maths_function(code, fast, tolerance):
    assert {name for name in ops.MATH if not name.endswith(DIRECTED)} - set(REFERENCES) == {"popcount", "clz", "dp4a"}
    cases = []
    for dtype in ("float32",) if fast else ("float32", "float64"):
        inputs = [np.r_[0.5, 2.5, RANDOM(seed).uniform(0.05, 1.5, 30)].astype(dtype) for seed in range(3)]
        for name, reference in REFERENCES.items():
            formula = {"div": tirx.Div, "floordiv": tirx.FloorDiv, "floormod": tirx.FloorMod}.get(name)
            args = [inputs[0] - 1, inputs[1]] if formula else inputs[: ARITY.get(name, 1)]
            expected = reference(*[values.astype(np.float64) for values in args])
            cases.append((name, code.map(formula or math_op(name), args), expected))
    code.run(options={"tl.enable_fast_math": fast})
    for name, got, expected in cases:
        np.testing.assert_allclose(got * 1.0, expected * 1.0, rtol=tolerance, atol=tolerance / 10, err_msg=name)


def test_steps_and_dot_products_in_narrow_types(code):
    a, b = (
        padded(np.array(values, np.float16)) for values in ([0, 0, 1, 1, -1, 65504, 3], [1, -1, 2, 0, 0, np.inf, 3])
    )
    words = [RANDOM(seed).integers(-(2**31), 2**31, 32, np.int32) for seed in range(3)]
    products = words[0].view(np.int8).astype(np.int32) * words[1].view(np.int8)
    cases = [
        ("nextafter", code.map(math_op("nextafter"), [a, b], 4), np.nextafter(a, b)),
        ("dp4a", code.map(math_op("dp4a"), words), products.reshape(-1, 4).sum(1, dtype=np.int32) + words[2]),
    ]
    code.run()
    check(cases)


def test_lanes_are_joined_and_taken_apart(code):
    def pick(parts, lanes):
        return tirx.Shuffle(parts, [nodes.const(lane) for lane in lanes])

    cases = []
    for dtype in ("int8", "bool", "bfloat16", "float32"):
        lanes = min(16 // itemsize(dtype), 8)
        x, half = RANDOM(0).integers(-100, 100, 256).astype(dtype), lanes // 2
        rows = x.reshape(-1, lanes)
        table = {
            "halves": (
                lambda v, n=lanes, h=half: pick([pick([v], range(h, n)), pick([v], range(h))], range(n)),
                np.roll(rows, half, 1),
            ),
            "across words": (lambda v, n=lanes: pick([v, v], range(1, n + 1)), np.roll(rows, -1, 1)),
            "scalars": (
                lambda v, n=lanes, d=dtype: pick([thread_ops.LANE(v, n - 1 - i, dtype=d) for i in range(n)], range(n)),
                rows[:, ::-1],
            ),
        }
        cases += [(f"{dtype} {name}", code.map(f, [x], lanes), want.ravel()) for name, (f, want) in table.items()]
    x = RANDOM(1).integers(-100, 100, 128).astype(np.int32)
    ramp = code.map(lambda v: tirx.Ramp(thread_ops.LANE(v, 0, dtype="int32"), nodes.const(-3), 4), [x], 4)
    cases.append(("ramp", ramp, (x[::4, None] - 3 * np.arange(4, dtype=np.int32)).ravel()))
    cases.append(("bits", code.map(lambda v: ops.REINTERPRET(v, dtype="float32x4"), [x], 4), x.view(np.float32)))
    code.run()
    check(cases)
