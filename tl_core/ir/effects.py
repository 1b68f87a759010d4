"""Which memory a piece of IR reads and writes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tvm_ffi
from tvm import tirx
from tvm.ir import Call, TensorLoad, TensorRegion, Var

from tl_core.ir.op import Level, Op, op_of


class Access(NamedTuple):
    buffer: Var
    mode: str
    """A letter of `Op.access`."""
    node: TensorLoad | tirx.BufferStore | TensorRegion


@dataclass
class Effects:
    accesses: list[Access] = field(default_factory=list)
    ops: set[Op] = field(default_factory=set)

    @property
    def reads(self) -> set[Var]:
        return {access.buffer for access in self.accesses if access.mode in "rua"}

    @property
    def writes(self) -> set[Var]:
        return {access.buffer for access in self.accesses if access.mode in "wua"}

    @property
    def buffers(self) -> set[Var]:
        return {access.buffer for access in self.accesses}

    @property
    def only_computes(self) -> bool:
        """Whether the IR does nothing but read memory and calculate."""
        return not self.writes and all(op.level is Level.PURE for op in self.ops)

    def conflicts_with(self, other: "Effects") -> bool:
        """Whether one writes a buffer that the other uses."""
        return bool(self.writes & other.buffers or other.writes & self.buffers)


def effects_of(node: Any) -> Effects:
    effects = Effects()

    def on_call(call: Call) -> None:
        op = op_of(call)
        if op is None:
            return
        effects.ops.add(op)
        if op.level is not Level.PURE:
            modes = op.access if call.attrs is None else call.attrs.get("access", op.access)
            for mode, arg in zip(modes, call.args):
                if isinstance(arg, TensorRegion):
                    effects.accesses.append(Access(arg.source, mode, arg))

    tvm_ffi.structural_walk(
        node,
        [
            (TensorLoad, lambda load: effects.accesses.append(Access(load.source, "r", load))),
            (tirx.BufferStore, lambda store: effects.accesses.append(Access(store.buffer, "w", store))),
            (Call, on_call),
        ],
    )
    return effects
