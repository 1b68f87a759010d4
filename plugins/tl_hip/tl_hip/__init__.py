"""The HIP backend of tl-core, for AMD's gfx90a and gfx942. It has not run on AMD hardware."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from tl_core import hookimpl
from tl_core.errors import ConfigError, DeviceError
from tl_core.pipeline import Option
from tl_core.targets import BackendEntry, Finding

if TYPE_CHECKING:
    from tl_core.backend.backend import Backend

ARCHITECTURES = ("gfx90a", "gfx942")
_KERNEL_DRIVER = "/dev/kfd"


@hookimpl
def tl_backends() -> list[BackendEntry]:
    return [BackendEntry("hip", _create, ARCHITECTURES, sees_device=_sees_device, diagnose=_diagnose)]


@hookimpl
def tl_options() -> list[Option]:
    meaning = "Use gfx90a's own float atomic adds, which are lost on fine-grained memory."
    return [Option("hip.unsafe_float_atomics", False, meaning)]


@cache
def _create(arch: str | None) -> Backend:
    from tl_hip.backend import Hip

    if arch is None:
        return _create(_visible_architecture() or "gfx942")
    if arch not in ARCHITECTURES:  # hipRTC crashes the process on one that it does not know
        hint = f"It supports {' and '.join(ARCHITECTURES)}. To run without the GPU, name the target 'cpu'."
        raise ConfigError(f"tl-hip cannot compile for {arch}", hint=hint)
    return Hip(arch)


def _visible_architecture() -> str | None:
    if not os.path.exists(_KERNEL_DRIVER):
        return None
    from tl_hip.driver import driver

    try:
        return driver().architecture(driver().current_device())
    except DeviceError:
        return None


def _sees_device() -> bool:
    """Also one that it cannot compile for, so that "auto" says so and does not fall to the CPU."""
    return _visible_architecture() is not None


def _diagnose() -> Iterator[Finding]:
    from tl_hip import hiprtc
    from tl_hip.driver import driver

    library = hiprtc.library()
    yield Finding("hipRTC", library is not None, library or hiprtc.why_not_loaded("hiprtc"))
    if library is None:
        return
    try:
        runtime = driver()
        for device in range(runtime.device_count):
            arch = runtime.architecture(device)
            yield Finding(f"GPU {device}", arch in ARCHITECTURES, f"{runtime.device_name(device)} ({arch})")
    except DeviceError as error:
        yield Finding("GPU", False, str(error))
