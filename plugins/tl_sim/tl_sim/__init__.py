"""Runs the source that a GPU backend emits on the host, thread by thread, and finds the faults that hardware hides."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tl_core import hookimpl
from tl_core.targets import BackendEntry, Finding
from tl_sim.errors import SimulationError

if TYPE_CHECKING:
    from tl_core.backend.backend import Backend

__all__ = ["SimulationError"]


@hookimpl
def tl_backends() -> list[BackendEntry]:
    return [BackendEntry("sim", _create, simulates=True, diagnose=_diagnose)]


def _create(architecture: str | None) -> "Backend":
    from tl_sim.backend import Simulator

    return Simulator(architecture or "sm_90")


def _diagnose() -> Iterator[Finding]:
    from tl_core.errors import CompileError
    from tl_sim.toolchain import version

    try:
        yield Finding("C++ compiler", True, version())
    except CompileError as error:
        yield Finding("C++ compiler", False, str(error))
