"""The names that libraries take from TileLang's own TVM, and that Apache TVM lacks.

`import tvm` gives Apache TVM, on which tl-core stands, so names and keywords are only added to it. Its
functions take device values as they are, and the language takes their results back.
"""

import importlib
import sys
from abc import ABCMeta
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tvm
from tvm import ir, sym, tirx

from tilelang._refusals import refusal
from tl_core import language
from tl_core.ir import nodes, ops
from tl_core.ir.dtypes import dtype_of


class PrimExpr(metaclass=ABCMeta):  # noqa: B024
    """A number that is known only when the kernel runs: one of the language's values, or an expression of TVM's."""


PrimExpr.register(language.PrimExpr)
PrimExpr.register(ir.Expr)

_OWN_IR = "A program is in tl-core's IR, and not TileLang's. To rewrite it, write a pass: see the pages on plugins."


# fmt: off
_OPS = (
    "max_nan", "min_nan", "pack_b16", "ptx_ldmatrix", "ptx_stmatrix", "abs2", "add2", "sub2", "mul2", "max2", "min2",
    "fma2", "fast_rcp", "fmul", "clamp_symmetric", "get_lane_idx", "get_warp_idx", "get_warp_group_idx", "loop_break",
    "tma_load", "tma_store", "prefetch_tma_descriptor",
)
# fmt: on
"""Those that libraries look up with `Op.get`, for `call_intrin`."""


def _add(owner: object, **names: object) -> None:
    for name, value in names.items():
        if not hasattr(owner, name):
            setattr(owner, name, value)


def _add_module(parent: ModuleType, name: str, module: ModuleType) -> None:
    _add(parent, **{name: module})
    sys.modules.setdefault(f"{parent.__name__}.{name}", module)


def _as_tvm_has_it(node: object) -> Any:
    """A call of the user's own C++ has the function's name for its first argument. Libraries find their marks by it."""
    if (call := ops.EXTERN.match(node)) is None:
        return node
    shown = ir.Call("tirx.call_extern", [ir.StringImm(str(call.attrs["name"])), *call.args], ret_ty=call.ty)
    return tirx.Evaluate(shown, node.span) if isinstance(node, tirx.Evaluate) else shown


def post_order_visit(stmt: tirx.Stmt, fvisit: Callable[[Any], object]) -> None:
    for node in nodes.find(stmt, (tirx.Stmt, ir.Expr)):
        fvisit(_as_tvm_has_it(node))


def ir_transform(stmt: tirx.Stmt, preorder: None, postorder: Callable[[Any], Any], only_enable: None = None) -> Any:
    """Each node is replaced by what `postorder` gives for it, unless that is None."""
    if preorder is not None or only_enable is not None:
        refusal("ir_transform's preorder or only_enable", _OWN_IR)()

    def replaced(node: object) -> Any:
        result = postorder(shown := _as_tvm_has_it(node))
        return node if result is None or shown.same_as(result) else result

    return nodes.rewrite(stmt, (tirx.Stmt, ir.Expr), replaced)


def _add_buffer_maps() -> None:
    """In TileLang's TVM, a function maps its parameters to their buffers. In Apache's, they are the buffers."""
    construct = tirx.PrimFunc.__init__

    def with_a_map(func: tirx.PrimFunc, *arguments: object, buffer_map: Any = None, **keywords: object) -> None:
        construct(func, *arguments, **keywords)
        if buffer_map is not None and dict(buffer_map) != func.buffer_map:
            refusal("a buffer_map of your own", _OWN_IR)()

    _add(tirx.PrimFunc, buffer_map=property(lambda func: {var: var for var in filter(nodes.is_buffer, func.params)}))
    tirx.PrimFunc.__init__ = with_a_map


def _add_dtypes() -> None:
    """In Apache TVM, only a variable that is a buffer has a `dtype`."""
    of_buffer = ir.Var.dtype.fget

    def of_number(expr: ir.Expr) -> language.DType:
        return language.DType(dtype_of(expr))

    _add(ir.Expr, dtype=property(of_number))
    ir.Var.dtype = property(lambda var: (of_buffer if nodes.is_buffer(var) else of_number)(var))


def add_missing_names() -> None:
    _add_buffer_maps()
    _add(ir, PrimExpr=PrimExpr)
    _add(tirx, PrimExpr=PrimExpr, Call=ir.Call, StringImm=ir.StringImm, SizeVar=ir.Var)
    _add_dtypes()

    for name in {f"tl.{name}" for name in _OPS} - set(ir.Op.list_op_names()):
        ir.register_op_attr(name, "TCallEffectKind", tirx.CallEffectKind.Opaque.value)

    functors = ModuleType("tvm.tirx.stmt_functor")
    _add(functors, ir_transform=ir_transform, post_order_visit=post_order_visit)
    _add(
        functors,
        **{name: refusal(f"{functors.__name__}.{name}", _OWN_IR) for name in ("pre_order_visit", "substitute")},
    )
    _add_module(tirx, "stmt_functor", functors)

    # The names of earlier releases.
    _add_module(tvm, "tir", tirx)
    sys.modules.setdefault("tvm.tir.stmt_functor", functors)
    _add_module(tvm, "arith", sym)


def add_testing_names(**marks: Callable[..., object]) -> None:
    _add(importlib.import_module("tvm.testing"), **marks)
