"""Reducers: fragments that many steps of a parallel loop may update at once."""

from collections.abc import Sequence
from typing import Any

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr

from tl_core.ir import nodes, ops
from tl_core.ir.dtypes import dtype_of, is_float
from tl_core.ir.nodes import Scope
from tl_core.language.atomics import update
from tl_core.language.builder import choice, fault, in_block, in_kernel
from tl_core.language.copies import copy, fill, squeezed
from tl_core.language.dtypes import dtype_name
from tl_core.language.integers import Size
from tl_core.language.pointers import pointer_to
from tl_core.language.reductions import KINDS, identity
from tl_core.language.tiles import Buffer, Tile, allocate
from tl_core.language.values import Value, as_value, constant, from_ir, negate, to_ir

_NODES = {"add": tirx.Add, "max": tirx.Max, "min": tirx.Min, "and": tirx.BitwiseAnd, "or": tirx.BitwiseOr}
_NODES["xor"] = tirx.BitwiseXor
_FORMS = {"add": "r[i] += x", "and": "r[i] &= x", "or": "r[i] |= x", "xor": "r[i] ^= x"}


class Reducer(Buffer):
    op: str
    finalized = False

    def write(self, indices: Sequence[Size], value: Any) -> None:
        """`r[i] = r[i] + x` is an update. Once finalized, the reducer is also an ordinary fragment."""
        builder, positions = in_kernel("a reducer"), [to_ir(position) for position in indices]
        exclusive = all(any(var.same_as(position) for position in positions) for var in builder.parallel_indices)
        if self.finalized and exclusive:
            return super().write(indices, value)
        terms = self._other_terms(as_value(value).expr, nodes.load(self.var, positions))
        for term in terms or ():
            update(self.op, self, indices, [term], "relaxed", False)
            self.finalized = False
        if terms is None:
            if not exclusive and not self.finalized and constant(as_value(value)) is None:
                form = _FORMS.get(self.op, f"r[i] = T.{self.op}(r[i], x)")
                raise fault(f"this is not an update of the reducer {self.name}", f"Write it as `{form}`.")
            super().write(indices, value)
        return None

    def on_fill(self) -> None:
        self.finalized = False

    def _other_terms(self, expr: Expr, element: Expr) -> list[Value] | None:
        """If `expr` combines `element` with some values by the reducer's op, those values."""
        if isinstance(expr, tirx.Cast) and (is_float(dtype_of(expr)) or not is_float(dtype_of(expr.value))):
            return self._other_terms(expr.value, element)
        if isinstance(expr, ir.TensorLoad):
            return [] if tvm_ffi.structural_equal(expr, element) else None
        if self.op == "add" and isinstance(expr, tirx.Sub):
            terms = self._other_terms(expr.a, element)
            return None if terms is None else [*terms, negate(from_ir(expr.b))]
        if isinstance(expr, _NODES[self.op]):
            for inner, other in ((expr.a, expr.b), (expr.b, expr.a)):
                if (terms := self._other_terms(inner, element)) is not None:
                    return [*terms, from_ir(other)]
        return None


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> Reducer:
    """A fragment that collects updates. Fill it, update it in parallel loops, then `finalize_reducer`."""
    kind, name = KINDS[choice("a reducer's op", op, KINDS)], dtype_name(dtype)
    if kind in ("and", "or", "xor") and is_float(name):
        raise fault(f"a {op} reducer needs an integer dtype, not {name}")
    reducer = allocate(in_block("T.alloc_reducer").take_name("reducer"), shape, name, Scope.FRAGMENT, Reducer)
    reducer.op = kind
    return reducer


def _reducer(given: Any, what: str) -> Reducer:
    if not isinstance(given, Reducer):
        raise fault(f"{what} needs a reducer, not {given!r}", "Allocate it with T.alloc_reducer.")
    return given


def reducer_init(reducer: Any, init: Any = None) -> None:
    """Starts from `init`, or else from the value that the op leaves unchanged."""
    found = _reducer(reducer, "T.reducer_init")
    fill(found, identity(found.op, found.type) if init is None else init)


def reducer_update(target: Any, value: Any) -> None:
    """Combines one element of a reducer with a value."""
    place = pointer_to(target, "T.reducer_update")
    reducer = _reducer(place.tile.base, "T.reducer_update")
    if isinstance(target, Tile) and squeezed(target).shape:
        raise fault(f"T.reducer_update takes one element, not {target!r}", "Index it, in a T.Parallel loop.")
    update(reducer.op, place.tile, place.indices, [value], "relaxed", False)
    reducer.finalized = False


def finalize_reducer(reducer: Any, dst: Any = None, batch: int = 1, annotations: Any = None) -> None:
    """Makes the updates visible in the reducer, and copies it to `dst` if there is one."""
    builder, found = in_block("T.finalize_reducer"), _reducer(reducer, "T.finalize_reducer")
    builder.emit(ops.FINALIZE_REDUCER.stmt(found.region(), span=builder.span))
    found.finalized = True
    if dst is not None:
        copy(found, dst)
