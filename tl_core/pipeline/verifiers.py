"""What each phase may leave behind."""

from tvm.tirx import PrimFunc

from tl_core.ir import verify
from tl_core.pipeline.passes import Phase

_AFTER_EVERY_PASS = (verify.well_formed, verify.well_typed)
_AFTER_PHASE = {
    Phase.NORMALIZE: (verify.well_formed, verify.scalar_only),
    Phase.TILE: (verify.well_formed, verify.scalar_only),
    Phase.LAYOUT: (verify.well_formed, verify.scalar_only, verify.laid_out),
    Phase.LOWER: (verify.well_formed, verify.thread_code),
    Phase.THREAD: (verify.well_formed, verify.thread_code, verify.flat),
}


def first_fault(func: PrimFunc, finished: Phase | None = None) -> verify.InvalidIR | None:
    """Why `func` may not end the phase `finished`; with no phase, why no pass may leave it."""
    try:
        for check in _AFTER_PHASE[finished] if finished else _AFTER_EVERY_PASS:
            check(func)
    except verify.InvalidIR as fault:
        return fault
    return None
