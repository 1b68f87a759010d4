"""The one printer of C-family source. A backend adds a `Dialect` of spelling tables.

The source includes no header unless the program's own C++ needs it. Narrow floats are unsigned storage, a
vector is an aligned struct of words, and whatever C's operators cannot say is a small `Helper`, emitted only if used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tl_core.backend.printer.dialect import Dialect, Spelling, VendorHeader
from tl_core.backend.printer.storage import TYPE_NAMES, TYPEDEFS, c_type, type_helpers, word_dtype

if TYPE_CHECKING:
    from tl_core.backend.printer.source import Source, print_source

__all__ = [
    "TYPEDEFS",
    "TYPE_NAMES",
    "Dialect",
    "Source",
    "Spelling",
    "VendorHeader",
    "c_type",
    "print_source",
    "type_helpers",
    "word_dtype",
]


def __getattr__(name: str) -> Any:
    """A cache hit needs a backend's tables, but not the printer itself."""
    if name in ("Source", "print_source"):
        return getattr(importlib.import_module(f"{__name__}.source"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
