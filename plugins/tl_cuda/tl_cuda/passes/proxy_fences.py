"""Orders the threads' own accesses to shared memory against those of TMA and `wgmma`, which a barrier alone does not.

    tile[i] = x                tile[i] = x
    barrier()             =>   proxy_fence()
    wgmma(tile)                barrier()
                               wgmma(tile)

A fence goes after each write to a tile that they read, and after each wait for asynchronous copies into one. In a
hand-scheduled program it also goes before each signal, which might let TMA overwrite what a thread has yet to read.
"""

from tl_passes_std.common.marks import ASYNC, THREAD_GROUP, is_scope
from tl_passes_std.common.tree import map_bodies, without
from tvm import tirx
from tvm.ir import Call, TensorLoad, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import find, sequence, statements
from tl_core.ir.op import Level, op_of
from tl_core.pipeline import Context
from tl_cuda import cuda_ops

_SIGNALS = (ops.BARRIER_ARRIVE, ops.NAMED_ARRIVE, cuda_ops.BARRIER_EXPECT)


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    if not ctx.target.has(cuda_ops.PROXY_FENCE):
        return func
    launch = Launch.of(func)
    calls = find(launch.body, Call)
    readers = [
        c for c in calls if cuda_ops.BULK_STORE.matches(c) or (thread_ops.TOUCH.matches(c) and "engine" in c.attrs)
    ]
    read = effects_of(readers).reads
    # The compiler's own pipelines fence their signals themselves.
    loaded = {call.args[0].source for call in calls if cuda_ops.BULK_LOAD.matches(call)}
    fences_signals = loaded and not launch.settings.get("specialized") and loaded & _read_by_threads(launch.body)

    def fenced(block: Stmt) -> Stmt:
        parts, out = statements(block), []
        for stmt, following in zip(parts, [*parts[1:], None]):
            fence = cuda_ops.PROXY_FENCE.stmt(span=stmt.span)
            if is_scope(stmt, THREAD_GROUP) or isinstance(stmt, tirx.IfThenElse):
                out.append(map_bodies(stmt, fenced))
            elif isinstance(stmt, tirx.For | tirx.While):
                out.append(_fenced_once(map_bodies(stmt, fenced)))
            elif fences_signals and op_of(stmt) in _SIGNALS:
                out += [fence, stmt]
            elif thread_ops.ASYNC_WAIT.matches(stmt) and ops.SYNC_THREADS.matches(following):
                copies = [scope for scope in find(block, tirx.AttrStmt) if is_scope(scope, ASYNC)]
                out += [stmt, fence] if effects_of(copies).writes & read else [stmt]
            else:
                has_written = not (is_scope(stmt, ASYNC) or thread_ops.TOUCH.matches(stmt))
                out += [stmt, fence] if has_written and effects_of(stmt).writes & read else [stmt]
        return sequence(out)

    return launch.into(func, body=fenced(launch.body)) if read or fences_signals else func


def _read_by_threads(body: Stmt) -> set[Var]:
    # An instruction that only takes a tile's address has no registers to write.
    moves = [
        call for call in find(body, Call) if thread_ops.INSTRUCTION.matches(call) and call.attrs.get("access") == "wr"
    ]
    return {read.source for read in find(body, TensorLoad)} | effects_of(moves).reads


def _fenced_once(loop: Stmt) -> Stmt:
    """A loop of plain accesses tells nobody of its writes, so one fence after it serves them all."""
    acts = {op for op in effects_of(loop).ops - {ops.ASSUME} if op.level is not Level.PURE}
    if acts != {cuda_ops.PROXY_FENCE}:
        return loop
    return sequence([without(loop, cuda_ops.PROXY_FENCE.matches), cuda_ops.PROXY_FENCE.stmt(span=loop.span)])
