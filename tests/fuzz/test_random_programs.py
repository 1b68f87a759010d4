"""A seeded slice of what `python -m tests.fuzz` does, and proof that it would notice a fault."""

import subprocess
import sys
from contextlib import closing
from itertools import islice
from random import Random

import pytest
from tl_passes_std.analysis import conditions, hazards, premises
from tl_passes_std.schedule import pipeline
from tl_passes_std.thread import vectorizer
from tl_passes_std.tile import atomic_reduce, skip_masks

import tl_core
from tests.fuzz.checking import check, has_barriers, load
from tests.fuzz.programs import generate
from tests.fuzz.shrinking import shrink
from tests.fuzz.workers import Workers
from tests.pages import ROOT
from tl_core import targets
from tl_core.backend.printer import print_source
from tl_core.ir import thread_ops
from tl_core.ir.nodes import const
from tl_core.pipeline import lower, resolve_options


def test_random_programs_agree_with_the_interpreter(target):
    for number in range(14):
        text = generate(Random(f"{target} {number}"), barriers=has_barriers(target))
        (outcome,) = check(text, [target])
        assert not outcome.problem, f"{outcome.problem}\n{text}"


@pytest.mark.parametrize("number", range(8))
def test_equal_programs_give_equal_source(number):
    """Sets of IR nodes are ordered by address, and two programs that are alive together have different addresses."""
    backend, twins = targets.resolve("cuda:sm_90"), [load(generate(Random(number))) for _ in range(2)]
    kernels = [lower(twin["program"], backend.target, options=twin["options"]).functions for twin in twins]
    first, second = (print_source(each, backend.dialect, resolve_options()).text for each in kernels)
    assert first == second


class _LateWait:
    """`thread_ops`, with a wait that leaves one group too many under way."""

    def __getattr__(self, name):
        return self if name == "ASYNC_WAIT" else getattr(thread_ops, name)

    def stmt(self, span, pending):
        return thread_ops.ASYNC_WAIT.stmt(span=span, pending=pending + 1)


def _no_lower_bound(test, facts):
    return const(True, "bool") if type(test).__name__ == "GE" else conditions.decided(test, facts)


def _first_step_only(mask, extents, facts):
    return conditions.throughout(mask, dict.fromkeys(extents, 1), facts)


PLANTED = {
    "place-barriers": (hazards.Hazards, "_may_meet", lambda *_: False, "alloc_shared"),
    "guard-bounds": (premises, "decided", _no_lower_bound, "+ -3"),
    "vectorize": (vectorizer, "same_for_all", lambda *_: True, "T.dynamic"),
    "pipeline": (pipeline, "thread_ops", _LateWait(), "T.Pipelined"),
    "skip-masks": (skip_masks, "throughout", _first_step_only, "T.infinity"),
    "atomic-reduce": (atomic_reduce, "is_changed", lambda value, op: value > 0, "T.atomic_min"),
}
"""For each pass: what to replace, and a text that a program needs to meet the fault. The rest are skipped for speed."""


@pytest.fixture
def uncached():
    tl_core.disable_cache()
    yield
    tl_core.enable_cache()


def _kind(text):
    return check(text, ["sim:sm_80"])[0].kind


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_bug_is_caught(name, monkeypatch, uncached):
    *change, needed = PLANTED[name]
    texts = islice((text for n in range(10**5) if needed in (text := generate(Random(n)))), 200)
    with monkeypatch.context() as patch:
        patch.setattr(*change)
        caught = next((text for text in texts if _kind(text)), None)
    assert caught is not None
    assert not _kind(caught)


def test_shrinking_keeps_what_matters():
    text = next(text for n in range(100) if "T.reduce_sum" in (text := generate(Random(n), statements=12)))
    small = shrink(text, lambda trial: "T.reduce_sum" in trial and not check(trial, ["cpu"])[0].problem)
    assert "T.reduce_sum" in small
    assert len(small.splitlines()) < len(text.splitlines()) / 2


def test_a_crash_or_a_hang_costs_one_case():
    tasks = ["[1]", "__import__('os')._exit(3)", "__import__('time').sleep(60)", "[2]"]
    with closing(Workers(eval, 2, patience=2, spoils=lambda _: False)) as workers:
        found = dict(workers.results(tasks))
    assert [found[task] for task in tasks] == [[1], "the process died with status 3", "no answer in 2 s", [2]]


@pytest.mark.usefixtures("without_torch")
def test_the_command_prints_a_program_that_fails(tmp_path):
    (faulty := tmp_path / "faulty.py").write_text(text := generate(Random(1)).replace("T.Kernel", "T.Colonel"))
    command = [sys.executable, "-m", "tests.fuzz", "--targets", "cpu", faulty]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert text in done.stdout
    assert "1 failed" in done.stdout
