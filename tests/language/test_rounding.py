"""Casts and arithmetic in each rounding mode, against a search of the numbers that a dtype has."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tl_core
import tl_core.language as T

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn"]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 3.4e38, -3.4e38, 1e-45, -1e-45]


def mapping(functions, dtype, *inputs):
    """A program with a row of results for each function of the inputs."""
    n, given = len(inputs[0]), str(inputs[0].dtype)

    @T.prim_func
    def program(X: T.Tensor((len(inputs), n), given), Y: T.Tensor((len(functions), n), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                for row, function in enumerate(functions):
                    Y[row, i] = function(*[X[k, i] for k in range(len(inputs))])

    return program


def mapped(target, functions, dtype, *inputs, **options):
    kernel = tl_core.compile(mapping(functions, dtype, *inputs), out_idx=1, target=target, pass_configs=options)
    return tl_core.testing.run(kernel, np.stack(inputs))


def same(found, expected):
    """Also in the sign of zero."""
    found, expected = np.asarray(found).astype("float64"), np.asarray(expected).astype("float64")
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def magnitudes(dtype):
    """Every finite one in order, and then the next that a wider exponent would give."""
    width = T.dtype(dtype).bits
    every = np.arange(2 ** (width - 1), dtype=f"uint{max(width, 8)}").view(dtype).astype("float64")
    finite = every[np.isfinite(every)]
    return np.append(finite, 2 * finite[-1] - finite[-2])


def awkward(dtype):
    """Numbers on, just beside and half way between those of the dtype."""
    table, rng = magnitudes(dtype), np.random.default_rng(0)
    at = np.r_[0:4, len(table) - 4 : len(table) - 1, rng.integers(0, len(table) - 1, 24)]
    points = np.r_[table[at], (table[at] + table[at + 1]) / 2].astype("float32")
    near = np.r_[points, np.nextafter(points, np.float32(0)), np.nextafter(points, np.float32(np.inf))]
    return np.resize(np.r_[near, -near, SPECIAL].astype("float32"), 384)


def searched(x, dtype, mode, saturate, random=None):
    table, size = magnitudes(dtype), abs(x.astype("float64"))
    below = np.minimum(np.searchsorted(table, size, "right") - 1, len(table) - 2)
    rest = (size - table[below]) / (table[below + 1] - table[below])
    away = {"rz": False, "rp": x > 0, "rm": x < 0}.get(mode, True) & np.ones(len(x), bool)
    nearest = {"rn": (rest > 0.5) | (rest == 0.5) & (below % 2 == 1), "rna": rest >= 0.5}
    up = nearest.get(mode, (rest > 0) & away) if random is None else rest + random >= 1
    found = table[below + up]
    found[(found > table[-2]) | np.isinf(x)] = table[-2] if saturate or dtype == "float4_e2m1fn" else np.inf
    return np.where(np.isnan(x), x, np.copysign(found, x)).astype(dtype)


@pytest.mark.parametrize("dtype", NARROW)
def test_casts_in_each_direction(target, dtype):
    x = awkward(dtype)
    x = np.nan_to_num(x, posinf=np.inf, neginf=-np.inf) if dtype == "float4_e2m1fn" else x
    cases = [(mode, sat) for mode in ("rn", "rna", "rz", "rm", "rp") for sat in (True, False)]
    found = mapped(target, [lambda x, case=case: T.cast(x, dtype, *case) for case in cases], "float32", x)
    for row, (mode, sat) in zip(found, cases):
        same(row, searched(x, dtype, mode, sat and T.dtype(dtype).bits <= 8))


@pytest.mark.parametrize("dtype", NARROW)
def test_stochastic_casts_add_the_low_random_bits(target, dtype):
    x = np.nan_to_num(awkward(dtype))
    random = np.random.default_rng(1).integers(0, 2**32, len(x), "uint32")
    count = 13 if dtype == "float16" else 16

    def cast(word, random):
        return T.cast(T.reinterpret(word, "float32"), dtype, round="rs", rbits=random)

    found = mapped(target, [cast], "float32", x.view("uint32"), random)
    same(found[0], searched(x, dtype, "rs", True, random % 2**count / 2**count))


def test_stochastic_rounding_has_no_bias(target):
    random = np.arange(0, 2**16, 64, dtype="uint32")
    found = mapped(target, [lambda word: T.cast(1.03125, "float8_e4m3fn", round="rs", rbits=word)], "float32", random)
    assert set(found[0]) == {1, 1.125} and found.mean() == 1.03125


def test_a_wide_number_is_rounded_only_once(target):
    x = np.array([1 + 2**-40, -1 - 2**-40, 1 + 2**-8 + 2**-40, 1e300, 1e-300])
    largest, tiny = float(ml_dtypes.finfo("bfloat16").max), 2.0**-133
    functions = [lambda x, mode=mode: T.cast(x, "bfloat16", round=mode) for mode in ("rz", "rp")]
    same(mapped(target, functions, "bfloat16", x), [[1, -1, 1, largest, 0], [1 + 2**-7, -1, 1 + 2**-7, np.inf, tiny]])


def towards(exact, near, mode):
    """`near`, or its neighbour if it lies on the wrong side of the fraction."""
    over = near > 0 if np.isinf(near) else Fraction(float(near)) > exact
    under = near < 0 if np.isinf(near) else Fraction(float(near)) < exact
    down = mode == "rd" or (mode == "rz" and exact > 0)
    return np.nextafter(near, type(near)(-np.inf if down else np.inf)) if (over if down else under) else near


@pytest.mark.parametrize("source", ["float64", "int32", "int64", "uint64"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_directed_casts_to_wide_floats(target, source, dtype):
    x = np.random.default_rng(2).integers(0, 256, 512, "uint8").view(source)[:64]
    x = np.nan_to_num(x) if source == "float64" else x
    modes = ("rz", "rd", "ru")
    found = mapped(target, [lambda x, mode=mode: T.cast(x, dtype, round=mode) for mode in modes], dtype, x)
    same(found, [[towards(Fraction(n.item()), n.astype(dtype), mode) for n in x] for mode in modes])


def test_casts_to_integers_round_first(target):
    x = np.array([-2.5, -1.5, -0.25, 0.5, 1.75, 2.5], "float32")
    functions = [lambda x, mode=mode: T.cast(x, "int32", round=mode) for mode in ("rn", "rz", "rm", "rp")]
    assert (mapped(target, functions, "int32", x) == [np.rint(x), np.trunc(x), np.floor(x), np.ceil(x)]).all()


OPERATIONS = {
    T.ieee_add: (2, lambda a, b, c: a + b),
    T.ieee_sub: (2, lambda a, b, c: a - b),
    T.ieee_mul: (2, lambda a, b, c: a * b),
    T.ieee_fdiv: (2, lambda a, b, c: a / b),
    T.ieee_frcp: (1, lambda a, b, c: 1 / a),
    T.ieee_fmaf: (3, lambda a, b, c: a * b + c),
}


def nearest(exact, dtype):
    """One of the two neighbours of a fraction."""
    return np.array(float(exact) if abs(exact) < 2**1024 - 2**970 else np.inf * (1 if exact > 0 else -1), dtype)[()]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_directed_arithmetic(target, dtype):
    rng = np.random.default_rng(3)
    anywhere = rng.integers(0, 256, (3, 512), "uint8").view(dtype)[:, :64]
    x = np.concatenate([np.where(np.isfinite(anywhere), anywhere, 1), rng.uniform(-2, 2, (3, 64)).astype(dtype)], 1)
    x[2, -16:] = -x[0, -16:] * x[1, -16:]
    cases = [(function, *OPERATIONS[function], mode) for function in OPERATIONS for mode in ("rz", "rd", "ru")]
    functions = [lambda *xs, f=f, count=count, mode=mode: f(*xs[:count], mode) for f, count, _, mode in cases]
    for row, (_, _, formula, mode) in zip(mapped(target, functions, dtype, *x), cases):
        exact = [formula(*(Fraction(float(n)) for n in column)) for column in x.T]
        np.testing.assert_array_equal(row, [towards(value, nearest(value, dtype), mode) for value in exact])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_directed_roots_zeros_and_infinities(target, dtype):
    a, b = np.array([[2, 4, 0, -0.0, np.inf, 3, np.nan, 0], [-2, 0, 0, -0.0, 1, np.inf, 1, -0.0]], dtype)
    functions = [
        lambda a, b: T.ieee_fsqrt(a, "rd"),
        lambda a, b: T.ieee_fsqrt(a, rounding_mode="ru"),
        lambda a, b: T.ieee_add(a, b, "rd"),
        lambda a, b: T.ieee_add(a, b, "rz"),
        lambda a, b: T.ieee_fdiv(a, b, "rz"),
    ]
    low, high, down, to_zero, quotient = mapped(target, functions, dtype, a, b)
    for root, square in ((0, 2), (5, 3)):
        assert Fraction(float(low[root])) ** 2 < square < Fraction(float(high[root])) ** 2
        assert np.nextafter(low[root], high[root]) == high[root]
    same([low[1:5], high[1:5]], [np.sqrt(a[1:5])] * 2)
    same([down, to_zero, quotient], [-(-a - b), a + b, a / b])


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90", pytest.param("hip:gfx942", marks=pytest.mark.rocm)])
def test_the_toolchains_take_every_mode(target):
    modes = ("rz", "rm", "rp")
    functions = [lambda x, to=to, mode=mode: T.cast(x, to, round=mode) for to in NARROW[:3] for mode in modes]
    functions += [lambda x, mode=mode: T.ieee_fmaf(x, x, T.ieee_fdiv(3, x, mode), mode) for mode in modes]
    functions += [lambda x: T.cast(T.ieee_fsqrt(T.float64(x), "ru"), "float32", round="rz")]
    functions += [lambda x: T.cast(x, "bfloat16", round="rs", rbits=7)]
    functions += [lambda x: T.ieee_fmaf(T.float16(x), T.float16(x), T.float16(x), "rz")]
    assembly = tl_core.compile(mapping(functions, "float32", np.ones(32, "float32")), target=target).get_assembly()
    wanted = ["cvt.rz.f16.f32", "fma.rm.f32", "sqrt.rp.f64"] if target.startswith("cuda") else ["v_frexp_mant_f64"]
    assert all(instruction in assembly for instruction in wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"round": "up"}, "rounding mode cannot be 'up'"),
        ({"round": "rs"}, "go together"),
        ({"rbits": 1}, "go together"),
        ({"round": "rs", "rbits": 0.5}, "needs an integer"),
        ({"sat": "no"}, "True or False"),
    ],
)
def test_a_cast_refuses_options_that_make_no_sense(options, message):
    with pytest.raises(tl_core.CompileError, match=message):
        T.cast(1.5, "float16", **options)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_local])
def test_reductions_keep_nan_on_request(target, dtype, allocate):
    @T.prim_func
    def program(X: T.Tensor((4, 64), dtype), Y: T.Tensor((4, 4), dtype)):
        with T.Kernel(1, threads=128 if allocate is T.alloc_fragment else 1):
            x, found = allocate((4, 64), dtype), allocate((4,), dtype)
            T.copy(X, x)
            for row, reduce in enumerate((T.reduce_max, T.reduce_min, T.reduce_absmax)):
                reduce(x, found, nan_propagate=True)
                T.copy(found, Y[row, :])
            T.fill(x, 100)
            T.reduce(x, found, "max", clear=False, annotations={"nan_propagate": True})
            T.copy(found, Y[3, :])

    x = np.random.default_rng(4).normal(size=(4, 64)).astype(dtype)
    x[1, 37], x[2] = np.nan, -np.inf
    found = tl_core.testing.run(tl_core.compile(program, out_idx=1, target=target), x)
    same(found, [x.max(1), x.min(1), abs(x).max(1), [100, np.nan, np.inf, 100]])
