"""Small, mostly ragged sizes of the benchmarks' programs, on every target."""

import time

import numpy as np
import pytest

import tl_core
from benchmarks import programs
from tl_core.conformance.harness import integers, run, same


def normal(shape, dtype="bfloat16", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


def test_add(target):
    x, y, z = integers(2500, "float32"), integers(2500, "float32", seed=1), np.zeros(2500, "float32")
    run(target, programs.add(2500), x, y, z)
    same(z, x + y)


@pytest.mark.parametrize(
    ("shape", "tile", "stages", "threads"),
    [
        ((264, 520, 264), (128, 256, 64), 3, 256),
        ((512, 384, 320), (128, 128, 64), 4, 256),
        ((75, 131, 203), (64, 128, 64), 4, 128),
    ],
)
def test_gemm(target, shape, tile, stages, threads):
    m, n, k = shape
    x, w, y = integers((m, k), "bfloat16"), integers((k, n), "bfloat16", seed=1), np.zeros((m, n), "bfloat16")
    run(target, programs.gemm(m, n, k, tile=tile, stages=stages, threads=threads), x, w, y)
    same(y, (wide(x) @ wide(w)).astype("bfloat16"))


def test_gemm_split_k(target):
    x, w, y = integers((136, 768), "bfloat16"), integers((768, 128), "bfloat16", seed=1), np.ones((136, 128), "float32")
    run(target, programs.gemm_split_k(136, 128, 768, splits=2), x, w, y)
    same(y, wide(x) @ wide(w) + 1)


@pytest.mark.parametrize(
    ("length", "dim", "causal", "tile", "stages", "threads"),
    [(384, 128, False, (128, 128), 2, 256), (328, 128, True, (128, 64), 2, 256), (150, 64, True, (64, 64), 1, 128)],
)
def test_attention(target, length, dim, causal, tile, stages, threads):
    if "gfx" in target and tile[1] == 128:
        dim = 64  # wider tiles do not fit in 64 KiB
    q, k, v, out = (normal((1, 2, length, dim), seed=seed) for seed in range(4))
    run(target, programs.attention(1, 2, length, dim, causal, tile=tile, stages=stages, threads=threads), q, k, v, out)
    weights = np.exp(wide(q) @ wide(k).swapaxes(2, 3) / dim**0.5) * (np.tri(length) if causal else 1)
    np.testing.assert_allclose(wide(out), weights / weights.sum(3, keepdims=True) @ wide(v), atol=0.02)


def test_softmax(target):
    x, y = normal((5, 1024)), np.zeros((5, 1024), "bfloat16")
    run(target, programs.softmax(5, 1024), x, y)
    np.testing.assert_allclose(wide(y), np.exp(wide(x)) / np.exp(wide(x)).sum(1, keepdims=True), rtol=0.005)


def test_quantize_fp8(target):
    x, y, scale = normal((40, 256)), np.zeros((40, 256), "float8_e4m3fn"), np.zeros((40, 2), "float32")
    run(target, programs.quantize_fp8(40, 256), x, y, scale)
    groups = x.astype(np.float32).reshape(40, 2, 128)
    same(scale, np.abs(groups).max(2) / np.float32(448))
    same(y, np.clip(groups / scale[..., None], -448, 448).astype(y.dtype).reshape(40, 256))


def test_transpose(target):
    x, y = normal((136, 72)), np.zeros((72, 136), "bfloat16")
    run(target, programs.transpose(136, 72), x, y)
    same(y, x.T)


def test_scale_view(target):
    kernel, whole = tl_core.compile(programs.scale_view(), target=target), normal((11, 1104))
    for view in (whole[:, :1040], whole[1:, 3::2]):
        y = np.zeros(view.shape, "bfloat16")
        tl_core.testing.run(kernel, view, y)
        same(y, wide(view) * 2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", ["add", "max"])
def test_scatter_rows(target, op, dtype):
    x, index, out = integers((48, 256), dtype), integers(48, "int32", 0, 7), integers((7, 256), dtype, seed=1)
    expected = wide(out)
    {"add": np.add, "max": np.maximum}[op].at(expected, index, wide(x))
    run(target, programs.scatter_rows(op, 48, 7, 256, dtype), x, index, out)
    same(out, expected)


@pytest.mark.parametrize("op", ["add", "max"])
def test_reduce_columns(target, op):
    x, out = integers((256, 256), "float32", -1000, 1000), np.zeros(256, "float32")
    run(target, programs.reduce_columns(op, 256, 256), x, out)
    same(out, x.sum(0) if op == "add" else x.max(0))


def test_histogram(target):
    x, count = integers(32768, "int32", 0, 256), np.zeros(256, "int32")
    run(target, programs.histogram(32768, 256), x, count)
    same(count, np.bincount(x))


@pytest.mark.parametrize("target", ["sim:sm_80", "sim:sm_90", "sim:gfx942"])
def test_a_gemm_of_512_cubed_takes_under_two_seconds(target):
    kernel = tl_core.compile(programs.gemm(512, 512, 512, tile=(128, 128, 64), stages=2), target=target)
    x, w, y = (integers((512, 512), "bfloat16", seed=seed) for seed in range(3))
    start = time.thread_time()
    kernel(x, w, y)
    assert time.thread_time() - start < 2
    same(y, (wide(x) @ wide(w)).astype("bfloat16"))
