"""What the printed text looks like, and that it means what the IR does."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import ir, tirx

from tl_core import CompileError
from tl_core.backend.printer import print_source
from tl_core.backend.printer.names import Names
from tl_core.ir import nodes, ops, thread_ops


def printed(code, **settings):
    return print_source([code.function(**settings)], code.backend.dialect, {})


def scaling(thread_code, line):
    code, step = thread_code("cuda:sm_90"), ir.Var("i", "int32")
    x, y = (code.tensor(np.zeros(512, np.float16), name) for name in "xy")
    index = [code.at(step * 256 + code.thread * 8, 8)]
    value = nodes.load(x, index) * tirx.Broadcast(nodes.const(0.5, "float16"), 8)
    span = ir.Span(ir.SourceName("/home/me/scale.py"), line, line, 0, 0)
    code.add(nodes.loop(step, 2, nodes.store(y, index, value, span), tirx.ForKind.UNROLLED))
    return printed(code, read_only=[0], min_blocks=2)


def test_a_kernel_reads_as_a_person_would_write_it(thread_code):
    assert scaling(thread_code, 7).kernels.splitlines() == [
        'extern "C" __global__ void __launch_bounds__(32, 2) main_kernel(',
        "    tl_global<const f16> __restrict__ x,",
        "    tl_global<f16> y) {",
        "  const i32 tx = threadIdx.x;",
        "  #pragma unroll",
        "  for (i32 i = 0; i < 2; ++i) {",
        "    tl_store(y + (i * 256 + tx * 8), tl_mul_f16x8(tl_load<f16x8>(x + (i * 256 + tx * 8)),"
        " tl_broadcast_f16x8(f16(0x3800 /* 0.5 */))));",
        "  }",
        "}",
    ]


def test_lines_map_to_the_program_but_the_text_does_not_depend_on_it(thread_code):
    source = scaling(thread_code, 7)
    assert source.text == scaling(thread_code, 99).text
    lines = enumerate(source.text.splitlines(), 1)
    assert [(text.split("(")[0], source.span_at(n).line) for n, text in lines if source.span_at(n)] == [
        ("    tl_store", 7)
    ]


def test_only_the_helpers_in_use_are_emitted_and_no_header(thread_code):
    source = scaling(thread_code, 7)
    names = {"f16x8", "tl_load", "tl_store", "tl_broadcast_f16x8", "tl_ptx_mul_f16x2", "tl_mul_f16x8"}
    assert sorted(helper.name for helper in source.helpers) == sorted(names)
    assert "#include" not in source.text


def test_what_a_target_cannot_spell_is_refused_with_the_line(thread_code):
    code = thread_code("hip:gfx942")
    code.add(thread_ops.ASYNC_COMMIT.stmt(span=ir.Span(ir.SourceName("mine.py"), 12, 12, 0, 0)))
    with pytest.raises(CompileError, match=r"mine\.py:12: hip:gfx942 has no instruction for tl\.async_commit"):
        printed(code)


@given(st.lists(st.text() | st.sampled_from(["int", "x", "x_1", "x_", "_x", "tl_x", "EOF", "i32"]), max_size=20))
def test_any_names_become_distinct_identifiers(wishes):
    names = Names(["taken"])
    given_out = [names.fresh(wish) for wish in [*wishes, "taken"]]
    assert len(set(given_out)) == len(given_out)
    assert all(re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*_?", name) for name in given_out)
    assert not {"int", "EOF", "i32", "taken", "tl_x"} & set(given_out)


def test_text_is_printed_as_it_was_written(thread_code, capfd):
    code, text = thread_code("sim:sm_90", threads=1), 'größe "100%s" \\n ??/ */ \t7'
    values = nodes.const(-3, "int8"), nodes.const(1.5, "bfloat16"), nodes.const(2**64 - 1, "uint64"), code.thread > 0
    code.add(ops.PRINT.stmt(*values, texts=[text, " ", " ", " ", "%"]))
    code.run()
    assert capfd.readouterr().out == f"{text}-3 1.5 {2**64 - 1} False%\n"


NODES = {
    tirx.Add: np.add,
    tirx.Sub: np.subtract,
    tirx.Mul: np.multiply,
    tirx.FloorDiv: np.floor_divide,
    tirx.FloorMod: np.mod,
    tirx.Max: np.maximum,
    tirx.BitwiseAnd: np.bitwise_and,
    tirx.BitwiseXor: np.bitwise_xor,
}
LEAVES = st.sampled_from(["x", "thread"]) | st.sampled_from([0, 1, -1, 3, 8, -100, 50021, -(2**31), 2**31 - 1])
TREES = st.recursive(
    LEAVES,
    lambda tree: st.tuples(st.sampled_from([*NODES, "<<", ">>", "neg", "~", "select"]), tree, tree),
    max_leaves=12,
)


def both(tree, dtype, leaves):
    """A tree as IR, and its value by NumPy."""
    if isinstance(tree, str):
        return leaves[tree]
    if isinstance(tree, int):
        return nodes.const(tree, dtype), np.full(32, tree).astype(dtype)
    kind, (a, x), (b, y) = tree[0], both(tree[1], dtype, leaves), both(tree[2], dtype, leaves)
    count = tirx.BitwiseAnd(b, nodes.const(7, dtype))
    special = {
        "<<": lambda: (tirx.LShift(a, count), x << (y & 7)),
        ">>": lambda: (tirx.RShift(a, count), x >> (y & 7)),
        "neg": lambda: (ops.MATH["neg"](a, dtype=dtype), -x),
        "~": lambda: (tirx.BitwiseNot(a), ~x),
        "select": lambda: (tirx.Select(tirx.Not(tirx.LT(a, b)), tirx.Sub(a, b), b), np.where(x >= y, x - y, y)),
    }
    return special[kind]() if kind in special else (kind(a, b), NODES[kind](x, y))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_expressions_keep_their_meaning(thread_code):
    @settings(max_examples=12)
    @given(st.lists(TREES, min_size=8, max_size=8))
    def check(trees):
        code, cases = thread_code("sim:sm_80"), []
        for dtype in ("int8", "uint16", "int32", "uint32", "int64"):
            x = np.random.default_rng(0).integers(-(2**63), 2**63, 32).astype(dtype)
            leaves = {
                "x": (nodes.load(code.tensor(x), [code.thread]), x),
                "thread": (nodes.cast(code.thread, dtype), np.arange(32, dtype=dtype)),
            }
            for value, expected in (both(tree, dtype, leaves) for tree in trees):
                cases.append((code.map(lambda _, value=value: value, [x]), expected))
        code.run()
        for got, expected in cases:
            np.testing.assert_array_equal(got, expected)

    check()


@pytest.mark.parametrize(("node", "reference"), [(tirx.Max, np.maximum), (tirx.Min, np.minimum)])
def test_short_integers_share_the_dialects_spelling_for_int32(thread_code, node, reference):
    code, cases = thread_code("sim:sm_80"), []
    for dtype in ("int8", "uint16", "int32"):
        x, y = (np.random.default_rng(seed).integers(-(2**31), 2**31, 32).astype(dtype) for seed in (0, 1))
        cases.append((code.map(node, [x, y]), reference(x, y)))
    code.run()
    for got, expected in cases:
        np.testing.assert_array_equal(got, expected)
