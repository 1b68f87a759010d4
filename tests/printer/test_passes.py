"""hoist-broadcast and lower-atomics, on the IR before and after."""

import numpy as np
import pytest
from tl_passes_std.thread import hoist_broadcast, lower_atomics
from tvm import ir, tirx

from tl_core import CompileError
from tl_core.ir import nodes, ops, thread_ops
from tl_core.ir.dtypes import dtype_of, with_lanes
from tl_core.ir.launch import Launch
from tl_core.ir.op import op_of
from tl_core.pipeline.verifiers import first_fault


def spread(value, dtype, lanes=4):
    return tirx.Broadcast(nodes.const(value, dtype), lanes)


def hoisted(code):
    """The constants at the top of the kernel. No broadcast holds anything but a variable."""
    func = code.function(hoist_broadcast)
    assert first_fault(func) is None
    assert all(isinstance(node.value, ir.Var) for node in nodes.find(func, tirx.Broadcast))
    before, after = (nodes.statements(Launch.of(each).body) for each in (code.function(), func))
    return after[: len(after) - len(before)]


def test_constants_leave_every_kind_of_statement(thread_code):
    code, step = thread_code("cuda:sm_90"), ir.Var("i", "int32")
    x, run = code.tensor(np.zeros(64, np.int32)), code.at(0, 4)

    def lane(value):
        return thread_ops.LANE(nodes.load(x, [run]) + spread(value, "int32"), 0, dtype="int32")

    inner = [
        nodes.store(x, [run + spread(1, "int32")], spread(2, "int32")),
        tirx.Bind(ir.Var("named", "int32x4"), spread(3, "int32")),
        ops.ATOMIC.stmt(nodes.region(x, [lane(4)], [4]), spread(5, "int32"), op="add", order="relaxed"),
        ops.ASSERT.stmt(lane(6) > 0, message="positive"),
        tirx.While(lane(7) > 0, nodes.store(x, [run], spread(2, "int32"))),
    ]
    code.add(nodes.loop(step, lane(8), nodes.when(lane(9) > 0, nodes.sequence(inner))))
    assert sorted(bind.value.value for bind in hoisted(code)) == list(range(1, 10))


def test_equal_constants_share_a_name_that_nothing_else_has(thread_code):
    code = thread_code("cuda:sm_90")
    values = [(0.0, "float32", 4), (0.0, "float32", 2), (-0.0, "float32", 4), (0.0, "float16", 4)]
    for value in [*values, (np.nan, "float32", 4), (np.nan, "float32", 4)]:
        code.bind(spread(*value), "constant_1")
    assert [(bind.var.name, dtype_of(bind.var), str(bind.value.value)) for bind in hoisted(code)] == [
        ("constant_0", "float32", "0.0"),
        ("constant_2", "float32", "-0.0"),
        ("constant_3", "float16", "0.0"),
        ("constant_4", "float32", "nan"),
    ]


def test_a_constant_is_converted_once_and_keeps_its_value(thread_code):
    code, out = thread_code("sim:sm_90", threads=1), np.zeros(8, "float8_e4m3fn")
    y = code.tensor(out)
    code.add(nodes.store(y, [code.at(0, 4)], tirx.Cast("float8_e4m3fnx4", spread(1000, "float32"))))
    code.add(nodes.store(y, [code.at(4, 4)], tirx.Broadcast(tirx.Cast("float8_e4m3fn", nodes.const(450)), 4)))
    assert [(dtype_of(bind.var), bind.value.value) for bind in hoisted(code)] == [("float8_e4m3fn", 448)]
    assert not nodes.find(code.function(hoist_broadcast), tirx.Cast)
    code.run(hoist_broadcast)
    assert out.tolist() == [448] * 8


def lowered(thread_code, target, op, dtype, lanes, order="relaxed", returns=False):
    code = thread_code(target)
    part = nodes.region(code.tensor(np.zeros(256, dtype)), [code.thread * lanes], [lanes])
    result = with_lanes(dtype, lanes) if returns else "void"
    call = ops.ATOMIC(part, nodes.const(1, dtype), dtype=result, op=op, order=order)
    code.bind(call) if returns else code.add(tirx.Evaluate(call))
    func = code.function(lower_atomics)
    assert first_fault(func) is None
    calls = nodes.find(func, ir.Call)
    assert not any(op_of(call) is ops.ATOMIC for call in calls)
    (note,) = code.context.notes
    return [call.attrs["helper"].name for call in calls if op_of(call) is thread_ops.INSTRUCTION], note.text


RETRY = ["tl_fetch_load_global_u64"] * 2 + ["tl_fetch_cas_global_u64"] * 2
BY_SIGN = [
    "tl_fetch_load_global_u32",
    "tl_fetch_cas_global_u32",
    "tl_atomic_max_global_i32",
    "tl_atomic_min_global_u32",
]


@pytest.mark.parametrize(
    ("target", "op", "dtype", "lanes", "helpers", "note"),
    [
        (
            "cuda:sm_90",
            "add",
            "float32",
            8,
            ["tl_atomic_add_global_f32x4"] * 2,
            "add.v4.f32 with no result, 4 elements",
        ),
        ("cuda:sm_90", "max", "bfloat16", 8, ["tl_atomic_max_global_bf16x8"], "max.noftz.v4.bf16x2"),
        ("cuda:sm_80", "add", "float32", 4, ["tl_atomic_add_global_f32"] * 4, "add.f32"),
        ("cuda:sm_80", "add", "float16", 8, ["tl_atomic_add_global_f16x2"] * 4, "2 elements at once"),
        (
            "cuda:sm_80",
            "add",
            "bfloat16",
            8,
            RETRY,
            "compare-and-swap loop, as the target has no atomic add of bfloat16",
        ),
        ("cuda:sm_80", "max", "float32", 1, BY_SIGN, "by the value's sign"),
        ("cuda:sm_80", "or", "int32", 2, ["tl_atomic_or_global_u64"], "or.b64"),
        ("hip:gfx942", "add", "bfloat16", 4, ["tl_atomic_add_global_bf16x2"] * 2, "global_atomic_pk_add_bf16"),
        ("hip:gfx90a", "add", "bfloat16", 8, RETRY, "compare-and-swap loop"),
        ("hip:gfx90a", "max", "float32", 1, BY_SIGN, "by the value's sign"),
    ],
)
def test_an_atomic_becomes_the_widest_instruction(thread_code, target, op, dtype, lanes, helpers, note):
    used, text = lowered(thread_code, target, op, dtype, lanes)
    assert used == helpers
    assert note in text


def test_each_piece_keeps_the_order_and_the_result(thread_code):
    used, _ = lowered(thread_code, "cuda:sm_90", "add", "float32", 8, "acq_rel", returns=True)
    assert used == ["tl_fetch_add_global_f32x4_acq_rel"] * 2


def test_an_atomic_that_cannot_be_built_is_refused(thread_code):
    with pytest.raises(CompileError, match="no atomic add of int32 in global memory"):
        lowered(thread_code, "cpu", "add", "int32", 1)
