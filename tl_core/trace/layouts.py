"""The layouts that a program's tiles are given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tvm import tirx
from tvm.tirx import PrimFunc

from tl_core import targets
from tl_core.errors import ConfigError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.layouts import Layout, SharedLayout
from tl_core.ir.nodes import find
from tl_core.pipeline import Phase, Step
from tl_core.trace.passes import lower_for


class Tile(NamedTuple):
    """A fragment or shared tile, as the phase LAYOUT leaves it."""

    name: str
    dtype: str
    layout: Layout | SharedLayout


def tiles(program: PrimFunc, target: str = "auto", pass_configs: Mapping[Any, object] | None = None) -> list[Tile]:
    """The tiles of a program in order of allocation. A name that recurs is numbered."""
    facts = targets.resolve(target).target
    if facts.interprets_tiles:
        raise ConfigError(f"{facts.name} interprets whole tiles, so it chooses no layouts", hint="Name a GPU target.")
    last: dict[str, PrimFunc] = {}

    def remember(step: Step) -> None:
        if step.phase is Phase.LAYOUT:
            last[step.after.attrs["name"]] = step.after

    # To the end, as a later pass may start the pipeline over.
    lower_for(program, target, pass_configs, observe=remember)
    found: dict[str, Tile] = {}
    for alloc in find([func.body for func in last.values()], tirx.AllocBuffer):
        if "layout" in alloc.annotations and "arrivals" not in alloc.annotations:  # a barrier is no tile
            name, number = str(alloc.buffer.name), 1
            while name in found:
                number += 1
                name = f"{alloc.buffer.name}.{number}"
            found[name] = Tile(name, dtype_of(alloc.buffer), alloc.annotations["layout"])
    return list(found.values())
