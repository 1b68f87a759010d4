"""The places where fragments are used."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from tvm import tirx
from tvm.ir import Call, TensorLoad, TensorRegion, Var
from tvm.tirx import Stmt

from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import Effects, effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, scope_of, variables
from tl_passes_std.analysis.fragments import Indexing
from tl_passes_std.common.marks import ThreadGroup
from tl_passes_std.common.tree import Parallel, allocations, bodies, defined_in, group_around, header, is_parallel, walk


@dataclass(frozen=True, eq=False)
class Use:
    """One load or store of a fragment's element."""

    tile: Var
    node: TensorLoad | tirx.BufferStore
    indexing: Indexing
    around: tuple[Stmt, ...]
    updates: bool
    """Whether it is part of a fold into a thread's own copy of a partial fragment."""

    @property
    def writes(self) -> bool:
        """Whether all copies of the element must get the new value."""
        return isinstance(self.node, tirx.BufferStore) and not self.updates


@dataclass(eq=False)
class Site:
    """A parallel loop, or a statement outside all of them."""

    stmt: Stmt
    group: ThreadGroup
    uses: list[Use] = field(default_factory=list)

    @cached_property
    def nest(self) -> Parallel | None:
        return Parallel.of(self.stmt) if is_parallel(self.stmt) else None

    @cached_property
    def effects(self) -> Effects:
        return effects_of(self.stmt)

    @property
    def size(self) -> int:
        return math.prod(self.nest.extents) if self.nest else 0

    @cached_property
    def may_replicate(self) -> bool:
        """Whether several threads may run one step, with only the first changing anything but fragments."""
        if not any(use.writes for use in self.uses):
            return True
        lasting = {tile for tile in self.effects.writes if scope_of(tile) != Scope.FRAGMENT} - set(
            defined_in(self.stmt)
        )
        read = {access.buffer for access in self.effects.accesses if access.mode in "ru"}
        answers = any(
            (ops.ATOMIC.matches(c) or ops.EXTERN.matches(c)) and dtype_of(c) != "void" for c in find(self.stmt, Call)
        )
        return not (lasting & read or answers)


def partials_in(body: Stmt) -> set[Var]:
    return {tile for tile, stmt in allocations(body, Scope.FRAGMENT).items() if "partial" in stmt.annotations}


def uses_in(stmt: Stmt, around: tuple[Stmt, ...], partials: set[Var]) -> list[Use]:
    """Those in a statement itself, and not in its bodies."""
    own = header(stmt) if bodies(stmt) else stmt
    folds = isinstance(stmt, tirx.BufferStore) and stmt.buffer in partials and stmt.buffer in variables(stmt.value)
    return [
        Use(
            access.buffer,
            access.node,
            Indexing.of(access.node.indices, around),
            around,
            folds and access.buffer.same_as(stmt.buffer),
        )
        for access in effects_of(own).accesses
        if scope_of(access.buffer) == Scope.FRAGMENT and not isinstance(access.node, TensorRegion)
    ]


def sites_in(launch: Launch) -> list[Site]:
    """Every parallel loop, and every other statement that uses an element of a fragment."""
    sites: list[Site] = []
    partials = partials_in(launch.body)
    for stmt, around in walk(launch.body):
        uses = uses_in(stmt, around, partials)
        if any(map(is_parallel, around)):
            sites[-1].uses += uses
        elif uses or is_parallel(stmt):
            sites.append(Site(stmt, group_around(launch, around), uses))
    return sites
