"""Integer expressions as sums of terms."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

from tvm import tirx
from tvm.ir import Expr, Var
from tvm_ffi import StructuralKey

from tl_core.ir.dtypes import dtype_of
from tl_core.ir.nodes import Index, cast, expr, find, substitute

INDEX_DTYPES = ("int32", "int64")
DIVISIONS = (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod)


@dataclass
class Linear:
    """A constant plus multiples of atoms. An atom is whatever is not a sum, such as `i` or `i // 4`."""

    terms: dict[StructuralKey, int] = field(default_factory=dict)
    constant: int = 0

    @staticmethod
    def of(value: Index, minus: Index = 0) -> "Linear":
        form = Linear()
        form._add(expr(value), 1)
        form._add(expr(minus), -1)
        form.terms = {key: factor for key, factor in form.terms.items() if factor}
        return form

    def _add(self, value: Expr, factor: int) -> None:
        kind = type(value)
        if kind is tirx.IntImm:
            self.constant += factor * value.value
        elif kind is tirx.Add or kind is tirx.Sub:
            self._add(value.a, factor)
            self._add(value.b, factor if kind is tirx.Add else -factor)
        elif kind is tirx.Mul and type(value.b) is tirx.IntImm:
            self._add(value.a, factor * value.b.value)
        elif kind is tirx.Mul and type(value.a) is tirx.IntImm:
            self._add(value.b, factor * value.a.value)
        elif kind is tirx.Cast and dtype_of(value) in INDEX_DTYPES and dtype_of(value.value) in INDEX_DTYPES:
            self._add(value.value, factor)
        else:
            key = StructuralKey(value)
            self.terms[key] = self.terms.get(key, 0) + factor

    def __iter__(self) -> Iterator[tuple[Expr, int]]:
        return ((key.key, factor) for key, factor in self.terms.items())

    def slope(self, var: Var) -> int | None:
        """How much one step of `var` adds; None if that is not a constant."""
        slope = 0
        for atom, factor in self:
            if atom.same_as(var):
                slope = factor
            elif mentions(atom, {var}):
                return None
        return slope

    def build(self, dtype: str) -> Expr:
        total: Index = 0
        for atom, factor in self:
            total = total + cast(atom, dtype) * expr(factor, dtype)
        return expr(total + self.constant, dtype)


def written_out(value: Expr, names: Mapping[Var, Expr], most: int) -> Expr | None:
    """`value` with its names replaced, unless that passes `most` nodes.

    Without a limit, a chain of names that each use the last one twice would grow without bound.
    """
    value = substitute(value, {var: names[var] for var in find(value, Var) if var in names})
    return value if len(find(value, Expr)) <= most else None


def mentions(node: object, wanted: Container[Var]) -> bool:
    return any(var in wanted for var in find(node, Var))
