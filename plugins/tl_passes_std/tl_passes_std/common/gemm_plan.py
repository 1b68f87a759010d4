"""How a gemm is spread over warps and instructions."""

import operator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from tvm.ir import Call, Expr, TensorRegion

from tl_core.backend.instructions import Mma, SharedMma
from tl_core.ir import ops
from tl_core.ir.layouts import Digit, Layout, copies
from tl_core.ir.nodes import Index, extents_of, starts_of
from tl_passes_std.common.elementwise import plus


@dataclass(frozen=True, eq=False)
class Operand:
    """a or b, seen as a matrix of (m or n, k)."""

    region: TensorRegion
    k_major: bool
    """Whether k runs along the last axis."""

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = extents_of(self.region)[-2:]
        return (rows, columns) if self.k_major else (columns, rows)

    def element(self, outer: Index, k: Index) -> list[Expr]:
        *leading, row, column = starts_of(self.region)
        down, across = (outer, k) if self.k_major else (k, outer)
        return [*leading, plus(row, down), plus(column, across)]


def operands(gemm: Call) -> tuple[Operand, Operand]:
    a, b = gemm.args[:2]
    return Operand(a, not gemm.attrs["transpose_a"]), Operand(b, bool(gemm.attrs["transpose_b"]))


@dataclass(frozen=True)
class GemmPlan:
    """Groups of threads form a grid over c. Each covers its block of c with a grid of instructions."""

    instruction: Mma | SharedMma
    piece: Layout
    """What one instruction computes of c."""
    shape: tuple[int, int]
    groups: tuple[int, int]
    threads: int
    """Groups beyond the grid repeat its work."""
    swapped: bool = False
    """Whether it works out c.T = b @ a.T. The shape and the groups are then those of c.T."""
    gathered: bool = False
    """Whether k is renumbered within an instruction, so that each thread's share of it is one run."""

    @property
    def depth(self) -> int:
        """One instruction's share of k."""
        return self.instruction.a.shape[1]

    @cached_property
    def repeats(self) -> tuple[int, int]:
        down, across = (-(-size // (g * piece)) for size, g, piece in zip(self.shape, self.groups, self.piece.shape))
        return down, across

    @property
    def block(self) -> tuple[int, int]:
        """One group's share of c."""
        return self.repeats[0] * self.piece.shape[0], self.repeats[1] * self.piece.shape[1]

    @cached_property
    def c(self) -> Layout:
        (down, across), (rows, columns) = self.repeats, self.piece.shape
        groups = [Digit(self.groups[axis], axis, self.block[axis]) for axis in (0, 1)]
        registers = [*self.piece.registers, (across, 1, columns), (down, 0, rows)]
        threads = self._threads(self.piece, groups)
        if not self.swapped:
            return Layout(self.shape, threads, registers)
        turned = ([(n, 1 - axis, stride) for n, axis, stride in digits] for digits in (threads, registers))
        return Layout(self.shape[::-1], *turned)

    def operand(self, side: int, k: int) -> Layout:
        """For a (side 0) or b (side 1) in registers, `k` deep."""
        piece = self.instruction.b if side and isinstance(self.instruction, Mma) else self.instruction.a
        piece = _with_one_run(piece) if self.gathered else piece
        groups = [Digit(n, 0, self.block[side]) if axis == side else copies(n) for axis, n in enumerate(self.groups)]
        registers = [*piece.registers, (-(-k // self.depth), 1, self.depth), (self.repeats[side], 0, piece.shape[0])]
        return Layout((self.shape[side], k), self._threads(piece, groups), registers)

    def _threads(self, piece: Layout, groups: list[Digit]) -> list[Digit]:
        busy = piece.thread_count * self.groups[0] * self.groups[1]
        return [*piece.threads, *groups, copies(self.threads // busy)]

    def __str__(self) -> str:
        size = "×".join(map(str, (*self.piece.shape, self.depth)))
        who = f"{self.groups[0]}×{self.groups[1]} groups of {self.piece.thread_count} threads"
        return f"{self.instruction.name} ({size}) on {who}" + ", with a and b swapped" * self.swapped


def k_digits(piece: Layout) -> tuple[list[Digit], list[Digit]]:
    """Those of an operand's threads and registers that move along k."""
    threads, registers = (
        [d for d in digits if d.axis == 1 and d.stride] for digits in (piece.threads, piece.registers)
    )
    return threads, registers


def _with_one_run(piece: Layout) -> Layout:
    threads, registers = k_digits(piece)
    strides = accumulate((digit.extent for digit in [*registers, *threads]), operator.mul, initial=1)
    moved = {digit: digit._replace(stride=stride) for digit, stride in zip([*registers, *threads], strides)}
    return Layout(piece.shape, *([moved.get(d, d) for d in digits] for digits in (piece.threads, piece.registers)))


def plan_of(node: object) -> GemmPlan | None:
    gemm = ops.GEMM.match(node)
    return None if gemm is None else gemm.attrs.get("plan")


def runs_in_background(node: object) -> bool:
    """Whether `node` is a gemm that reads its operands straight from shared memory."""
    plan = plan_of(node)
    return plan is not None and isinstance(plan.instruction, SharedMma)
