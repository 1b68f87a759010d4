"""What each phase may leave behind."""

from tvm.tirx import PrimFunc

from tl_core.errors import CompileError
from tl_core.pipeline.passes import Phase


def first_fault(func: PrimFunc, finished: Phase | None = None) -> CompileError | None:
    return None
