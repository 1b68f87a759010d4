"""The rows that the probe records, and what follows from both compilers' rows for one suite."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from benchmarks.field.probe.tl_field_kernels import SHORTEST_US, digest_of
from benchmarks.plan import COMPILERS, Row

FAILED = ("failed", "unfinished", "uncollected")


def file_for(out: Path, suite: str, system: str) -> Path:
    return out / f"{suite}.{system}.jsonl"


def read(file: Path) -> dict[str, Row]:
    lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
    return {row["test"]: row for row in map(json.loads, lines)}


class Timed(NamedTuple):
    """One kernel's rows."""

    ours: Row
    theirs: Row

    @property
    def name(self) -> str:
        return f"{self.ours['source']}:{self.ours['kernel']}"

    @property
    def speedup(self) -> float:
        return self.theirs["us"] / self.ours["us"]

    @property
    def is_set_aside(self) -> bool:
        """Nobody studies this quarter of the kernels. If it falls behind the rest, the compiler is fitted to those."""
        return digest_of(self.ours)[0] % 4 == 0


@dataclass(frozen=True)
class Suite:
    name: str
    ours: Mapping[str, Row]
    theirs: Mapping[str, Row]
    excuses: Mapping[str, str]
    """Why a failure does not count, by a pattern of the suite's name and the test's."""

    @classmethod
    def all_in(cls, out: Path, excuses: Mapping[str, str]) -> list["Suite"]:
        names = sorted({file.name.rsplit(".", 2)[0] for file in out.glob("*.*.jsonl")})
        return [cls(name, *(read(file_for(out, name, system)) for system in COMPILERS), excuses) for name in names]

    def our_row(self, test: str) -> Row | None:
        """A file that cannot be collected fails all of its tests."""
        file = self.ours.get(test.partition("::")[0], {})
        return file if file.get("outcome") == "uncollected" else self.ours.get(test)

    def compared(self) -> dict[str, Row]:
        """Our rows for the tests that TileLang passes."""
        rows = {test: self.our_row(test) for test, row in self.theirs.items() if row["outcome"] == "passed"}
        return {test: row for test, row in sorted(rows.items()) if row}

    def excuse(self, test: str) -> str | None:
        return next((why for pattern, why in self.excuses.items() if fnmatchcase(f"{self.name}/{test}", pattern)), None)

    def kernels(self) -> list[Timed]:
        """Those that both compilers ran in the same test with the same shapes, each program and shape once."""
        found = {}
        for test, row in self.compared().items():
            for ours, theirs in zip(row.get("kernels", ()), self.theirs[test].get("kernels", ())):
                if (ours["kernel"], ours["shapes"]) == (theirs["kernel"], theirs["shapes"]) and "program" in ours:
                    found.setdefault((ours["program"], str(ours["shapes"])), Timed(ours, theirs))
        return list(found.values())

    def long_kernels(self) -> list[Timed]:
        return [each for each in self.kernels() if max(each.ours["us"], each.theirs["us"]) >= SHORTEST_US]

    def compile_speedups(self) -> list[float]:
        cold = [each for each in self.kernels() if "compile_s" in each.ours and "compile_s" in each.theirs]
        return [each.theirs["compile_s"] / each.ours["compile_s"] for each in cold]
