"""Identifiers that keep the user's names wherever C++ lets them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from tl_core.backend.printer.storage import TYPE_NAMES
from tl_core.ir.ops import MATH

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
restrict return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true
try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq"""
_PREDEFINED = """threadIdx blockIdx blockDim gridDim warpSize printf assert errno linux unix stdin stdout stderr
math_errhandling offsetof"""
_FUNCTIONS = [name + suffix for name in (*MATH, "fabs", "fmin", "fmax") for suffix in ("", "f")]
_RESERVED = frozenset((*_KEYWORDS.split(), *_PREDEFINED.split(), *_FUNCTIONS))
# Our types and helpers, and the forms that toolchains and C libraries give their macros.
_RESERVED_FORMS = re.compile(
    rf"({'|'.join(TYPE_NAMES)})(x\d+)?|(tl_|TL_|M_|SYS_|[LP]_[a-z]|s[ai]_|(cuda|hip)[A-Z]).*|[A-Z][A-Z0-9_]+[A-Z0-9]"
)


@lru_cache(maxsize=1024)
def identifier(name: str) -> str:
    """The nearest valid name in ASCII that nothing else lays claim to: "größe" becomes "grosse"."""
    letters = unicodedata.normalize("NFKD", name.replace("ß", "ss")).encode("ascii", "ignore").decode()
    word = "_".join(re.findall("[A-Za-z0-9]+", letters))
    if not word or word[0].isdigit() or word.startswith("tl_"):
        return f"v_{word}".rstrip("_")
    return f"{word}_" if word in _RESERVED or _RESERVED_FORMS.fullmatch(word) else word


class Names:
    """Hands out identifiers. None hides another, and one is free again when its block ends."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = dict.fromkeys(taken)

    def reserve(self, names: Iterable[str]) -> None:
        self._taken |= dict.fromkeys(names)

    def fresh(self, wanted: str) -> str:
        name = base = identifier(wanted)
        number = 0
        while name in self._taken:
            number += 1
            name = f"{base.rstrip('_')}_{number}"
        self._taken[name] = None
        return name

    @contextmanager
    def block(self) -> Iterator[None]:
        count = len(self._taken)
        yield
        while len(self._taken) > count:
            self._taken.popitem()
