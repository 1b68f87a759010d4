"""Stops a kernel at the first assignment that computes a NaN, and names the line."""

from pathlib import Path

from tvm import ir, tirx

from tl_core import hookimpl
from tl_core.ir import ops
from tl_core.ir.dtypes import dtype_of, is_float
from tl_core.ir.nodes import cast, rewrite, sequence, store
from tl_core.pipeline import Option, Pass, Phase


def checked(stmt):
    dtype = dtype_of(stmt.value)
    if not is_float(dtype) or stmt.span is None:
        return stmt
    value = ir.Var("checked", dtype)  # named, so that it is computed once
    is_number = tirx.Not(ops.MATH["isnan"](cast(value, "float32"), dtype="bool"))
    place = f"{Path(stmt.span.source_name.name).name}:{stmt.span.line}"
    check = ops.ASSERT.stmt(is_number, message=f"{place} puts a NaN in {stmt.buffer.name}", span=stmt.span)
    return sequence(
        [tirx.Bind(value, stmt.value, stmt.span), check, store(stmt.buffer, stmt.indices, value, stmt.span)]
    )


def run(func, ctx):
    return rewrite(func, tirx.BufferStore, checked) if ctx.options["nan_check.enabled"] else func


@hookimpl
def tl_passes():
    return [Pass("nan-check", Phase.NORMALIZE, run, before=("bind-strides",))]


@hookimpl
def tl_options():
    return [Option("nan_check.enabled", False, "Stop at the first assignment that computes a NaN.")]
