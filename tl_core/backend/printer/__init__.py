"""The one printer of C-family source. A backend adds a `Dialect` of spelling tables.

The source includes no header. Narrow floats are unsigned storage, a vector is an aligned struct of words,
and whatever C's operators cannot say is a small `Helper`, emitted only if used.
"""

from tl_core.backend.printer.dialect import Dialect, Spelling
from tl_core.backend.printer.source import Source, print_source
from tl_core.backend.printer.storage import TYPEDEFS, c_type, type_helpers, word_dtype

__all__ = ["TYPEDEFS", "Dialect", "Source", "Spelling", "c_type", "print_source", "type_helpers", "word_dtype"]
