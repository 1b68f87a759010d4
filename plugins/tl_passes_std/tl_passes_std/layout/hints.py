"""The layouts that a program asks for, where they fit what the passes have made of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from tvm.ir import Call, TensorRegion, Var

from tl_core.ir import ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.layouts import Layout
from tl_core.ir.nodes import Scope, find, scope_of, shape_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.sites import Site
from tl_passes_std.common.choices import whether
from tl_passes_std.common.marks import COMBINE


def of_fragments(launch: Launch, sites: list[Site], ctx: Context) -> dict[Var, Layout]:
    groups = {use.tile: site.group.size for site in sites for use in site.uses}
    hinted: dict[Var, Layout] = {}
    calls = find(launch.body, Call)
    for hint in filter(ops.ANNOTATE_LAYOUT.matches, calls):
        if hint.attrs["kind"] == "fragment" and scope_of(tile := hint.args[0].source) == Scope.FRAGMENT:
            if layout := _layout(shape_of(tile), hint.attrs, groups.get(tile)):
                hinted.setdefault(tile, layout)
    # Code that takes a fragment's registers as they lie counts on its hint.
    others = [call for call in calls if not (ops.ANNOTATE_LAYOUT.matches(call) or COMBINE.matches(call))]
    is_binding = any(a.buffer in hinted and isinstance(a.node, TensorRegion) for a in effects_of(others).accesses)
    is_kept = hinted and (is_binding or whether(ctx, "layout hints", launch.span, "the program gives them"))
    return hinted if is_kept else {}


def of_loops(sites: list[Site]) -> dict[Site, Layout | int]:
    """A loop's layout, or else how many neighbouring steps a thread takes."""
    found: dict[Site, Layout | int] = {}
    for site in sites:
        if site.nest is None or (hint := site.nest.annotations.get("hint")) is None:
            continue
        is_alike = tuple(map(int, hint.get("shape", ()))) == site.nest.extents
        layout = _layout(site.nest.extents, hint, site.group.size) if is_alike else None
        if layout and layout.replication == 1:
            found[site] = layout
        elif "run" in hint:
            found[site] = int(hint["run"])
    return found


def _layout(shape: Sequence[int], hint: Mapping[str, Any], threads: int | None) -> Layout | None:
    digits = ([*map(int, hint[key])] for key in ("threads", "registers"))
    layout = Layout(shape, *([flat[n : n + 3] for n in range(0, len(flat), 3)] for flat in digits))
    return layout if layout.is_valid() and layout.thread_count == threads else None
