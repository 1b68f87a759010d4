"""The CUDA backend of tl-core. This module is the plugin, and loads nothing until a CUDA target is named."""

import os
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

from tvm.tirx import PrimFunc

from tl_core import hookimpl
from tl_core.backend.backend import Backend
from tl_core.backend.target import Target
from tl_core.errors import DeviceError
from tl_core.ir import thread_ops
from tl_core.pipeline import Context, Option, Pass, Phase
from tl_core.targets import BackendEntry, Finding

ARCHITECTURES = ("sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120")

_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second is WSL's


@hookimpl
def tl_backends() -> list[BackendEntry]:
    return [BackendEntry("cuda", create, ARCHITECTURES, sees_device=sees_device, diagnose=diagnose)]


@hookimpl
def tl_passes(target: Target) -> list[Pass]:
    """Hopper's are listed for every target, so that a program or a plugin that names one works on all."""

    def hopper(name: str, where: str, after: str, phase: Phase = Phase.TILE, **more: Any) -> Pass:
        run = _loaded_when_run(where) if target.has(thread_ops.TENSOR_MAP) else lambda func, _: func
        return Pass(name, phase, run, after=(after,), late=True, **more)

    passes = [
        hopper("stage-accumulators", "stage_accumulators:run", "find-pipelines", optional=True),
        hopper("specialize-warps", "specialize_warps:run", "stage-accumulators", before="order-blocks", optional=True),
        hopper("bulk-copies", "tma_copies:run", "prefetch", optional=True),
        hopper("overlap-gemms", "overlap_gemms:run", "bulk-copies", optional=True),
        hopper("expand-rings", "load_pipeline:expand", "overlap-gemms", before="expand-tile-ops"),
        hopper("check-ping-pong", "overlap_gemms:check_turns", "place-barriers", Phase.THREAD),
        hopper("place-proxy-fences", "proxy_fences:run", "check-ping-pong", Phase.THREAD, before="guard-bounds"),
    ]
    carried = Pass("start-carried-arrays", Phase.THREAD, _loaded_when_run("carried:run"), after=("finish",), late=True)
    return [*passes, carried] if target.name.startswith("cuda:") else passes


def _loaded_when_run(where: str) -> Callable[[PrimFunc, Context], PrimFunc]:
    return lambda func, ctx: pkgutil.resolve_name(f"tl_cuda.passes.{where}")(func, ctx)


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
