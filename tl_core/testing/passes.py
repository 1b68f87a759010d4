"""Testing a pass on the IR before and after it."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

from tvm.tirx import PrimFunc

from tl_core import plugins, targets, trace
from tl_core.errors import ConfigError, suggestion
from tl_core.ir.text import to_text
from tl_core.pipeline import Pass, Step
from tl_core.plugins.hookspec import hookimpl


def run_pass(
    program: PrimFunc,
    which: Pass | str,
    target: str = "cpu",
    pass_configs: Mapping[Any, object] | None = None,
    launch: int = 0,
) -> Step:
    """What one pass does to a launch of a program, in its place in the pipeline. The IR is verified after every pass.

    `which` is the name of an installed pass, or a `Pass` that is added for this run.
    """
    if isinstance(which, Pass):

        class UnderTest:
            @hookimpl
            def tl_passes(self) -> list[Any]:
                return [which]

        with plugins.registered(UnderTest(), "under-test"):
            return run_pass(program, which.name, target, pass_configs, launch)
    steps: list[Step] = []
    func = trace.lower_for(program, target, pass_configs, verify_each=True, observe=steps.append).functions[launch]
    ran = {step.name: step for step in steps if step.before.attrs["name"] == func.attrs["name"]}
    if which not in ran:
        raise ConfigError(f"no pass {which!r} runs for {targets.choose(target)}", hint=suggestion(which, ran))
    return ran[which]


def assert_ir(node: object, pattern: str) -> None:
    """Check that the text of some IR has these whole, consecutive lines, whatever their indentation.

    Within a line, `...` stands for any text. A line of only `...` stands for any number of lines.
    """
    __tracebackhide__ = True
    if isinstance(node, Step):
        raise TypeError("give assert_ir a step's `before` or `after`")
    text = to_text(node)
    lines = [line.strip() for line in pattern.splitlines() if line.strip()]
    if not lines:
        raise ValueError("an empty pattern would match any IR")
    rules = ["(?:.*\n)*?" if line == "..." else f" *{'.*'.join(map(re.escape, line.split('...')))}\n" for line in lines]
    for count, line in enumerate(lines, 1):
        if not re.search("^" + "".join(rules[:count]), text + "\n", re.MULTILINE):
            place = f" after `{lines[count - 2]}`" if count > 1 else ""
            hint = "\nA pattern matches whole lines: put `...` around a part of one." if line in text else ""
            raise AssertionError(f"no line `{line}`{place} in:\n{textwrap.indent(text, '    ')}{hint}")
