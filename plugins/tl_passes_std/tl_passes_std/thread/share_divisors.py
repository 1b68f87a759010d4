"""Divides many numbers by one with its reciprocal and two fused steps, which gives the very same quotients.

    for j in range(64):          if every x[j] and s are of moderate size:
        y[j] = x[j] / s    =>        for j in range(64): q = x[j] * (1 / s); y[j] = q - (s * q - x[j]) * (1 / s)
                                 else: as before

A division is a dozen instructions that wait for each other, and ends in a branch. The short form rounds correctly
unless a step overflows or underflows (Brisebarre, Muller and Raina, IEEE Transactions on Computers 53(8), 2004). It
keeps the sign of a zero if the divisor is positive. The operands must be in registers that no earlier step changes.
"""

import math
from collections.abc import Iterator

import numpy as np
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, all_of, const, find, loop, rewrite, scope_of, sequence, shape_of, static, variables
from tl_core.ir.op import Level
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.analysis.tables import NotEnumerable, evaluate
from tl_passes_std.common.choices import whether
from tl_passes_std.common.tree import Cell, defined_in, fresh, map_statements

_DIVISORS = 2.0**40
_DIVIDENDS = 2.0**80
"""With magnitudes up to these, and down to their reciprocals, every step's result is a normal float32."""

_APPROXIMATING = ("fast_math", "prec-div", "ftz")
"""In the flags for a toolchain."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, flags = Launch.of(func), " ".join(ctx.options["tl.compile_flags"])
    if ctx.options["tl.enable_fast_math"] or any(word in flags for word in _APPROXIMATING):
        return func
    if not _divisions(launch.body):
        return func
    facts = Facts(func)

    def change(stmt: Stmt) -> Stmt | None:
        if not (_is_unrolled(stmt) and _divisions(stmt)):
            return None
        nest = _Nest(stmt, facts)
        shared = nest.shared_divisions(ctx.target.costs.divisions_to_share)
        if shared and whether(ctx, "by a reciprocal", stmt.span, "each division would wait for the last"):
            return nest.in_two_versions(shared)
        return None

    return launch.into(func, body=map_statements(launch.body, change))


def _is_unrolled(stmt: Stmt) -> bool:
    return (
        isinstance(stmt, tirx.For) and stmt.kind in (ForKind.UNROLLED, ForKind.VECTORIZED) and bool(static(stmt.extent))
    )


def _divisions(node: object) -> list[tirx.Div]:
    """Those of float32, but for the ones that the toolchain makes products of."""
    found = (each for each in find(node, tirx.Div) if dtype_of(each) == "float32")
    return [each for each in found if not (isinstance(each.b, tirx.FloatImm) and math.frexp(each.b.value)[0] == 0.5)]


class _Nest:
    """Unrolled loops directly inside each other."""

    def __init__(self, stmt: tirx.For, facts: Facts) -> None:
        self.stmt, self.facts, self.extents = stmt, facts, dict[Var, int]()
        self.step = stmt
        while _is_unrolled(self.step):
            self.extents[self.step.loop_var], self.step = int(self.step.extent), self.step.body
        self.effects, self.own = effects_of(self.step), set(defined_in(self.step))

    def shared_divisions(self, least: int) -> list[tirx.Div]:
        """Those in which each divisor serves at `least` so many dividends."""
        if not _is_plain(self.step):
            return []
        return [
            each
            for each in _divisions(self.step)
            if self._is_known_at_start(each) and not _divisions([each.a, each.b])
            if (self._values(each.b) or math.inf) * least <= (self._values(each.a) or 0)
        ]

    def _is_known_at_start(self, division: tirx.Div) -> bool:
        reads = find(division, TensorLoad)
        is_cheap = not effects_of(division).ops and variables(division).isdisjoint(self.own)
        return is_cheap and all(map(self._is_steady_register, reads))

    def _is_steady_register(self, read: TensorLoad) -> bool:
        low, high = self.facts.bounds(index := read.indices[0])
        if (
            scope_of(read.source) != Scope.LOCAL
            or low < 0
            or high >= shape_of(read.source)[0]
            or find(index, TensorLoad)
        ):
            return False
        if read.source not in self.effects.writes:
            return True
        in_place = isinstance(self.step, tirx.BufferStore) and tvm_ffi.structural_equal(self.step.indices[0], index)
        is_linear = all(Linear.of(index).slope(var) is not None for var in self.extents)
        return in_place and is_linear and self._values(read) == math.prod(self.extents.values())

    def _values(self, operand: Expr) -> int | None:
        """How many different registers, or sets of them, the steps take for an operand."""
        grid = dict(zip(self.extents, np.indices([*self.extents.values()]).reshape(len(self.extents), -1)))
        indices = [read.indices[0] for read in find(operand, TensorLoad)]
        bare = rewrite(operand, TensorLoad, lambda read: const(0, dtype_of(read)))
        indices += [var for var in self.extents if mentions(bare, {var})]
        try:
            return len(set(zip(*np.broadcast_arrays(*(evaluate(index, grid, 0) for index in indices), [0]))))
        except NotEnumerable:
            return None

    def in_two_versions(self, shared: list[tirx.Div]) -> Stmt:
        span = self.stmt.span
        least, most, fits = Cell("least", "float32"), Cell("most", "float32"), Cell("fits", "bool")

        def look(division: tirx.Div) -> Iterator[Stmt]:
            # The pattern before a zero's is a NaN, which the minimum passes over.
            pattern = ops.REINTERPRET(division.a, dtype="uint32") - const(1, "uint32")
            yield least.set(tirx.Min(least.value, _math("abs", ops.REINTERPRET(pattern, dtype="float32"))), span)
            yield most.set(tirx.Max(most.value, _math("abs", division.a)), span)
            yield fits.set(all_of([fits.value, *_within(division.b, division.b, _DIVISORS)]), span)

        looks = sequence(stmt for division in shared for stmt in look(division))
        for var, extent in reversed(self.extents.items()):
            looks = loop(var, extent, looks, ForKind.UNROLLED, span)
        starts = [
            least.declare(_number(1), span),
            most.declare(_number(1), span),
            fits.declare(const(True, "bool"), span),
        ]
        is_exact = all_of([fits.value, *_within(least.value, most.value, _DIVIDENDS)])
        quick = rewrite(
            self.stmt, tirx.Div, lambda each: _by_reciprocal(each) if any(map(each.same_as, shared)) else each
        )
        return sequence([*starts, fresh(looks), tirx.IfThenElse(is_exact, fresh(quick), self.stmt, span)])


def _is_plain(step: Stmt) -> bool:
    """Whether threads may take different versions of it."""
    return all(op.level is Level.PURE for op in effects_of(step).ops) and not find(
        step, (tirx.For, tirx.While, tirx.Break)
    )


def _number(value: float) -> Expr:
    return const(value, "float32")


def _math(name: str, *operands: Expr) -> Expr:
    return ops.MATH[name](*operands, dtype="float32")


def _within(least: Expr, most: Expr, limit: float) -> list[Expr]:
    return [least >= _number(1 / limit), most <= _number(limit)]


def _by_reciprocal(division: tirx.Div) -> Expr:
    reciprocal = tirx.Div(_number(1), division.b)
    guess = tirx.Mul(division.a, reciprocal)
    excess = _math("fma", division.b, guess, _math("neg", division.a))
    return _math("fma", _math("neg", excess), reciprocal, guess)
