"""The part of `import tilelang` that is a plugin: it keeps an edit of emitted source from being ignored.

Libraries register such callbacks when they are imported, for a few of their kernels. All others must go on working.
"""

from typing import Any

import tvm_ffi

from tl_core import CompileError, hookimpl

CALLBACK = "tilelang_callback_{}_postproc"
"""The name in TVM's registry, for a kind of target. Libraries look it up there, to chain their callbacks."""


@hookimpl
def tl_compile_finished(kernel: Any) -> None:
    callback = tvm_ffi.get_global_func(CALLBACK.format(kernel.target.kind.name), allow_missing=True)
    if callback is not None and callback(source := kernel.get_kernel_source(), str(kernel.target)) != source:
        raise CompileError(
            "a callback from register_*_postproc edits this kernel's source, and tl-core does not compile such edits",
            kernel.prim_func.span,
            "Put your own C++ in T.Kernel's prelude, and use T.call_extern.",
        )
