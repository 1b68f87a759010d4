"""Joins the CUDA target, dialect, compiler and driver."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tl_core import targets
from tl_core.backend.backend import Backend, Binary, GpuBackend, Options
from tl_core.backend.printer import Dialect
from tl_core.backend.target import Target
from tl_core.errors import DeviceError
from tl_cuda import nvrtc
from tl_cuda.dialect import dialect
from tl_cuda.driver import CudaDriver, driver
from tl_cuda.target import target

# wgmma and setmaxnreg exist only in the "a" form, which runs on no other architecture.
_REAL_ARCHITECTURES = {"sm_90": "sm_90a"}


class CudaBackend(GpuBackend):
    device_type = 2
    host_models = Path(__file__).parent / "models"

    def __init__(self, target: Target, base: str) -> None:
        self.target, self._base = target, base

    @property
    def dialect(self) -> Dialect:
        return dialect(self._base)

    def derived(self, target: Target) -> "CudaBackend":
        return CudaBackend(target, self._base)

    def toolchain(self) -> str:
        return f"{nvrtc.fingerprint()}, {self.target.shared_bytes} bytes of shared memory"

    def warm_up(self) -> None:
        nvrtc.warm_up()

    def compile(self, source: str, names: tuple[str, ...], options: Options) -> Binary:
        named = self.name.removeprefix("cuda:")
        return nvrtc.compile(source, names, _REAL_ARCHITECTURES.get(named, named), options.get("tl.compile_flags", ()))

    def driver(self) -> CudaDriver:
        return driver()

    def runs(self, name: str) -> bool:
        return name in (self.name, "cuda:sm_80")


@cache
def for_architecture(architecture: str, shared_bytes: int | None = None) -> CudaBackend:
    facts = target(architecture)
    if shared_bytes:
        facts = replace(facts, shared_bytes=min(facts.shared_bytes, shared_bytes))
    return CudaBackend(facts, architecture)


def for_current_device() -> Backend:
    """Every GPU from Ampere on that is not Hopper runs sm_80 code, though some have less shared memory."""
    cuda = driver()
    device = cuda.current_device()
    capability = cuda.capability(device)
    if capability < 80:
        raise DeviceError(f"{cuda.device_name(device)} is sm_{capability}, and tl-cuda needs sm_80 or later")
    if capability not in (80, 90) and f"sm_{capability}" in targets.entries()["cuda"].architectures:
        return targets.resolve(f"cuda:sm_{capability}")  # from another plugin
    return for_architecture("sm_90" if capability == 90 else "sm_80", cuda.shared_bytes(device))
