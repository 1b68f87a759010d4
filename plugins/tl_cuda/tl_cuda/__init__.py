"""The CUDA backend of tl-core. This module is the plugin, and loads nothing until a CUDA target is named."""

import os
from collections.abc import Iterator

from tl_core import hookimpl
from tl_core.backend.backend import Backend
from tl_core.backend.target import Target
from tl_core.errors import DeviceError
from tl_core.pipeline import Option, Pass
from tl_core.targets import BackendEntry, Finding
from tl_cuda.capabilities import ARCHITECTURES

_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second is WSL's


@hookimpl
def tl_backends() -> list[BackendEntry]:
    return [BackendEntry("cuda", create, ARCHITECTURES, sees_device=sees_device, diagnose=diagnose)]


@hookimpl
def tl_passes(target: Target) -> list[Pass]:
    from tl_cuda.passes.listing import CARRIED, HOPPER

    return [*HOPPER, CARRIED] if target.name.startswith("cuda:") else HOPPER


@hookimpl
def tl_options() -> list[Option]:
    return [Option("tl.disable_wgmma", False, "Keep gemms from the float8 instructions, which sum with fewer bits.")]


def create(architecture: str | None) -> Backend:
    from tl_cuda import backend

    if architecture is None and sees_device():
        return backend.for_current_device()
    return backend.for_architecture(architecture or "sm_90")


def sees_device() -> bool:
    if not any(map(os.path.exists, _DEVICE_FILES)):
        return False
    from tl_cuda.driver import driver

    try:
        driver()
    except DeviceError:
        return False
    return True


def diagnose() -> Iterator[Finding]:
    from tl_cuda import nvrtc
    from tl_cuda.driver import driver

    try:
        yield Finding("NVRTC", True, nvrtc.identity())
    except DeviceError as error:
        yield Finding("NVRTC", False, str(error))
    try:
        cuda = driver()
    except DeviceError as error:
        yield Finding("CUDA driver", False, str(error))
        return
    yield Finding("CUDA driver", True, f"for CUDA {cuda.version // 1000}.{cuda.version % 1000 // 10}")
    for device in range(cuda.devices):
        yield Finding(f"GPU {device}", True, f"{cuda.device_name(device)}, sm_{cuda.capability(device)}")
