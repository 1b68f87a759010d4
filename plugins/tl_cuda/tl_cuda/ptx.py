"""Inline PTX."""

from collections.abc import Sequence

from tl_core.backend.helper import Helper

SHARED_ADDRESS = Helper.function(
    "tl_shared_address",
    "u32",
    "const void* pointer",
    "return u32(__cvta_generic_to_shared(pointer));",
    "shared_address",
)
"""The address that instructions on the state space .shared take."""

CONSTRAINTS = {"u16": "h", "u32": "r", "i32": "r", "u64": "l", "i64": "l", "f32": "f", "f64": "d"}


def operand(constraint: str, value: str) -> str:
    return f'"{constraint}"({value})'


def shared(pointer: str) -> str:
    """An operand that is a shared address. The helper needs `SHARED_ADDRESS`."""
    return operand("r", f"{SHARED_ADDRESS.name}({pointer})")


def asm(text: str, *inputs: str, outputs: Sequence[str] = (), pure: bool = False) -> str:
    """A statement. Unless it is `pure`, it stays in place among the accesses to memory."""
    sections = [f'"{text}"', ", ".join(outputs), ", ".join(inputs), *([] if pure else ['"memory"'])]
    joined = ("\n    : " if sum(map(len, sections)) > 90 else " : ").join(sections)
    return f"asm({joined});" if pure else f"asm volatile({joined});"


def identity(to: str, source: str) -> str:
    """A move that ptxas does not look through, for keeping it from an optimisation that it gets wrong."""
    return f"prmt.b32 {to}, {source}, 0, 0x3210;"


def holes(first: int, count: int) -> str:
    return ", ".join(f"%{first + index}" for index in range(count))
