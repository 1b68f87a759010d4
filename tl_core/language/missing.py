"""What to say about a name that `T` does not have."""

import difflib
from collections.abc import Iterable

_INSTEAD = {
    "gemm_sp": "Expand the sparse operand, and use T.gemm.",
    "annotate_safe_value": "A load outside a tensor gives 0. For another value, use T.if_then_else.",
    "ClusterKernel": "Use T.Kernel: the compiler forms clusters where they help.",
    "alloc_cluster_barrier": "Use T.Kernel and T.Pipelined: the compiler forms clusters where they help.",
    "cluster_": "Use T.Kernel and T.Pipelined: the compiler forms clusters where they help.",
    "alloc_tmem": "Blackwell's tensor memory is not supported. Use T.alloc_fragment and T.gemm.",
    "tcgen05": "Blackwell's instructions are not supported. Use T.gemm.",
    "alloc_descriptor": "Use T.gemm, which makes its own descriptors.",
    "alloc_wgmma_desc": "Use T.gemm, which makes its own descriptors.",
    "create_tma_descriptor": "Use T.copy or T.tma_copy, which make their own descriptors.",
    "tma_load": "Use T.tma_copy.",
    "mbarrier_expect_tx": "Use T.tma_copy, which counts its own bytes.",
    "mbarrier_arrive_expect_tx": "Use T.tma_copy, which counts its own bytes, and T.barrier_arrive.",
    "ptx_mma": "Use T.gemm.",
    "ptx_wgmma": "Use T.wgmma_gemm.",
    "ldg": "Use a T.vectorized loop, which makes wide accesses.",
    "stg": "Use a T.vectorized loop, which makes wide accesses.",
    "lds": "Use a T.vectorized loop, which makes wide accesses.",
    "sts": "Use a T.vectorized loop, which makes wide accesses.",
    "TensorCoreIntrinEmitter": "Use T.gemm.",
    "PersistentTileScheduler": "Use T.Persistent.",
    "make_tensor_from_addr": "Pass one tensor and a table of offsets into it.",
    "tfloat32": 'Use float32, with "tl.allow_tf32" in pass_configs.',
    "WS": "Use T.Pipelined, which is specialised by the compiler, or T.ws with barriers.",
    "match_buffer": "Annotate the parameter with T.Tensor, or use T.make_tensor.",
    "PartialFragment": "Leave the reducer's layout to the compiler.",
    "tvm_storage_sync": "Use T.sync_threads.",
}
"""By the start of the name."""


def explain(name: str, known: Iterable[str]) -> str:
    for start, advice in _INSTEAD.items():
        if name.startswith(start):
            return f"T.{name} is part of TileLang, but not of tl-core. {advice}"
    near = difflib.get_close_matches(name, list(known), n=3, cutoff=0.5)
    return f"T.{name} does not exist." + (f" The nearest are {', '.join(f'T.{n}' for n in near)}." if near else "")
