"""The figures by which passes rank their alternatives. A target may have its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Costs:
    """None of them decides what is legal. The defaults are estimates for Hopper, tuned on whole kernels."""

    # What a thread pays, in the time of one plain instruction.
    global_access: float = 8
    shared_access: float = 4
    shuffle: float = 4
    barrier: float = 40
    spill: float = 16
    """For each use of a value that has no register."""
    scattering: float = 8
    """How many times dearer a global access is when it wastes most of each sector."""
    unknown_steps: int = 8
    """What a loop of run-time length counts as."""
    margin: float = 0.15
    """By what share an estimate must favour an unusual alternative."""

    # What hides the latency of memory.
    bytes_in_flight: int = 192
    """What one thread may have on its way from global memory at once."""
    sm_bytes_in_flight: int = 96 * 1024
    """What all blocks that could share an SM should have on their way. Registers often leave room for only half."""
    prefetched_bytes: int = 128
    """What one thread may hold for the next step of a loop."""
    least_stages: int = 3
    """With fewer, a pipeline leaves a load too little time."""
    enough_stages: int = 4
    """Behind a lone gemm. More are not worth shared memory that has another use."""
    most_stages: int = 8
    blocks_to_fill: int = 4
    """For each SM, the small blocks that a grid must have to keep it busy."""
    blocks_to_overlap: int = 3
    """What must still fit on an SM after shared memory is spent by choice."""
    unrolled_vectors: int = 16
    """Of a loop that uses no fragment."""
    merged_warps: int = 4
    """In a block that does the work of several small ones."""
    merged_lanes: int = 8
    """The most elements that one of its threads takes."""

    # Where a rewrite starts to pay.
    pipeline_steps: int = 4
    cluster_steps: int = 8
    transpose_steps: int = 4
    """For each thread, in a loop that a fragment is transposed for."""
    ping_pong_products: int = 512
    """Multiply-adds in a step, for each element of the first gemm's result."""
    divisions_to_share: int = 4
    """For each divisor, before its reciprocal is worth the test of the operands' sizes."""
    updates_to_combine: int = 4
    """For each atomic that is left."""
    updates_to_skip: int = 32
    """For each element, before a look at a maximum spares enough atomics."""
    gathered_bytes: int = 32 * 1024
    """The largest destination of atomics that is worth a copy in shared memory."""
    reused_bytes: int = 1024
    """Reusing less shared memory than this gains nothing for the barrier that it costs."""
    rolled_sort_bytes: int = 64
    """With this much of a run in each thread, a sort's stages stay loops, which keeps its code small."""
    exchanged_bytes: int = 32 * 1024
    """The most of a sort's keys that pass through shared memory at one time."""

    band_bytes: int = 1024
    """The least of a fragment that is worth a round through shared memory."""
    unrolled_statements: int = 3072
    """In one loop nest. More would take the toolchain seconds."""

    table_bytes: int = 272
    """The largest shared table that is worth a copy in each thread."""

    # Registers.
    working_registers: int = 44
    """What a thread needs besides its share of the fragments."""
    exchange_registers: int = 32
    """What it is worth to spare a fragment its way through shared memory."""
    replicated_elements: int = 32
    """A fragment this small costs little when several threads hold each element."""
    partial_elements: int = 4096
    """The largest destination of atomics that is worth a copy in registers."""
