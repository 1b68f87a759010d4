"""Hardware-neutral lowering and optimisation for tl-core."""

from tl_core import hookimpl
from tl_core.backend.target import Target
from tl_core.pipeline import Option, Pass


@hookimpl
def tl_passes(target: Target) -> list[Pass]:
    from tl_passes_std.passes import PASSES

    return PASSES


@hookimpl
def tl_options() -> list[Option]:
    return [
        Option("tl.persistent_blocks", True, "Make a kernel with a producer warp persistent."),
        Option("tl.clusters", True, "Let pairs of persistent blocks share the loads that they have in common."),
        Option("tl.take_turns", True, "Let warp groups start the gemms of a rotated loop in ping-pong."),
        Option("tl.disable_safe_memory_legalize", False, "Let an element's index run on into a tensor's next row."),
        Option("tl.scratch_bytes", 2**20, "A larger fragment changes layout in bands, which saves shared memory."),
    ]
