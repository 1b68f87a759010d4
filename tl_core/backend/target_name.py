"""A target's name, as kernels and TileLang's helpers give it."""

from types import SimpleNamespace
from typing import Any

from tl_core.backend.target import Target


class TargetName(str):
    """A plain name, such as "cuda:sm_90", that also has the attributes which programs read from TVM's `Target`."""

    kind: Any
    attrs: dict[str, Any]

    @classmethod
    def of(cls, name: str, target: Target) -> "TargetName":
        result, (kind, _, architecture) = cls(name), target.name.partition(":")
        result.kind = SimpleNamespace(name=kind)
        result.attrs = {"thread_warp_size": target.lanes, "max_shared_memory_per_block": target.shared_bytes}
        if architecture:
            result.attrs |= {"arch": architecture, "mcpu": architecture}
        vars(result).update(result.attrs)
        return result
