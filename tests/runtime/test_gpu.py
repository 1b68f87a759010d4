"""The launch path on a real GPU, without PyTorch."""

from pathlib import Path

import numpy as np
import pytest

import tl_core
from tl_core.testing import run

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["cuda", "cuda:sm_80"])
def test_views_scalars_and_outputs(programs, numbers, name):
    kernel, whole = tl_core.compile(programs.accumulate(), out_idx=-1, target=name), numbers(8, 40)
    for x in [whole, whole, whole[::-2, 1::3], whole[:0]]:
        total = numbers(*x.shape)
        np.testing.assert_array_equal(run(kernel, x, total, 3), x.T)
        np.testing.assert_array_equal(total, numbers(*x.shape) + 3 * x)
    assert 0 < kernel.get_profiler().do_bench(input_tensors=[whole, numbers(8, 40), 1.0], warmup=1, rep=2) < 1


def test_the_stored_export_still_runs(numbers):
    kernel = tl_core.load(Path(__file__).parent / "samples" / "gemm-format-1.tlk")
    for start in (0, 1):
        a, b = (numbers(200, 65) % 5).astype("f2")[:, start : 64 + start], (numbers(64, 128) % 3).astype("f2")
        a = a if start else a.copy()
        np.testing.assert_array_equal(run(kernel, a, b, 0.5), a.astype("f4") @ b.astype("f4") / 2)


def test_cupy_arrays_on_their_own_stream(programs):
    cupy = pytest.importorskip("cupy")
    kernel = tl_core.compile(programs.scale(), out_idx=1, target="cuda")
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(2):
            x = cupy.arange(2**22, dtype="float32")
            assert cupy.array_equal(kernel(x), 2 * x)
