"""Keeps a program's own trades of registers only where they work out. One that does not could hang the block."""

import math

import numpy as np
from tvm import tirx
from tvm.tirx import PrimFunc

from tl_core.ir import ops
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import find
from tl_core.pipeline import Context
from tl_passes_std.common.marks import GROUP_WARPS, Team
from tl_passes_std.common.tree import walk, without
from tl_passes_std.tile.teams import takers


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, target = Launch.of(func), ctx.target
    trades = [stmt.value for stmt in find(launch.body, tirx.Evaluate) if ops.SET_REGISTERS.matches(stmt)]
    if not trades:
        return func
    group = GROUP_WARPS * target.lanes
    groups, start = launch.threads // group, target.registers // launch.threads // 8 * 8
    raised, lowered = ([call.attrs["count"] for call in trades if call.attrs["grow"] == grow] for grow in (True, False))
    if (
        target.has(ops.SET_REGISTERS)
        and launch.threads % group == 0
        and raised
        and lowered
        and max(lowered) <= start <= min(raised)
        and min((groups - 1) * max(raised) + max(lowered), _total(launch, group, start)) <= groups * start
    ):
        return launch.into(func, settings={**launch.settings, "min_blocks": 1})
    ctx.note(trades[0].span, "set_max_nreg", f"left out: these counts do not fit threads that start with {start}")
    return launch.into(func, body=without(launch.body, ops.SET_REGISTERS.matches))


def _total(launch: Launch, group: int, start: int) -> float:
    """The most that the warp groups may hold, one thread of each, if thread numbers alone decide who lowers."""
    block, most = Team(launch.thread, launch.threads), np.zeros(launch.threads, int)
    for stmt, around in walk(launch.body):
        if (trade := ops.SET_REGISTERS.match(stmt)) is None:
            continue
        among = np.ones(launch.threads, bool)
        for outer in around:
            if (chosen := takers(outer, block)) is None:
                return math.inf
            among &= chosen if any(inner.same_as(stmt) for inner, _ in walk(outer.then_case)) else ~chosen
        most[among] = np.maximum(most[among], int(trade.attrs["count"]))
    return int(np.where(most, most, start).reshape(-1, group).max(1).sum())
