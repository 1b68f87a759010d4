"""GPU arrays without an array library."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tvm_ffi

from tl_core.runtime.arguments import DLTensor, Tensor, describe
from tl_core.runtime.device import device_for
from tl_core.runtime.gpu import GpuLauncher
from tl_core.runtime.launcher import Launcher

_ALLOCATION_ALIGNMENT = 256
_CAPSULE_NAME = b"dltensor"
_libc = ctypes.CDLL(None)
_malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", _libc))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("manager", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


def device_view(like: Tensor, address: int, device_type: int, device: int) -> tvm_ffi.Tensor:
    """Device memory in the shape of `like`. The view owns its description, as one block from malloc, but no data."""
    axes = ctypes.c_int64 * like.rank
    block = _malloc(ctypes.sizeof(_Managed) + 2 * ctypes.sizeof(axes))
    sizes, strides = (axes * 2).from_address(block + ctypes.sizeof(_Managed))
    sizes[:], strides[:] = list(like.size), list(like.stride)
    managed = _Managed.from_address(block)
    managed.tensor = DLTensor(address, device_type, device, like.rank, like.dtype, sizes, strides)
    managed.deleter = ctypes.cast(_libc.free, ctypes.c_void_p)
    return tvm_ffi.from_dlpack(_new_capsule(block, _CAPSULE_NAME, None))


def byte_range(tensor: Tensor) -> tuple[int, int]:
    """From the first byte of a tensor to the one after its last."""
    if 0 in tensor.size:
        return tensor.address, tensor.address
    width = max(((tensor.dtype >> 8 & 0xFF) * (tensor.dtype >> 16) + 7) // 8, 1)
    spans = [(size - 1) * stride * width for size, stride in zip(tensor.size, tensor.stride)]
    low, high = sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)
    return tensor.address + low, tensor.address + high + width


@contextlib.contextmanager
def on_device(launcher: Launcher, values: Sequence[object]) -> Iterator[list[Any]]:
    """A value for each parameter, with NumPy arrays copied to where the kernel runs. Those it writes come back.

    Views keep their strides, their alignment and their overlaps.
    """
    parameters = launcher.rules.signature.parameters
    tensors = {
        position: describe(value, parameters[position].name)
        for position, value in enumerate(values)
        if isinstance(value, np.ndarray)
    }
    if not isinstance(launcher, GpuLauncher):
        yield list(values)
        return
    launcher.rules.refuse_read_only(tensors.items())
    device, moved, places = device_for(launcher.backend, values), list(values), dict[int, int]()
    driver, ranges = device.driver, {position: byte_range(tensor) for position, tensor in tensors.items()}
    with device.current(), contextlib.ExitStack() as cleanup:
        for start, end in _merged(list(ranges.values())):
            allocation = driver.allocate(end - start + _ALLOCATION_ALIGNMENT)
            cleanup.callback(_free, driver, allocation)
            base = allocation + start % _ALLOCATION_ALIGNMENT
            driver.copy(base, start, end - start)
            places |= {position: base - start for position, (low, _) in ranges.items() if start <= low <= end}
        for position, tensor in tensors.items():
            address = tensor.address + places[position]
            moved[position] = device_view(tensor, address, launcher.backend.device_type, device.index)
        driver.synchronize()
        yield moved
        driver.synchronize()
        for position, (start, end) in ranges.items():
            if parameters[position].written:
                driver.copy(start, start + places[position], end - start)


def _free(driver: Any, allocation: int) -> None:
    # After a kernel faults, every call fails with the same status, and the first report is the one to keep.
    with contextlib.suppress(RuntimeError):
        driver.free(allocation)


def _merged(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
