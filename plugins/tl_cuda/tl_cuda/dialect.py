"""CUDA's spellings, for the core's printer."""

from functools import cache

from tl_core.backend.printer import Dialect, Spelling
from tl_core.backend.printer.signatures import modelled
from tl_core.ir import ops
from tl_core.ir.launch import Launch
from tl_cuda import arithmetic, background, synchronization
from tl_cuda.ptx import SHARED_ADDRESS

__all__ = ["SHARED_ADDRESS", "dialect"]

_PREAMBLE = """\
#define TL_DEVICE static __device__ __forceinline__
#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used
"""
_FAIL = modelled("fail", "void", "const char* message", '__assertfail(message, "tile program", 0, "kernel", 1);')


@cache
def dialect(arch: str) -> Dialect:
    """For "sm_80" or "sm_90"."""
    hopper = {"sm_80": False, "sm_90": True}[arch]
    return Dialect(
        name=f"cuda:{arch}",
        preamble=_PREAMBLE,
        attributes=_attributes,
        ops={**synchronization.spellings(hopper), **background.spellings(hopper), ops.ASSERT: _FAIL},
        operations=arithmetic.operations(hopper),
        approximations=arithmetic.fast_operations(),
        handle_parameter=Spelling("const __grid_constant__ tl_tensor_map {0}", (background.TENSOR_MAP,)),
    )


def _attributes(launch: Launch) -> str:
    blocks, cluster = int(launch.settings.get("min_blocks", 0)), int(launch.settings.get("cluster", 1))
    bounds = f"__launch_bounds__({launch.threads}, {blocks})" if blocks else f"__launch_bounds__({launch.threads})"
    return f"{bounds} __cluster_dims__({cluster}, 1, 1)" if cluster > 1 else bounds
