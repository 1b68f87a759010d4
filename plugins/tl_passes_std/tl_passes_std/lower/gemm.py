"""A planned gemm as matrix instructions."""

import math
from collections.abc import Iterable
from functools import partial

from tvm import tirx
from tvm.ir import Call, Expr, Span, TensorRegion, Var
from tvm.tirx import Stmt

from tl_core.backend.instructions import Mma, SharedMma
from tl_core.ir import thread_ops
from tl_core.ir.dtypes import dtype_of, itemsize
from tl_core.ir.effects import effects_of
from tl_core.ir.nodes import (
    Index,
    Scope,
    cast,
    expr,
    find,
    region,
    scope_of,
    sequence,
    shape_of,
    statements,
    static,
    whole,
)
from tl_passes_std.common.gemm_plan import GemmPlan, Operand, operands, runs_in_background
from tl_passes_std.common.marks import ThreadGroup
from tl_passes_std.common.tree import Parallel, counted, is_parallel, walk
from tl_passes_std.lower.registers import Lowering


def _made_anew(step: Stmt) -> set[Var]:
    """Fragments that a loop's step fills from an accumulator or shared memory, so that no toolchain can hoist them."""
    made = {call.args[2].source for call in find(step, Call) if runs_in_background(call)}
    for nest in (stmt for stmt, _ in walk(step) if is_parallel(stmt)):
        effects, size = effects_of(nest), math.prod(Parallel.of(nest).extents)
        if any(tile in made or scope_of(tile) == Scope.SHARED for tile in effects.reads):
            fragments = [tile for tile in effects.writes if scope_of(tile) == Scope.FRAGMENT]
            made |= {tile for tile in fragments if math.prod(shape_of(tile)) == size}
    return made


class Gemms:
    def __init__(self, lowering: Lowering, body: Stmt) -> None:
        self.lowering = lowering
        self._unawaited = [call for call in find(body, Call) if runs_in_background(call) and not call.attrs["wait"]]
        self._groups: dict[Var, tirx.Bind] = {}
        self._started: dict[Var, list[Var]] = {}
        """For each group, the tiles in scope that its gemms have used."""

    def group_numbers(self, group: ThreadGroup) -> list[Stmt]:
        """Names the thread's group, if the group's gemms needed that. It goes at the top of the group's code."""
        return [self._groups[group.thread]] if group.thread in self._groups else []

    def multiply(self, call: Call, group: ThreadGroup) -> Stmt:
        plan: GemmPlan = call.attrs["plan"]
        record, (a, b, c) = plan.instruction, (arg.source for arg in call.args)
        assert isinstance(record, Mma)

        def one(down: Index, across: Index) -> Stmt:
            pieces = ((c, down * plan.repeats[1] + across, record.c), (a, down, record.a), (b, across, record.b))
            parts = [
                self.lowering.registers(tile, n * piece.register_count, piece.register_count)
                for tile, n, piece in pieces
            ]
            return thread_ops.INSTRUCTION.stmt(*parts, span=call.span, helper=record.helper, access="urr")

        return counted(
            "m", plan.repeats[0], lambda down: counted("n", plan.repeats[1], lambda across: one(down, across))
        )

    def start(self, call: Call, group: ThreadGroup, around: tuple[Stmt, ...]) -> Stmt:
        plan: GemmPlan = call.attrs["plan"]
        record, (a, b), (c, clear), span = plan.instruction, operands(call), call.args[2:], call.span
        assert isinstance(record, SharedMma)
        a, b = (b, a) if plan.swapped else (a, b)
        held, steps = scope_of(a.region.source) == Scope.FRAGMENT, a.size[1] // plan.depth
        helper, count = record.helper(plan.piece.shape[1], held, a.k_major, b.k_major), plan.piece.register_count
        number = self._group(group, plan)
        corner = number % plan.groups[0] * plan.block[0], number // plan.groups[0] * plan.block[1]

        def one(step: Index, down: Index, across: Index) -> Stmt:
            if held:
                left = self.lowering.registers(a.region.source, (down * steps + step) * record.a.register_count)
            else:
                left = self._describe(record, a, corner[0] + down * plan.piece.shape[0], step * plan.depth)
            right = self._describe(record, b, corner[1] + across * plan.piece.shape[1], step * plan.depth)
            accumulator = self.lowering.registers(c.source, (down * plan.repeats[1] + across) * count, count)
            adds = expr(1, "bool") if static(clear) == 0 else expr(step) > 0
            adds = adds if static(clear) is not None else tirx.Or(adds, tirx.Not(clear))
            return thread_ops.INSTRUCTION.stmt(accumulator, left, right, adds, span=span, helper=helper, access="ur")

        def one_step(step: Index) -> Stmt:
            return counted("m", plan.repeats[0], lambda m: counted("n", plan.repeats[1], lambda n: one(step, m, n)))

        tiles = [c.source, a.region.source, b.region.source]
        self._started.setdefault(group.thread, []).extend(tiles)
        loops = [stmt for stmt in around if isinstance(stmt, tirx.For | tirx.While)]
        kept = held and loops and a.region.source not in _made_anew(loops[-1].body)
        out = [
            *self._pins(tiles[:1] if kept else tiles, span),
            *self._pins(tiles[1:] if kept else [], span, kept=True),
            self._touch(tiles, span),
            thread_ops.MMA_BEGIN.stmt(span=span),
            counted("k", steps, one_step, span=span),
            thread_ops.MMA_COMMIT.stmt(span=span),
        ]
        return self.lowering.in_registers(
            sequence([*out, self._land(tiles, 0, span) if call.attrs["wait"] else None]), ()
        )

    def wait(self, call: Call, group: ThreadGroup) -> Stmt:
        """The schedule names the tiles that a wait frees. One that the program wrote may free any gemm's."""
        tiles = [part.source for part in call.args] if "access" in call.attrs else self._started.get(group.thread, [])
        return self._land(tiles, call.attrs["pending"], call.span) if self._unawaited else sequence([])

    def leave(self, body: Stmt) -> None:
        """Forgets the tiles whose life ends with `body`."""
        ended = {stmt.buffer for stmt in statements(body) if isinstance(stmt, tirx.AllocBuffer)}
        self._started = {group: [tile for tile in used if tile not in ended] for group, used in self._started.items()}

    def _land(self, tiles: list[Var], pending: int, span: Span | None) -> Stmt:
        accumulator = [tile for tile in tiles if itemsize(dtype_of(tile)) >= 4]
        return sequence(
            [
                thread_ops.MMA_WAIT.stmt(span=span, pending=pending),
                *self._pins(accumulator, span),
                self._touch(tiles, span),
            ]
        )

    def _pins(self, tiles: Iterable[Var], span: Span | None, **attrs: bool) -> list[Stmt]:
        def pin(tile: Var) -> Stmt:
            word = 4 // itemsize(dtype_of(tile))
            words = self.lowering.layouts[tile].register_count // word
            mark = partial(thread_ops.PIN.stmt, span=span, **attrs)
            return counted("w", words, lambda n: mark(self.lowering.registers(tile, n * word, word)))

        return [pin(tile) for tile in dict.fromkeys(tiles) if scope_of(tile) == Scope.FRAGMENT]

    @staticmethod
    def _touch(tiles: Iterable[Var], span: Span | None) -> Stmt:
        parts: list[TensorRegion] = [whole(tile) for tile in dict.fromkeys(tiles) if scope_of(tile) == Scope.SHARED]
        return thread_ops.TOUCH.stmt(*parts, span=span, access="r" * len(parts), engine=True)

    def _group(self, group: ThreadGroup, plan: GemmPlan) -> Index:
        if plan.groups == (1, 1):
            return 0
        if group.thread not in self._groups:
            number = thread_ops.UNIFORM(group.thread // plan.piece.thread_count, dtype="int32")
            self._groups[group.thread] = tirx.Bind(Var("group", "int32"), number)
            self.lowering.facts.count(self._groups[group.thread].var, group.size // plan.piece.thread_count)
        return self._groups[group.thread].var

    def _describe(self, record: SharedMma, operand: Operand, outer: Index, k: Index) -> Expr:
        tile = operand.region.source
        layout = self.lowering.layouts[tile]
        *leading, row, column = (cast(index, "int32") for index in operand.element(outer, k))
        offset = layout.linear_offset([*[0] * len(leading), row, column]) * itemsize(dtype_of(tile))
        return record.describe(
            region(tile, [*leading, 0, 0]), self.lowering.facts.simplify(offset), layout, operand.k_major
        )
