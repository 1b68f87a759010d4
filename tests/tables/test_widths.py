"""The tables check values. These check that plain loops really reach the wide and packed instructions."""

import re

import pytest

import tl_core
import tl_core.language as T


def ptx(program, arch="sm_90"):
    return tl_core.compile(program, target=f"cuda:{arch}").get_assembly()


@pytest.mark.parametrize(
    ("arch", "dtype", "order", "keep", "instruction"),
    [
        ("sm_90", "float32", "relaxed", False, "red.relaxed.gpu.global.add.v4.f32"),
        ("sm_90", "float32", "acq_rel", True, "atom.acq_rel.gpu.global.add.v4.f32"),
        ("sm_90", "bfloat16", "release", False, "red.release.gpu.global.add.noftz.v4.bf16x2"),
        ("sm_80", "float16", "consume", False, "atom.acquire.gpu.global.add.noftz.f16x2"),
    ],
)
def test_the_memory_order_survives_vectorisation(arch, dtype, order, keep, instruction):
    @T.prim_func
    def program(X: T.Tensor((1024,), dtype), Out: T.Tensor((1024,), dtype)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(1024):
                old = T.atomic_add(Out[i], X[i], memory_order=order, return_prev=keep)
                if keep:
                    X[i] = old

    assert set(re.findall(r"\b(?:red|atom)\.\S+", ptx(program, arch))) == {instruction}


@pytest.mark.parametrize(
    ("source", "result", "conversions"),
    [
        ("float32", "bfloat16", {"cvt.rn.bf16x2.f32"}),
        ("float32", "float8_e4m3fn", {"cvt.rn.satfinite.e4m3x2.f32"}),
        ("float8_e5m2", "float16", {"cvt.rn.f16x2.e5m2x2"}),
    ],
)
def test_conversions_are_packed(source, result, conversions):
    @T.prim_func
    def program(X: T.Tensor((2048,), source), Y: T.Tensor((2048,), result)):
        with T.Kernel(1, threads=64):
            T.copy(X, Y)

    assert set(re.findall(r"cvt\.rn\S+", ptx(program))) == conversions
