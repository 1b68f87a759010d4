"""A NumPy interpreter of tl-core's tile IR: the default without a GPU, and the statement of what programs mean.

`program` turns a launch into a list of instructions, and `machine` runs them, for all the threads of a block or all
the steps of a parallel loop at once.
"""

from typing import Any

from tl_core import hookimpl
from tl_core.targets import BackendEntry


def _create(architecture: str | None) -> Any:
    from tl_cpu.backend import CPU

    return CPU


@hookimpl
def tl_backends() -> list[BackendEntry]:
    return [BackendEntry("cpu", _create)]
