"""Runs the systems: all get ready at once, then each is measured while the machine does nothing else."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from benchmarks.channel import Child
from benchmarks.compiling import key_of
from benchmarks.plan import COMPILERS, Plan, Row


class System:
    """One plan and its process, which is replaced when a CUDA error or a hang has spoilt it."""

    def __init__(self, plan: Plan, cache: Path, tilelang: Path | None, log: IO[str]) -> None:
        self.plan, self.log = plan, log
        self.environment = dict(os.environ, TL_LANGUAGE=f"{plan.system}.language")
        for name in ("TL_CACHE_DIR", "TILELANG_CACHE_DIR", "TRITON_CACHE_DIR"):
            self.environment[name] = str(cache / plan.system)
        if plan.system == "tilelang" and tilelang:
            self.environment["PYTHONPATH"] = str(tilelang)
        self.failures: dict[str, str] = {}
        self.child: Child | None = None

    def fill_cache(self) -> None:
        if self.plan.system in COMPILERS and not self.plan.cold:
            child = Child("compiling", self.plan, self.environment | {"CUDA_VISIBLE_DEVICES": ""}, self.log)
            failures = child.receive()
            child.end()
            if failures is None:
                raise RuntimeError(f"the process that compiles for {self.plan.system} ended early: see the log")
            self.failures = failures

    def compile_failures(self) -> Iterator[str]:
        for entry in self.plan.entries():
            for call in entry.candidates:
                if why := self.failures.get(key_of(call, entry.options)):
                    yield f"{entry.label}, {entry.case} {call.keywords or ''}: {why}"

    def start(self, first: bool = True) -> None:
        self.child = Child("measuring", self.plan, self.environment, self.log)
        if first:
            try:
                self.fill_cache()
            except RuntimeError as failure:  # what is missing is compiled when it is needed
                print(failure, file=self.log, flush=True)
        self.child.send({"failures": self.failures, "rehearse": first})
        if self.child.receive() != "ready":
            self.end()

    def end(self) -> None:
        if self.child:
            self.child.end()
        self.child = None

    def rows(self) -> Iterator[Row]:
        spoilt = False
        for position, entry in enumerate(self.plan.entries()):
            if spoilt:
                self.end()
                self.start(first=False)
            row: Row = {"candidates": ["the process did not start: see the log"]}
            spoilt = False
            if self.child:
                self.child.send(position)
                reply = self.child.receive()
                row = reply["row"] if reply else {"candidates": ["the process crashed or hung: see the log"]}
                spoilt = not (reply and reply["works"])
            yield {"system": entry.label, "case": entry.case, **({"cold": True} if self.plan.cold else {}), **row}


def measure(systems: Sequence[System]) -> Iterator[Row]:
    try:
        with ThreadPoolExecutor(max(len(systems), 1)) as pool:
            list(pool.map(System.start, systems))
        for system in systems:
            yield from system.rows()
            system.end()
    finally:
        for system in systems:
            system.end()
