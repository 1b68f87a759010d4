"""The errors that users see."""

import difflib
import linecache
import threading
from collections.abc import Iterable
from typing import Any

import tvm_ffi
from tvm.ir import Span

_in_flight = threading.local()


class _HandBack:
    def __new__(cls, text: str) -> Any:
        return vars(_in_flight).pop("error", None) or RuntimeError(text)


class IntactError(Exception):
    """An exception that stays itself when it is raised inside one of TVM's traversals.

    TVM carries only a class's name and a text through its C++, and makes a new exception of them on the other side.
    It asks for the text just before, so that is when the exception is put aside to be handed back.
    """

    def __init_subclass__(cls) -> None:
        name = f"{cls.__module__}.{cls.__qualname__}"
        tvm_ffi.register_error(name, cls)
        tvm_ffi.register_error(name, _HandBack)

    def __str__(self) -> str:
        _in_flight.error = self
        return self.describe()

    def describe(self) -> str:
        return super().__str__()


class CompileError(IntactError):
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

    def describe(self) -> str:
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


class ConfigError(CompileError, ValueError):
    """A target, option or plugin name that does not exist, or an option's value that does not fit."""


class PluginError(IntactError):
    """A fault in a plugin, and not in the user's program."""

    def __init__(self, plugin: str, problem: str) -> None:
        super().__init__(plugin, problem)
        self.plugin, self.problem = plugin, problem

    def describe(self) -> str:
        return f"plugin {self.plugin!r}: {self.problem}"


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence with the nearest of the known names, or else with all of them."""
    names = sorted(known)
    if near := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"There are: {', '.join(names)}." if names else "There are none."
