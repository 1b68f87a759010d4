"""Arithmetic for choosing sizes, under TileLang's names."""

from typing import Any


def cdiv(a: Any, b: Any) -> Any:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def next_power_of_2(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << max(int(value) - 1, 0).bit_length()
