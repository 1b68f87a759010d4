"""The text of `Kernel.explain()`."""

import linecache
from collections.abc import Iterable, Iterator, Mapping

from tl_core.backend.target import Target
from tl_core.pipeline import Note, Variant
from tl_core.runtime.archive import Build
from tl_core.runtime.formula import spell
from tl_core.runtime.plan import Plan
from tl_core.runtime.signature import Signature


def describe_variant(variant: Variant, signature: Signature) -> str:
    irregular = sorted(variant.irregular.difference(signature.optional))
    names = ", ".join(signature.parameters[position].name for position in irregular)
    traits = [f"any alignment and strides of {names}"] * bool(names)
    traits += ["64-bit indices"] * variant.wide + ["overlapping tensors"] * variant.overlapping
    return "; ".join(traits) or "aligned tensors that do not overlap"


def notes_by_line(notes: Iterable[Note]) -> Iterator[str]:
    groups: dict[tuple[str, int], dict[str, None]] = {}
    for span, subject, text in notes:
        place = ("", 0) if span is None else (str(span.source_name.name), int(span.line))
        groups.setdefault(place, {})[f"    {subject}: {text}"] = None
    for (file, line), texts in sorted(groups.items()):
        yield f"{file}:{line}: {linecache.getline(file, line).strip()}" if file else "In general:"
        yield from texts


def resources(build: Build, target: Target) -> Iterator[str]:
    for name, plan in zip(build.binary.names, build.plans):
        figures = build.binary.resources.get(name, {})
        grid = " × ".join(spell(extent, True) for extent in plan.grid).removesuffix(" × 1").removesuffix(" × 1")
        blocks = "up to as many blocks as the GPU holds at once," if plan.asks_for_resident_blocks else f"{grid} blocks"
        yield f"{name}: {blocks} of {plan.threads} threads"
        if plan.cluster > 1 or plan.cooperative:
            yield "    " + ("all blocks run together" if plan.cooperative else f"clusters of {plan.cluster} blocks")
        if not target.interprets_tiles:
            yield from (f"    {figure}: {value}" for figure, value in figures.items())
            yield f"    shared memory: {plan.shared_bytes} of {target.shared_bytes} bytes"
            yield f"    occupancy: {_occupancy(plan, figures, target)}"
    yield from (f"toolchain: {line}" for line in build.binary.log.splitlines())


def _occupancy(plan: Plan, figures: Mapping[str, int], target: Target) -> str:
    """An upper bound: hardware also rounds allocations up, and has a limit on the number of blocks."""
    threads = plan.threads + -plan.threads % target.lanes
    limits = {"threads": target.sm_threads // threads}
    if registers := figures.get("registers"):
        limits["registers"] = target.registers // (registers * threads)
    if plan.shared_bytes:
        limits["shared memory"] = target.shared_bytes // plan.shared_bytes
    reason, blocks = min(limits.items(), key=lambda limit: limit[1])
    return f"at most {blocks} block{'s' * (blocks != 1)} ({blocks * threads} threads) an SM, limited by {reason}"
