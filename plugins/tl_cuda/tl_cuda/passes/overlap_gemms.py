"""Leaves gemms running behind independent work.

A gemm is waited for just before the first statement that needs its result or would change its operands, and the stages
that it reads are given back only then. That wait may fall in the loop's next step.

A loop with work between two gemms is first rotated, so that the work runs under the last gemm of the step before:

    for k in range(n):               s = q @ keys[0]
        s = q @ keys[k]              for k in range(n):
        p = softmax(s)          =>       p = softmax(s)            # under o's gemm
        o += p @ values[k]               if k + 1 == n: break
                                         s = q @ keys[k + 1]; o += p @ values[k]
                                     o += p @ values[n - 1]

That needs the last gemm to end the step and not to feed the first, no synchronisation in the step, and registers for
all their fragments. Where the gemms are long, warp groups start theirs in ping-pong, which keeps one group's other work
under another's gemms.
"""

import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tl_passes_std.analysis.facts import at
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.liveness import alive_in_step
from tl_passes_std.analysis.resources import fragment_registers
from tl_passes_std.analysis.uniformity import exits, is_exit
from tl_passes_std.common import marks
from tl_passes_std.common.choices import whether
from tl_passes_std.common.gemm_plan import operands, plan_of, runs_in_background
from tl_passes_std.common.marks import ThreadGroup, is_barrier
from tl_passes_std.common.tree import defined_in, fresh, group_around, is_parallel, map_bodies, map_groupwise, walk
from tvm import tirx
from tvm.ir import Call, Expr, Span, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.costs import Costs
from tl_core.ir import ops, thread_ops
from tl_core.ir.effects import Effects, effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, expr, extents_of, find, scope_of, sequence, statements, when, whole, with_body
from tl_core.ir.op import Level, Op, attrs_of, op_of
from tl_core.pipeline import Context
from tl_cuda.passes.load_pipeline import ACQUIRE, RELEASE, LoadPipeline

_HARMLESS = {ops.ATOMIC, ops.SHUFFLE, ops.ASSUME, ops.COPY, ops.FILL, ops.TILE_ATOMIC, *ops.ALONG_AN_AXIS}
"""Besides pure ops, those that may run while a gemm is under way."""


_FIRST_TURN_BARRIER = 1

PING_PONG = "ping-pong"
"""A resource that runs short when `check_turns` finds that it would hang."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    calls = find(launch.body, Call)
    by_hand = any(ops.GEMM_WAIT.matches(call) or (ops.GEMM.matches(call) and not call.attrs["wait"]) for call in calls)
    if by_hand or not any(map(runs_in_background, calls)):
        return func
    if launch.settings.get("specialized"):
        body = map_groupwise(launch, lambda stmt, group: _rotated(stmt, group, launch.settings["registers"], ctx))
        launch = replace(launch, body=body)
    registers = launch.settings.get("registers") or ctx.target.registers_each(launch.threads)
    room = min(registers, ctx.target.thread_registers) - ctx.target.costs.working_registers
    crowded = frozenset(_crowded_gemms(launch, room))
    return launch.into(func, body=_settled(launch.body, _Limits(ctx.target.costs.least_stages, crowded)))


class _Limits(NamedTuple):
    least_stages: int
    crowded: frozenset[Stmt]
    """The gemms that cannot start while another holds an operand in registers: the toolchain would serialise all."""


def _crowded_gemms(launch: Launch, room: int) -> Iterator[Stmt]:
    for loop, around in walk(launch.body):
        if not isinstance(loop, tirx.For) or not any(map(runs_in_background, step := statements(loop.body))):
            continue
        threads, held = group_around(launch, around).size, set[Var]()
        for stmt, alive in zip(step, alive_in_step(step)):
            if runs_in_background(stmt):
                if fragment_registers(alive | held, threads) > max(room, fragment_registers(alive, threads)):
                    yield stmt
                held = {stmt.value.args[0].source}


@dataclass(eq=False)
class _PendingGemm:
    gemm: Call
    effects: Effects
    releases: list[Stmt] = field(default_factory=list)

    def pipelines(self) -> list[LoadPipeline]:
        return [call.attrs["pipeline"] for call in find(self.releases, Call) if RELEASE.matches(call)]


class _Schedule:
    """Goes through a list of statements, and keeps track of the gemms under way, the oldest first."""

    def __init__(self, limits: _Limits, pending: list[_PendingGemm] | None = None) -> None:
        self.limits = limits
        self.pending = list(pending or [])
        self.out: list[Stmt] = []

    def land(self, count: int) -> None:
        """Waits for the oldest `count` gemms."""
        landed, self.pending = self.pending[:count], self.pending[count:]
        if landed:
            # The registers of a gemm still under way are not ours yet.
            busy = {started.gemm.args[2].source for started in self.pending}
            parts = [whole(arg.source) for started in landed for arg in started.gemm.args[:3] if arg.source not in busy]
            self.out.append(
                ops.GEMM_WAIT.stmt(
                    *parts, span=landed[-1].gemm.span, pending=len(self.pending), access="r" * len(parts)
                )
            )
            self.out += [release for started in landed for release in started.releases]

    def blockers(self, stmt: Stmt) -> int:
        """How many of the oldest gemms must end before `stmt`."""
        if not self.pending or RELEASE.matches(stmt) or _is_turn(stmt) or _loads_ahead(stmt):
            return 0
        if (acquire := ACQUIRE.match(stmt)) is not None:
            pipeline = acquire.attrs["pipeline"]
            holders = [n for n, started in enumerate(self.pending, 1) if pipeline in started.pipelines()]
            return holders[-pipeline.depth] if len(holders) >= pipeline.depth else 0
        effects, plan = effects_of(stmt), plan_of(stmt)
        if stmt in self.limits.crowded:
            return len(self.pending)
        if runs_in_background(stmt):
            # Gemms onto one accumulator run in order.
            accumulator = stmt.value.args[2].source
            follows = [
                f for f in self.pending if f.gemm.args[2].source.same_as(accumulator) and plan_of(f.gemm) == plan
            ]
        elif is_exit(stmt) or any(op.level is not Level.PURE for op in effects.ops - _HARMLESS):
            return len(self.pending)
        else:
            follows = []
        clashes = [n for n, f in enumerate(self.pending, 1) if f not in follows and f.effects.conflicts_with(effects)]
        return max(clashes, default=0)

    def add(self, stmt: Stmt) -> None:
        self.land(self.blockers(stmt))
        if runs_in_background(stmt):
            gemm = stmt.value
            self.out.append(ops.GEMM.stmt(*gemm.args, span=stmt.span, **{**attrs_of(gemm), "wait": False}))
            self.pending.append(_PendingGemm(gemm, _operand_effects(gemm)))
        elif RELEASE.matches(stmt):
            tiles = {arg.source for arg in stmt.value.args}
            readers = [started for started in self.pending if started.effects.buffers & tiles]
            (readers[-1].releases if readers else self.out).append(stmt)
        elif is_parallel(stmt) or ops.GEMM not in effects_of(stmt).ops:
            self.out.append(stmt)
        else:
            self.out.append(
                _loop(stmt, self.limits)
                if isinstance(stmt, tirx.For)
                else map_bodies(stmt, lambda body: _settled(body, self.limits))
            )


def _operand_effects(gemm: Call) -> Effects:
    """A gemm under way holds its operands, but is done with the values that located them."""
    effects = effects_of(gemm)
    return Effects([access for access in effects.accesses if isinstance(access.node, TensorRegion)])


def _loads_ahead(stmt: Stmt) -> bool:
    """Whether `stmt` is a pipeline's start of later loads, into a stage that a barrier has shown to be free."""
    inner = stmt.then_case if isinstance(stmt, tirx.IfThenElse) and stmt.else_case is None else stmt
    return marks.is_scope(inner, marks.ASYNC) or thread_ops.ASYNC_COMMIT.matches(stmt)


def _is_turn(stmt: Stmt) -> bool:
    return (ops.NAMED_SYNC.matches(stmt) or ops.NAMED_ARRIVE.matches(stmt)) and "turn" in stmt.value.attrs


def _run(body: Stmt, limits: _Limits, pending: list[_PendingGemm] | None = None) -> _Schedule:
    schedule = _Schedule(limits, pending)
    for stmt in statements(body):
        schedule.add(stmt)
    return schedule


def _settled(body: Stmt, limits: _Limits) -> Stmt:
    schedule = _run(body, limits)
    schedule.land(len(schedule.pending))
    return sequence(schedule.out)


def _loop(loop: tirx.For, limits: _Limits) -> Stmt:
    """A loop whose last gemms run on into its next step."""
    first = next(stmt for stmt in statements(loop.body) if not isinstance(stmt, tirx.AllocBuffer))
    trial = _run(loop.body, limits)
    # A rotated loop is about to need all but its last gemm.
    trial.land(max(trial.blockers(first), len(trial.pending) - 1 if exits(loop) else 0))
    # In a shallow pipeline, a stage held into the next step leaves its successor too little time to load.
    shallow = any(pipeline.depth < limits.least_stages for started in trial.pending for pipeline in started.pipelines())
    if shallow and not exits(loop):
        return with_body(loop, _settled(loop.body, limits))
    if not trial.pending or mentions([started.gemm.args[:3] for started in trial.pending], set(defined_in(loop.body))):
        return with_body(loop, _settled(loop.body, limits))

    def only(condition: Expr) -> list[_PendingGemm]:
        guarded = ([when(condition, sequence(f.releases), loop.span)] if f.releases else [] for f in trial.pending)
        return [replace(started, releases=releases) for started, releases in zip(trial.pending, guarded)]

    earlier = only(loop.loop_var > 0)
    steady = _run(loop.body, limits, earlier)
    steady.land(max(len(steady.pending) - len(trial.pending), 0))
    if len(steady.pending) != len(trial.pending) or any(started in earlier for started in steady.pending):
        return with_body(loop, _settled(loop.body, limits))
    # An exit has nothing under way, and a rotated loop has no other way out.
    last = _Schedule(limits, only(expr(int(not exits(loop)), "bool")))
    last.land(len(last.pending))
    # If a loop of no steps reached the wait, the toolchain could set the accumulator there and serialise the gemms.
    entered = expr(1, "bool") if exits(loop) else loop.extent > 0
    return when(entered, sequence([with_body(loop, sequence(steady.out)), *last.out]), loop.span)


def _rotated(loop: Stmt, group: ThreadGroup, registers: int, ctx: Context) -> Stmt | None:
    if not isinstance(loop, tirx.For) or is_parallel(loop) or exits(loop):
        return None
    own = [stmt for stmt in statements(loop.body) if isinstance(stmt, tirx.AllocBuffer)]
    parts = [stmt for stmt in statements(loop.body) if not isinstance(stmt, tirx.AllocBuffer)]
    gemms = [position for position, stmt in enumerate(parts) if runs_in_background(stmt)]
    if len(gemms) < 2:
        return None
    split, join = gemms[0] + 1, gemms[-1]
    while RELEASE.matches(parts[split]) or (runs_in_background(parts[split]) and split < gemms[-1]):
        split += 1
    while ACQUIRE.matches(parts[join - 1]):
        join -= 1
    head, middle, tail = parts[:split], parts[split:join], parts[join:]
    if not middle:
        return None
    if problem := _why_not_rotate(loop, head, middle, tail, group, registers, ctx.target.costs):
        ctx.note(loop.span, "loop", f"its last gemm does not overlap the next step: {problem}")
        return None
    if not whether(ctx, "rotated", loop.span, "the tensor cores would idle between the gemms"):
        return None
    # The last gemm's stages are acquired just before the wait for its predecessor. That is a loop, above which the
    # toolchain cannot hoist the wait, as it otherwise would over all the work that is meant to overlap.
    stages, tail = parts[join : gemms[-1]], parts[gemms[-1] :]
    clash = next((n for n, s in enumerate(middle) if effects_of(s).conflicts_with(effects_of(tail))), len(middle))
    middle, closing = [*middle[:clash], *stages, *middle[clash:]], tail
    step, span = loop.loop_var, loop.span
    plan = plan_of(parts[gemms[0]])
    assert plan is not None
    following = statements(at(fresh(sequence(head)), {step: step + 1}))
    before = after = None
    quiet = not any(scope_of(tile) in (Scope.SHARED, Scope.GLOBAL) for tile in effects_of(parts[split:join]).writes)
    products = sum(math.prod(extents_of(parts[n].value.args[2])) * operands(parts[n].value)[0].size[1] for n in gemms)
    heavy = products >= ctx.target.costs.ping_pong_products * math.prod(plan.shape)
    doubt = None if heavy else "the gemms are too short to repay its barriers"
    gain = "the warp groups would want the tensor cores at the same time"
    is_legal = group.size > plan.piece.thread_count and quiet and ctx.options["tl.take_turns"]
    if turns := is_legal and whether(ctx, "ping-pong", span, gain, doubt, uses={PING_PONG: 1}):
        before, take, give, after = _turns(group, plan.piece.thread_count, span)
        following.insert(gemms[0], take)
        tail = [tail[0], give, *tail[1:]]
    ctx.note(span, "loop", "rotated, so that its last gemm overlaps the next step" + ", with ping-pong" * turns)
    leave = when(step + 1 >= loop.extent, tirx.Break(span), span)
    steady = with_body(loop, sequence([*middle, leave, *following, *tail]))
    rotated = [*own, at(fresh(sequence(head)), {step: 0}), before, steady, after, *closing]
    return when(loop.extent > 0, sequence(rotated), span)


def _why_not_rotate(
    loop: tirx.For,
    head: list[Stmt],
    middle: list[Stmt],
    tail: list[Stmt],
    group: ThreadGroup,
    registers: int,
    costs: Costs,
) -> str | None:
    if not all(runs_in_background(s) or ACQUIRE.matches(s) or RELEASE.matches(s) for s in tail):
        return "other work follows it"
    if mentions(tail, {loop.loop_var, *defined_in(head + middle)}) or mentions(middle, set(defined_in(head))):
        return "it uses values named earlier in the step"
    if effects_of(head).conflicts_with(effects_of(tail)):
        return "the first gemm needs its result or its stage"
    effects = effects_of(loop.body)
    if any(op.level is not Level.PURE for op in effects.ops - _HARMLESS - {ops.GEMM, ACQUIRE, RELEASE}):
        return "the step synchronises"
    held = {a.source for s in head + middle + tail if ops.GEMM.matches(s) for a in s.value.args[:3]}
    needed = fragment_registers(held, group.size)
    if needed + costs.working_registers > registers:
        return f"its fragments would take {needed} of {registers} registers"
    return None


def _turns(group: ThreadGroup, group_size: int, span: Span | None) -> tuple[Stmt, Stmt, Stmt, Stmt]:
    """What to do before the loop, before and after starting gemms, and after the loop. Each group has a barrier."""
    groups, own = group.size // group_size, group.thread // group_size

    def signal(op: Op, whose: Expr) -> Stmt:
        return op.stmt(whose + _FIRST_TURN_BARRIER, 2 * group_size, span=span, turn=True)

    start = when(tirx.EQ(own, expr(groups - 1)), signal(ops.NAMED_ARRIVE, expr(0)), span)
    finish = when(tirx.EQ(own, expr(0)), signal(ops.NAMED_SYNC, expr(0)), span)
    return start, signal(ops.NAMED_SYNC, own), signal(ops.NAMED_ARRIVE, (own + 1) % groups), finish


def check_turns(func: PrimFunc, ctx: Context) -> PrimFunc:
    """The pass that takes ping-pong back where a barrier has been placed within a turn."""
    launch = Launch.of(func)
    blocks = (block.seq for block in find(launch.body, tirx.SeqStmt))
    if launch.settings.get("specialized") and any(map(_interrupts_turn, blocks)):
        ctx.run_short(PING_PONG, sys.maxsize, "a barrier would fall within a turn")
    return func


def _interrupts_turn(code: Iterable[Stmt]) -> bool:
    """Whether a group would wait at a barrier for another, which is waiting for its turn to start gemms."""
    held = False
    for stmt in code:
        if op_of(stmt) in (ops.NAMED_SYNC, ops.NAMED_ARRIVE):
            held = ops.NAMED_SYNC.matches(stmt)
        elif held and any(is_barrier(inner) for inner, _ in walk(stmt)):
            return True
    return False
