"""The NVIDIA architectures that the other tests leave out, in the instructions where they differ."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn  # noqa: F401  (they give NumPy their names)
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.testing import run


def gemm(dtype, rows=64, stages=2):
    out = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(A: T.Tensor((rows, 512), dtype), B: T.Tensor((rows, 512), dtype), C: T.Tensor((rows, rows), out)):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((rows, 64), dtype), T.alloc_shared((rows, 64), dtype)
            c = T.alloc_fragment((rows, rows), out)
            T.clear(c)
            for k in T.Pipelined(8, num_stages=stages):
                T.copy(A[0, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    return main


@pytest.mark.parametrize(
    ("architecture", "dtype", "instruction"),
    [
        ("sm_75", "float16", "m16n8k8.row.col.f32.f16"),
        ("sm_75", "int8", "m8n8k16.row.col.s32.s8"),
        ("sm_75", "bfloat16", "fma.rn.f32"),
        ("sm_86", "float8_e4m3fn", "m16n8k16.row.col.f32.f16"),
        ("sm_89", "float8_e4m3fn", "m16n8k32.row.col.f32.e4m3"),
        ("sm_100", "bfloat16", "m16n8k16.row.col.f32.bf16"),
        ("sm_120", "float8_e4m3fn", "m16n8k32.row.col.f32.e4m3"),
    ],
)
def test_a_gemm_takes_the_architectures_best_instruction(architecture, dtype, instruction):
    assert instruction in tl_core.compile(gemm(dtype), target=f"cuda:{architecture}").get_assembly()
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 64, 512))
    c = np.zeros((64, 64), "int32" if dtype == "int8" else "float32")
    run(tl_core.compile(gemm(dtype), target=f"sim:{architecture}"), a.astype(dtype), b.astype(dtype), c)
    assert_array_equal(c, a @ b.T)


def test_a_smaller_gpu_gets_fewer_stages():
    kernels = [tl_core.compile(gemm("float16", 128, 5), target=f"cuda:{name}") for name in ("sm_80", "sm_89")]
    assert [kernel.schedule["main"]["pipeline/stages of a, b"] for kernel in kernels] == [5, 3]
