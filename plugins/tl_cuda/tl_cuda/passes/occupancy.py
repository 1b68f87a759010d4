"""Tells the toolchain how few blocks will share an SM, where shared memory or a small grid settles that.

    __launch_bounds__(128)    =>    __launch_bounds__(128, 2)

It sees neither. Left alone, it saves registers for blocks that will never come, and so keeps fewer loads in flight or
even spills. The number also caps the registers, so it is only given where the cap is far above the thread's needs.
"""

import math

from tl_passes_std.common.choices import MODERATE, SLIGHT
from tl_passes_std.common.tree import allocated_bytes
from tvm.tirx import PrimFunc

from tl_core.backend.target import Target
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, static
from tl_core.pipeline import Alternative, Context


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch, target = Launch.of(func), ctx.target
    if launch.settings.keys() & {"min_blocks", "asked_blocks"}:
        return func
    resident = _resident_blocks(launch, target)
    cap = target.registers_each(resident * launch.threads)
    needed = allocated_bytes(launch.body, Scope.LOCAL) // 4 + target.costs.working_registers
    is_roomy = resident == 1 or cap >= min(needed + target.costs.working_registers, target.thread_registers)
    options = {
        1: Alternative(1, MODERATE, "its registers might leave room for fewer blocks"),
        resident: Alternative(resident) if is_roomy else Alternative(resident, 2 * MODERATE, "a thread might spill"),
        0: Alternative(0, SLIGHT, "the toolchain would save registers for blocks that never come"),
    }
    blocks = ctx.choose("blocks for each SM", [*options.values()], launch.span)
    return launch.into(func, settings={**launch.settings, "min_blocks": blocks}) if blocks else func


def _resident_blocks(launch: Launch, target: Target) -> int:
    """The most on one SM, whatever their registers."""
    limits = [target.sm_threads // (launch.threads + -launch.threads % target.lanes), target.sm_blocks]
    if shared := int(launch.settings.get("shared_bytes", 0)):
        limits.append(target.shared_bytes // shared)
    if all(sizes := [static(size) or 0 for size in launch.grid]):
        limits.append(math.ceil(math.prod(sizes) / target.sms))
    return max(min(limits), 1)
