"""Looking inside the pipeline: the IR after each pass, and the layouts that were chosen."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tvm import tirx
from tvm.tirx import PrimFunc

from tl_core import targets
from tl_core.config_keys import options_from
from tl_core.errors import ConfigError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.layouts import Layout, SharedLayout
from tl_core.ir.nodes import find
from tl_core.ir.text import to_text
from tl_core.pipeline import Phase, Step, lower


def steps(program: PrimFunc, target: str = "auto", pass_configs: Mapping[Any, Any] | None = None) -> list[Step]:
    """Every pass that runs for the usual class of call, in order. It goes past the cache, and builds no binary."""
    seen: list[Step] = []
    lower(program, targets.resolve(target).target, options=options_from(pass_configs, None), observe=seen.append)
    return seen


def diff(step: Step, context: int = 2) -> str:
    """What a pass changed, as the hunks of a unified diff; empty if nothing."""
    before, after = to_text(step.before).splitlines(), to_text(step.after).splitlines()
    return "\n".join(list(difflib.unified_diff(before, after, n=context, lineterm=""))[2:])


def report(step: Step) -> str:
    """A heading with the pass's phase, plugin and time, and then its diff."""
    changes = diff(step)
    heading = f"=== {step.phase.name} {step.name} ({step.plugin}): {step.seconds * 1e3:.2f} ms"
    return f"{heading}\n{changes}" if changes else f"{heading}, no change"


class Tile(NamedTuple):
    """A fragment or shared tile, as the phase LAYOUT leaves it."""

    name: str
    dtype: str
    layout: Layout | SharedLayout


def tiles(program: PrimFunc, target: str = "auto", pass_configs: Mapping[Any, Any] | None = None) -> list[Tile]:
    """The tiles of a program in order of allocation. A name that recurs is numbered."""
    facts = targets.resolve(target).target
    if facts.interprets_tiles:
        raise ConfigError(f"{facts.name} interprets whole tiles, so it chooses no layouts", hint="Name a GPU target.")
    last: dict[str, PrimFunc] = {}

    def remember(step: Step) -> None:
        if step.phase is Phase.LAYOUT:
            last[step.after.attrs["name"]] = step.after

    # To the end, as a later pass may start the pipeline over.
    lower(program, facts, options=options_from(pass_configs, None), observe=remember)
    found: dict[str, Tile] = {}
    for alloc in find([func.body for func in last.values()], tirx.AllocBuffer):
        if "layout" in alloc.annotations and "arrivals" not in alloc.annotations:  # a barrier is no tile
            name, number = str(alloc.buffer.name), 1
            while name in found:
                number += 1
                name = f"{alloc.buffer.name}.{number}"
            found[name] = Tile(name, dtype_of(alloc.buffer), alloc.annotations["layout"])
    return list(found.values())
