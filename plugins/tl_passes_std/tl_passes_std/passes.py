"""The standard passes, in order."""

from tl_core.pipeline import Pass, Phase
from tl_passes_std.layout import infer
from tl_passes_std.lower import init_barriers, lower_tiles
from tl_passes_std.normalize import bind_strides, read_only_pointers
from tl_passes_std.schedule import (
    block_order,
    find_pipelines,
    pipeline,
    prefetch,
    stage_reads,
    start_loads,
    stated_order,
)
from tl_passes_std.thread import (
    allocate_shared,
    async_copies,
    find_read_only,
    finish,
    flatten,
    guard_bounds,
    guard_shuffles,
    hoist_broadcast,
    join_stores,
    limit_unrolling,
    lower_atomics,
    note_cliffs,
    pack_nibbles,
    place_barriers,
    share_divisors,
    swizzle,
    vectorize,
)
from tl_passes_std.tile import (
    atomic_reduce,
    bypass_tiles,
    converge_tiles,
    expand_tile_ops,
    fit_registers,
    free_tiles,
    inline_fragments,
    inline_tables,
    merge_blocks,
    private_tables,
    select_gemm,
    select_moves,
    skip_masks,
    tidy,
    whole_loads,
)

_PHASES = {
    Phase.NORMALIZE: {"bind-strides": bind_strides.run, "read-only-pointers": read_only_pointers.run},
    Phase.TILE: {
        "fit-registers": fit_registers.run,
        "stated-order": stated_order.run,
        "select-moves": select_moves.run,
        "tidy": tidy.run,
        "free-tiles": free_tiles.run,
        "private-tables": private_tables.run,
        "converge-tiles": converge_tiles.run,
        "inline-tables": inline_tables.run,
        "bypass-tiles": bypass_tiles.run,
        "whole-loads": whole_loads.run,
        "skip-masks": skip_masks.run,
        "select-gemm": select_gemm.run,
        "stage-reads": stage_reads.run,
        "find-pipelines": find_pipelines.run,
        "order-blocks": block_order.run,
        "pipeline": pipeline.run,
        "prefetch": prefetch.run,
        "start-loads": start_loads.run,
        "expand-tile-ops": expand_tile_ops.run,
        "inline-fragments": inline_fragments.run,
        "merge-blocks": merge_blocks.run,
        "atomic-reduce": atomic_reduce.run,
    },
    Phase.LAYOUT: {"infer-layouts": infer.run},
    Phase.LOWER: {"lower-tiles": lower_tiles.run, "init-barriers": init_barriers.run},
    Phase.THREAD: {
        "allocate-shared": allocate_shared.run,
        "place-barriers": place_barriers.run,
        "guard-bounds": guard_bounds.run,
        "flatten": flatten.run,
        "share-divisors": share_divisors.run,
        "vectorize": vectorize.run,
        "join-stores": join_stores.run,
        "pack-nibbles": pack_nibbles.run,
        "async-copies": async_copies.run,
        "swizzle": swizzle.run,
        "apply-swizzles": swizzle.apply,
        "lower-atomics": lower_atomics.run,
        "limit-unrolling": limit_unrolling.run,
        "hoist-broadcast": hoist_broadcast.run,
        "guard-shuffles": guard_shuffles.run,
        "note-cliffs": note_cliffs.run,
        "find-read-only": find_read_only.run,
        "finish": finish.run,
    },
}

_OPTIONAL = {
    *("free-tiles", "skip-masks", "find-pipelines", "pipeline", "prefetch", "inline-fragments", "merge-blocks"),
    *("atomic-reduce", "vectorize", "join-stores", "swizzle", "limit-unrolling", "hoist-broadcast", "find-read-only"),
    *("note-cliffs", "start-loads", "whole-loads", "private-tables", "stage-reads", "stated-order"),
    *("inline-tables", "share-divisors", "bypass-tiles"),
}

_NEEDS = {
    "infer-layouts": ("tidy", "expand-tile-ops"),
    "place-barriers": ("allocate-shared",),
    "share-divisors": ("flatten",),
    "vectorize": ("flatten",),
    "join-stores": ("flatten",),
    "pack-nibbles": ("flatten",),
    "apply-swizzles": ("flatten",),
}

PASSES = [
    Pass(
        name,
        phase,
        run,
        after=tuple(passes)[max(position - 1, 0) : position],
        needs=_NEEDS.get(name, ()),
        optional=name in _OPTIONAL,
        late=True,
    )
    for phase, passes in _PHASES.items()
    for position, (name, run) in enumerate(passes.items())
]
