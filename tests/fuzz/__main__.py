"""Runs random tile programs on some targets, and compares the results with the interpreter's."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from random import Random

from tests.fuzz import meanings, programs
from tests.fuzz.checking import FAST_PATHS, TOO_LARGE, UNTRACEABLE, Outcome, check_case, has_barriers
from tests.fuzz.shrinking import shrink
from tests.fuzz.workers import Workers

SIMULATORS = "sim:sm_90,sim:sm_80,sim:gfx942,sim:sm_90,sim:gfx90a"
"""Hopper has the most paths, and so takes two turns."""


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="saved programs to run again, in place of new ones")
    parser.add_argument("--count", type=int, default=5000, help="how many programs")
    parser.add_argument("--targets", default=SIMULATORS, help="the targets, which take turns")
    parser.add_argument("--each", action="store_true", help="run every program on every target")
    parser.add_argument("--meanings", action="store_true", help="only programs that bring their own answers")
    parser.add_argument("--schedules", action="store_true", help="only programs with random schedules")
    parser.add_argument("--seed", type=int, default=0, help="the number of the first program")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this long")
    parser.add_argument("--patience", type=float, default=60, help="seconds after which one program counts as hung")
    parser.add_argument("--shrink", action="store_true", help="cut each failing program down before printing it")
    parser.add_argument("--save", type=Path, help="a folder for the failing programs, which are then not printed")
    return parser.parse_args()


def cases(args):
    """(name, text, targets)."""
    targets, end = args.targets.split(","), time.monotonic() + args.seconds
    every = list(dict.fromkeys(targets))
    for path in args.files:
        yield path.stem, path.read_text(), every
    numbers = [] if args.files else range(args.seed, args.seed + args.count)
    for number in itertools.takewhile(lambda _: time.monotonic() < end, numbers):
        chosen = every if args.each else [targets[number % len(targets)]]
        generate = meanings.generate if args.meanings or (number % 3 == 0 and not args.schedules) else programs.generate
        text = generate(Random(number), barriers=all(map(has_barriers, chosen)))
        yield f"program_{number}", text + f"\nschedule_seed = {number}\n" * (args.schedules or number % 3 == 1), chosen


def outcomes(workers, tasks):
    for task, found in workers.results(tasks):
        yield task, [Outcome(found, found)] * len(task[2]) if isinstance(found, str) else found


def spoils(found):
    """After a fault on a GPU, the process cannot use it again."""
    return any(outcome.problem.startswith("DeviceError") for outcome in found)


def report(args, spare, name, text, target, outcome):
    def still_fails(trial):
        nonlocal outcome
        ((_, (found,)),) = outcomes(spare, [(name, trial, [target])])
        outcome = found if found.kind == outcome.kind else outcome
        return found is outcome

    text = shrink(text, still_fails) if args.shrink else text
    print(f"\nFAILED {name} on {target}: {outcome.problem}", flush=True)
    if args.save:
        args.save.mkdir(parents=True, exist_ok=True)
        (args.save / f"{name}.py").write_text(text)
    else:
        print(text, flush=True)


def main():
    args, start = parse(), time.monotonic()
    runs, reached, failures = Counter(), Counter(), Counter()
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        # The fast paths of a cached kernel are not counted.
        os.environ.setdefault("TL_CACHE_DIR", stack.enter_context(tempfile.TemporaryDirectory(prefix="tl-fuzz-")))
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        workers, spare = (
            stack.enter_context(closing(Workers(check_case, jobs, args.patience, spoils))) for jobs in (args.jobs, 1)
        )
        for (name, text, targets), found in outcomes(workers, cases(args)):
            for target, outcome in zip(targets, found):
                runs[target] += 1
                reached.update(outcome.reached)
                if outcome.problem:
                    failures[outcome.kind] += 1
                    report(args, spare, name, text, target, outcome)
    where = ", ".join(f"{count} on {target}" for target, count in runs.items())
    print(f"\n{runs.total()} runs in {time.monotonic() - start:.0f} s: {where}")
    for name in FAST_PATHS:
        print(f"{reached[name]:6} {name}")
    print(f"{reached[UNTRACEABLE]} refused as Python that a trace cannot follow")
    print(f"{reached[TOO_LARGE]} refused for lack of shared memory, {failures.total()} failed")
    for kind, count in failures.most_common():
        print(f"{count:6} {kind}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
