"""The error that an interpreted kernel raises."""

from tvm.ir import Span

from tl_core.errors import CompileError, DeviceError


class ExecutionError(DeviceError):
    """A fault in a running kernel, with the user's line."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self._located = CompileError(problem)

    def locate(self, span: Span | None) -> "ExecutionError":
        self._located.locate(span)
        return self

    @property
    def file(self) -> str | None:
        return self._located.file

    @property
    def line(self) -> int | None:
        return self._located.line

    def __str__(self) -> str:
        return self._located.describe()
