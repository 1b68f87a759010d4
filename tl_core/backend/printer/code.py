"""Fragments of C expressions, joined with only the parentheses that C or a reader needs."""

import math
from typing import NamedTuple

PRIMARY, UNARY, PRODUCT, SUM, SHIFT, COMPARISON, BITWISE, AND, OR, CONDITIONAL = range(10)
"""Levels of precedence, tightest first."""

_LEVELS = {
    **dict.fromkeys(("*", "/", "%"), PRODUCT),
    **dict.fromkeys(("+", "-"), SUM),
    **dict.fromkeys(("<<", ">>"), SHIFT),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARISON),
    **dict.fromkeys(("&", "|", "^"), BITWISE),
    "&&": AND,
    "||": OR,
}
# The loosest operand that goes bare. Few readers know how shifts and bit operations rank, so those take none.
_BARE = {PRODUCT: UNARY, SUM: PRODUCT, SHIFT: UNARY, COMPARISON: SUM, BITWISE: UNARY, AND: COMPARISON, OR: COMPARISON}
_CHAINS = (PRODUCT, SUM, AND, OR)


class Code(NamedTuple):
    """An expression whose C type is exactly that of its dtype."""

    text: str
    level: int = PRIMARY
    bound: float = math.inf
    """An integer's magnitude is at most this."""
    constant: int | None = None
    unsigned: "Code | None" = None
    """The same value in the unsigned type, where the text only converts from that."""

    def within(self, level: int) -> str:
        """The text, in parentheses if it binds more loosely than `level`."""
        return self.text if self.level <= level else f"({self.text})"


def call(function: str, *args: Code) -> Code:
    return Code(f"{function}({', '.join([arg.text for arg in args])})")


def prefix(symbol: str, operand: Code) -> Code:
    return Code(symbol + operand.within(PRIMARY), UNARY)


def infix(a: Code, symbol: str, b: Code, bound: float = math.inf) -> Code:
    level = _LEVELS[symbol]
    left = a.text if a.level == level and level in _CHAINS else a.within(_BARE[level])
    return Code(f"{left} {symbol} {b.within(_BARE[level])}", level, bound)


def choice(condition: Code, a: Code, b: Code) -> Code:
    return Code(f"{condition.within(OR)} ? {a.within(OR)} : {b.within(OR)}", CONDITIONAL, max(a.bound, b.bound))


def quoted(text: str) -> Code:
    """A string literal. Three-digit octal escapes cannot swallow what follows, and no trigraph can form."""
    escapes = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "?": "\\?"}
    letters = map(chr, text.encode(errors="backslashreplace"))
    return Code('"' + "".join(escapes.get(c, c if " " <= c <= "~" else f"\\{ord(c):03o}") for c in letters) + '"')
