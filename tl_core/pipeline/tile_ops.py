"""Tile ops that plugins add to the language."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tvm import tirx
from tvm.ir import Call
from tvm.tirx import PrimFunc, Stmt

from tl_core import plugins
from tl_core.errors import CompileError, PluginError
from tl_core.ir.nodes import rewrite, sequence
from tl_core.ir.op import Op, op_of
from tl_core.pipeline.passes import Context, Pass, Phase


@dataclass(frozen=True)
class TileOp:
    """A new op. It is expanded before any pass runs, so every backend and every pass can take it."""

    name: str
    """Programs call it as `T.<name>`."""
    op: Op
    function: Callable[..., Any]
    """What `T.<name>` is. It checks its arguments and emits a statement that calls `op`."""
    meaning: Callable[[Call], Stmt]
    """What a call does, as plain tile IR. An interpreter always runs this."""
    lowering: Callable[[Call, Context], Stmt | None] | None = None
    """Faster tile IR for a target that compiles, or None to use the meaning."""


LANGUAGE_NAMES: set[str] = set()
"""What `T.` has without plugins. The language enters them."""


@plugins.per_plugin_set
def tile_ops() -> dict[str, tuple[str, TileOp]]:
    """By the name after `T.`, each beside the name of its plugin."""
    named = plugins.by_name(plugins.collect("tl_ops", TileOp), "op")
    for name in named.keys() & LANGUAGE_NAMES:
        raise PluginError(named[name][0], f"T.{name} is part of the language already.")
    return named


def expansions() -> list[tuple[str, Pass]]:
    """For each plugin's op, a pass that expands it. It also expands the plugins' ops that this brings in."""
    known = {tile_op.op.name: (plugin, tile_op) for plugin, tile_op in tile_ops().values()}

    def expand(node: object, ctx: Context, wanted: set[str], open_ops: tuple[str, ...] = ()) -> Any:
        def one(stmt: tirx.Evaluate) -> Stmt:
            op = op_of(stmt)
            if op is None or op.name not in wanted:
                return stmt
            plugin, tile_op = known[op.name]
            if op.name in open_ops:
                raise PluginError(plugin, f"T.{tile_op.name} expands to itself.")
            return expand(_expansion(plugin, tile_op, stmt, ctx), ctx, set(known), (*open_ops, op.name))

        return rewrite(node, tirx.Evaluate, one)

    def as_pass(tile_op: TileOp) -> Pass:
        def run(func: PrimFunc, ctx: Context) -> PrimFunc:
            return expand(func, ctx, {tile_op.op.name})

        return Pass(f"expand T.{tile_op.name}", Phase.NORMALIZE, run)

    return [(plugin, as_pass(tile_op)) for plugin, tile_op in known.values()]


def _expansion(plugin: str, tile_op: TileOp, stmt: tirx.Evaluate, ctx: Context) -> Stmt:
    try:
        with plugins.blaming(plugin, f"expanding T.{tile_op.name}"):
            body = None
            if tile_op.lowering and not ctx.target.interprets_tiles:
                body = tile_op.lowering(stmt.value, ctx)
            if body is None:
                body = tile_op.meaning(stmt.value)
    except CompileError as error:
        raise error.locate(stmt.span) from None
    if not isinstance(body, Stmt):
        raise PluginError(plugin, f"T.{tile_op.name} must expand to a statement, not {body!r}.")
    return sequence([body])
