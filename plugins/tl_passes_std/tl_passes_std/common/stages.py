"""Tiles with one copy for each stage of a pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tvm.ir import Call, Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import BufferStore

from tl_core.ir import ops
from tl_core.ir.layouts import SharedLayout
from tl_core.ir.nodes import extents_of, load, region, rewrite, shape_of, starts_of, store
from tl_core.ir.op import op_of, with_args
from tl_core.pipeline import Alternative
from tl_passes_std.common.choices import SHARED_MEMORY, SLIGHT
from tl_passes_std.common.tree import reshaped


def stage_counts(best: int, most: int, stage_bytes: int) -> list[Alternative]:
    """For a pipeline that is taken to be fastest with `best` stages. With one, nothing is loaded ahead."""

    def option(count: int) -> Alternative:
        why = "it hides less latency" if count < best else "the program asks for fewer"
        cost = 1 / count - 1 / best if count <= best else SLIGHT * (count - best)
        return Alternative(count, cost, why, {SHARED_MEMORY: count * stage_bytes})

    return [option(count) for count in range(1, max(most, best) + 1)]


def with_stages(tile: Var, depth: int) -> Var:
    return reshaped(tile, (depth, *shape_of(tile)))


def layout_with_stages(layout: SharedLayout, depth: int) -> SharedLayout:
    return replace(layout, shape=(depth, *layout.shape))


def in_stages(node: object, places: Mapping[Var, tuple[Var, Expr]]) -> Any:
    """`node` with each access to a tile turned to one of its stages: `places[tile]` is (all stages, which)."""

    staged_tiles = {staged for staged, _ in places.values()}

    def redirect(access: Any) -> Any:
        if isinstance(access, Call):
            folds = op_of(access) in (ops.REDUCE, ops.SCAN) and access.args[0].source in staged_tiles
            return with_args(access, list(access.args), axis=access.attrs["axis"] + 1) if folds else access
        tile = access.buffer if isinstance(access, BufferStore) else access.source
        if tile not in places:
            return access
        staged, stage = places[tile]
        if isinstance(access, TensorRegion):
            return region(staged, [stage, *starts_of(access)], [1, *extents_of(access)])
        indices = [stage, *access.indices]
        return (
            load(staged, indices)
            if isinstance(access, TensorLoad)
            else store(staged, indices, access.value, access.span)
        )

    return rewrite(node, (TensorLoad, BufferStore, TensorRegion, Call), redirect)
