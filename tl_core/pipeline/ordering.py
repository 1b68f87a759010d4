"""Which passes run for a target, and in what order."""

import graphlib
import heapq
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tl_core import plugins
from tl_core.backend.target import Target
from tl_core.errors import ConfigError, PluginError, suggestion
from tl_core.pipeline.passes import Pass, Phase


@dataclass(frozen=True)
class Scheduled:
    """A pass in its place, with who put it there."""

    definition: Pass
    plugin: str
    replaced: str | None = None
    """The plugin whose pass this one stands in for."""
    disabled_by: str | None = None

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def phase(self) -> Phase:
        return self.definition.phase


def last_phase(target: Target) -> Phase:
    return Phase.NORMALIZE if target.interprets_tiles else Phase.THREAD


def ordered(target: Target, disabled: Iterable[str] = ()) -> list[Scheduled]:
    """The passes for `target` in order, with the disabled ones marked."""
    passes = {each.name: each for each in order(plugins.collect("tl_passes", Pass, target=target))}
    for plugin, name in plugins.collect("tl_disabled_passes", str, target=target):
        if name not in passes:
            raise PluginError(plugin, f"it disables {name!r}, but there is no such pass. {suggestion(name, passes)}")
        passes[name] = replace(passes[name], disabled_by=plugin)
    for name in disabled:
        if name not in passes:
            problem = f"tl.disable_passes names {name!r}, but {target.name} has no such pass"
            raise ConfigError(problem, hint=suggestion(name, passes))
        passes[name] = replace(passes[name], disabled_by="tl.disable_passes")
    reached = [each for each in passes.values() if each.phase <= last_phase(target)]
    for each in reached:
        for name in () if each.disabled_by else each.definition.needs:
            if name in passes and passes[name].disabled_by == "tl.disable_passes":
                hint = "`tlc passes` shows which passes are optional."
                raise ConfigError(f"tl.disable_passes names {name!r}, which {each.name!r} needs", hint=hint)
    return reached


def order(answers: list[tuple[str, Pass]]) -> list[Scheduled]:
    """(plugin, pass) pairs by phase, then by their constraints, the late ones last. Names only settle ties."""
    passes = _with_replacements(answers)
    graph: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(dict.fromkeys(passes, ()))
    claimed_by = _constraints(answers, passes)
    for first, second in claimed_by:
        graph.add(second, first)
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        claims = [(first, second, claimed_by[first, second]) for first, second in itertools.pairwise(cycle)]
        # A cycle is closed by someone who orders a pass against another plugin's, if anyone does.
        intruders = [by for first, second, by in claims if {passes[first].plugin, passes[second].plugin} != {by}]
        steps = "; ".join(f"{by!r} wants {first!r} before {second!r}" for first, second, by in claims)
        raise PluginError([*intruders, claims[0][2]][0], f"the order of passes has a cycle: {steps}.") from None
    ordered: list[Scheduled] = []
    late = {definition.name for _, definition in answers if definition.late}  # a replacement keeps its place
    ready: list[tuple[Phase, bool, str]] = []
    while graph.is_active():
        for name in graph.get_ready():
            heapq.heappush(ready, (passes[name].phase, name in late, name))
        *_, name = heapq.heappop(ready)
        ordered.append(passes[name])
        graph.done(name)
    return ordered


def _with_replacements(answers: list[tuple[str, Pass]]) -> dict[str, Scheduled]:
    originals = plugins.by_name([answer for answer in answers if not answer[1].replaces], "pass")
    passes = {name: Scheduled(definition, plugin) for name, (plugin, definition) in originals.items()}
    replacements = plugins.by_name([answer for answer in answers if answer[1].replaces], "replacement for")
    for name, (plugin, definition) in replacements.items():
        if name not in passes:
            raise PluginError(plugin, f"it replaces {name!r}, but there is no such pass. {suggestion(name, passes)}")
        if definition.phase != passes[name].phase:
            raise PluginError(plugin, f"its replacement for {name!r} must stay in phase {passes[name].phase.name}.")
        passes[name] = Scheduled(definition, plugin, replaced=passes[name].plugin)
    return passes


def _constraints(answers: list[tuple[str, Pass]], passes: dict[str, Scheduled]) -> dict[tuple[str, str], str]:
    """For each (earlier, later) pair, the plugin that asks for it. A replaced pass's demands still hold."""
    claimed_by = {}
    for plugin, this in answers:
        for side, names in (("after", this.after + this.needs), ("before", this.before)):
            for written in names:
                other = written.removesuffix("?")
                claim = f"its pass {this.name!r} is to run {side} {other!r}"
                if other not in passes:
                    if written.endswith("?"):
                        continue
                    raise PluginError(plugin, f"{claim}, but there is no such pass. {suggestion(other, passes)}")
                first, second = (other, this.name) if side == "after" else (this.name, other)
                if passes[first].phase > passes[second].phase:
                    phases = f"{this.phase.name} and {passes[other].phase.name}"
                    raise PluginError(plugin, f"{claim}, but their phases are {phases}.")
                claimed_by[first, second] = plugin
    return claimed_by
