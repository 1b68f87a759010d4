"""`T.ptx_ldmatrix` and `T.ptx_stmatrix`: the instruction where there is one, and the same elements everywhere."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.testing import run


def round_trip(dtype, count, trans, columns, skew=0):
    """Two warps load matrices whose rows are scattered over a tile, and store them back in order."""
    size = np.dtype(dtype).itemsize
    shape = (1024 // size // columns, columns)

    @T.prim_func
    def program(X: T.Tensor(shape, dtype), Held: T.Tensor((64, count), "uint32"), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=64):
            thread, held = T.get_thread_binding(), T.alloc_local(count, "uint32")
            x, y = T.alloc_shared(shape, dtype), T.alloc_shared(shape, dtype)
            T.copy(X, x)
            T.clear(y)
            T.ptx_ldmatrix(trans, count, x.access_ptr("r", offset=thread * 5 % 64 * (16 // size) + skew), held.data)
            T.copy(held, Held[thread, :])
            T.ptx_stmatrix(trans, count, y.access_ptr("w", offset=thread * (16 // size)), held.data)
            T.copy(y, Y)

    return program, np.random.default_rng(0).integers(0, 255, 1024, "uint8").view(dtype).reshape(shape)


@pytest.mark.parametrize(
    "case", [("int16", 4, True, 64), ("int8", 2, True, 32), ("int32", 1, False, 16), ("int16", 2, False, 4)], ids=str
)
def test_values(target, case):
    (program, x), (_, count, trans, _) = round_trip(*case), case
    held, y = run(tl_core.compile(program, out_idx=[1, 2], target=target), x)
    matrices = x.reshape(-1).view("uint16").reshape(64, 8)[np.arange(64) * 5 % 64].reshape(2, 4, 8, 8)
    matrices[:, count:] = 0
    assert_array_equal(y.reshape(-1).view("uint16"), matrices.ravel())
    seen = np.ascontiguousarray((matrices.swapaxes(2, 3) if trans else matrices)[:, :count]).view("uint32")
    assert_array_equal(held.reshape(2, 32, count), seen.reshape(2, count, 32).swapaxes(1, 2))


@pytest.mark.parametrize(("architecture", "stores"), [("sm_80", False), ("sm_90", True)])
def test_they_become_the_instructions_on_a_swizzled_tile(architecture, stores):
    @T.prim_func
    def program(X: T.Tensor((32, 64), "float16"), Y: T.Tensor((32, 64), "float16")):
        with T.Kernel(1, threads=32):
            lane, held = T.get_thread_binding(), T.alloc_local(8, "float16")
            x, y = T.alloc_shared((32, 64), "float16"), T.alloc_shared((32, 64), "float16")
            T.copy(X, x)
            for column in T.serial(0, 64, 8):
                T.ptx_ldmatrix(True, 4, T.address_of(x[lane, column]), held.data)
                T.ptx_stmatrix(False, 4, T.address_of(y[lane, column]), held.data)
            T.copy(y, Y)

    kernel = tl_core.compile(program, target=f"cuda:{architecture}")
    text = kernel.get_assembly()
    assert "ldmatrix.sync.aligned.m8n8.x4.trans" in text and "conflicts in x" not in kernel.explain()
    assert ("stmatrix.sync.aligned.m8n8.x4.shared" in text, "shfl" in text) == (stores, not stores)
    x = np.arange(2048, dtype="float16").reshape(32, 64)
    y = run(tl_core.compile(program, out_idx=-1, target=f"sim:{architecture}"), x)
    assert_array_equal(y, x.reshape(4, 8, 8, 8).swapaxes(1, 3).reshape(32, 64))


def test_a_row_off_its_alignment_is_a_fault():
    program, x = round_trip("int16", 1, False, 64, skew=2)
    for target in ("cpu", "sim:sm_90"):
        with pytest.raises(tl_core.DeviceError, match=r"assume|misaligned"):
            run(tl_core.compile(program, out_idx=[1, 2], target=target), x)
