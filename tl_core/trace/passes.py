"""What each pass does to a program."""

import difflib
from collections.abc import Mapping
from typing import Any

from tvm.tirx import PrimFunc

from tl_core.ir.text import to_text
from tl_core.pipeline import Lowered, Step, lower
from tl_core.runtime.kernel import recipe_for


def lower_for(program: PrimFunc, target: str, pass_configs: Mapping[Any, object] | None, **how: Any) -> Lowered:
    """Lower a program as `compile` would, past the cache. The other keywords are those of `pipeline.lower`."""
    recipe = recipe_for(program, None, target, pass_configs)
    return lower(program, recipe.backend.target, recipe.rules.usual, recipe.options, **how)


def steps(program: PrimFunc, target: str = "auto", pass_configs: Mapping[Any, object] | None = None) -> list[Step]:
    """Every pass that runs for the usual class of call, in order. It goes past the cache, and builds no binary."""
    seen: list[Step] = []
    lower_for(program, target, pass_configs, observe=seen.append)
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
