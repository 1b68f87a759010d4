"""Runs one program on a target and by an oracle, and compares all that the two could have written."""

import functools
import hashlib
import linecache
import re
import traceback
from dataclasses import dataclass, field
from random import Random

import numpy as np

import tl_core
from tests.fuzz.arrays import surroundings
from tl_core import hookimpl, plugins
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.pipeline import Pass, Phase, lower
from tl_core.pipeline.choices import recorded
from tl_core.runtime.kernel import recipe_for
from tl_core.testing import run

FAST_PATHS = {
    "TMA load": r"tl.bulk_load",
    "TMA store or reduction": r"tl.bulk_store",
    "wgmma": r"gemm: wgmma",
    "mma": r"gemm: mma",
    "MFMA": r"gemm: v_mfma",
    "warp specialisation": r"a producer warp does the loads",
    "persistent blocks": r"the kernel is persistent",
    "long blocks paired with short ones": r"long blocks are paired",
    "multicast": r"multicast",
    "rotated loop": r"loop: rotated",
    "ping-pong": r"with ping-pong",
    "skipped mask": r"the mask is left out",
    "cp.async pipeline": r"pipelined in \d+ stages",
    "pipeline through registers": r"pipelined through registers",
    "ldmatrix": r"moved by ldmatrix",
    "stmatrix": r"moved by stmatrix",
    "16-byte access": r"accessed 16 bytes",
    "joined stores": r"stores: joined",
    "merged blocks": r"each block does the work of",
    "prefetched fragment": r"started one step ahead",
    "vector atomic": r"atomic \w+: .* elements at once",
    "combined atomics": r"atomic: combined",
    "atomics gathered in shared memory": r"atomic: gathered",
    "reduction by shuffles": r"reduce: .* shuffles",
    "layout change by shuffles": r"changes lanes by",
    "partial results through shared memory": r"reduce: .*shared memory",
    "layout change through shared memory": r"layout: .* through shared memory",
    "layout change in bands": r"layout: .* in \d+ bands",
    "a choice that is not the cheapest": r"by the schedule",
    "a choice taken back": r"taken back",
    "64-bit offsets": r"(?m)^wide$",
}
"""What to look for in the lines of `explain()` and the names of the ops in use."""

TOO_LARGE, UNTRACEABLE = "too large", "untraceable"


@dataclass
class Outcome:
    problem: str = ""
    """Empty if all went well."""
    kind: str = ""
    """What failures with one cause have in common."""
    reached: set[str] = field(default_factory=set)


class _Listener:
    """A plugin that keeps the notes of the latest lowering."""

    def __init__(self):
        self.lines = []

    @hookimpl
    def tl_passes(self, target):
        return [Pass("fuzz-listen", Phase.THREAD, self._listen, after=("finish",))]

    def _listen(self, func, ctx):
        self.lines = [f"{note.subject}: {note.text}" for note in ctx.notes]
        self.lines += ["taken back"] * any(choice.ruled_out for choice in ctx.chooser.made)
        self.lines += ["by the schedule" for c in ctx.chooser.made if c.others and c.others[0].cost < c.taken.cost]
        self.lines += ["wide"] * Launch.of(func).settings["wide"]
        self.lines += [op.name for op in effects_of(func.body).ops]
        return func


@functools.cache
def listener():
    """Starts to count fast paths, for the rest of the process."""
    plugins.register(found := _Listener(), "fuzz-listener")
    return found


def has_barriers(target):
    """Whether the target takes hand-scheduled programs."""
    return not re.search("hip|gfx|sm_75", target)


def load(text):
    """The names that a generated module defines."""
    name, names = f"<fuzz {hashlib.sha256(text.encode()).hexdigest()[:8]}>", {"__name__": "generated"}
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), names)
    return names


def _random_schedule(module, target, options):
    """Half of the choices are changed. The compiler mends what then does not fit."""
    recipe, random = recipe_for(module["program"], None, target, options), Random(module["schedule_seed"])
    wanted = {
        name: {each.site: random.choice(each.others).value for each in made if each.others and random.random() < 0.5}
        for name, made in recipe.lower(recipe.rules.usual).choices.items()
    }
    lowered = lower(recipe.program, recipe.backend.target, recipe.rules.usual, recipe.options, schedule=wanted)
    return recorded(lowered.choices)


def _results(module, target):
    values = module["arguments"]()
    options = {} if target == "cpu" else module.get("options")
    schedule = _random_schedule(module, target, options) if "schedule_seed" in module and target != "cpu" else None
    run(tl_core.compile(module["program"], target=target, pass_configs=options, schedule=schedule), *values)
    return {position: value for position, value in enumerate(values) if isinstance(value, np.ndarray)}


def _expected(module):
    values = module["arguments"]()
    module["expected"](*values)
    return dict(enumerate(values))


def _mismatch(module, got, wanted):
    for position, view in wanted.items():
        a, b = (surroundings(side).astype("float64") for side in (got[position], view))
        if not np.array_equal(a, b):
            name, places = module["program"].params[position].name, np.argwhere(got[position] != view)
            if not len(places):
                return f"memory around {name} was written"
            first = tuple(places[0].tolist())
            return f"{name}{list(first)} is {got[position][first]}, not {view[first]}; {len(places)} elements differ"
    return None


def _raised(stage, error):
    cause = error
    while cause.__cause__:
        cause = cause.__cause__
    frame = traceback.extract_tb(cause.__traceback__)[-1]
    summary = re.sub(r"<fuzz \w+>|\b[a-zA-Z]+\d+\w*|\d+", "", str(getattr(error, "problem", error)).split("\n")[0])
    expected = isinstance(error, tl_core.CompileError | tl_core.DeviceError)
    detail = str(error) if expected else "".join(traceback.format_exception(cause, limit=-6))
    return Outcome(f"{type(error).__name__}: {detail}", f"{stage}: {summary[:80]} in {frame.name}")


def check(text, targets, counting=False):
    """An outcome for each target."""
    try:
        module = load(text)
        wanted = _expected(module) if "expected" in module else _results(module, "cpu")
        if "expected" in module and "needs_source" not in module:
            if problem := _mismatch(module, _results(module, "cpu"), wanted):
                return [Outcome(problem, "mismatch on cpu")] * len(targets)
    except Exception as error:
        if isinstance(error, tl_core.CompileError) and "may_refuse = True" in text:
            return [Outcome(reached={UNTRACEABLE})] * len(targets)
        return [_raised("on cpu", error)] * len(targets)
    return [_check_on(module, target, wanted, listener() if counting else _Listener()) for target in targets]


def check_case(case):
    """A worker's task: (name, text, targets)."""
    return check(*case[1:], counting=True)


def _check_on(module, target, wanted, heard):
    if target == "cpu" and "needs_source" in module:
        return Outcome()
    heard.lines = []
    try:
        problem = _mismatch(module, _results(module, target), wanted)
    except Exception as error:
        if isinstance(error, tl_core.CompileError) and "bytes of shared memory" in str(error):
            return Outcome(reached={TOO_LARGE})
        return _raised("error", error)
    lines = "\n".join(heard.lines)
    reached = {name for name, pattern in FAST_PATHS.items() if re.search(pattern, lines)}
    return Outcome(problem or "", "mismatch" if problem else "", reached)
