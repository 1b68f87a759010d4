"""The CUDA backend of tl-core. This module is the plugin, and loads nothing until a CUDA target is named."""

import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

from tvm.tirx import PrimFunc

from tl_core import hookimpl
from tl_core.backend.backend import Backend
from tl_core.backend.target import Target
from tl_core.errors import DeviceError
from tl_core.ir import ops, thread_ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.pipeline import Context, Name, Option, Pass, Phase
from tl_core.targets import BackendEntry, Finding
from tl_cuda import cuda_ops  # noqa: F401  # a saved program may name these ops
from tl_cuda.capabilities import FACTS


@hookimpl
def tl_backends() -> list[BackendEntry]:
    return [BackendEntry("cuda", create, tuple(FACTS), sees_device=sees_device, diagnose=diagnose)]


@hookimpl
def tl_passes(target: Target) -> list[Pass]:
    """Hopper's are listed for every target, so that a program or a plugin that names one works on all."""

    def hopper(name: str, where: str, after: str, phase: Phase = Phase.TILE, **more: Any) -> Pass:
        run = _loaded_when_run(where) if target.has(thread_ops.TENSOR_MAP) else lambda func, _: func
        return Pass(name, phase, run, after=(after,), late=True, **more)

    def by_hand(name: str, where: str, phase: Phase, **order: Any) -> Pass:
        def run(func: PrimFunc, ctx: Context) -> PrimFunc:
            launch = Launch.of(func)
            used = set() if "specialized" in launch.settings else effects_of(launch.body).ops
            is_needed = used & {ops.BARRIER_WAIT, ops.EXTERN} or launch.settings.keys() & {"nvidia_ops", "cluster_dims"}
            return _loaded_when_run(where)(func, ctx) if is_needed else func

        return Pass(name, phase, run, late=True, **order)

    def last(name: str, where: str, **more: Any) -> Pass:
        return Pass(name, Phase.THREAD, _loaded_when_run(where), late=True, **more)

    passes = [
        by_hand("fit-nvidia-ops", "plain_meanings:run", Phase.NORMALIZE, after="read-only-pointers"),
        by_hand("own-copies", "own_copies:run", Phase.TILE, after="expand-rings", before="expand-tile-ops"),
        hopper("split-tiles", "split_tiles:run", "whole-loads", before="skip-masks", optional=True),
        hopper("stage-accumulators", "stage_accumulators:run", "find-pipelines", optional=True),
        hopper("specialize-warps", "specialize_warps:run", "stage-accumulators", before="order-blocks", optional=True),
        hopper("bulk-copies", "tma_copies:run", "prefetch", before="start-loads", optional=True),
        hopper("overlap-gemms", "overlap_gemms:run", "start-loads", optional=True),
        hopper("expand-rings", "load_pipeline:expand", "overlap-gemms", before="expand-tile-ops"),
        hopper("check-ping-pong", "overlap_gemms:check_turns", "place-barriers", Phase.THREAD),
        hopper("place-proxy-fences", "proxy_fences:run", "check-ping-pong", Phase.THREAD, before="guard-bounds"),
    ]
    for_ptxas = [
        last("start-carried-arrays", "carried:run", after="finish"),
        last("state-occupancy", "occupancy:run", after="start-carried-arrays", optional=True),
    ]
    return [*passes, *for_ptxas] if target.name.startswith("cuda:") else passes


def _loaded_when_run(where: str) -> Callable[[PrimFunc, Context], PrimFunc]:
    return lambda func, ctx: pkgutil.resolve_name(f"tl_cuda.passes.{where}")(func, ctx)


@hookimpl
def tl_names() -> list[Name]:
    from tl_cuda.language import NAMES

    return NAMES


@hookimpl
def tl_options() -> list[Option]:
    return [Option("tl.disable_wgmma", False, "Keep gemms from the float8 instructions, which sum with fewer bits.")]


def create(architecture: str | None) -> Backend:
    from tl_cuda import backend, visible

    if architecture is None and (gpu := visible.gpu()):
        return backend.for_gpu(gpu)
    return backend.for_architecture(architecture or "sm_90")


def sees_device() -> bool:
    from tl_cuda import visible

    return visible.gpu() is not None


def diagnose() -> Iterator[Finding]:
    from tl_cuda import backend, nvrtc, probe, toolkits
    from tl_cuda.driver import driver

    try:
        nvrtc.capabilities()
        chosen = toolkits.chosen()
        others = ", ".join(sorted({str(each) for each in toolkits.installed()} - {str(chosen)}))
        yield Finding("NVRTC", True, f"{chosen}, at {chosen.library}" + f". Not used: {others}" * bool(others))
    except DeviceError as error:
        yield Finding("NVRTC", False, str(error))
    try:
        cuda = driver()
    except DeviceError as error:
        yield Finding("CUDA driver", False, str(error))
        return
    yield Finding("CUDA driver", True, f"for CUDA {toolkits.spelt(cuda.version)}")
    for device in range(cuda.devices):
        gpu = probe.gpu(device)
        try:
            nvrtc.require(architecture := backend.for_gpu(gpu).name.removeprefix("cuda:"))
            yield Finding(f"GPU {device}", True, f"{gpu['name']}, sm_{gpu['capability']}, with code for {architecture}")
        except DeviceError as error:
            yield Finding(f"GPU {device}", False, str(error))
