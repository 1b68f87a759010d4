"""Small programs for the runtime's tests."""

import numpy as np
import pytest

import tl_core.language as T
from tl_core import hookimpl, plugins


class Programs:
    @staticmethod
    def scale(n=None, tile=32, factor=2.0, dtype="float32"):
        n = T.dynamic("n") if n is None else n

        @T.prim_func
        def scale(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
            with T.Kernel(T.ceildiv(n, tile), threads=32) as block:
                for i in T.Parallel(tile):
                    Y[block * tile + i] = X[block * tile + i] * factor

        return scale

    @staticmethod
    def accumulate():
        """total += weight * x, and returns x transposed. Any strides."""
        m, n, s, t = (T.dynamic(name) for name in "mnst")

        @T.prim_func
        def accumulate(
            x: T.StridedTensor((m, n), (s, t), "float32"),
            total: T.Tensor((m, n), "float32"),
            weight: T.float32,
            flipped: T.Tensor((n, m), "float32"),
        ):
            with T.Kernel(m, T.ceildiv(n, 32), threads=32) as (row, block):
                for i in T.Parallel(32):
                    value = x[row, block * 32 + i]
                    total[row, block * 32 + i] += weight * value
                    flipped[block * 32 + i, row] = value

        return accumulate


@pytest.fixture
def programs():
    return Programs


@pytest.fixture
def numbers():
    """Distinct float32 values, aligned to 16 bytes."""
    return lambda *shape: np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape).copy()


@pytest.fixture
def lowerings():
    """The name of each program that goes through the passes."""
    names = []

    class Counter:
        @hookimpl
        def tl_compile_started(self, program):
            names.append(str(program.attrs["name"]))

    with plugins.registered(Counter()):
        yield names


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    folder = tmp_path / "a cache für kernels"
    monkeypatch.setenv("TL_CACHE_DIR", str(folder))
    return folder
