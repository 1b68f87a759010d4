"""Which memory a piece of IR reads and writes."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from tvm import tirx
from tvm.ir import Call, TensorLoad, TensorRegion, Var

from tl_core.ir.op import Level, Op, op_of
from tl_core.ir.traversal import find


class Access(NamedTuple):
    buffer: Var
    mode: str
    """A letter of `Op.access`."""
    node: TensorLoad | tirx.BufferStore | TensorRegion


@dataclass
class Effects:
    accesses: list[Access] = field(default_factory=list)
    ops: set[Op] = field(default_factory=set)

    @cached_property
    def reads(self) -> set[Var]:
        return {access.buffer for access in self.accesses if access.mode in "rua"}

    @cached_property
    def writes(self) -> set[Var]:
        return {access.buffer for access in self.accesses if access.mode in "wua"}

    @cached_property
    def buffers(self) -> set[Var]:
        return {access.buffer for access in self.accesses}

    @cached_property
    def only_computes(self) -> bool:
        """Whether the IR does nothing but read memory and calculate."""
        return not self.writes and all(op.level is Level.PURE for op in self.ops)

    def conflicts_with(self, other: "Effects") -> bool:
        """Whether one writes a buffer that the other uses."""
        return bool(self.writes & other.buffers or other.writes & self.buffers)


def effects_of(node: Any) -> Effects:
    """For a statement, an expression, or a list of them. The result may be shared, so leave it as it is."""
    return _of_statement(node) if isinstance(node, tirx.Stmt) else _gather(node)


def _gather(node: Any) -> Effects:
    effects = Effects()
    for part in find(node, (TensorLoad, tirx.BufferStore, Call)):
        if type(part) is TensorLoad:
            effects.accesses.append(Access(part.source, "r", part))
        elif type(part) is tirx.BufferStore:
            effects.accesses.append(Access(part.buffer, "w", part))
        elif (op := op_of(part)) is not None:
            effects.ops.add(op)
            if op.level is not Level.PURE:
                effects.accesses += _operands(part, op)
    return effects


@lru_cache(maxsize=256)
def _operands(call: Call, op: Op) -> list[Access]:
    modes = op.access if call.attrs is None else call.attrs.get("access", op.access)
    return [Access(arg.source, mode, arg) for mode, arg in zip(modes, call.args) if type(arg) is TensorRegion]


_of_statement = lru_cache(maxsize=256)(_gather)
