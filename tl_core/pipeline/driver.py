"""Runs the passes over a program."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple

from tvm.ir import Var
from tvm.tirx import PrimFunc

from tl_core import plugins
from tl_core.backend.instructions import Instruction
from tl_core.backend.target import Target
from tl_core.errors import CompileError, PluginError
from tl_core.ir.addresses import address_spaces, is_address_space
from tl_core.ir.launch import Launch
from tl_core.pipeline.choices import Choice, Chooser, Retracted, Schedule
from tl_core.pipeline.memory_spaces import placements
from tl_core.pipeline.options import resolve_options
from tl_core.pipeline.ordering import Scheduled, last_phase, ordered
from tl_core.pipeline.passes import Context, Note, Phase, Retry
from tl_core.pipeline.tile_ops import expansions
from tl_core.pipeline.variant import Variant
from tl_core.pipeline.verifiers import first_fault

MAX_ATTEMPTS = 32
"""How often one launch's pipeline may start."""


@dataclass(frozen=True)
class Step:
    """One run of one pass over one launch."""

    name: str
    plugin: str
    phase: Phase
    target: Target
    before: PrimFunc
    after: PrimFunc
    seconds: float


class Lowered(NamedTuple):
    functions: list[PrimFunc]
    """One for each launch, in order. Their attributes "name" differ."""
    notes: list[Note]
    choices: Mapping[str, list[Choice]] = MappingProxyType({})
    """By launch."""


def extended(target: Target) -> Target:
    """`target` with the instruction records that plugins add to it."""
    extra = tuple(record for _, record in plugins.collect("tl_instructions", Instruction, target=target))
    return replace(target, instructions=extra + target.instructions) if extra else target


def pipeline(target: Target, options: Mapping[str, Any]) -> list[Scheduled]:
    """All that would run for `target`, in order, with the disabled passes marked."""
    first = [Scheduled(definition, plugin) for plugin, definition in [*expansions(), *placements()]]
    return first + ordered(target, options["tl.disable_passes"])


def require_program(program: object) -> None:
    if not isinstance(program, PrimFunc):
        hint = "Decorate the function with @T.prim_func. If it is a factory, call it first."
        raise CompileError(f"a program is needed, not {type(program).__name__}", hint=hint)


def split(program: PrimFunc) -> list[PrimFunc]:
    """One function for each launch, with all the program's parameters."""
    launches = Launch.all_in(program)
    name = str(program.attrs.get("name", "kernel"))
    names = [name] if len(launches) == 1 else [f"{name}_{index}" for index in range(len(launches))]
    return [launch.into(program).with_attr("name", name) for launch, name in zip(launches, names)]


def lower(
    program: PrimFunc,
    target: Target,
    variant: Variant | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    schedule: Schedule | None = None,
    until: Phase | None = None,
    verify_each: bool | None = None,
    observe: Callable[[Step], None] | None = None,
) -> Lowered:
    """Take a program through the pipeline, to the end of the phase `until` or to what the backend takes.

    `options` are `pass_configs`. The IR is verified after each phase, and after each pass with `verify_each`,
    whose default is whether TL_VERIFY_PASSES is 1. The `schedule` is followed where it fits.
    """
    target, options = extended(target), resolve_options(options)
    plugins.notify("tl_compile_started", program=program, target=target)
    if verify_each is None:
        verify_each = os.environ.get("TL_VERIFY_PASSES") == "1"
    phases = [phase for phase in Phase if phase <= min(until or Phase.THREAD, last_phase(target))]
    driver = _Driver(pipeline(target, options), phases, verify_each, observe)
    functions, notes, choices = [], [], {}
    for func in split(program):
        if options["tl.disable_thread_storage_sync"]:
            launch = Launch.of(func)
            func = launch.into(func, settings={**launch.settings, "block_barriers": True})
        run = _run_with_addresses if Launch.of(func).settings.get("addresses") else _Driver.run
        chooser = Chooser((schedule or {}).get(name := str(func.attrs["name"]), {}))
        func, own = run(driver, func, Context(target, variant or Variant(), options, chooser=chooser))
        functions.append(func)
        notes += own
        choices[name] = chooser.made
    return Lowered(functions, notes, choices)


def _run_with_addresses(driver: "_Driver", func: PrimFunc, ctx: Context) -> tuple[PrimFunc, list[Note]]:
    """To the passes, an address space is one more tensor, which overlaps the others. No launcher passes it."""

    def with_parameters(func: PrimFunc, parameters: list[Var]) -> PrimFunc:
        return PrimFunc(parameters, func.body, func.ret_type, func.attrs, func.span)

    func = with_parameters(func, [*func.params, *address_spaces(func.body)])
    func, notes = driver.run(func, replace(ctx, variant=replace(ctx.variant, overlapping=True)))
    return with_parameters(func, [var for var in func.params if not is_address_space(var)]), notes


@dataclass
class _Driver:
    passes: list[Scheduled]
    phases: list[Phase]
    verify_each: bool
    observe: Callable[[Step], None] | None

    def run(self, original: PrimFunc, ctx: Context) -> tuple[PrimFunc, list[Note]]:
        for _ in range(MAX_ATTEMPTS):
            func = original
            try:
                for phase in self.phases:
                    func = self.run_phase(phase, func, ctx)
                return func, ctx.notes
            except _Restart as restart:
                asker = restart.asker
                ctx = replace(ctx, options={**ctx.options, **restart.options}, notes=[])
                ctx.chooser.made.clear()
        raise PluginError(
            asker.plugin, f"its pass {asker.name!r} still asks for a retry after {MAX_ATTEMPTS} attempts."
        )

    def run_phase(self, phase: Phase, func: PrimFunc, ctx: Context) -> PrimFunc:
        steps: list[Step] = []
        for each in self.passes:
            if each.phase != phase or each.disabled_by:
                continue
            try:
                step = _run_pass(each, func, ctx)
            except PluginError:
                _blame_invalid(steps)  # a pass may crash because of what an earlier one left
                raise
            steps.append(step)
            func = step.after
            plugins.notify("tl_pass_finished", step=step)
            if self.observe:
                self.observe(step)
            # A later pass may hide an added one's fault, and there are few of those.
            is_checked = self.verify_each or not each.definition.late
            if is_checked and not func.same_as(step.before) and first_fault(func):
                _blame_invalid(steps)
        if fault := first_fault(func, phase):
            _blame_invalid(steps)
            raise self.unfinished(phase, steps, fault, ctx.target)
        return func

    def unfinished(self, phase: Phase, steps: list[Step], fault: CompileError, target: Target) -> Exception:
        """The error for IR that is valid, but not what the phase must leave."""
        for step in reversed(steps):
            if not first_fault(step.before, phase) or _undoes(step):
                return PluginError(step.plugin, f"its pass {step.name!r} left what {phase.name} may not: {fault}")
        fault.problem = f"no pass of phase {phase.name} dealt with this: {fault.problem}"
        earlier = [each for each in self.passes if each.phase <= phase]
        changes = [f"{each.disabled_by} disables {each.name!r}" for each in earlier if each.disabled_by]
        changes += [f"{each.plugin} replaces {each.name!r}" for each in earlier if each.replaced]
        if changes:
            fault.hint = f"Note that {'; '.join(changes)}."
        elif not steps:
            fault.hint = f"No plugin has passes of this phase for {target.name}. The package tl-passes-std has them."
        return fault


class _Restart(Exception):
    def __init__(self, asker: Scheduled, options: Mapping[str, Any]) -> None:
        self.asker, self.options = asker, options


def _run_pass(each: Scheduled, func: PrimFunc, ctx: Context) -> Step:
    retry = None
    with plugins.blaming(each.plugin, f"its pass {each.name!r}"):
        start = time.perf_counter()
        try:
            result = each.definition.run(func, replace(ctx, pass_name=each.name))
        except Retry as asked:
            retry = _Restart(each, asked.options)
        except Retracted:
            retry = _Restart(each, {})
        seconds = time.perf_counter() - start
    if retry:
        raise retry
    if not isinstance(result, PrimFunc):
        raise PluginError(each.plugin, f"its pass {each.name!r} must return a PrimFunc, not {type(result).__name__}.")
    return Step(each.name, each.plugin, each.phase, ctx.target, func, result, seconds)


def _blame_invalid(steps: list[Step]) -> None:
    """Raise for the first of these passes that left invalid IR, if any did."""
    if steps and (fault := first_fault(steps[0].before)):
        raise fault  # the program came that way
    for step in steps:
        if fault := first_fault(step.after):
            raise PluginError(step.plugin, f"its pass {step.name!r} left invalid IR: {fault}")


def _undoes(step: Step) -> bool:
    """Whether the step brought back something that the phase before its own had got rid of."""
    if step.phase is Phase.NORMALIZE or first_fault(step.before, earlier := Phase(step.phase - 1)):
        return False
    return first_fault(step.after, earlier) is not None
