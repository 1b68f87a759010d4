"""Makes one wide store of a thread's neighbouring ones, such as those of `Y[2 * i]` and `Y[2 * i + 1]`."""

from collections import defaultdict

import tvm_ffi
from tvm import tirx
from tvm.ir import Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir.dtypes import dtype_of, split_lanes
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, expr, scope_of, sequence, statements, store
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import Facts, is_arithmetic
from tl_passes_std.analysis.linear import Linear
from tl_passes_std.analysis.tables import power_of_two_in
from tl_passes_std.common.tree import map_lists, rebuilt, stored_bits
from tl_passes_std.thread.runs import adjacent, widest_access


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    return launch.into(func, body=map_lists(launch.body, _Joiner(ctx, Facts(func)).joined))


def _is_narrow_store(stmt: Stmt) -> bool:
    return (
        type(stmt) is tirx.BufferStore
        and scope_of(stmt.buffer) == Scope.GLOBAL
        and split_lanes(dtype_of(stmt.value))[1] == 1
        and stored_bits(stmt.buffer) >= 8
        and is_arithmetic(stmt.indices[0])
    )


def _is_guard(stmt: Stmt) -> bool:
    return type(stmt) is tirx.IfThenElse and stmt.else_case is None and is_arithmetic(stmt.condition)


class _Joiner:
    def __init__(self, ctx: Context, facts: Facts) -> None:
        self.ctx, self.facts = ctx, facts

    def joined(self, body: list[Stmt]) -> list[Stmt]:
        out: list[Stmt] = []
        for stmt in self._within_list(body):
            if out and _is_guard(stmt) and _is_guard(out[-1]):
                if tvm_ffi.structural_equal(stmt.condition, out[-1].condition):
                    both = [*statements(out[-1].then_case), *statements(stmt.then_case)]
                    stmt = rebuilt(out.pop(), [sequence(self._within_list(both))])
            out.append(stmt)
        return out

    def _within_list(self, body: list[Stmt]) -> list[Stmt]:
        if sum(map(_is_narrow_store, body)) < 2:
            return body
        out, waiting = list(body), defaultdict[Var, list[int]](list)
        for position, stmt in enumerate(body):
            narrow = _is_narrow_store(stmt)
            effects = effects_of(stmt.value if narrow or isinstance(stmt, tirx.Bind) else stmt)
            others = effects.buffers | ({stmt.buffer} if narrow else set())
            aliases = self.ctx.variant.overlapping and any(scope_of(other) == Scope.GLOBAL for other in others)
            passable = (narrow or isinstance(stmt, tirx.Bind)) and effects.only_computes and not aliases
            for tensor in list(waiting):
                ours = narrow and stmt.buffer.same_as(tensor)
                if not passable or tensor in effects.reads or (ours and not _is_beside(stmt, body[waiting[tensor][0]])):
                    self._join(out, waiting.pop(tensor))
            if narrow:
                waiting[stmt.buffer].append(position)
        for positions in waiting.values():
            self._join(out, positions)
        return statements(sequence(out))

    def _join(self, body: list[Stmt], positions: list[int]) -> None:
        """Each whole aligned run among these stores takes place at the last of them."""
        by_offset = {Linear.of(body[position].indices[0]).constant: position for position in positions}
        if len(by_offset) < max(len(positions), 2):
            return
        for offset in sorted(by_offset):
            if offset not in by_offset:
                continue
            first = body[by_offset[offset]]
            tensor, (index,) = first.buffer, first.indices
            width = power_of_two_in(self.facts.divisor(index), widest_access(tensor, self.ctx.target.vector_bytes))
            while not all(offset + lane in by_offset for lane in range(width)):
                width //= 2
            members = [by_offset.pop(offset + lane) for lane in range(width)]
            if width == 1:
                continue
            names = [Var("lane", first.value.ty) for _ in members]
            for name, position in zip(names, members):
                body[position] = tirx.Bind(name, body[position].value, body[position].span)
            value = tirx.Shuffle(names, [expr(lane) for lane in range(width)])
            wide = store(tensor, [adjacent(index, width)], value, first.span)
            body[max(members)] = sequence([body[max(members)], wide])
            size = width * stored_bits(tensor) // 8
            self.ctx.note(first.span, "stores", f"joined, so that {tensor.name} is accessed {size} bytes at a time")


def _is_beside(a: tirx.BufferStore, b: tirx.BufferStore) -> bool:
    """Whether they lie a constant distance apart."""
    return not Linear.of(a.indices[0], b.indices[0]).terms
