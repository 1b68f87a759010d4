"""The HIP runtime: modules, memory, and the entry points that the native launcher calls."""

import ctypes
import os
from functools import cache
from typing import Any

from tl_core.backend.backend import Binary, Driver, EntryPoints
from tl_core.errors import DeviceError
from tl_hip.hiprtc import why_not_loaded


class HipDriver(Driver):
    def __init__(self) -> None:
        from hip import hip
        from rocm.bindings.util.paths import get_library_path

        self._hip = hip
        try:
            # The very file that the bindings open, so that both reach one runtime.
            self._library = ctypes.CDLL(os.fsdecode(get_library_path("amdhip64")))
        except OSError as error:
            raise DeviceError(why_not_loaded("amdhip64")) from error
        status, self.device_count = hip.hipGetDeviceCount()
        if status or not self.device_count:
            raise DeviceError(f"HIP sees no AMD GPU ({self.reason(status)}). The target sim:gfx942 runs without one.")

    def _call(self, name: str, *args: object) -> Any:
        status, *results = getattr(self._hip, name)(*args)
        if status:
            raise DeviceError(f"{name} failed: {self.reason(status)}")
        return results[0] if results else None

    def entry_points(self) -> EntryPoints:
        launches = ("hipModuleLaunchKernel", "hipModuleLaunchCooperativeKernel")
        names = (*launches, "hipGetDevice", "hipSetDevice", "hipStreamIsCapturing")
        return EntryPoints(*(ctypes.cast(self._library[name], ctypes.c_void_p).value or 0 for name in names))

    def reason(self, status: int) -> str:
        # Not through the bindings, which refuse a status that is newer than they are.
        describe = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)(("hipGetErrorString", self._library))
        return f"{describe(int(status)).decode()}, status {int(status)}"

    def current_device(self) -> int:
        return self._call("hipGetDevice")

    def device_name(self, device: int) -> str:
        return _text(self._call("hipGetDeviceProperties", device).name)

    def architecture(self, device: int) -> str:
        """Such as "gfx942", without the features that follow it."""
        return _text(self._call("hipGetDeviceProperties", device).gcnArchName).partition(":")[0]

    def context(self, device: int) -> int:
        return device

    def load(self, binary: Binary, device: int) -> int:
        try:
            return int(self._call("hipModuleLoadData", binary.image))
        except DeviceError as error:
            arch = self.architecture(device)
            raise DeviceError(f"{error}. GPU {device} is a {arch}, and runs only code for hip:{arch}.") from None

    def unload(self, module: int) -> None:
        self._call("hipModuleUnload", module)

    def function(self, module: int, name: str, shared_bytes: int) -> int:
        return int(self._call("hipModuleGetFunction", module, name.encode()))

    def resident_blocks(self, function: int, device: int, threads: int, shared_bytes: int, cluster: int) -> int:
        each = self._call("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, shared_bytes)
        return each * self._call("hipGetDeviceProperties", device).multiProcessorCount

    def allocate(self, size: int) -> int:
        return int(self._call("hipMalloc", size))

    def free(self, address: int) -> None:
        self._call("hipFree", address)

    def copy(self, destination: int, source: int, size: int) -> None:
        self._call("hipMemcpy", destination, source, size, self._hip.hipMemcpyKind.hipMemcpyDefault)

    def synchronize(self) -> None:
        self._call("hipDeviceSynchronize")


@cache
def driver() -> HipDriver:
    return HipDriver()


def _text(field: bytes | str) -> str:
    return (field if isinstance(field, str) else field.decode(errors="replace")).partition("\0")[0]
