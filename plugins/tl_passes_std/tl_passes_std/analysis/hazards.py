"""Whether two accesses to memory, made by different threads, might have to happen in order."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, TensorRegion, Var

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, scope_of, starts_of, substitute, variables
from tl_core.ir.op import op_of
from tl_passes_std.analysis.facts import Facts, is_arithmetic
from tl_passes_std.analysis.linear import Linear
from tl_passes_std.analysis.tables import NotEnumerable, evaluate
from tl_passes_std.analysis.uniformity import Uniformity
from tl_passes_std.common.marks import ThreadGroup
from tl_passes_std.common.tree import defined_in

_MOST_DISTANCES = 4096


@dataclass(frozen=True, eq=False)
class Touch:
    """An access to global or shared memory."""

    buffer: Var
    writes: bool
    indices: tuple[Expr, ...] | None
    """None for anywhere in the buffer."""
    group: ThreadGroup
    threads: np.ndarray
    """Which of the group's threads may make it."""
    commutes: str | None = None
    """The op of an atomic whose order among others of that op cannot show."""
    order: str = "relaxed"
    by_hand: bool = False
    """Whether it is to global memory, and the program picks the thread that makes it."""

    @cached_property
    def few(self) -> bool:
        """Whether at most one thread makes it."""
        return bool(np.count_nonzero(self.threads) <= 1)

    @cached_property
    def scope(self) -> str:
        return scope_of(self.buffer)


class Hazards:
    def __init__(
        self, launch: Launch, facts: Facts, uniformity: Uniformity, extents: dict[Var, range], overlapping: bool
    ) -> None:
        self.facts, self.uniformity, self.extents, self.overlapping = facts, uniformity, extents, overlapping
        self.written = effects_of(launch.body).writes
        loops = find(launch.body, (tirx.For, tirx.While))
        self.changing = set(defined_in(loops))
        self._verdicts: dict[tuple, bool] = {}
        self._reaches: dict[Touch, list[tuple[int, int]]] = {}

    def touches(self, node: object, group: ThreadGroup, threads: np.ndarray) -> list[Touch]:
        calls = {call.args[0]: call for call in find(node, Call) if op_of(call) in ops.ON_ELEMENTS}
        found = []
        for buffer, mode, part in effects_of(node).accesses:
            scope = scope_of(buffer)
            constant = scope == Scope.GLOBAL and buffer not in self.written and not self.overlapping
            if mode == "-" or scope == Scope.LOCAL or constant:
                continue
            if ops.STORE_PART.matches(atomic := calls.get(part)):
                found.append(Touch(buffer, True, tuple(starts_of(part)), group, threads))
            elif atomic is not None:
                op, order = atomic.attrs["op"], atomic.attrs["order"]
                commutes = op if dtype_of(atomic) == "void" and op not in ("store", "exchange", "cas") else None
                found.append(Touch(buffer, op != "load", tuple(starts_of(part)), group, threads, commutes, order))
            else:
                indices = None if isinstance(part, TensorRegion) else tuple(part.indices)
                by_hand = scope == Scope.GLOBAL and not isinstance(node, tirx.AttrStmt)
                by_hand = by_hand and (bool(indices) or ops.EXTERN.matches(node))
                found.append(Touch(buffer, mode != "r", indices, group, threads, by_hand=by_hand))
        return found

    def take_turns(self, first: Touch, second: Touch, loop: tirx.For) -> bool:
        """Whether different steps of a loop never meet, as in `Y[start + anything * 4 + step]` with four steps."""
        if not (first.buffer.same_as(second.buffer) and first.order == second.order == "relaxed"):
            return False
        names = {bind.var: bind.value for bind in find(loop, tirx.Bind) if effects_of(bind.value).only_computes}
        changing = effects_of(loop).writes.union(defined_in(loop))
        for pair in zip(first.indices or (), second.indices or ()):
            forms = [Linear.of(substitute(index, names)) for index in pair]
            slope, other = (form.slope(loop.loop_var) for form in forms)
            if not slope or slope != other:
                continue
            period, ranges = abs(slope) * self.facts.bounds(loop.extent)[1], []
            common = {
                key for key, _ in forms[0].terms.items() & forms[1].terms.items() if self._holds(key.key, changing)
            }
            for form in forms:
                terms = {k: f for k, f in form.terms.items() if not k.key.same_as(loop.loop_var) and f % max(period, 1)}
                terms = {key: factor for key, factor in terms.items() if key not in common}
                ranges.append(self.facts.bounds(Linear(terms, form.constant).build("int64")))
            if max(high for _, high in ranges) - min(low for low, _ in ranges) < abs(slope):
                return True
        return False

    def _holds(self, value: Expr, changing: set[Var]) -> bool:
        """Whether all threads get one number from it, for as long as only what is `changing` does."""
        effects = effects_of(value)
        is_own = effects.only_computes and all(scope_of(source) == Scope.LOCAL for source in effects.reads)
        return is_own and variables(value).isdisjoint(changing) and not self.uniformity.varies(value)

    def conflict(self, first: Touch, second: Touch) -> bool:
        same_group = first.group[1:] == second.group[1:]
        if same_group and first.few and second.few and np.count_nonzero(first.threads | second.threads) <= 1:
            return False
        fenced = first.order in ("acquire", "acq_rel", "seq_cst") or second.order in ("release", "acq_rel", "seq_cst")
        if fenced and first.scope == second.scope:
            return True
        if not (first.writes or second.writes):
            return False
        if not first.buffer.same_as(second.buffer):
            if first.scope == second.scope == Scope.GLOBAL:
                return self.overlapping
            a, b = self.extents.get(first.buffer), self.extents.get(second.buffer)
            return a is not None and b is not None and a.start < b.stop and b.start < a.stop
        if first.commutes is not None and first.commutes == second.commutes:
            return False
        if first.indices is None or second.indices is None or not same_group:
            return True
        if any(a[1] < b[0] or b[1] < a[0] for a, b in zip(self._reach(first), self._reach(second))):
            return False
        key = (
            tvm_ffi.StructuralKey([first.indices, second.indices]),
            first.threads.tobytes(),
            second.threads.tobytes(),
        )
        if key not in self._verdicts:
            self._verdicts[key] = self._may_meet(first, second)
        return self._verdicts[key]

    def _reach(self, touch: Touch) -> list[tuple[int, int]]:
        """The range of each index, which tells most accesses apart at little cost."""
        if touch not in self._reaches:
            self._reaches[touch] = [self.facts.bounds(index) for index in touch.indices or ()]
        return self._reaches[touch]

    def _may_meet(self, first: Touch, second: Touch) -> bool:
        """Whether two different threads might name one element. Each axis rules out some pairs of threads."""
        pairs = first.threads[:, None] & second.threads[None, :]
        np.fill_diagonal(pairs, False)
        for a, b in zip(first.indices or (), second.indices or ()):
            sides = self._split(a, first.group), self._split(b, second.group)
            if sides[0] is None or sides[1] is None:
                continue
            (own, fixed, free), (other, other_fixed, other_free) = sides[0], sides[1]
            terms = [*free, *((atom, -factor) for atom, factor in other_free)]
            difference = Linear.of(fixed.build("int64"), other_fixed.build("int64"))
            distances, period = self._distances([*terms, *difference], difference.constant)
            gaps = other[None, :] - own[:, None]
            gaps, distances = (gaps % period, np.sort(distances % period)) if period else (gaps, distances)
            pairs &= distances[np.searchsorted(distances, gaps) % len(distances)] == gaps
            if not pairs.any():
                return False
        return bool(pairs.any())

    def _split(self, index: Expr, group: ThreadGroup) -> tuple[np.ndarray, Linear, list[tuple[Expr, int]]] | None:
        """An index as a part for each thread, a part that never changes, and terms that may be anything."""
        form = Linear.of(self.facts.simplify(index))
        own, fixed, free = np.zeros(group.size, np.int64), Linear({}, form.constant), []
        for key, factor in form.terms.items():
            used = variables(key.key)
            if group.thread in used:
                try:
                    own = own + factor * evaluate(key.key, {group.thread: np.arange(group.size)})
                    continue
                except NotEnumerable:
                    pass
            if is_arithmetic(key.key) and not used & self.changing and not self.uniformity.varies(key.key):
                fixed.terms[key] = factor
            else:
                free.append((key.key, factor))
        return own, fixed, free

    def _distances(self, terms: list[tuple[Expr, int]], constant: int) -> tuple[np.ndarray, int]:
        """The values that a sum may take: those listed, plus any multiple of the period."""
        distances, period = np.array([constant]), 0
        for atom, factor in sorted(terms, key=lambda term: abs(term[1])):
            low, high = self.facts.bounds(atom)
            if (high - low + 1) * len(distances) <= _MOST_DISTANCES:
                distances = np.array(
                    sorted(set((distances[:, None] + factor * np.arange(low, high + 1)).ravel().tolist()))
                )
            else:
                period = math.gcd(period, factor * (self.facts.divisor(atom) or 1))
        return distances, period
