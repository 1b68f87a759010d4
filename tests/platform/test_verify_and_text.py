import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tvm import ir, tirx
from tvm.tirx import ForKind

from tl_core.backend.helper import Helper
from tl_core.ir import ops, thread_ops
from tl_core.ir.launch import Launch
from tl_core.ir.layouts import Layout, SharedLayout
from tl_core.ir.nodes import buffer, const, load, loop, region, sequence, store, substitute, when, whole
from tl_core.ir.text import to_text
from tl_core.pipeline import Phase
from tl_core.pipeline.verifiers import first_fault

n, i, j, x, bx, tx = (ir.Var(name, "int32") for name in ("n", "i", "j", "x", "bx", "tx"))
A = buffer("A", [n], "float32", "global")
S = buffer("S", [8, 64], "float32", "shared")
F = buffer("F", [4], "float32", "fragment")
ONE = const(1, "float32")
LAYOUT = Layout((4,), [(4, 0, 1)], [])


def function(*body):
    empty = tirx.PrimFunc([A], sequence([])).with_attr("name", "demo")
    return Launch((bx,), (n // 8,), tx, 4, sequence(body), settings={"panel": 8}).into(empty)


def use(index):
    return store(A, [index], ONE)


def alloc(tile, **annotations):
    return tirx.AllocBuffer(tile, annotations=annotations)


def test_text():
    other_i = ir.Var("i", "int32")
    func = function(
        alloc(S, layout=SharedLayout.row_major((8, 64))),
        ops.COPY.stmt(region(A, [bx * 8], [64]), region(S, [tx, 0], [1, 64]), disable_tma=True),
        ops.FILL.stmt(whole(S), const(0.1, "float32")),
        loop(i, 4, loop(other_i, 2, use(i + other_i)), ForKind.PARALLEL, layout=LAYOUT),
        tirx.IfThenElse(load(A, [0]) < ONE, tirx.Bind(other_i, const(2, "int8").astype("int32")), sequence([])),
        thread_ops.INSTRUCTION.stmt(region(S, [0, 1]), const(2, "int64"), helper=Helper("tl_go", ""), access="r"),
    )
    assert to_text(func).splitlines() == [
        "def demo(A: float32[n]):",
        "  launch bx in n // 8; tx in 4 {panel=8}:",
        "    alloc S: shared float32[8, 64] {layout=<8×64 row-major>}",
        "    copy(A[bx * 8:+64], S[tx, 0:64], disable_tma=True)",
        "    fill(S, 0.1)",
        "    for i in parallel(4) {layout=<4 threads(4:1@0) registers(1)>}:",
        "      for i'2 in range(2):",
        "        A[i + i'2] = 1.0",
        "    if A[0] < 1.0:",
        "      i: int32 = 2",
        "    else:",
        "      pass",
        "    instruction tl_go(&S[0, 1], int64(2))",
    ]


OPERATORS = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Min: min,
    tirx.BitwiseXor: operator.xor,
    tirx.BitwiseAnd: operator.and_,
    tirx.BitwiseOr: operator.or_,
}


def larger(trees):
    def combine(kind, a, b):
        return kind(a[0], b[0]), OPERATORS[kind](a[1], b[1])

    return st.one_of(
        st.builds(combine, st.sampled_from(list(OPERATORS)), trees, trees),
        trees.map(lambda a: (tirx.FloorDiv(a[0], const(3)), a[1] // 3)),
        trees.map(lambda a: (tirx.Mul(j, tirx.FloorMod(a[0], const(5))), -7 * (a[1] % 5))),
        trees.map(lambda a: (tirx.BitwiseNot(a[0]), ~a[1])),
    )


@given(st.recursive(st.sampled_from([(i, 11), (j, -7), (const(-2), -2)]), larger, max_leaves=12))
def test_brackets_keep_the_meaning(tree):
    expression, value = tree
    assert eval(to_text(expression), {"i": 11, "j": -7}) == value


@pytest.mark.parametrize(
    ("body", "phase", "problem"),
    [
        ([use(x)], None, "x is used where it is not defined, in `A[x] = 1.0`"),
        ([use(x), tirx.Bind(x, tx)], None, "x is used"),
        ([when(tx < 1, tirx.Bind(x, tx)), use(x)], None, "x is used"),
        ([loop(i, 4, use(i)), use(i + 1)], None, "i is used where it is not defined, in `A[i + 1] = 1.0`"),
        ([loop(i, x, use(i))], None, "x is used where it is not defined, in `for i in range(x):`"),
        ([when(tx < 1, alloc(S)), ops.FILL.stmt(whole(S), ONE)], None, "S is used"),
        ([tirx.For(i, const(1), const(4), ForKind.SERIAL, use(i))], None, "must start at 0"),
        ([tirx.Break()], None, "a jump outside any loop"),
        ([store(A, [0], tirx.exp(load(A, [0])))], None, "not an `Op`"),
        ([alloc(buffer("L", [tx], "int32", "local"))], None, "a shape that is not constant"),
        ([substitute(use(x + tx), {x: const(1, "int64")})], None, "different dtypes"),
        ([substitute(use(0), {A: S}), alloc(S)][::-1], None, "S has 2 axes"),
        ([store(A, [tirx.Ramp(tx, const(1), 2)], tirx.Broadcast(ONE, 2))], Phase.TILE, "a vector before"),
        ([alloc(F)], Phase.LAYOUT, "a tile with no layout"),
        ([loop(i, 4, use(i), ForKind.PARALLEL)], Phase.LAYOUT, "a parallel loop with no layout"),
        ([alloc(F)], Phase.LOWER, "a fragment in thread code"),
        ([ops.FILL.stmt(whole(A), ONE)], Phase.LOWER, "a tile op in thread code"),
        ([alloc(S, offset=0)], Phase.THREAD, "a buffer that is not flat"),
        ([alloc(buffer("S", [4], "int8", "shared"))], Phase.THREAD, "no offset"),
    ],
)
def test_faults_are_found(body, phase, problem):
    assert problem in str(first_fault(function(*body), phase))


def test_valid_ir_passes():
    nest = loop(i, 2, loop(j, 2, use(i + j), ForKind.PARALLEL), ForKind.PARALLEL, layout=LAYOUT)
    tiles = function(alloc(F, layout=LAYOUT), nest, nest, use(ir.Var("n", "int32")))
    assert [first_fault(tiles, phase) for phase in (None, Phase.NORMALIZE, Phase.LAYOUT)] == [None] * 3
    threads = function(tirx.Bind(x, tx), tirx.While(x < bx, sequence([use(x), tirx.Break()])))
    assert [first_fault(threads, phase) for phase in (None, *Phase)] == [None] * 6
