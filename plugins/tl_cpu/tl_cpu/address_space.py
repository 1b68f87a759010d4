"""The process's memory, for tensors at addresses that a program holds as integers."""

import ctypes
import mmap
from collections.abc import Sequence

import numpy as np

from tl_cpu.errors import ExecutionError
from tl_cpu.machine import Lanes
from tl_cpu.memory import Memory
from tl_cpu.numbers import Array

_LIBC = ctypes.CDLL(None)


def _is_mapped(page: int) -> bool:
    resident = ctypes.c_char()
    return _LIBC.mincore(ctypes.c_void_p(page * mmap.PAGESIZE), ctypes.c_size_t(1), ctypes.byref(resident)) == 0


class AddressSpace(Memory):
    """Each access goes through an array over just the addresses that it reaches."""

    def __init__(self, dtype: str) -> None:
        super().__init__("memory", np.empty(0, dtype))

    def _window(self, lanes: Lanes, indices: Sequence[Array]) -> tuple[Memory, list[Array]]:
        (index,), size = indices, self.array.itemsize
        reached = lanes.of_active(index).astype(np.int64)
        for page in np.unique(reached * size // mmap.PAGESIZE).tolist():
            if page < 0 or not _is_mapped(page):
                address = page * mmap.PAGESIZE
                raise ExecutionError(f"there is no memory near the address {address:#x}, in block {lanes.place}")
        first, last = int(reached.min()), int(reached.max())
        window = (ctypes.c_char * ((last - first + 1) * size)).from_address(first * size)
        position = np.where(lanes.active(), index - np.int64(first), 0)
        return Memory(self.name, np.frombuffer(window, self.dtype)), [position]

    def load(self, lanes: Lanes, indices: Sequence[Array]) -> Array:
        window, position = self._window(lanes, indices)
        return window.load(lanes, position)

    def store(self, lanes: Lanes, indices: Sequence[Array], value: Array) -> None:
        window, position = self._window(lanes, indices)
        window.store(lanes, position, value)

    def update(self, lanes: Lanes, op: str, indices: Sequence[Array], operands: Sequence[Array], wanted: bool) -> Array:
        window, position = self._window(lanes, indices)
        return window.update(lanes, op, position, operands, wanted)
