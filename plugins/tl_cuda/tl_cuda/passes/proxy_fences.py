"""Orders the threads' own accesses to shared memory against those of TMA and `wgmma`, which a barrier alone does not.

    tile[i] = x                tile[i] = x
    barrier()             =>   proxy_fence()
    wgmma(tile)                barrier()
                               wgmma(tile)

A fence goes after each write to a tile that they read, and after each wait for asynchronous copies into one. In a
hand-scheduled program it also goes before each signal that follows a read of a tile which TMA loads, since the signal
might let TMA overwrite what the thread has yet to read. Of several fences with only plain work between, the last stays.
"""

from collections.abc import Iterator

from tl_passes_std.analysis.uniformity import exits
from tl_passes_std.common.marks import ASYNC, STEPS, THREAD_GROUP, is_async_by_hand, is_scope
from tl_passes_std.common.tree import bodies, header, map_bodies, map_lists, rebuilt, without
from tvm import tirx
from tvm.ir import Call, TensorLoad, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, scope_of, sequence, statements
from tl_core.ir.op import Level, attrs_of, op_of
from tl_core.pipeline import Context
from tl_cuda import cuda_ops

_READERS = (cuda_ops.BULK_STORE, cuda_ops.DESCRIPTOR)
_SIGNALS = (ops.BARRIER_ARRIVE, ops.NAMED_ARRIVE, cuda_ops.BARRIER_EXPECT)


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    if not ctx.target.has(cuda_ops.PROXY_FENCE):
        return func
    launch = Launch.of(func)
    calls = find(launch.body, Call)
    readers = [c for c in calls if op_of(c) in _READERS or (thread_ops.TOUCH.matches(c) and "engine" in c.attrs)]
    read = {tile for tile in effects_of(readers).reads if scope_of(tile) == Scope.SHARED}
    # The compiler's own pipelines fence their signals themselves.
    loaded = {call.args[0].source for call in calls if cuda_ops.BULK_LOAD.matches(call)}
    reread = set() if launch.settings.get("specialized") else loaded & _read_by_threads(launch.body)
    by_hand = [scope for scope in find(launch.body, tirx.AttrStmt) if is_async_by_hand(scope)]
    lands_late = bool(effects_of(by_hand).writes & read)
    held = {call.args[0].source for call in calls if lands_late and cuda_ops.ASYNC_HOLD.matches(call)}

    def fenced(block: Stmt) -> Stmt:
        parts, out = statements(block), []
        for stmt, following in zip(parts, [*parts[1:], None]):
            fence = cuda_ops.PROXY_FENCE.stmt(span=stmt.span)
            if is_scope(stmt, THREAD_GROUP) or isinstance(stmt, tirx.IfThenElse):
                out.append(map_bodies(stmt, fenced))
            elif isinstance(stmt, tirx.For | tirx.While):
                out.append(_fenced_once(map_bodies(stmt, fenced)))
            elif ops.BARRIER_WAIT.matches(stmt) and stmt.value.args[0].source in held:
                out += [stmt, fence]
            elif thread_ops.ASYNC_WAIT.matches(stmt) and "by_hand" in stmt.value.attrs:
                out += [stmt, fence] if lands_late else [stmt]
            elif thread_ops.ASYNC_WAIT.matches(stmt) and ops.SYNC_THREADS.matches(following):
                copies = [scope for scope in find(block, tirx.AttrStmt) if is_scope(scope, ASYNC)]
                out += [stmt, fence] if effects_of(copies).writes & read else [stmt]
            else:
                has_written = not (is_scope(stmt, ASYNC) or thread_ops.TOUCH.matches(stmt))
                out += [stmt, fence] if has_written and effects_of(stmt).writes & read else [stmt]
        return sequence(out if launch.settings.get("specialized") else _merged(out))

    body = fenced(launch.body) if read else launch.body
    if launch.settings.get("specialized"):
        body = map_lists(body, _without_repeats)
    return launch.into(func, body=_before_signals(body, reread, False)[0] if reread else body)


def _merged(parts: list[Stmt]) -> list[Stmt]:
    out, is_covered = list[Stmt](), False
    for stmt in reversed(parts):
        is_fence = cuda_ops.PROXY_FENCE.matches(stmt)
        if not (is_fence and is_covered and "everywhere" not in attrs_of(stmt.value)):
            out.append(stmt)
        is_covered = is_fence or (is_covered and _is_plain(stmt))
    return out[::-1]


def _without_repeats(parts: list[Stmt]) -> Iterator[Stmt]:
    """Stages that are given back together need only one fence."""
    is_fenced = False
    for stmt in parts:
        is_fence = cuda_ops.PROXY_FENCE.matches(stmt) and not attrs_of(stmt.value)
        if not (is_fence and is_fenced):
            yield stmt
        is_fenced = is_fence or (is_fenced and _only_signals(stmt))


def _only_signals(stmt: Stmt) -> bool:
    effects = effects_of(stmt)
    acts = {op for op in effects.ops if op.level is not Level.PURE}
    moved = {access.node for access in effects.accesses if scope_of(access.buffer) != Scope.LOCAL}
    barriers = {call.args[0] for call in find(stmt, Call) if ops.BARRIER_ARRIVE.matches(call)}
    return acts <= {ops.SYNC_WARP, ops.BARRIER_ARRIVE} and moved <= barriers


def _is_plain(stmt: Stmt) -> bool:
    """Whether it neither tells another thread anything, nor starts work in the other proxy."""
    acts = {op for op in effects_of(stmt).ops if op.level is not Level.PURE}
    return acts <= {ops.ASSUME, ops.SHUFFLE, thread_ops.INSTRUCTION} and not find(stmt, (tirx.Break, tirx.Continue))


def _before_signals(body: Stmt, tiles: set[Var], has_read: bool) -> tuple[Stmt, bool]:
    """`has_read` is whether the thread may have read one of the tiles since its last fence, before or after `body`."""
    out = []
    for stmt in statements(body):
        reads = bool(tiles & _read_by_threads(stmt))
        if cuda_ops.PROXY_FENCE.matches(stmt):
            has_read = False
        elif has_read and (op_of(stmt) in _SIGNALS or (not bodies(stmt) and effects_of(stmt).synchronises)):
            out.append(cuda_ops.PROXY_FENCE.stmt(span=stmt.span))
            has_read = False
        elif bodies(stmt) and (reads or has_read) and not is_scope(stmt, STEPS):
            has_read |= bool(tiles & _read_by_threads([header(stmt)]))
            if reads and isinstance(stmt, tirx.For | tirx.While):
                has_read = has_read or bool(exits(stmt)) or _before_signals(stmt.body, tiles, False)[1]
            arms = [_before_signals(arm, tiles, has_read) for arm in bodies(stmt)]
            is_skippable = len(arms) == 1 and not isinstance(stmt, tirx.AttrStmt)
            has_read = any(after for _, after in arms) or (has_read and is_skippable)
            stmt = rebuilt(stmt, [arm for arm, _ in arms])
        else:
            has_read |= reads
        out.append(stmt)
    return sequence(out), has_read


def _read_by_threads(body: object) -> set[Var]:
    # An instruction that only takes a tile's address has no registers to write.
    moves = [
        call for call in find(body, Call) if thread_ops.INSTRUCTION.matches(call) and call.attrs.get("access") == "wr"
    ]
    return {read.source for read in find(body, TensorLoad)} | effects_of(moves).reads


def _fenced_once(loop: Stmt) -> Stmt:
    """A loop of plain accesses tells nobody of its writes, so one fence after it serves them all."""
    acts = {op for op in effects_of(loop).ops - {ops.ASSUME} if op.level is not Level.PURE}
    if acts - {thread_ops.INSTRUCTION} != {cuda_ops.PROXY_FENCE}:
        return loop
    return sequence([without(loop, cuda_ops.PROXY_FENCE.matches), cuda_ops.PROXY_FENCE.stmt(span=loop.span)])
