"""Arithmetic for choosing sizes, under TileLang's names."""

from typing import Any

from tl_core.language.scalars import ceildiv
from tl_core.language.values import Value


def cdiv(a: Any, b: Any) -> Any:
    """`a / b` rounded up, for a positive `b`."""
    return ceildiv(a, b) if isinstance(a, Value) or isinstance(b, Value) else (a + b - 1) // b


def next_power_of_2(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << max(int(value) - 1, 0).bit_length()
