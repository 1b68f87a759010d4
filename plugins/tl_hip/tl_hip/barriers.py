"""Barriers that count arrivals, built from atomics in shared memory, since the hardware has none.

A barrier is two words. The first has the phase's parity in its top bit, above the arrivals so far. The second has the
arrivals that end a phase. A block's waves are all resident, so one may spin until another arrives.
"""

from tl_core.backend.helper import Helper
from tl_core.backend.printer.signatures import modelled
from tl_core.ir import ops, thread_ops
from tl_core.ir.nodes import Scope
from tl_core.ir.op import Op
from tl_hip import atomics


def spellings() -> dict[Op, Helper]:
    def on_word(op: str, order: str) -> Helper:
        return atomics.helper(op, "uint32", 1, Scope.SHARED, order, op != "store")

    store, load, add = on_word("store", "relaxed"), on_word("load", "acquire"), on_word("add", "acq_rel")
    nap = modelled("nap", "void", "", "__builtin_amdgcn_s_sleep(1);")
    init = f"{store.name}(barrier, 0);\n{store.name}((u32*)barrier + 1, arrivals);"
    # Arrivals for the next phase may come before the last one of this phase has flipped the bit.
    arrive = (
        f"const u32 needed = {load.name}((u32*)barrier + 1), arrived = ({add.name}(barrier, 1) + 1) & 0x7fffffffu;\n"
        f"if (arrived % needed == 0) {add.name}(barrier, 0x80000000u - needed);"
    )
    wait = f"while (i32({load.name}(barrier) >> 31) == parity) {nap.name}();"
    return {
        thread_ops.BARRIER_INIT: _on_barrier("init", ", i32 arrivals", init, store),
        thread_ops.BARRIER_PUBLISH: Helper.function("tl_barrier_publish", "void", "", ""),
        ops.BARRIER_ARRIVE: _on_barrier("arrive", "", arrive, load, add),
        ops.BARRIER_WAIT: _on_barrier("wait", ", i32 parity", wait, load, nap),
    }


def _on_barrier(name: str, parameters: str, body: str, *needs: Helper) -> Helper:
    return Helper.function(f"tl_barrier_{name}", "void", f"void* barrier{parameters}", body, None, needs)
