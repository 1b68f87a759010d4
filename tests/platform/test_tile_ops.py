import numpy as np
import pytest

import tl_core
import tl_core.language as T
import tl_core.testing
from tl_core import CompileError, PluginError
from tl_core.ir import nodes, ops
from tl_core.ir.op import Level, Op
from tl_core.language.extend import emit, region
from tl_core.pipeline import TileOp

MARK, TWICE = Op("test.mark", Level.TILE, "w"), Op("test.twice", Level.TILE, "w")


def declare(name, op, meaning, lowering=None):
    def function(tile):
        emit(op, region(tile))

    return TileOp(name, op, function, meaning, lowering)


def fill(value):
    return lambda call, ctx=None: ops.FILL.stmt(call.args[0], nodes.const(value), span=call.span)


def calling(name):
    @T.prim_func
    def program(Out: T.Tensor((40,), "int32")):
        with T.Kernel(1, threads=32):
            getattr(T, name)(Out[2:50])

    return program


def test_an_interpreter_runs_the_meaning_and_the_others_the_lowering(plug, target):
    plug("acme", tl_ops=lambda: [declare("mark", MARK, fill(1), fill(2))])
    plug("built-on-acme", tl_ops=lambda: [declare("twice", TWICE, lambda call: MARK.stmt(*call.args, span=call.span))])
    backing = np.zeros(64, "int32")
    tl_core.testing.run(tl_core.compile(calling("twice"), target=target), backing[:40])
    assert backing.tolist() == [0] * 2 + [1 if target == "cpu" else 2] * 38 + [0] * 24


@pytest.mark.parametrize(
    ("meaning", "message"),
    [
        (lambda call: 1 / 0, "expanding T.mark raised ZeroDivisionError"),
        (lambda call: None, "T.mark must expand to a statement"),
        (lambda call: MARK.stmt(*call.args), "T.mark expands to itself"),
        (lambda call: ops.FILL.stmt(nodes.whole(nodes.buffer("ghost", [1], "int32", "shared")), 0), "ghost is used"),
    ],
)
def test_a_faulty_meaning_names_the_plugin(plug, meaning, message):
    plug("acme", tl_ops=lambda: [declare("mark", MARK, meaning)])
    with pytest.raises(PluginError, match=f"plugin 'acme': .*{message}"):
        tl_core.compile(calling("mark"), target="cpu")


def test_a_refusal_gets_the_users_line(plug):
    def refuse(call):
        raise CompileError("too wide")

    plug("acme", tl_ops=lambda: [declare("mark", MARK, refuse)])
    with pytest.raises(CompileError, match=r"too wide\n +getattr\(T, name\)"):
        tl_core.compile(calling("mark"), target="cpu")


def test_a_name_of_the_language_cannot_be_taken(plug):
    plug("acme", tl_ops=lambda: [declare("clear", MARK, fill(1))])
    with pytest.raises(PluginError, match=r"plugin 'acme': T\.clear is part of the language"):
        tl_core.compile(calling("clear"), target="cpu")


def test_an_op_leaves_with_its_plugin():
    with pytest.raises(CompileError, match="mark"):
        calling("mark")
