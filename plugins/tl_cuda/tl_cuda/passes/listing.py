"""These passes, each in its place among the standard ones."""

from functools import partial

from tl_core.pipeline import Pass, Phase
from tl_cuda.passes import (
    carried,
    load_pipeline,
    overlap_gemms,
    proxy_fences,
    specialize_warps,
    stage_accumulators,
    tma_copies,
)

_tile_pass = partial(Pass, phase=Phase.TILE, optional=True, late=True)

HOPPER = [
    _tile_pass("stage-accumulators", run=stage_accumulators.run, after=("find-pipelines",)),
    _tile_pass("specialize-warps", run=specialize_warps.run, after=("stage-accumulators",), before=("order-blocks",)),
    _tile_pass("bulk-copies", run=tma_copies.run, after=("prefetch",)),
    _tile_pass("overlap-gemms", run=overlap_gemms.run, after=("bulk-copies",)),
    _tile_pass(
        "expand-rings", run=load_pipeline.expand, after=("overlap-gemms",), before=("expand-tile-ops",), optional=False
    ),
    Pass("check-ping-pong", Phase.THREAD, overlap_gemms.check_turns, after=("place-barriers",), late=True),
    Pass(
        "place-proxy-fences",
        Phase.THREAD,
        proxy_fences.run,
        after=("check-ping-pong",),
        before=("guard-bounds",),
        late=True,
    ),
]
"""They are listed for every target, so that a program or a plugin that names one works on all."""

CARRIED = Pass("start-carried-arrays", Phase.THREAD, carried.run, after=("finish",), late=True)
