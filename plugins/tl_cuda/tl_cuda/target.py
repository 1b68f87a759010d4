"""The facts about each architecture."""

from functools import cache
from typing import NamedTuple

from tl_core.backend.target import Target
from tl_core.ir import thread_ops
from tl_cuda import atomics, mma, moves
from tl_cuda.capabilities import HOPPER, capability_of
from tl_cuda.dialect import dialect


class _Row(NamedTuple):
    shared_kib: int
    """The most that a block may ask for."""

    sm_threads: int
    sms: int
    """Of a common GPU of this architecture."""


FACTS = {
    "sm_75": _Row(64, 1024, 40),  # T4
    "sm_80": _Row(163, 2048, 108),  # A100
    "sm_86": _Row(99, 1536, 82),  # RTX 3090
    "sm_87": _Row(163, 1536, 16),  # Jetson AGX Orin
    "sm_89": _Row(99, 1536, 128),  # RTX 4090
    "sm_90": _Row(227, 2048, 132),  # H100
    "sm_100": _Row(227, 2048, 148),  # B200
    "sm_103": _Row(227, 2048, 148),  # B300
    "sm_120": _Row(99, 1536, 170),  # RTX 5090
}


@cache
def target(arch: str) -> Target:
    facts, capability = FACTS[arch], capability_of(arch)
    hopper = capability == HOPPER
    host_ops = [thread_ops.RESIDENT_BLOCKS, thread_ops.TENSOR_MAP] if hopper else [thread_ops.RESIDENT_BLOCKS]
    return Target(
        name=f"cuda:{arch}",
        sms=facts.sms,
        sm_threads=facts.sm_threads,
        shared_bytes=facts.shared_kib * 1024,
        named_barriers=16,
        max_cluster=8 if hopper else 1,
        ops=frozenset([*dialect(arch).ops, *host_ops]),
        instructions=(*atomics.records(capability), *mma.records(capability), *moves.records(capability)),
    )
