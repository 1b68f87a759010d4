"""Leaves gemms running behind independent work.

A gemm is waited for just before the first statement that needs its result or would change its operands,
and the slots that it reads are given back only then. That wait may fall in the loop's next step.

A loop of the form `first gemm; other work; last gemm` is first rotated, so that the last gemm of one step and
the first of the next start together, and the other work overlaps the last gemm. Where the gemms are long, groups of
warps then take turns to start their gemms, which keeps one group's other work under another's gemms.
"""

import math
from dataclasses import dataclass, field, replace

from tvm import tirx
from tvm.ir import Call, Expr, Span, TensorRegion
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import ops, thread_ops
from tl_core.ir.effects import Effects, effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, expr, extents_of, find, scope_of, sequence, statements, when, whole, with_body
from tl_core.ir.op import Level, Op, attrs_of
from tl_core.pipeline import Context
from tl_passes_std.analysis.facts import at
from tl_passes_std.analysis.linear import mentions
from tl_passes_std.analysis.uniformity import exits, is_exit
from tl_passes_std.common import marks
from tl_passes_std.common.choices import PING_PONG, whether
from tl_passes_std.common.gemm_plan import operands, plan_of, runs_in_background
from tl_passes_std.common.marks import Team
from tl_passes_std.common.tree import defined_in, footprint, fresh, is_parallel, map_bodies, map_teamwise
from tl_passes_std.schedule.ring import Ring

_HARMLESS = {ops.ATOMIC, ops.SHUFFLE, ops.ASSUME, ops.COPY, ops.FILL, ops.REDUCE, ops.SCAN, ops.TILE_ATOMIC}
"""Besides pure ops, those that may run while a gemm is under way."""

_OTHER_REGISTERS = 44
"""What a thread needs besides its share of the fragments."""

_FIRST_TURN_BARRIER = 1

_TURN_WORTHY = 512
"""Multiply-adds in a step, for each element of the first gemm's result. With fewer, waiting for a turn costs more
than it gains."""


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    calls = find(launch.body, Call)
    by_hand = any(ops.GEMM_WAIT.matches(call) or (ops.GEMM.matches(call) and not call.attrs["wait"]) for call in calls)
    if by_hand or not any(map(runs_in_background, calls)):
        return func
    if launch.settings.get("specialized"):
        body = map_teamwise(launch, lambda stmt, team: _rotated(stmt, team, launch.settings["registers"], ctx))
        launch = replace(launch, body=body)
    return launch.into(func, body=_settled(launch.body))


@dataclass(eq=False)
class _Flight:
    gemm: Call
    effects: Effects
    releases: list[Stmt] = field(default_factory=list)

    def rings(self) -> list[Ring]:
        return [call.attrs["ring"] for call in find(self.releases, Call) if marks.RELEASE.matches(call)]


class _Schedule:
    """Goes through a list of statements, and keeps track of the gemms under way, the oldest first."""

    def __init__(self, flights: list[_Flight] | None = None) -> None:
        self.flights = list(flights or [])
        self.out: list[Stmt] = []

    def land(self, count: int) -> None:
        """Waits for the oldest `count` gemms."""
        landed, self.flights = self.flights[:count], self.flights[count:]
        if landed:
            # The registers of a gemm still under way are not ours yet.
            busy = {flight.gemm.args[2].source for flight in self.flights}
            parts = [whole(arg.source) for flight in landed for arg in flight.gemm.args[:3] if arg.source not in busy]
            self.out.append(
                ops.GEMM_WAIT.stmt(
                    *parts, span=landed[-1].gemm.span, pending=len(self.flights), access="r" * len(parts)
                )
            )
            self.out += [release for flight in landed for release in flight.releases]

    def blockers(self, stmt: Stmt) -> int:
        """How many of the oldest gemms must end before `stmt`."""
        if not self.flights or marks.RELEASE.matches(stmt) or _is_turn(stmt) or _loads_ahead(stmt):
            return 0
        if (acquire := marks.ACQUIRE.match(stmt)) is not None:
            ring = acquire.attrs["ring"]
            holders = [n for n, flight in enumerate(self.flights, 1) if ring in flight.rings()]
            return holders[-ring.depth] if len(holders) >= ring.depth else 0
        effects, plan = effects_of(stmt), plan_of(stmt)
        if runs_in_background(stmt):
            # Gemms onto one accumulator run in order.
            sums = stmt.value.args[2].source
            follows = [f for f in self.flights if f.gemm.args[2].source.same_as(sums) and plan_of(f.gemm) == plan]
        elif is_exit(stmt) or any(op.level is not Level.PURE for op in effects.ops - _HARMLESS):
            return len(self.flights)
        else:
            follows = []
        clashes = [n for n, f in enumerate(self.flights, 1) if f not in follows and f.effects.conflicts_with(effects)]
        return max(clashes, default=0)

    def add(self, stmt: Stmt) -> None:
        self.land(self.blockers(stmt))
        if runs_in_background(stmt):
            gemm = stmt.value
            self.out.append(ops.GEMM.stmt(*gemm.args, span=stmt.span, **{**attrs_of(gemm), "wait": False}))
            self.flights.append(_Flight(gemm, _operand_effects(gemm)))
        elif marks.RELEASE.matches(stmt):
            tiles = {arg.source for arg in stmt.value.args}
            readers = [flight for flight in self.flights if flight.effects.buffers & tiles]
            (readers[-1].releases if readers else self.out).append(stmt)
        elif is_parallel(stmt) or ops.GEMM not in effects_of(stmt).ops:
            self.out.append(stmt)
        else:
            self.out.append(_loop(stmt) if isinstance(stmt, tirx.For) else map_bodies(stmt, _settled))


def _operand_effects(gemm: Call) -> Effects:
    """A gemm under way holds its operands, but is done with the values that located them."""
    effects = effects_of(gemm)
    return Effects([access for access in effects.accesses if isinstance(access.node, TensorRegion)])


def _loads_ahead(stmt: Stmt) -> bool:
    """Whether `stmt` is a pipeline's start of later loads, into a slot that a barrier has shown to be free."""
    inner = stmt.then_case if isinstance(stmt, tirx.IfThenElse) and stmt.else_case is None else stmt
    return marks.is_scope(inner, marks.ASYNC) or thread_ops.ASYNC_COMMIT.matches(stmt)


def _is_turn(stmt: Stmt) -> bool:
    return (ops.NAMED_SYNC.matches(stmt) or ops.NAMED_ARRIVE.matches(stmt)) and "turn" in stmt.value.attrs


def _run(body: Stmt, flights: list[_Flight] | None = None) -> _Schedule:
    schedule = _Schedule(flights)
    for stmt in statements(body):
        schedule.add(stmt)
    return schedule


def _settled(body: Stmt) -> Stmt:
    schedule = _run(body)
    schedule.land(len(schedule.flights))
    return sequence(schedule.out)


def _loop(loop: tirx.For) -> Stmt:
    """A loop whose last gemms run on into its next step."""
    first = next(stmt for stmt in statements(loop.body) if not isinstance(stmt, tirx.AllocBuffer))
    trial = _run(loop.body)
    # A rotated loop is about to need all but its last gemm.
    trial.land(max(trial.blockers(first), len(trial.flights) - 1 if exits(loop) else 0))
    # In a shallow ring, a slot held into the next step leaves its successor too little time to load.
    shallow = any(ring.depth < 3 for flight in trial.flights for ring in flight.rings())
    if shallow and not exits(loop):
        return with_body(loop, _settled(loop.body))
    if not trial.flights or mentions([flight.gemm.args[:3] for flight in trial.flights], set(defined_in(loop.body))):
        return with_body(loop, _settled(loop.body))

    def only(condition: Expr) -> list[_Flight]:
        guarded = ([when(condition, sequence(f.releases), loop.span)] if f.releases else [] for f in trial.flights)
        return [replace(flight, releases=releases) for flight, releases in zip(trial.flights, guarded)]

    earlier = only(loop.loop_var > 0)
    steady = _run(loop.body, earlier)
    steady.land(max(len(steady.flights) - len(trial.flights), 0))
    if len(steady.flights) != len(trial.flights) or any(flight in earlier for flight in steady.flights):
        return with_body(loop, _settled(loop.body))
    # An exit has nothing under way, and a rotated loop has no other way out.
    last = _Schedule(only(expr(int(not exits(loop)), "bool")))
    last.land(len(last.flights))
    # If a loop of no steps reached the wait, the toolchain could set the sums on that path and serialise the gemms.
    entered = expr(1, "bool") if exits(loop) else loop.extent > 0
    return when(entered, sequence([with_body(loop, sequence(steady.out)), *last.out]), loop.span)


def _rotated(loop: Stmt, team: Team, registers: int, ctx: Context) -> Stmt | None:
    if not isinstance(loop, tirx.For) or is_parallel(loop) or exits(loop):
        return None
    own = [stmt for stmt in statements(loop.body) if isinstance(stmt, tirx.AllocBuffer)]
    parts = [stmt for stmt in statements(loop.body) if not isinstance(stmt, tirx.AllocBuffer)]
    gemms = [position for position, stmt in enumerate(parts) if runs_in_background(stmt)]
    if len(gemms) < 2:
        return None
    split, join = gemms[0] + 1, gemms[-1]
    while marks.RELEASE.matches(parts[split]) or (runs_in_background(parts[split]) and split < gemms[-1]):
        split += 1
    while marks.ACQUIRE.matches(parts[join - 1]):
        join -= 1
    head, middle, tail = parts[:split], parts[split:join], parts[join:]
    if not middle:
        return None
    if problem := _why_not_rotate(loop, head, middle, tail, team, registers):
        ctx.note(loop.span, "loop", f"its last gemm does not overlap the next step: {problem}")
        return None
    # The last gemm's slots are acquired just before the wait for its predecessor. That is a loop, above which the
    # toolchain cannot hoist the wait, as it otherwise would over all the work that is meant to overlap.
    slots, tail = parts[join : gemms[-1]], parts[gemms[-1] :]
    clash = next((n for n, s in enumerate(middle) if effects_of(s).conflicts_with(effects_of(tail))), len(middle))
    middle, closing = [*middle[:clash], *slots, *middle[clash:]], tail
    step, span = loop.loop_var, loop.span
    plan = plan_of(parts[gemms[0]])
    assert plan is not None
    following = statements(at(fresh(sequence(head)), {step: step + 1}))
    before = after = None
    quiet = not any(scope_of(tile) in (Scope.SHARED, Scope.GLOBAL) for tile in effects_of(parts[split:join]).writes)
    products = sum(math.prod(extents_of(parts[n].value.args[2])) * operands(parts[n].value)[0].size[1] for n in gemms)
    heavy = products >= _TURN_WORTHY * math.prod(plan.shape)
    doubt = None if heavy else "the gemms are too short to repay its barriers"
    gain = "the warp groups would want the tensor cores at the same time"
    is_legal = team.size > plan.piece.thread_count and quiet and ctx.options["tl.take_turns"]
    if turns := is_legal and whether(ctx, "ping-pong", span, gain, doubt, uses={PING_PONG: 1}):
        before, take, give, after = _turns(team, plan.piece.thread_count, span)
        following.insert(gemms[0], take)
        tail = [tail[0], give, *tail[1:]]
    ctx.note(span, "loop", "rotated, so that its last gemm overlaps the next step" + "; warp groups take turns" * turns)
    leave = when(step + 1 >= loop.extent, tirx.Break(span), span)
    steady = with_body(loop, sequence([*middle, leave, *following, *tail]))
    rotated = [*own, at(fresh(sequence(head)), {step: 0}), before, steady, after, *closing]
    return when(loop.extent > 0, sequence(rotated), span)


def _why_not_rotate(
    loop: tirx.For, head: list[Stmt], middle: list[Stmt], tail: list[Stmt], team: Team, registers: int
) -> str | None:
    if not all(runs_in_background(s) or marks.ACQUIRE.matches(s) or marks.RELEASE.matches(s) for s in tail):
        return "other work follows it"
    if mentions(tail, {loop.loop_var, *defined_in(head + middle)}) or mentions(middle, set(defined_in(head))):
        return "it uses values named earlier in the step"
    if effects_of(head).conflicts_with(effects_of(tail)):
        return "the first gemm needs its result or its slot"
    effects = effects_of(loop.body)
    if any(op.level is not Level.PURE for op in effects.ops - _HARMLESS - {ops.GEMM, marks.ACQUIRE, marks.RELEASE}):
        return "the step synchronises"
    held = {a.source for s in head + middle + tail if ops.GEMM.matches(s) for a in s.value.args[:3]}
    needed = sum(footprint(tile) for tile in held if scope_of(tile) == Scope.FRAGMENT) // 4 // team.size
    if needed + _OTHER_REGISTERS > registers:
        return f"its fragments would take {needed} of {registers} registers"
    return None


def _turns(team: Team, group_size: int, span: Span | None) -> tuple[Stmt, Stmt, Stmt, Stmt]:
    """What to do before the loop, before and after starting gemms, and after the loop. Each group has a barrier."""
    groups, group = team.size // group_size, team.thread // group_size

    def signal(op: Op, whose: Expr) -> Stmt:
        return op.stmt(whose + _FIRST_TURN_BARRIER, 2 * group_size, span=span, turn=True)

    start = when(tirx.EQ(group, expr(groups - 1)), signal(ops.NAMED_ARRIVE, expr(0)), span)
    finish = when(tirx.EQ(group, expr(0)), signal(ops.NAMED_SYNC, expr(0)), span)
    return start, signal(ops.NAMED_SYNC, group), signal(ops.NAMED_ARRIVE, (group + 1) % groups), finish
