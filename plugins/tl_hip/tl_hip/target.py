"""The facts about each architecture."""

from functools import cache

from tl_core.backend.target import Target
from tl_core.ir import thread_ops
from tl_hip import atomics, mfma
from tl_hip.dialect import LANES, dialect


@cache
def target(arch: str) -> Target:
    """For "gfx90a" or "gfx942"."""
    return Target(
        name=f"hip:{arch}",
        lanes=LANES,
        lockstep_warps=True,
        sms={"gfx90a": 104, "gfx942": 304}[arch],
        shared_bytes=64 * 1024,
        registers=4 * LANES * 512,  # four SIMDs, where each lane has 256 vector and 256 accumulation registers
        thread_registers=512,
        ops=frozenset([*dialect(arch).ops, thread_ops.RESIDENT_BLOCKS]),
        instructions=(*atomics.records(arch), *mfma.records(arch)),
    )
