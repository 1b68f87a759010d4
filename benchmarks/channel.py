"""JSON lines between the command and the process of each system."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from benchmarks.plan import Plan


class Child:
    """`python -m benchmarks.<module>`, given a plan. What it prints besides its messages goes to `log`."""

    def __init__(self, module: str, plan: Plan, environment: Mapping[str, str], log: IO[str]) -> None:
        command = [sys.executable, "-m", f"benchmarks.{module}", json.dumps(asdict(plan))]
        pipe, root = subprocess.PIPE, Path(__file__).parent.parent
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, env=environment, cwd=root, bufsize=0
        )

    def send(self, message: Any) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `receive` tells of its end
            self.process.stdin.write(f"{json.dumps(message)}\n".encode())

    def receive(self) -> Any:
        """The next message, or None if the process has ended."""
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or "null")

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


def plan_from(text: str) -> Plan:
    return Plan(**json.loads(text))


def to_parent() -> Callable[[Any], None]:
    """A function that sends a message. It takes standard output, since libraries log there."""
    messages = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return lambda message: print(json.dumps(message), file=messages, flush=True)


def from_parent() -> Any:
    return json.loads(sys.stdin.readline())
