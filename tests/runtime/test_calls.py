"""Binding symbols, checking arguments and choosing variants. All backends share this code."""

import copy

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tl_core
import tl_core.language as T
from tl_core import ArgumentError, CompileError
from tl_core.ir.dtypes import FLOATS, bits, finite_range
from tl_core.pipeline import Variant
from tl_core.runtime.arguments import Call
from tl_core.runtime.scalars import from_bits, scalar_bits
from tl_core.testing import run

n, m, s = (T.dynamic(name) for name in "nms")


def report(first, second, *symbols, **options):
    """A kernel on two tensors of these types that returns the values of the symbols."""

    a, b = (*symbols, 0)[:2]

    @T.prim_func
    def probe(A: first, B: second, values: T.Tensor((2,), "int64")):
        with T.Kernel(1, threads=1):
            values[0] = a
            values[1] = b

    return tl_core.compile(probe, out_idx=-1, target="cpu", **options)


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def test_every_view_is_right_on_every_target(target, programs, numbers):
    kernel = tl_core.compile(programs.accumulate(), out_idx=-1, target=target)
    whole = numbers(8, 40)
    for x in [whole, whole[1:6, 3:], whole[::-2, ::3], np.broadcast_to(whole[0], (3, 40)), whole.T, whole[:0]]:
        total = numbers(*x.shape)
        np.testing.assert_array_equal(run(kernel, x, total, 3), x.T)
        np.testing.assert_array_equal(total, numbers(*x.shape) + 3 * x)


def test_a_symbol_is_solved_from_inside_an_expression():
    kernel = report(T.Tensor((2 * n + 3, 20 - m), "float32"), T.Tensor((n * m,), "float32"), n, m)
    assert list(kernel(zeros(11, 15), zeros(20))) == [4, 5]
    with pytest.raises(ArgumentError, match=r"'A' has shape \(12, 15\), but must have .*n = 4"):
        kernel(zeros(12, 15), zeros(20))
    with pytest.raises(ArgumentError, match=r"'B' has shape \(21,\), but must have \(n \* m,\)"):
        kernel(zeros(11, 15), zeros(21))
    with pytest.raises(ArgumentError, match="'A' makes n = -1, which is negative"):
        kernel(zeros(1, 20), zeros(0))


def test_a_size_that_cannot_be_inverted_is_checked_against_a_later_one():
    kernel = report(T.Tensor((T.ceildiv(n, 8),), "float32"), T.Tensor((n,), "float32"), n)
    assert kernel(zeros(3), zeros(17))[0] == 17
    with pytest.raises(ArgumentError, match=r"'A'.*n = 17 \(from 'B'\)"):
        kernel(zeros(2), zeros(17))
    with pytest.raises(CompileError, match=r"test_calls.py:\d+.*'n'|test_calls.py:\d+.* n\b"):
        report(T.Tensor((T.ceildiv(n, 8),), "float32"), T.Tensor((4,), "float32"), n)


def test_a_size_must_fit_its_declared_type():
    big = T.dynamic("big", "int64")
    kernel = report(T.StridedTensor((big,), (0,), "int8"), T.StridedTensor((n,), (0,), "int8"), big + n, n)
    long, short = (np.broadcast_to(np.int8(0), size) for size in (2**33, 5))
    assert list(kernel(long, short)) == [2**33 + 5, 5]
    with pytest.raises(ArgumentError, match="'B' makes n = 8589934592, which int32 cannot hold"):
        kernel(short, long)


def test_a_stride_along_one_element_is_ignored():
    kernel = report(T.StridedTensor((m, 4), (s, 1), "float32"), T.StridedTensor((n, 4), (s, 1), "float32"), s)
    lone = np.lib.stride_tricks.as_strided(zeros(4), (1, 4), (4 * 999, 4))
    assert kernel(lone, zeros(3, 7)[:, :4])[0] == 7
    assert kernel(zeros(3, 7)[:, :4], lone)[0] == 7
    assert kernel(lone, lone)[0] == 999
    with pytest.raises(ArgumentError, match=r"'B' has strides \(4, 1\), but must have \(s, 1\), where s = 7"):
        kernel(zeros(3, 7)[:, :4], zeros(2, 4))


def test_a_scalar_may_be_a_size():
    @T.prim_func
    def fill(n: T.int32, value: T.bfloat16, out: T.Tensor((n + 1,), "bfloat16")):
        with T.Kernel(n + 1, threads=1) as i:
            out[i] = value

    kernel = tl_core.compile(fill, out_idx=[2], target="cpu")
    out = kernel(np.int64(2), 1.2)
    assert out.dtype == ml_dtypes.bfloat16 and list(out) == [ml_dtypes.bfloat16(1.2)] * 3
    for wrong, message in [(2.5, "must be an integer"), ("2", "must be an integer")]:
        with pytest.raises(ArgumentError, match=f"'n' {message}"):
            kernel(wrong, 1.0)
    with pytest.raises(ArgumentError, match="'n' is 2147483648, which int32 cannot hold"):
        tl_core.compile(fill, target="cpu")(2**31, 1.0, out)


def test_faulty_calls_name_the_argument_and_write_nothing(programs, numbers):
    kernel, x, y = tl_core.compile(programs.scale(), target="cpu"), numbers(8), zeros(8)
    frozen, unaligned = zeros(8), np.frombuffer(bytearray(33), "float32", offset=1)
    frozen.flags.writeable = False
    for arguments, message in [
        ((x,), r"scale takes 2 arguments \(X, Y\), not 1"),
        ((list(x), y), "'X' must be a tensor, not list"),
        ((x.astype("float64"), y), "'X' has dtype float64, but must have float32"),
        ((x.astype(">f4"), y), "'X' has dtype >f4"),
        ((x.astype(object), y), "'X' has dtype object"),
        ((x.reshape(2, 4), y), "'X' has shape .2, 4., but must have 1 dimensions"),
        ((numbers(9), y), r"'Y' has shape \(8,\), but must have \(n,\), where n = 9 \(from 'X'\)"),
        ((numbers(16)[::2], y), "'X' has strides .2,.*Make it contiguous"),
        ((np.zeros(8, "f4,u1")["f0"], y), "'X' has strides of .5,. bytes"),
        ((unaligned, y), "'X' starts at an address"),
        ((x, frozen), "'Y' is read-only"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            kernel(*arguments)
    assert not y.any()
    kernel(frozen, y)


def test_four_bit_tensors_arrive_as_bytes():
    @T.prim_func
    def unpack(Q: T.Tensor((m, n), "int4"), out: T.Tensor((m, n), "int32")):
        with T.Kernel(m, n, threads=1) as (i, j):
            out[i, j] = Q[i, j]

    kernel, packed = tl_core.compile(unpack, out_idx=1, target="cpu"), np.array([[0x21, 0xF8], [0x07, 0x30]], "uint8")
    assert kernel(packed).tolist() == kernel(packed.view("int8")).tolist() == [[1, 2, -8, -1], [7, 0, 0, 3]]
    with pytest.raises(ArgumentError, match="'Q' has dtype int4, but must have uint8, with two int4 in each byte"):
        kernel(zeros(2, 4, dtype="int4"))


def test_outputs_are_returned_in_order_and_workspace_is_not(numbers):
    @T.prim_func
    def stages(low: T.Tensor((n,), "float32"), x: T.Tensor((n,), "float32"), high: T.Tensor((2 * n,), "float32")):
        scratch = T.alloc_global((n,), "float32")
        with T.Kernel(n, threads=1) as i:
            scratch[i] = x[i] + 1
            low[i] = -x[i]
        with T.Kernel(2 * n, threads=1) as i:
            high[i] = scratch[n - 1 - i // 2]

    high, low = tl_core.compile(stages, out_idx=[-1, 0], target="cpu")(numbers(2))
    assert (high.tolist(), low.tolist()) == ([3, 3, 2, 2], [-1, -2])
    with pytest.raises(ArgumentError, match="'x' must be a tensor"):
        tl_core.compile(stages, out_idx=[-1, 0], target="cpu")(None)


@pytest.mark.parametrize(
    ("out_idx", "message"),
    [(4, "has 4 parameters"), ("x", "holds 'x'"), ([3, -1], "twice"), (2, "a scalar"), ([0, 1, 3], "'x' has 'm'")],
)
def test_a_faulty_out_idx_is_refused(programs, out_idx, message):
    with pytest.raises(CompileError, match=message):
        tl_core.compile(programs.accumulate(), out_idx=out_idx, target="cpu")


def test_a_new_size_alone_never_recompiles(programs, numbers, lowerings):
    kernel = tl_core.compile(programs.scale(), out_idx=1, target="cpu")
    for size in (1, 7, 64, 1000):
        np.testing.assert_array_equal(kernel(numbers(size)), 2 * numbers(size))
    assert lowerings == ["scale"]
    kernel(numbers(9)[1:])
    assert list(kernel.launcher.variants.builds) == [Variant(), Variant(frozenset({0}))]


def test_the_usual_class_follows_from_declared_shapes(programs):
    assert tl_core.compile(programs.scale(2**32), target="cpu").launcher.usual.variant == Variant(wide=True)


@pytest.mark.parametrize("dtype", [*FLOATS, "float4_e2m1fn"])
@given(st.floats() | st.floats(-70000, 70000) | st.floats(-1, 1, width=16), st.integers(-30, 0))
def test_float_scalars_round_as_ml_dtypes_does(dtype, value, power):
    with np.errstate(over="ignore"):  # ml_dtypes goes through float32, which would round twice
        value = value * 2.0**power if bits(dtype) > 16 else float(np.float32(value * 2.0**power))
        if np.isnan(value) and bits(dtype) == 4:
            return
        got = from_bits(Call({}, [value])(scalar_bits(0, dtype)), dtype)
        expected = np.array(np.clip(value, *finite_range(dtype)) if bits(dtype) <= 8 else value).astype(dtype)
    assert got.tobytes() == expected.tobytes() or (np.isnan(got) and np.isnan(expected))


def test_tilelang_options_are_accepted_and_misspelt_ones_are_not(programs):
    keys = tl_core.PassConfigKey
    configs = {keys.TL_ENABLE_FAST_MATH: True, keys.TL_DISABLE_VECTORIZE_256: True, "tl.dynamic_alignment": 8}
    kernel = tl_core.compile(programs.scale(), target="cpu", pass_configs=configs, compile_flags="-O3 -DA='b c'")
    options = kernel.launcher.variants.recipe.options
    assert (options["tl.enable_fast_math"], options["tl.compile_flags"]) == (True, ("-O3", "-DA=b c"))
    with pytest.raises(CompileError, match=r"Did you mean 'tl.disable_vectorize_256'"):
        tl_core.compile(programs.scale(), target="cpu", pass_configs={"tl.disable_vectorise_256": True})
    with pytest.raises(AttributeError, match="Did you mean 'TL_ENABLE_FAST_MATH'"):
        _ = keys.TL_ENABLE_FASTMATH
    assert copy.deepcopy([kernel])[0] is kernel


def test_sizes_in_python():
    assert [tl_core.cdiv(value, 4) for value in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert [tl_core.math.next_power_of_2(value) for value in (0, 1, 2, 3, 64, 65)] == [1, 1, 2, 4, 64, 128]
