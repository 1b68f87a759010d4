"""What a backend tells the printer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tvm.ir import Call

from tl_core.backend.helper import Helper
from tl_core.ir.launch import Launch
from tl_core.ir.op import Op


class Spelling(NamedTuple):
    """A call with holes for the arguments, as in "fmaxf({0}, {1})". Each hole is a whole argument of a function."""

    template: str
    needs: tuple[Helper, ...] = ()


class VendorHeader(NamedTuple):
    path: str
    names: str
    """A pattern for what it declares."""
    types: Mapping[str, str] = {}
    """By dtype, its type for a narrow float."""


Operations = Mapping[tuple[str, ...], Helper | Spelling]


@dataclass(frozen=True, eq=False)
class Dialect:
    """Spelling tables. A `Helper` in one is called with the arguments in order."""

    name: str
    preamble: str
    """Follows `TYPEDEFS`. It defines the macro TL_DEVICE, which starts an inline device function."""
    attributes: Callable[[Launch], str]
    """What stands between a kernel's result type and its name."""
    ops: Mapping[Op, Helper | Callable[[Call], Helper | Spelling]]
    """Thread ops. The arguments are the call's, with three exceptions. `SHUFFLE` gets one 32-bit word and a lane
    below the width, `ASSERT` gets the message and is called only on failure, and `PIN` gets a raw pointer."""
    operations: Operations
    """Arithmetic, by (operation, dtype) or ("cast", from, to). The printer has a portable spelling for whatever is
    missing, except for "rsqrt", "dp4a", and "popcount" and "clz" of "uint32" and "uint64".

    A dtype of two narrow lanes stands for one packed word: ("add", "float16x2") works on u32s,
    ("cast", "float32", "float16x2") packs its two arguments, the first lowest, and
    ("cast", "float8_e5m2x2", "float16x2") turns a u16 into a u32.

    ("cast", from, to, name) is an `ops.CAST`, by its `Conversion.name`. ("approximate_exp", dtype) and its kin are
    for calls that ask for an approximation, and default to the entries of `approximations`."""
    approximations: Operations = field(default_factory=dict)
    """Takes precedence under the option "tl.enable_fast_math"."""
    handle_parameter: Spelling | None = None
    """Declares a kernel parameter that is a tensor map, given its name."""
    vendor_headers: tuple[VendorHeader, ...] = ()
    """Each is included if the program's own C++ uses it."""
    declarations: Mapping[str, str] = field(default_factory=dict)
    """By a pattern for its names, more text that such C++ may rely on. It may use `half_t` and its kin."""
    empty_headers: tuple[str, ...] = ()
    """Another vendor's headers, whose place the two fields above take."""
