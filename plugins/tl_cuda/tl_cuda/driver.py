"""The CUDA driver, through cuda-bindings."""

import re
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from tl_core.backend.backend import Binary, Driver, EntryPoints
from tl_core.errors import DeviceError
from tl_core.ir.dtypes import bits
from tl_cuda import min_max
from tl_cuda.capabilities import ORIN

_API_VERSION = 12000
"""Of the entry points: the native launcher calls them with the arguments that they had in CUDA 12.0."""
_ENTRY_POINTS = (
    "cuLaunchKernel",
    "cuLaunchCooperativeKernel",
    "cuCtxGetCurrent",
    "cuCtxSetCurrent",
    "cuStreamIsCapturing",
    "cuTensorMapEncodeTiled",
)
_SHARED_WITHOUT_ASKING = 48 * 1024
# A copy needs only an element's size; a reduction needs its type.
_MAP_TYPES = ("int32", "int64", "float16", "bfloat16", "float32", "float64")


def _reason(status: int) -> str:
    try:
        known = cu.CUresult(status)
    except ValueError:
        return f"CUDA status {status}"
    failed, text = cu.cuGetErrorString(known)
    return known.name if failed else f"{text.decode()} ({known.name})"


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise DeviceError(f"{function.__name__} failed: {_reason(int(status))}")
    return results[0] if results else None


def ptx_for(driver_version: int, ptx: str) -> bytes:
    """What a driver can compile, though it may be older than NVRTC. CUDA 13.n has PTX 9.n."""
    release = driver_version // 1000, driver_version % 1000 // 10

    def lowered(line: re.Match[str]) -> str:
        return ".version {}.{}".format(*min((int(line[1]), int(line[2])), (release[0] - 4, release[1])))

    ptx = re.sub(r"^\.version (\d+)\.(\d+)", lowered, ptx, count=1, flags=re.MULTILINE)
    return (min_max.kept_apart(ptx) if release < min_max.FIXED_IN else ptx).encode() + b"\0"


class CudaDriver(Driver):
    """It works in each device's primary context, as PyTorch and CuPy do."""

    def __init__(self) -> None:
        try:
            (status,) = cu.cuInit(0)
        except (RuntimeError, OSError) as error:
            way_out = 'Install the NVIDIA driver, or compile for the target "cpu" or "sim:sm_90".'
            raise DeviceError(f"there is no CUDA driver ({error}). {way_out}") from error
        if status:
            raise DeviceError(f"the CUDA driver has no usable GPU: {_reason(int(status))}")
        self.version: int = _call(cu.cuDriverGetVersion)
        self.devices: int = _call(cu.cuDeviceGetCount)

    def entry_points(self) -> EntryPoints:
        flags = int(cu.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM)
        addresses = [int(_call(cu.cuGetProcAddress, name.encode(), _API_VERSION, flags)) for name in _ENTRY_POINTS]
        if not all(addresses):
            raise DeviceError(f"the CUDA driver lacks {_ENTRY_POINTS[addresses.index(0)]}. Install a newer one.")
        return EntryPoints(*addresses)

    def reason(self, status: int) -> str:
        return _reason(status)

    def current_device(self) -> int:
        status, device = cu.cuCtxGetDevice()
        return 0 if status else int(device)

    def device_name(self, device: int) -> str:
        return str(_call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode())

    def _attribute(self, device: int, name: str) -> int:
        return int(
            _call(cu.cuDeviceGetAttribute, getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        )

    def capability(self, device: int) -> int:
        major, minor = (self._attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        return 10 * major + minor

    def shared_bytes(self, device: int) -> int:
        return self._attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def context(self, device: int) -> int:
        return int(_call(cu.cuDevicePrimaryCtxRetain, device))

    def load(self, binary: Binary, device: int) -> int:
        ((number, suffix),) = re.findall(r"^\.target sm_(\d+)(a?)", binary.assembly, re.MULTILINE)
        built, present = int(number), self.capability(device)
        if present < built or (suffix and present != built):
            raise DeviceError(
                f"this kernel is for sm_{built}, but {self.device_name(device)} is sm_{present}. "
                'Compile for the target "cuda", which follows the GPU.'
            )
        # A cubin runs within its major version. For a later one, the driver compiles the PTX.
        is_kin = present == built or (present // 10 == built // 10 and ORIN not in (present, built))
        is_native = is_kin and binary.image.startswith(b"\x7fELF")
        return int(_call(cu.cuModuleLoadData, binary.image if is_native else ptx_for(self.version, binary.assembly)))

    def unload(self, module: int) -> None:
        _call(cu.cuModuleUnload, cu.CUmodule(module))

    def function(self, module: int, name: str, shared_bytes: int) -> int:
        function = _call(cu.cuModuleGetFunction, cu.CUmodule(module), name.encode())
        if shared_bytes > _SHARED_WITHOUT_ASKING:
            device = self.current_device()
            if shared_bytes > (limit := self.shared_bytes(device)):
                problem = f"{name} needs {shared_bytes} bytes of shared memory, and {self.device_name(device)} has"
                raise DeviceError(f"{problem} {limit}. Use smaller tiles or fewer stages.")
            attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call(cu.cuFuncSetAttribute, function, attribute, shared_bytes)
        return int(function)

    def resident_blocks(self, function: int, device: int, threads: int, shared_bytes: int, cluster: int) -> int:
        handle, sms = cu.CUfunction(function), self._attribute(device, "MULTIPROCESSOR_COUNT")
        if cluster == 1:
            return sms * int(_call(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor, handle, threads, shared_bytes))
        size = cu.CUlaunchAttribute()
        size.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size.value.clusterDim.x, size.value.clusterDim.y, size.value.clusterDim.z = cluster, 1, 1
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = sms * cluster, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes, config.attrs, config.numAttrs = shared_bytes, [size], 1
        return cluster * int(_call(cu.cuOccupancyMaxActiveClusters, handle, config))

    def allocate(self, size: int) -> int:
        return int(_call(cu.cuMemAlloc, size))

    def free(self, address: int) -> None:
        _call(cu.cuMemFree, address)

    def copy(self, destination: int, source: int, size: int) -> None:
        if size:
            _call(cu.cuMemcpy, destination, source, size)

    def synchronize(self) -> None:
        _call(cu.cuCtxSynchronize)

    def tensor_map_codes(self, dtype: str, swizzle: int) -> tuple[int, int, int, int, int]:
        element = dtype.upper() if dtype in _MAP_TYPES else f"UINT{bits(dtype)}"
        span = f"{swizzle}B" if swizzle else "NONE"
        return (
            int(getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}")),
            int(cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
            int(getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{span}")),
            int(cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            int(cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),  # which fills with zeros
        )


@cache
def driver() -> CudaDriver:
    return CudaDriver()
