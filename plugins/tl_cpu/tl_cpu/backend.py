"""The `cpu` target."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tvm.tirx import PrimFunc

from tl_core.backend.backend import Binary, HostBackend, HostLaunch, Options
from tl_core.backend.target import Target
from tl_core.ir import ops
from tl_core.ir.text import to_text
from tl_cpu import numbers
from tl_cpu.errors import ExecutionError
from tl_cpu.machine import Pause, run_block
from tl_cpu.program import Program


@dataclass(frozen=True)
class _Listing(Binary):
    scales_round_up: bool = False


class Cpu(HostBackend):
    target = Target(
        "cpu",
        shared_bytes=2**40,
        grid_limits=(2**31 - 1,) * 3,
        named_barriers=16,
        ops=frozenset(
            {ops.SYNC_GRID, ops.BARRIER_ARRIVE, ops.BARRIER_WAIT, ops.NAMED_SYNC, ops.NAMED_ARRIVE, ops.SET_REGISTERS}
        ),
        interprets_tiles=True,
    )

    def build(self, kernels: Sequence[PrimFunc], options: Options) -> Binary:
        for kernel in kernels:
            Program(kernel)  # refuses what it cannot run now, and not at the first call
        text, names = "\n\n".join(map(to_text, kernels)), ("main",) * len(kernels)
        return _Listing(text, names, scales_round_up=bool(options.get("tl.e8m0_round_up")))

    def load(self, binary: Binary) -> Callable[[HostLaunch], None]:
        assert isinstance(binary, _Listing)
        programs: dict[int, Program] = {}

        def run(launch: HostLaunch) -> None:
            if launch.index not in programs:
                programs[launch.index] = Program(launch.func)
            numbers.SCALES_ROUND_UP.set(binary.scales_round_up)
            with np.errstate(all="ignore"):
                _run_grid(programs[launch.index], launch)

        return run


def _run_grid(program: Program, launch: HostLaunch) -> None:
    """Blocks run one after another. One that waits for others lets them go first."""
    places = (place[::-1] for place in itertools.product(*map(range, launch.grid[::-1])))
    arguments = program.arguments(launch.values)
    fresh = (run_block(program.code, program.block(arguments, place)) for place in places)
    spinning: deque[Iterator[Pause]] = deque()
    at_barrier: list[Iterator[Pause]] = []
    while block := next(fresh, None) or (spinning.popleft() if spinning else None):
        pause = next(block, None)
        if pause is not None:
            (at_barrier if pause is Pause.GRID else spinning).append(block)
        if at_barrier and len(at_barrier) == np.prod(launch.grid):
            spinning, at_barrier = deque(at_barrier), []
    if at_barrier:
        problem = f"{len(at_barrier)} of {np.prod(launch.grid)} blocks wait at T.sync_grid, and the others have ended"
        raise ExecutionError(problem).locate(program.grid_barrier)


CPU = Cpu()
