"""Changes of layout that go through shared memory a band at a time."""

import numpy as np

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers, same
from tl_core.testing import run


def banded(program, target, count=1):
    kernel = tl_core.compile(program, target=target, pass_configs={"tl.scratch_bytes": 1024})
    assert target == "cpu" or kernel.explain().count(" bands") >= count
    return kernel


def test_a_fragment_larger_than_the_free_shared_memory_changes_layout(target):
    room = min(tl_core.targets.resolve(target).target.shared_bytes, 2**18) - 20_000

    @T.prim_func
    def program(X: T.Tensor((128, 128), "int32"), Y: T.Tensor((128, 128), "int32")):
        with T.Kernel(1, threads=256):
            held, kept = T.alloc_fragment((128, 128), "int32"), T.alloc_shared((room,), "int8")
            T.fill(kept, 2)
            T.copy(X, held)
            for i, j in T.Parallel(128, 128):
                Y[i, j] = held[(j * 5 + 3) % 128, i] + kept[i + j]

    x, y = integers((128, 128), "int32", -999, 999), np.zeros((128, 128), "int32")
    run(tl_core.compile(program, target=target), x, y)
    same(y, x[(np.arange(128) * 5 + 3) % 128].T + 2)


def test_steps_whose_index_is_outside_the_fragment_still_run_once(target):
    @T.prim_func
    def program(X: T.Tensor((50, 24), "int32"), Y: T.Tensor((70, 24), "int32")):
        with T.Kernel(1, threads=64):
            held = T.alloc_fragment((50, 24), "int32")
            T.copy(X, held)
            for i, j in T.Parallel(70, 24):
                Y[i, j] += held[i - 7, (j * 5) % 24] if i >= 7 and i < 57 else 1

    x, y = integers((50, 24), "int32", -999, 999), np.zeros((70, 24), "int32")
    run(banded(program, target), x, y)
    same(y, np.pad(x[:, np.arange(24) * 5 % 24], ((7, 13), (0, 0)), constant_values=1))


def test_two_fragments_are_first_written_in_each_others_bands(target):
    @T.prim_func
    def program(X: T.Tensor((40, 40), "int32"), Y: T.Tensor((2, 40, 40), "int32")):
        with T.Kernel(1, threads=64):
            a, b = T.alloc_fragment((40, 40), "int32"), T.alloc_fragment((40, 40), "int32")
            for i, j in T.Parallel(40, 40):
                a[(i * 3) % 40, j] = X[i, j]
                b[(j * 7) % 40, i] = -X[i, j]
            T.copy(a, Y[0, :, :])
            T.copy(b, Y[1, :, :])

    x, y, at = integers((40, 40), "int32", -999, 999), np.zeros((2, 40, 40), "int32"), np.arange(40)
    run(banded(program, target, count=2), x, y)
    same(y[0][at * 3 % 40], x)
    same(y[1][at * 7 % 40], -x.T)
