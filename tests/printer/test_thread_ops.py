"""Shuffles, votes, control flow and lowered atomics, by value."""

import numpy as np
import pytest
from tl_passes_std.thread import find_read_only, guard_shuffles, lower_atomics
from tvm import ir, tirx

from tl_core.ir import nodes, ops, thread_ops
from tl_core.ir.dtypes import itemsize, with_lanes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_shuffles_of_every_size_mode_and_width_in_a_ragged_block(code):
    code.threads, lanes = 110, code.context.target.lanes
    thread, cases = np.arange(110), []
    for dtype in ("bool", "int8", "float16", "float32", "int64"):
        x = np.random.default_rng(0).integers(-100, 100, 110).astype(dtype)
        for width in (4, lanes):
            place = thread % width
            for mode in ("index", "xor", "up", "down"):
                for lane, numbers in ((3, 3), (code.thread % 7, thread % 7)):
                    source = {"index": numbers, "xor": place ^ numbers, "up": place - numbers, "down": place + numbers}[
                        mode
                    ]
                    source = np.where((source >= 0) & (source < width) & (thread - place + source < 110), source, place)

                    def shuffle(value, lane=lane, mode=mode, width=width, dtype=dtype):
                        return ops.SHUFFLE(value, lane, dtype=dtype, mode=mode, width=width)

                    cases.append((f"{dtype} {mode} {width} {lane}", code.map(shuffle, [x]), x[thread - place + source]))
    code.run(guard_shuffles)
    for label, got, expected in cases:
        np.testing.assert_array_equal(got, expected, label)


def test_votes_in_a_block_that_ends_inside_a_warp(code):
    code.threads, cases = 80, []
    x = np.r_[np.random.default_rng(0).random(56) < 0.3, [False] * 8, [True] * 16]
    for width in (8, code.context.target.lanes):
        groups = [x[start : start + width] for start in range(0, 80, width)]
        results = {
            "any": [group.any() for group in groups],
            "all": [group.all() for group in groups],
            "ballot": np.array([sum(1 << int(i) for i in np.flatnonzero(group)) for group in groups], np.uint64),
        }
        for mode, expected in results.items():
            dtype = "uint64" if mode == "ballot" else "bool"
            got = code.map(lambda c, m=mode, w=width, d=dtype: ops.VOTE(c, dtype=d, mode=m, width=w), [x])
            cases.append((f"{mode} {width}", got, np.repeat(expected, width)[:80]))
    for holds in (np.arange(80) == 77, np.zeros(80, bool)):
        cases.append(("block", code.map(lambda c: thread_ops.SYNC_ANY(c, dtype="bool"), [holds]), holds.any()))
    code.run()
    for label, got, expected in cases:
        np.testing.assert_array_equal(got, expected, label)


def test_a_loop_keeps_the_bound_that_it_started_with(code):
    out, step = np.zeros(32, np.int32), ir.Var("step", "int32")
    count = nodes.buffer("count", [1], "int32", nodes.Scope.LOCAL)
    value = nodes.load(count, [0])
    skip = nodes.when(tirx.EQ(step, nodes.const(2)), tirx.Continue())
    code.add(tirx.AllocBuffer(count), nodes.store(count, [0], code.thread))
    code.add(nodes.loop(step, value, nodes.sequence([skip, nodes.store(count, [0], value + 1)])))
    code.add(nodes.when(code.thread >= 30, ops.RETURN.stmt()), nodes.store(code.tensor(out), [code.thread], value))
    code.run()
    assert out.tolist() == [2 * t - (t > 2) for t in range(30)] + [0, 0]


def test_awkward_names_and_a_prelude(code):
    names = [
        "int",
        "threadIdx",
        "größe",
        "x",
        "x",
        "x_1",
        "NULL",
        "expf",
        "f32",
        "f16x8",
        "tl_load",
        "__",
        "数",
        "twice",
    ]
    total = code.thread
    for number, name in enumerate(names):
        total = total + code.bind(code.thread * number, name)
    out = np.zeros(32, np.int32)
    place = nodes.region(code.tensor(out, "class"), [code.thread])
    code.add(ops.EXTERN.stmt(place, total, name="twice", access="w"))
    code.run(find_read_only, prelude="template <class T> __device__ void twice(T* to, int x) { *to = 2 * x; }")
    np.testing.assert_array_equal(out, np.arange(32) * 2 * (1 + sum(range(len(names)))))


COMBINE = {"add": np.add, "max": np.fmax, "min": np.fmin, "or": np.bitwise_or}
ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")


def atomic(code, op, start, values, lanes, scope, order, returns):
    """Thread t applies values[t] at start[t % len(start)]. Gives the memory afterwards, and the previous values."""
    memory, previous, dtype = start.copy(), np.zeros_like(values), start.dtype.name
    home = place = code.tensor(memory)
    first, mine = code.thread < memory.size, [code.at(code.thread * lanes, lanes)]
    if scope == "shared":
        place = code.shared(memory.size, dtype)
        code.add(nodes.when(first, nodes.store(place, [code.thread], nodes.load(home, [code.thread]))))
        code.add(ops.SYNC_THREADS.stmt())
    part = nodes.region(place, [code.thread % len(start) * lanes], [lanes])
    operands = [] if op == "load" else [nodes.load(code.tensor(values), mine)]
    call = ops.ATOMIC(part, *operands, dtype=with_lanes(dtype, lanes) if returns else "void", op=op, order=order)
    code.add(nodes.store(code.tensor(previous), mine, code.bind(call)) if returns else tirx.Evaluate(call))
    if scope == "shared":
        code.add(ops.SYNC_THREADS.stmt())
        code.add(nodes.when(first, nodes.store(home, [code.thread], nodes.load(place, [code.thread]))))
    return memory, previous


@pytest.mark.parametrize("scope", ["global", "shared"])
def test_contended_atomics_lose_nothing_and_return_what_was_there(code, scope):
    cases, random = [], np.random.default_rng(0)
    for dtype in ("int8", "uint16", "int32", "uint64", "float16", "bfloat16", "float32", "float64"):
        for op in [name for name in COMBINE if name != "or" or "int" in dtype]:
            for lanes, returns in ((1, False), (1, True), (min(16 // itemsize(dtype), 8), len(cases) % 2 == 0)):
                start, values = (random.integers(-6, 7, (rows, lanes)).astype(dtype) for rows in (4, 32))
                order = ORDERS[len(cases) % 5] if len(cases) % 4 else "relaxed"
                results = atomic(code, op, start, values, lanes, scope, order, returns)
                cases.append((f"{op} {dtype} x{lanes} {order}", COMBINE[op], start, values, returns, *results))
    code.run(lower_atomics)
    for label, combine, start, values, returns, memory, previous in cases:
        expected = combine.reduce(np.r_[start, values].reshape(9, *start.shape), dtype=start.dtype)
        np.testing.assert_array_equal(memory, expected, label)
        if returns:  # every state of a cell but the last was seen, and every one but the first was made
            seen, made = np.r_[previous, memory], np.r_[combine(previous, values), start]
            states = [np.sort(part.astype(np.float64).reshape(9, -1), axis=0) for part in (seen, made)]
            np.testing.assert_array_equal(*states, label)


@pytest.mark.parametrize("scope", ["global", "shared"])
def test_in_atomic_max_and_min_a_number_beats_nan(code, scope):
    cases = []
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        stored = np.repeat([np.nan, -np.nan, -np.inf, -2, -0.0, 0, 3, np.inf], 4).astype(dtype)[:, None]
        for op in ("max", "min"):
            for returns, operands in ((False, [np.nan, -0.0, -5, 7]), (True, [-np.nan, 0, -np.inf, 1])):
                values = np.tile(operands, 8).astype(dtype)[:, None]
                results = atomic(code, op, stored, values, 1, scope, "relaxed", returns)
                cases.append(
                    (f"{op} {dtype}", COMBINE[op](stored, values), stored if returns else 0 * results[1], results)
                )
    code.run(lower_atomics)
    for label, expected, before, results in cases:
        np.testing.assert_array_equal(np.array(results, np.float64), np.array([expected, before], np.float64), label)


def test_atomics_that_move_bits(code):
    cases = []
    for dtype in ("uint8", "bfloat16", "float32", "int64"):
        for lanes in (1, 2):
            start, values = (np.random.default_rng(seed).integers(0, 99, (32, lanes)).astype(dtype) for seed in (0, 1))
            for op, order, returns, expected in (
                ("load", "acquire", True, (start, start)),
                ("store", "seq_cst", False, (values, 0 * start)),
                ("exchange", "acq_rel", True, (values, start)),
            ):
                cases.append(
                    (f"{op} {dtype}", atomic(code, op, start, values, lanes, "global", order, returns), expected)
                )
        memory = (np.arange(32) % 3).astype(dtype)
        operands = nodes.region(code.tensor(memory), [code.thread]), nodes.const(9, dtype), nodes.const(1, dtype)
        code.add(ops.ATOMIC.stmt(*operands, op="cas", order="relaxed"))
        cases.append((f"cas {dtype}", memory, np.resize([0, 9, 2], 32)))
    code.run(lower_atomics)
    for label, got, expected in cases:
        np.testing.assert_array_equal(np.array(got, np.float64), np.array(expected, np.float64), label)
