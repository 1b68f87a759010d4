"""The names that libraries take from TileLang's own TVM, and that Apache TVM lacks.

`import tvm` gives Apache TVM, on which tl-core stands, so names are only added to it and none is replaced. Its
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


def _add(owner: Any, **names: Any) -> None:
    for name, value in names.items():
        if not hasattr(owner, name):
            setattr(owner, name, value)


def _add_module(parent: ModuleType, name: str, module: ModuleType) -> None:
    _add(parent, **{name: module})
    sys.modules.setdefault(f"{parent.__name__}.{name}", module)


def add_missing_names() -> None:
    _add(ir, PrimExpr=PrimExpr)
    _add(tirx, PrimExpr=PrimExpr, Call=ir.Call, StringImm=ir.StringImm, SizeVar=ir.Var)
    _add(ir.Expr, dtype=property(lambda expr: language.DType(dtype_of(expr))))

    for name in {f"tl.{name}" for name in _OPS} - set(ir.Op.list_op_names()):
        ir.register_op_attr(name, "TCallEffectKind", tirx.CallEffectKind.Opaque.value)

    functors = ModuleType("tvm.tirx.stmt_functor")
    for name in ("ir_transform", "post_order_visit", "pre_order_visit", "substitute"):
        setattr(functors, name, refusal(f"{functors.__name__}.{name}", _OWN_IR))
    _add_module(tirx, "stmt_functor", functors)

    # The names of earlier releases.
    _add_module(tvm, "tir", tirx)
    sys.modules.setdefault("tvm.tir.stmt_functor", functors)
    _add_module(tvm, "arith", sym)


def add_testing_names(**marks: Callable[..., Any]) -> None:
    _add(importlib.import_module("tvm.testing"), **marks)
