"""The errors that users see."""

import linecache

from tvm.ir import Span


class CompileError(Exception):
    """A program that cannot be compiled faithfully: the rule it breaks, where, and a way out."""

    def __init__(self, problem: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(problem)
        self.problem, self.hint = problem, hint
        self.file: str | None = None
        self.line: int | None = None
        self.locate(span)

    def locate(self, span: Span | None) -> "CompileError":
        """Blame `span`, unless a line is blamed already."""
        if self.file is None and span is not None:
            self.file, self.line = str(span.source_name.name), int(span.line)
        return self

    def __str__(self) -> str:
        lines = [self.problem]
        if self.file is not None and self.line is not None:
            lines = [f"{self.file}:{self.line}: {self.problem}"]
            if text := linecache.getline(self.file, self.line).strip():
                lines.append(f"    {text}")
        if self.hint:
            lines.append(self.hint)
        return "\n".join(lines)


class ArgumentError(TypeError, ValueError):
    """A call whose arguments do not fit the program. Nothing has been written."""


class DeviceError(RuntimeError):
    """A driver or GPU that is missing, or that refused or failed some work."""
