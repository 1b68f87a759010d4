"""What the standard passes' choices have in common: the resources that may run out, and a scale of costs."""

from collections.abc import Iterable, Mapping

from tvm.ir import Span

from tl_core.pipeline import Alternative, Context

SHARED_MEMORY = "shared memory"
"""In bytes."""
PRODUCER = "a producer"

SLIGHT, MODERATE, SEVERE = 0.01, 0.1, 2.0
"""Costs for the choices that are ranked by a rule, and not by an estimate."""


def whether(
    ctx: Context,
    name: str,
    span: Span | None,
    gain: str,
    doubt: str | None = None,
    worth: float = MODERATE,
    uses: Mapping[str, int] | None = None,
) -> bool:
    """Whether to use an optimisation. By default it is used unless there is a `doubt`."""
    used = Alternative(True, worth if doubt else 0, doubt or "", uses or {})
    return bool(ctx.choose(name, [used, Alternative(False, 0 if doubt else worth, gain)], span))


def around_default(ctx: Context, name: str, default: int, others: Iterable[int], why: str, span: Span | None) -> int:
    """A number that the target's figures or the program's hint give, beside others that a search may try."""
    rest = [Alternative(other, MODERATE, why) for other in dict.fromkeys(others) if other != default]
    return int(ctx.choose(name, [Alternative(default), *rest], span))
