"""Hands to TMA the stores that can run behind later work, and loads that name a barrier.

    T.copy(tile, C[i, j])            if thread == 0: tma_store(tile, C[i, j]); commit()
    ...                         =>   ...
    T.copy(c, tile)                  if thread == 0: wait()
                                     T.copy(c, tile)

A store is left under way until its tile is next written, or the kernel ends. It qualifies when:
- nothing else in the kernel touches the tensor, and the kernel publishes nothing to other blocks;
- its box starts inside the tensor, and the tensor's rows end on 16 bytes;
- whoever fills the tile next can wait for it.
"""

import math
from collections import Counter
from dataclasses import replace
from functools import cached_property

from tl_passes_std.analysis.facts import Facts, is_arithmetic
from tl_passes_std.analysis.linear import Linear, mentions
from tl_passes_std.common.choices import whether
from tl_passes_std.common.gemm_plan import runs_in_background
from tl_passes_std.common.marks import ASYNC, THREAD_GROUP, ThreadGroup, is_scope
from tl_passes_std.common.tree import (
    allocations,
    annotate,
    bodies,
    defined_in,
    is_parallel,
    map_groupwise,
    map_statements,
    rebuilt,
    walk,
    without,
)
from tvm import tirx
from tvm.ir import Call, Expr, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.dtypes import dtype_of, itemsize
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Scope,
    expr,
    extents_of,
    find,
    scope_of,
    sequence,
    starts_of,
    statements,
    static,
    when,
    whole,
)
from tl_core.ir.op import op_of
from tl_core.pipeline import Context
from tl_cuda import cuda_ops
from tl_cuda.passes.tma import TmaPlanner, Transfer


def stored(stmt: Stmt) -> tuple[TensorRegion, TensorRegion, str] | None:
    """The tensor, the tile and the op, if `stmt` stores or adds a tile to global memory."""
    op = op_of(stmt)
    if op is not ops.COPY and op is not ops.TILE_ATOMIC:
        return None
    call = stmt.value
    tile, tensor = call.args[:2] if op is ops.COPY else (call.args[1], call.args[0])
    if not isinstance(tile, TensorRegion) or scope_of(tensor.source) != Scope.GLOBAL or call.attrs.get("disable_tma"):
        return None
    if op is ops.COPY:
        return tensor, tile, "store"
    return (tensor, tile, call.attrs["op"]) if call.attrs["order"] == "relaxed" else None


class Stores:
    """Decides which stores TMA may take."""

    def __init__(self, func: PrimFunc, ctx: Context) -> None:
        self.launch, self.ctx = Launch.of(func), ctx
        self.tma = TmaPlanner(self.launch, ctx, Facts(func))
        self.effects = effects_of(self.launch.body)
        calls = find(self.launch.body, Call)
        self.has_background_gemm = any(map(runs_in_background, calls))
        self.publishes = bool(self.effects.ops & {ops.SYNC_GRID, ops.EXTERN}) or any(
            call.attrs["order"] != "relaxed" for call in calls if op_of(call) in (ops.ATOMIC, ops.TILE_ATOMIC)
        )

    @cached_property
    def refilled(self) -> set[Var]:
        """The tiles whose next writer would not wait for a store: another group, or a load that runs ahead."""
        scopes = find(self.launch.body, tirx.AttrStmt)
        groups = Counter(
            tile for scope in scopes if is_scope(scope, THREAD_GROUP) for tile in effects_of(scope).buffers
        )
        ahead = {tile for scope in scopes if is_scope(scope, ASYNC) for tile in effects_of(scope).writes}
        copies = [call for call in find(self.launch.body, Call) if ops.COPY.matches(call) and len(call.args) == 3]
        return ahead | {copy.args[1].source for copy in copies} | {tile for tile, count in groups.items() if count > 1}

    def wanted(self, stmt: Stmt) -> bool:
        return self.has_background_gemm or bool(stmt.value.attrs.get("use_tma"))

    def plan(self, tensor: TensorRegion, tile: TensorRegion, op: str) -> Transfer | str:
        transfer = self.tma.plan(tensor, tile)
        if isinstance(transfer, str):
            return transfer
        record, facts, target = self.tma.record, self.tma.facts, tensor.source
        assert record is not None
        if op != "store" and (op, dtype_of(target)) not in record.reductions:
            return f"it has no {op} for {dtype_of(target)}"
        if any(facts.bounds(start)[0] < 0 for start in starts_of(tensor)):
            return "it may start before the tensor"
        if facts.divisor(target.ty.shape[-1]) * itemsize(dtype_of(target)) % record.global_alignment:
            return f"the rows of {target.name} may end within {record.global_alignment} bytes"
        shared = sum(access.buffer.same_as(target) for access in self.effects.accesses) > 1
        if shared or self.publishes or self.ctx.variant.overlapping:
            return f"other accesses to {target.name} might have to wait for it"
        if tile.source in self.refilled:
            return f"{tile.source.name} may be filled again before the store has read it"
        return transfer


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if not ctx.target.has(cuda_ops.BULK_STORE):
        return func
    stores = Stores(func, ctx)
    tma, sources = stores.tma, dict[Var, bool]()
    repeated = {stmt for stmt, around in walk(launch.body) if stored(stmt) and any(_revisits(o, stmt) for o in around)}

    def change(stmt: Stmt, group: ThreadGroup) -> Stmt | None:
        copy = ops.COPY.match(stmt)
        if copy is not None and len(copy.args) == 3 and scope_of(copy.args[0].source) == Scope.GLOBAL:
            transfer = tma.plan(*copy.args[:2])
            moved = None if isinstance(transfer, str) else _load(copy, transfer, tma)
        elif (found := stored(stmt)) and scope_of(found[1].source) == Scope.SHARED and stores.wanted(stmt):
            transfer = stores.plan(*found)
            gain = "the threads would wait for the store"
            if not (isinstance(transfer, str) or whether(ctx, f"store {found[0].source.name}", stmt.span, gain)):
                return None
            moved = None if isinstance(transfer, str) else _store(stmt, transfer, found[2], tma)
            if moved is not None:
                # Two stores of one block to one place must land in order.
                sources[found[1].source] = sources.get(found[1].source, True) and (
                    stmt not in repeated or found[2] != "store"
                )
        else:
            return None
        if isinstance(transfer, str):
            ctx.note(stmt.span, "copy", f"not by {tma.name}: {transfer}")
            return None
        tma.layouts[transfer.tile.source] = transfer.layout
        ctx.note(stmt.span, "copy", f"by {tma.name}, in {transfer.boxes} boxes")
        return when(_leader(group), moved, stmt.span)

    launch = replace(launch, body=annotate(map_groupwise(launch, change), "layout", tma.layouts))
    if sources:
        lasting = [stmt for tile, stmt in allocations(launch.body).items() if tile in sources]
        body = without(launch.body, lambda stmt: isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in sources)
        launch = replace(
            launch, body=sequence([*lasting, _with_waits(body, ThreadGroup(launch.thread, launch.threads), sources)])
        )
    return launch.into(func, host=launch.host + tma.maps)


def _revisits(outer: Stmt, store: Stmt) -> bool:
    """Whether two steps of `outer` might send a store to the same place."""
    if not isinstance(outer, tirx.For):
        return isinstance(outer, tirx.While)
    tensor = next(
        arg for arg in store.value.args if isinstance(arg, TensorRegion) and scope_of(arg.source) == Scope.GLOBAL
    )
    moving = set(defined_in(outer.body))
    return "disjoint" not in outer.annotations and not any(
        is_arithmetic(start)
        and not mentions(start, moving)
        and abs(Linear.of(start).slope(outer.loop_var) or 0) >= (static(size) or math.inf)
        for start, size in zip(starts_of(tensor), extents_of(tensor))
    )


def _leader(group: ThreadGroup) -> Expr:
    return tirx.EQ(group.thread, expr(0))


def _load(copy: Call, transfer: Transfer, tma: TmaPlanner) -> Stmt:
    barrier, span = copy.args[2], copy.span

    def move(first: TensorRegion, *place: Expr) -> Stmt:
        return cuda_ops.BULK_LOAD.stmt(first, barrier, *place, span=span, multicast=0)

    expect = cuda_ops.BARRIER_EXPECT.stmt(barrier, transfer.bytes, span=span, arrive=False)
    return sequence([expect, tma.each_box(transfer, move, span)])


def _store(stmt: Stmt, transfer: Transfer, op: str, tma: TmaPlanner) -> Stmt:
    moves = tma.each_box(transfer, lambda *args: cuda_ops.BULK_STORE.stmt(*args, span=stmt.span, op=op), stmt.span)
    return sequence([moves, cuda_ops.BULK_COMMIT.stmt(span=stmt.span)])


def _with_waits(body: Stmt, group: ThreadGroup, sources: dict[Var, bool]) -> Stmt:
    """`body` with a wait before each write to a tile that its own group's stores read, and at its end."""
    own = {
        call.args[0].source
        for stmt, around in walk(body)
        if (call := cuda_ops.BULK_STORE.match(stmt)) is not None
        and not any(is_scope(outer, THREAD_GROUP) for outer in around)
    }
    tiles = [tile for tile in sources if tile in own]

    def wait(reading: list[Var], stmt: Stmt) -> Stmt:
        done = cuda_ops.BULK_WAIT.stmt(span=stmt.span, pending=0, reads_only=all(sources[t] for t in reading))
        touch = thread_ops.TOUCH.stmt(*map(whole, reading), span=stmt.span, access="r" * len(reading))
        return when(_leader(group), sequence([done, touch]), stmt.span)

    def change(stmt: Stmt) -> Stmt | None:
        if is_scope(stmt, THREAD_GROUP):
            return rebuilt(stmt, [_with_waits(stmt.body, group.within(stmt), sources)])
        inner = [part for part, _ in walk(stmt)]
        stores_here = [part for part in inner if cuda_ops.BULK_STORE.matches(part)]
        has_group = any(is_scope(part, THREAD_GROUP) for part in inner)
        if bodies(stmt) and not is_parallel(stmt) and (has_group or (stores_here and not _is_store(stmt))):
            return None
        effects = effects_of(stmt)
        written = [tile for tile in tiles if tile in effects.writes or (stores_here and not sources[tile])]
        return sequence([wait(written, stmt), stmt]) if written else stmt

    body = map_statements(body, change)
    return sequence([body, wait(tiles, statements(body)[-1])]) if tiles else body


def _is_store(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.IfThenElse) and bool(
        cuda_ops.BULK_COMMIT.matches(statements(stmt.then_case)[-1:] and statements(stmt.then_case)[-1])
    )
