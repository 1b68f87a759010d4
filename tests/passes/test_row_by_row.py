"""Fragments that are filled whole and then used a row or an element at a time."""

import numpy as np
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers
from tl_core.testing import run


def test_the_rows_stay_in_registers(target):
    @T.prim_func
    def program(X: T.Tensor((4, 256), "int16"), Y: T.Tensor((4, 256), "int16")):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment((4, 256), "int16"), T.alloc_fragment((4, 256), "int16")
            T.copy(X, x)
            T.clear(y)
            for row, other in T.grid(4, 4):
                for i in T.Parallel(256):
                    y[row, i] += x[other, i] * (row - other)
            T.copy(y, Y)

    kernel, x = tl_core.compile(program, out_idx=-1, target=target), integers((4, 256), "int16")
    assert "through shared memory" not in kernel.explain()
    assert_array_equal(run(kernel, x), np.subtract.outer(np.arange(4), np.arange(4)) @ x)


def test_a_fragment_is_not_saved_before_it_is_first_written():
    @T.prim_func
    def program(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            if T.get_thread_binding() < 16:
                total = T.alloc_fragment(1, "float32")
                total[0] = 0
                for step in T.serial(4):
                    total[0] += X[step]
                for i in T.Parallel(64):
                    Y[i] = X[i] * total[0]

    assert tl_core.compile(program, target="cuda:sm_90").launcher.usual.binary.log == ""
    x = integers((64,), "float32")
    assert_array_equal(run(tl_core.compile(program, out_idx=-1, target="sim:sm_90"), x), x * x[:4].sum())
