"""Finds the integers that lead to a global index, and tells them from a hash, which is meant to wrap.

The graph has an edge from each value to those that it is computed from: its operands, what its name was bound to, or
what was stored in its buffer on chip. A cast to 32 bits or fewer has no edge, since it narrows on purpose.

Nothing in a program says that it hashes, so that is judged by its form:

- What is mixed with a huge odd constant, and then divided, shifted right or masked, is a hash.
- So are the top 16 bits or fewer of loaded data times an odd constant.
- So is such a product, a left shift, an XOR or unsigned arithmetic that is only ever masked or taken modulo.
  If it also reaches an index in another way, as in `X[at // n, at % n]`, it is an offset.

A size or stride of a tensor is never taken for the constant of a hash.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, TensorRegion, Var
from tvm.tirx import Stmt
from tvm_ffi import StructuralKey

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of, is_integer
from tl_core.ir.effects import effects_of
from tl_core.ir.nodes import Index, Scope, find, is_buffer, scope_of, static, strides_of
from tl_core.ir.op import op_of
from tl_passes_std.analysis.linear import DIVISIONS
from tl_passes_std.analysis.wrapping import LARGE
from tl_passes_std.common.elementwise import indices_of

ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, *DIVISIONS)
BITWISE = (tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor)
SHIFTS = (tirx.LShift, tirx.RShift)
_PRODUCTS = (tirx.Mul, tirx.LShift)
_CARRIED_ARGUMENTS = {ops.IF_THEN_ELSE: (1, 2), ops.MATH["abs"]: (0,), ops.SHUFFLE: (0,)}
_TILE_MOVES = (ops.COPY, ops.REDUCE, ops.SCAN)
_FOR_ANY_DTYPE = (*_TILE_MOVES, ops.FILL, ops.ANNOTATE_LAYOUT)

Edges = Mapping[Expr, list[Expr]]


def carried_arguments(call: Call) -> tuple[int, ...]:
    """The positions of the arguments whose size the result takes."""
    return _CARRIED_ARGUMENTS.get(op_of(call), ())  # type: ignore[arg-type]


def _operands(value: Expr) -> list[Expr]:
    if isinstance(value, (*ARITHMETIC, *BITWISE)):
        return [value.a, value.b]
    if isinstance(value, SHIFTS) or (isinstance(value, tirx.BitwiseNot) and dtype_of(value) != "uint32"):
        return [value.a]
    if isinstance(value, tirx.Cast):
        return [value.value] if bits(dtype_of(value)) == 64 and _is_word(value.value) else []
    if isinstance(value, TensorLoad):
        return [] if scope_of(value.source) == Scope.GLOBAL else [value.source]
    return [value.args[position] for position in carried_arguments(value)] if isinstance(value, Call) else []


def _is_word(value: Expr) -> bool:
    return is_integer(dtype_of(value)) and bits(dtype_of(value)) >= 32


def _reached(starts: Iterable[Expr], edges: Edges, stops: Callable[[Expr], bool] = lambda value: False) -> set[Expr]:
    found, waiting = set[Expr](), list(starts)
    while waiting:
        if (value := waiting.pop()) not in found and not stops(value):
            found.add(value)
            waiting += edges.get(value, ())
    return found


def _masks(value: Expr) -> bool:
    """Whether it keeps only low digits. `at & ~15` keeps the high ones."""
    if isinstance(value, tirx.BitwiseAnd):
        return all((static(side) or 0) >= 0 for side in (value.a, value.b))
    return isinstance(value, tirx.FloorMod | tirx.Mod)


class Offsets:
    def __init__(self, body: Stmt, tensors: list[Var]) -> None:
        steps = [step for tensor in tensors for step in (*tensor.ty.shape, *strides_of(tensor))]
        pitches = {static(step) or step for step in steps}
        self.operands, self.users = _graph(body), defaultdict[Expr, list[Expr]](list)
        for value, operands in list(self.operands.items()):
            for operand in operands:
                self.users[operand].append(value)
        values = list(self.operands)
        self.growing = self.made_of(v for v in values if isinstance(v, (tirx.Add, tirx.Sub, *_PRODUCTS)))
        """What may pass 32 bits, or have passed them on the way."""
        self._mixed = self.made_of(value for value in values if _mixes(value, pitches))
        loaded = self.made_of(value for value in values if isinstance(value, TensorLoad))
        spreading = [value for value in values if value in loaded and _spreads(value, pitches)]
        self._spread = self.made_of(spreading)
        doubtful = [*spreading, *filter(_works_on_bits, values)]
        self._scrambled = self.made_of(doubtful)

        accesses = [access for access in effects_of(body).accesses if scope_of(access.buffer) == Scope.GLOBAL]
        indices = [index for access in accesses for index in indices_of(access.node)]
        plain = _reached(indices, self.operands, self.is_hash)
        known = {StructuralKey(value) for value in plain if not isinstance(value, Var | tirx.IntImm)}
        doubtful = [value for value in doubtful if StructuralKey(value) not in known]
        self._scrambled = self.made_of(doubtful)
        self.bit_patterns = self.made_of(value for value in doubtful if not isinstance(value, tirx.Mul))
        self.scaled = self.made_of(v for v in values if isinstance(v, _PRODUCTS) and StructuralKey(v) in known)
        """What is computed from a product that some index needs."""
        self.exact = _reached(indices, self.operands, self.is_hash)
        """The values, names and buffers that must not wrap."""

    def made_of(self, sources: Iterable[Expr]) -> set[Expr]:
        return _reached(sources, self.users)

    def is_hash(self, value: Expr) -> bool:
        if not (_masks(value) or isinstance(value, (*DIVISIONS, tirx.RShift))) or bits(dtype_of(value)) > 32:
            return False
        if _keeps_top_bits(value) and value.a in self._spread:
            return True
        inputs = [value.a, value.b] if isinstance(value, tirx.BitwiseAnd) else [value.a]
        return any(part in self._mixed or (_masks(value) and part in self._scrambled) for part in inputs)

    def may_be_hash(self, value: Expr) -> bool:
        return value in self._mixed or value in self._scrambled

    def require(self, values: Iterable[Expr]) -> None:
        """Makes these exact too, though not the buffers that they read."""
        self.exact |= _reached(values, self.operands, lambda value: is_buffer(value) or self.is_hash(value))


def _graph(body: Stmt) -> dict[Expr, list[Expr]]:
    graph = defaultdict[Expr, list[Expr]](list)
    kinds = (*ARITHMETIC, *BITWISE, *SHIFTS, tirx.BitwiseNot, tirx.Cast, TensorLoad, Call)
    fixed = set[Var]()
    for value in find(body, kinds):
        if isinstance(value, Call) and op_of(value) not in _FOR_ANY_DTYPE:
            fixed.update(arg.source for arg in value.args if isinstance(arg, TensorRegion))
        if op_of(value) in _TILE_MOVES:
            graph[value.args[1].source].append(value.args[0].source)
        elif ops.FILL.matches(value):
            graph[value.args[0].source].append(value.args[1])
        elif _is_word(value):
            graph[value] = _operands(value)
    for stmt in find(body, (tirx.Bind, tirx.BufferStore)):
        graph[stmt.var if isinstance(stmt, tirx.Bind) else stmt.buffer].append(stmt.value)
    fixed.update(tile for tile in graph if is_buffer(tile) and (scope_of(tile) == Scope.GLOBAL or not _is_word(tile)))
    return {value: operands for value, operands in graph.items() if value not in fixed}


def _mixes(value: Expr, pitches: set[Index]) -> bool:
    if not isinstance(value, tirx.Mul | tirx.BitwiseXor):
        return False
    factors = [abs(static(side) or 0) for side in (value.a, value.b)]
    return any(factor >= LARGE and factor % 2 and factor not in pitches for factor in factors)


def _spreads(value: Expr, pitches: set[Index]) -> bool:
    """Whether it is a product with no factor that is even or a pitch."""
    if not isinstance(value, tirx.Mul):
        return False
    factors = [static(side) or side for side in (value.a, value.b)]
    return not any(factor in pitches or (isinstance(factor, int) and factor % 2 == 0) for factor in factors)


def _keeps_top_bits(value: Expr) -> bool:
    amount = static(value.b) or 0
    if isinstance(value, tirx.RShift):
        return amount >= 16
    return isinstance(value, tirx.FloorDiv | tirx.Div) and amount >= 2**16 and amount.bit_count() == 1


def _works_on_bits(value: Expr) -> bool:
    if isinstance(value, tirx.LShift | tirx.BitwiseXor):
        return True
    return isinstance(value, tirx.Add | tirx.Sub | tirx.Mul) and dtype_of(value) == "uint32"
