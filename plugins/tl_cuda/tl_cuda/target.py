"""The facts about each architecture."""

from functools import cache

from tl_core.backend.target import Target
from tl_core.ir import thread_ops
from tl_cuda import atomics, mma, moves
from tl_cuda.dialect import dialect

_SHARED_KIB = {"sm_80": 163, "sm_90": 227}


@cache
def target(arch: str) -> Target:
    """For "sm_80" or "sm_90"."""
    hopper = arch == "sm_90"
    host_ops = [thread_ops.RESIDENT_BLOCKS, thread_ops.TENSOR_MAP] if hopper else [thread_ops.RESIDENT_BLOCKS]
    return Target(
        name=f"cuda:{arch}",
        sms=132 if hopper else 108,
        shared_bytes=_SHARED_KIB[arch] * 1024,
        named_barriers=16,
        max_cluster=8 if hopper else 1,
        ops=frozenset([*dialect(arch).ops, *host_ops]),
        instructions=(*atomics.records(arch), *mma.records(arch), *moves.records(arch)),
    )
