"""What each tile op does. A rule takes the call and gives the function that performs it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm.ir import Call, TensorRegion

from tl_core.ir import ops
from tl_core.ir.dtypes import bits, is_float
from tl_core.ir.op import Op
from tl_cpu import numbers
from tl_cpu.expressions import Expressions
from tl_cpu.machine import Lanes

Action = Callable[[Lanes], Any]
Rule = Callable[[Expressions, Call], Action]

_SMALL_PRODUCT = 2**18


def _operand(code: Expressions, given: object) -> Action:
    """A region's values, or one value."""
    if isinstance(given, TensorRegion):
        box = code.box(given)
        return lambda lanes: box(lanes).read()
    value = code(given)
    return lambda lanes: lanes.uniform(value(lanes))


def _copy(code: Expressions, call: Call) -> Action:
    source, destination = _operand(code, call.args[0]), code.box(call.args[1])
    return lambda lanes: destination(lanes).write(source(lanes))


def _fill(code: Expressions, call: Call) -> Action:
    destination, value = code.box(call.args[0]), _operand(code, call.args[1])
    return lambda lanes: destination(lanes).write(value(lanes))


def _tile_atomic(code: Expressions, call: Call) -> Action:
    destination, source, op = code.box(call.args[0]), _operand(code, call.args[1]), str(call.attrs["op"])
    return lambda lanes: destination(lanes).update(op, source(lanes))


def _product(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """x @ y, in bands too small for BLAS to start threads, which on a busy machine cost far more than a tile."""
    band = math.gcd(len(x), 1 << max((_SMALL_PRODUCT // y.size).bit_length() - 1, 3))
    return (x.reshape(-1, band, len(y)) @ y).reshape(len(x), -1)


def _gemm(code: Expressions, call: Call) -> Action:
    a, b, c, clear = *(code.box(part) for part in call.args[:3]), _operand(code, call.args[3])
    turn_a, turn_b = bool(call.attrs["transpose_a"]), bool(call.attrs["transpose_b"])

    def run(lanes: Lanes) -> None:
        left, right, total = a(lanes), b(lanes), c(lanes)
        dtype = numbers.accumulator(total.dtype)
        # NumPy multiplies floats much faster than integers, and float64 holds these sums exactly.
        through = dtype if is_float(dtype) or bits(left.dtype) > 16 else "float64"
        x, y = (box.read().reshape(box.shape[-2:]).astype(through) for box in (left, right))
        product = _product(x.T if turn_a else x, y.T if turn_b else y)
        if through != dtype:
            product = product.astype(np.int64).astype(dtype)
        if not clear(lanes):
            product += total.read().reshape(product.shape).astype(dtype, copy=False)
        total.write(product)

    return run


def _reduce(code: Expressions, call: Call) -> Action:
    source, destination = map(code.box, call.args)
    op, axis, clear = str(call.attrs["op"]), int(call.attrs["axis"]), bool(call.attrs["clear"])
    combine = numbers.COMBINE[ops.OF_MAGNITUDES.get(op, op)]

    def run(lanes: Lanes) -> None:
        result = destination(lanes)
        dtype = numbers.accumulator(result.dtype)
        values = numbers.cast(source(lanes).read(), dtype)
        values = np.abs(values) if op in ops.OF_MAGNITUDES else values
        folded = np.reshape(combine.reduce(values, axis, dtype), result.shape)
        result.write(folded if clear else combine(numbers.cast(result.read(), dtype), folded))

    return run


def _scan(code: Expressions, call: Call) -> Action:
    source, destination = map(code.box, call.args)
    combine, axis = numbers.COMBINE[str(call.attrs["op"])], int(call.attrs["axis"])
    flipped = (axis,) if call.attrs["reverse"] else ()

    def run(lanes: Lanes) -> None:
        result = destination(lanes)
        dtype = numbers.accumulator(result.dtype)
        values = np.flip(numbers.cast(source(lanes).read(), dtype), flipped)
        result.write(np.flip(combine.accumulate(values, axis, dtype), flipped))

    return run


def nothing(code: Expressions, call: Call) -> Action:
    return lambda lanes: None


RULES: dict[Op, Rule] = {
    ops.COPY: _copy,
    ops.FILL: _fill,
    ops.TILE_ATOMIC: _tile_atomic,
    ops.GEMM: _gemm,
    ops.REDUCE: _reduce,
    ops.SCAN: _scan,
    # Every effect is complete and visible at once here.
    ops.GEMM_WAIT: nothing,
    ops.FINALIZE_REDUCER: nothing,
    ops.ANNOTATE_LAYOUT: nothing,
}
