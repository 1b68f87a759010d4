"""How much a program computes and moves, from its text alone."""

import math
from typing import NamedTuple

from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.errors import CompileError
from tl_core.ir import nodes, ops
from tl_core.ir.dtypes import bits, dtype_of
from tl_core.ir.launch import Launch


class Work(NamedTuple):
    flops: int = 0
    """Of the gemms."""
    global_bytes: int = 0
    """Of the copies, and of the loads and stores of elements. Outside T.Parallel, one thread's count."""


def work_of(program: PrimFunc) -> Work:
    """Both arms of a branch count."""
    parts = [_work(launch.body, list(launch.grid)) for launch in Launch.all_in(program)]
    return Work(*map(sum, zip(*parts)))


def _count(sizes: list[Expr | int], stmt: Stmt) -> int:
    known = [nodes.static(size) for size in sizes]
    if None in known:
        raise CompileError("how often this runs is known only at run time", stmt.span, "Build it with fixed sizes.")
    return math.prod(size or 0 for size in known)


def _bytes(buffer: Var, sizes: list[Expr | int], stmt: Stmt) -> int:
    return _count(sizes, stmt) * bits(dtype_of(buffer)) // 8 if nodes.scope_of(buffer) == nodes.Scope.GLOBAL else 0


def _work(body: Stmt | None, repeats: list[Expr | int]) -> Work:
    parts = [Work()]
    for stmt in nodes.statements(body):
        if isinstance(stmt, tirx.For):
            parts.append(_work(stmt.body, [*repeats, stmt.extent]))
        elif isinstance(stmt, tirx.While):
            parts.append(_work(stmt.body, [*repeats, Var("rounds", "int32")]))
        elif isinstance(stmt, tirx.IfThenElse):
            parts += [_work(stmt.then_case, repeats), _work(stmt.else_case, repeats)]
        elif (copy := ops.COPY.match(stmt)) is not None:
            for side in copy.args[:2]:
                parts.append(Work(global_bytes=_bytes(side.source, [*repeats, *nodes.extents_of(side)], stmt)))
        elif (gemm := ops.GEMM.match(stmt)) is not None:
            depth = nodes.extents_of(gemm.args[0])[-2 if gemm.attrs["transpose_a"] else -1]
            parts.append(Work(flops=_count([2, depth, *nodes.extents_of(gemm.args[2]), *repeats], stmt)))
        else:
            tensors = [load.source for load in nodes.find(stmt, TensorLoad)]
            tensors += [stmt.buffer] if isinstance(stmt, tirx.BufferStore) else []
            parts += [Work(global_bytes=_bytes(tensor, repeats, stmt)) for tensor in tensors]
    return Work(*map(sum, zip(*parts)))
