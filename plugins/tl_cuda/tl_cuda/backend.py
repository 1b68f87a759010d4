"""Joins the CUDA target, dialect, compiler and driver."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tl_core.backend.backend import Binary, GpuBackend, Options
from tl_core.backend.printer import Dialect
from tl_core.errors import DeviceError
from tl_cuda import nvrtc
from tl_cuda.dialect import dialect
from tl_cuda.driver import CudaDriver, driver
from tl_cuda.target import target

# wgmma and setmaxnreg exist only in the "a" form, which runs on no other architecture.
_REAL_ARCHITECTURES = {"sm_80": "sm_80", "sm_90": "sm_90a"}


class CudaBackend(GpuBackend):
    device_type = 2
    host_models = Path(__file__).parent / "models"

    def __init__(self, architecture: str, shared_bytes: int | None) -> None:
        self.architecture, facts = architecture, target(architecture)
        self.target = replace(facts, shared_bytes=min(facts.shared_bytes, shared_bytes)) if shared_bytes else facts

    @property
    def dialect(self) -> Dialect:
        return dialect(self.architecture)

    def toolchain(self) -> str:
        return f"{nvrtc.fingerprint()}, {self.target.shared_bytes} bytes of shared memory"

    def warm_up(self) -> None:
        nvrtc.warm_up()

    def compile(self, source: str, names: tuple[str, ...], options: Options) -> Binary:
        return nvrtc.compile(source, names, _REAL_ARCHITECTURES[self.architecture], options.get("tl.compile_flags", ()))

    def driver(self) -> CudaDriver:
        return driver()

    def runs(self, name: str) -> bool:
        return name in (self.name, "cuda:sm_80")


@cache
def for_architecture(architecture: str, shared_bytes: int | None = None) -> CudaBackend:
    return CudaBackend(architecture, shared_bytes)


def for_current_device() -> CudaBackend:
    """Every GPU from Ampere on that is not Hopper runs sm_80 code, though some have less shared memory."""
    cuda = driver()
    device = cuda.current_device()
    capability = cuda.capability(device)
    if capability < 80:
        raise DeviceError(f"{cuda.device_name(device)} is sm_{capability}, and tl-cuda needs sm_80 or later")
    return for_architecture("sm_90" if capability == 90 else "sm_80", cuda.shared_bytes(device))
