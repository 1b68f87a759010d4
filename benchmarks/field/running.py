"""Runs one suite under one compiler, in pytest processes of their own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.field.results import FAILED, file_for, read
from benchmarks.plan import COMPILERS

PROBE = Path(__file__).with_name("probe")
MOST_CRASHES = 30
"""A suite whose workers die as they start would otherwise fill the memory. The next run goes on from there."""


@dataclass(frozen=True)
class Run:
    suite: str
    folder: Path
    pytest_args: Sequence[str]
    out: Path
    programs: Path
    tilelang: Path | None
    cases: int
    workers: int
    minutes: float
    patience: int
    again: str
    tune: float

    def plan(self, system: str) -> dict[str, object]:
        """What the probe needs. It is fixed now, because every worker must pick the same tests."""
        (other,) = set(COMPILERS) - {system}
        own, others = read(file_for(self.out, self.suite, system)), read(file_for(self.out, self.suite, other))
        kept = {"none": {"passed", "skipped", *FAILED}, "failed": {"passed", "skipped"}, "all": set()}[self.again]
        return {
            "system": system,
            "results": str(file_for(self.out, self.suite, system)),
            "programs": str(self.programs / self.suite),
            "done": [test for test, row in own.items() if row["outcome"] in kept],
            "first": [test for test, row in others.items() if row["outcome"] in FAILED],
            "cases": self.cases,
            "deadline": time.time() + 60 * self.minutes,
            "patience": self.patience,
            "tune": self.tune,
        }

    def start(self, system: str, scratch: Path) -> subprocess.Popen[bytes]:
        (self.programs / self.suite).mkdir(parents=True, exist_ok=True)
        plan = scratch / f"{system}.json"
        plan.write_text(json.dumps(self.plan(system)), encoding="utf-8")
        paths = [PROBE, system == "tilelang" and self.tilelang, os.environ.get("PYTHONPATH")]
        environment = {
            **dict.fromkeys(("TL_CACHE_DIR", "TILELANG_CACHE_DIR"), str(scratch / system)),
            **os.environ,
            "TL_FIELD_PLAN": str(plan),
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        }
        environment.pop("PYTEST_XDIST_WORKER", None)  # the probe asks it which worker it is in
        options = "-q --tb=line -p tl_field -p no:benchmark -p no:cacheprovider --continue-on-collection-errors"
        workers = f"-n {self.workers} --maxschedchunk 1 --max-worker-restart {MOST_CRASHES}"
        command = [sys.executable, "-m", "pytest", *options.split(), *workers.split(), *self.pytest_args]
        with file_for(self.out, self.suite, system).with_suffix(".log").open("ab") as log:
            return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=subprocess.STDOUT)
