import numpy as np
import pytest
from tvm import tirx

import tl_core.language as T
from tl_core import CompileError, ConfigError, PassConfigKey, pictures, trace
from tl_core.ir import nodes
from tl_core.ir.launch import Launch
from tl_core.ir.layouts import Layout, SharedLayout, Swizzle
from tl_core.pipeline import Pass, Phase
from tl_core.testing.passes import assert_ir, run_pass


def halving():
    @T.prim_func
    def halve(X: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=32):
            x = T.alloc_fragment((64,), "float32")
            T.copy(X, x)
            for i in T.Parallel(64):
                X[i] = x[i] / 2

    return halve


def multiply(func, ctx):
    return nodes.rewrite(func, tirx.Div, lambda node: tirx.Mul(node.a, nodes.const(1 / node.b.value, "float32")))


MULTIPLY = Pass("multiply", Phase.NORMALIZE, multiply, before="bind-strides")


def test_a_report_is_the_diff_of_one_pass():
    step = run_pass(halving(), MULTIPLY)
    heading, *lines = trace.report(step).splitlines()
    assert heading == f"=== NORMALIZE multiply (under-test): {step.seconds * 1000:.2f} ms"
    assert [line for line in lines if line[0] in "+-"] == ["-      X[i] = x[i] / 2.0", "+      X[i] = x[i] * 0.5"]
    assert trace.report(run_pass(halving(), Pass("idle", Phase.NORMALIZE, lambda func, ctx: func))).endswith(
        "no change"
    )


def test_patterns_match_whole_consecutive_lines():
    program = halving()
    assert_ir(program, "copy(X, x)\nfor i in ...:")
    assert_ir(program, "def halve(...):\n...\nX[i] = x[i] / 2.0")
    for wrong in ["copy(X", "copy(X, x)\nX[i] = ...", "X[i] = ...\n...\ncopy(X, x)"]:
        with pytest.raises(AssertionError, match="no line"):
            assert_ir(program, wrong)
    with pytest.raises(AssertionError, match="matches whole lines"):
        assert_ir(program, "/ 2.0")
    with pytest.raises(TypeError, match="`before` or `after`"):
        assert_ir(run_pass(program, MULTIPLY), "copy(X, x)")


def test_the_passes_that_are_shown_are_those_that_compile_runs():
    @T.prim_func
    def program(X: T.Tensor((64,), "float32")):
        T.annotate_pass_configs({"tl.disable_passes": ["vectorize"], PassConfigKey.TL_FORCE_LET_INLINE: True})
        with T.Kernel(1):
            X[0] = 1

    assert "vectorize" not in {step.name for step in trace.steps(program, "cuda:sm_80")}
    with pytest.raises(ConfigError, match="no pass 'vectorize' runs for cuda:sm_80"):
        run_pass(program, "vectorize", "cuda:sm_80")
    with pytest.raises(CompileError, match="If it is a factory, call it first"):
        run_pass(halving, MULTIPLY)


def test_the_layout_of_each_tile_is_found():
    (tile,) = trace.tiles(halving(), "cuda:sm_80")
    assert (tile.name, tile.dtype, tile.layout.shape, tile.layout.thread_count) == ("x", "float32", (64,), 32)


def labels(figure):
    return {text.get_position()[::-1]: text.get_text() for text in figure.axes[-1].texts}


def test_a_fragment_is_labelled_with_its_holders():
    accumulator = Layout((16, 8), threads=[(4, 1, 2), (8, 0, 1)], registers=[(2, 1, 1), (2, 0, 8)])
    shown = labels(pictures.draw(accumulator))
    assert shown == {(r, c): f"t{r % 8 * 4 + c // 2}\nr{r // 8 * 2 + c % 2}" for r, c in np.ndindex(16, 8)}
    padded_and_copied = Layout((3,), threads=[(8, 0, 0), (4, 0, 1)], registers=[])
    assert list(labels(pictures.draw(padded_and_copied)).values()) == ["t0\nr0", "t8\nr0", "t16\nr0"]


def test_a_shared_tile_is_labelled_with_its_banks():
    def first_column(swizzle):
        shown = labels(pictures.draw(SharedLayout((8, 64), 64, swizzle), dtype="float16"))
        return [int(shown[row, 0]) for row in range(8)]

    assert first_column(Swizzle()) == [0] * 8
    assert first_column(Swizzle(3, 3, 3)) == list(range(0, 32, 4))


def test_a_trace_is_of_the_class_of_call_that_compile_builds():
    @T.prim_func
    def tall(X: T.Tensor((70000,), "float32")):
        with T.Kernel(1, 70000) as (_, row):  # past the hardware's limit, so the grid is flattened
            X[row] = 1

    (func,) = trace.lower_for(tall, "cuda:sm_90", {"tl.disable_passes": ["merge-blocks"]}).functions
    assert [nodes.static(extent) for extent in Launch.of(func).grid] == [70000]
