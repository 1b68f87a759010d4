"""What a pass is, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from tvm.ir import Span
from tvm.tirx import PrimFunc

from tl_core.backend.target import Target
from tl_core.errors import IntactError
from tl_core.pipeline.choices import Alternative, Chooser, Retracted
from tl_core.pipeline.variant import Variant


class Phase(IntEnum):
    """The stages of the pipeline, in order."""

    NORMALIZE = 1
    """Tile IR, fitted to the class of call. An interpreter runs the result."""
    TILE = 2
    """Scheduling of tile ops."""
    LAYOUT = 3
    """Leaves the annotation "layout" on each fragment, shared tile and parallel loop."""
    LOWER = 4
    """Leaves thread code: no tile op, fragment or parallel loop."""
    THREAD = 5
    """Leaves what the printer takes: buffers of one dimension, and the annotation "offset" on shared ones."""


class Note(NamedTuple):
    """One line of `explain()`."""

    span: Span | None
    subject: str
    text: str


@dataclass
class Context:
    """What a pass may know besides the function."""

    target: Target
    variant: Variant = field(default_factory=Variant)
    options: Mapping[str, Any] = field(default_factory=dict)
    """Every declared `pass_configs` option, with its default where the user gave none."""
    notes: list[Note] = field(default_factory=list)
    chooser: Chooser = field(default_factory=Chooser)
    pass_name: str = ""

    def choose(self, name: str, alternatives: Sequence[Alternative], span: Span | None = None) -> Any:
        """The value of one of the alternatives, all of which must be legal. The name must not depend on lines."""
        return self.chooser.choose(f"{self.pass_name}/{name}", alternatives, span)

    def run_short(self, resource: str, amount: int, why: str) -> None:
        """Starts the launch's pipeline again with choices that use less. It returns only if there are none."""
        if self.chooser.retract(resource, amount, why):
            raise Retracted

    def note(self, span: Span | None, subject: str, text: str) -> None:
        """Tell the user what a statement became, or why not something faster."""
        self.notes.append(Note(span, subject, text))


@dataclass(frozen=True)
class Pass:
    """A named step from valid IR to valid IR. It runs once for each launch of a program."""

    name: str
    phase: Phase
    run: Callable[[PrimFunc, Context], PrimFunc]
    after: tuple[str, ...] = ()
    """Passes that must run earlier. Each must exist, unless its name is followed by "?"."""
    before: tuple[str, ...] = ()
    replaces: bool = False
    """Whether it takes the place of another plugin's pass of this name."""

    needs: tuple[str, ...] = ()
    """Passes whose work it builds on. They run earlier, and `tl.disable_passes` cannot name them without it."""

    optional: bool = False
    """Whether it only changes speed, so that a program is still right without it."""

    late: bool = False
    """Whether it waits while another pass is free to run. A pipeline of late passes runs every other pass as early
    as its constraints allow, whatever the names."""

    def __post_init__(self) -> None:
        if not isinstance(self.phase, Phase):
            raise TypeError(f"the phase of {self.name!r} must be a Phase, not {self.phase!r}")
        for side in ("after", "before", "needs"):
            names = getattr(self, side)
            object.__setattr__(self, side, (names,) if isinstance(names, str) else tuple(names))


class Retry(IntactError):
    """Raised by a pass to run this launch's pipeline again from the start, with `options` merged into the context's.

    They need not be declared. The notes made so far are dropped.
    """

    def __init__(self, options: Mapping[str, object]) -> None:
        super().__init__(options)
        self.options = options
