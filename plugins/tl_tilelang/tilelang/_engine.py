"""TileLang's entries to its own passes and code generator."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tvm.tirx import PrimFunc

import tl_core
from tilelang._refusals import refusal

_NO_EDITS = "tl-core emits other source, so an edit of TileLang's would not fit. Put your own C++ in a prelude."

register_cuda_postproc = register_cuda_postproc_callback = refusal("tilelang.register_cuda_postproc", _NO_EDITS)
register_hip_postproc = register_hip_postproc_callback = refusal("tilelang.register_hip_postproc", _NO_EDITS)
register_c_postproc = register_c_postproc_callback = refusal("tilelang.register_c_postproc", _NO_EDITS)


class CompiledArtifact(NamedTuple):
    kernel_source: str
    params: list[Any]


def lower(
    func_or_mod: PrimFunc,
    target: Any = "auto",
    target_host: Any = None,
    runtime_only: bool = False,
    enable_host_codegen: bool = False,
    enable_device_compile: bool = False,
) -> CompiledArtifact:
    """A program's source and parameters. The options only say which of TileLang's other products are made."""
    kernel = tl_core.compile(func_or_mod, target=target)
    return CompiledArtifact(kernel.get_kernel_source(), kernel.params)


def simplify_prim_func(func: Callable[..., PrimFunc]) -> Callable[..., PrimFunc]:
    """Every compile simplifies its program."""
    return func
