"""Reductions of one value from each thread, in the forms that TileLang has from TVM and CUDA."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tvm.tirx import ForKind

from tl_core.ir.nodes import Scope
from tl_core.language.builder import fault, in_block, in_kernel
from tl_core.language.integers import Size, ravel, same_size
from tl_core.language.kernel import get_thread_bindings, get_thread_extents, import_source, thread_number
from tl_core.language.loops import nest
from tl_core.language.reductions import reduce
from tl_core.language.tiles import Buffer, Element, Variable, allocate
from tl_core.language.values import Value, as_value, convert, named, select, truth
from tl_core.language.warps import LANES, shfl_xor


class comm_reducer(NamedTuple):
    """How `tvm_thread_allreduce` combines two values, and the value that changes nothing."""

    combiner: Callable[[Value, Value], object]
    identity: Sequence[object]


@contextmanager
def attr(node: object, attr_key: str, value: object) -> Iterator[None]:
    """Marks statements for one of TVM's passes. Only a `comm_reducer`, "async_scope" and a prelude count here."""
    builder = in_kernel("T.attr")
    if attr_key == "pragma_import_c":
        import_source(str(value))
    depth, marks = len(builder.reducers), builder.loop_marks
    builder.reducers += [node] if isinstance(node, comm_reducer) else []
    builder.loop_marks = {"asynchronous": True} if attr_key == "async_scope" else marks
    yield
    del builder.reducers[depth:]
    builder.loop_marks = marks


def tvm_thread_allreduce(
    size: object, value: object, condition: object, result: object, *threads: Size, dtype: object = None
) -> None:
    """Combines `value` among the threads that differ only in the given indices, and gives each the result."""
    reducers = in_block("T.tvm_thread_allreduce").reducers
    if not reducers or len(reducers[-1].identity) != 1 or not isinstance(result, Element | Variable):
        raise fault(
            "T.tvm_thread_allreduce combines one value into one element, by the reducer of a T.attr around it",
            'Write `with T.attr(T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", 0):`.',
        )
    combine, (identity,) = reducers[-1]
    own, extents = get_thread_bindings(), get_thread_extents()
    axes = [next((axis for axis in range(3) if same_size(own[axis], given)), -1) for given in threads]
    if -1 in axes or not axes:
        raise fault("T.tvm_thread_allreduce runs along thread indices", "Pass those of T.get_thread_binding.")
    total = named(convert(select(condition, value, identity), result.type), "partial")
    for axis in dict.fromkeys(axes):
        count, step = extents[axis], ravel([int(other == axis) for other in (2, 1, 0)], extents[::-1])
        fits_warps = LANES % (count * step) == 0 or (LANES % step == 0 and count * step % LANES == 0)
        near = min(count, LANES // step) if fits_warps and math.prod(extents) % LANES == 0 else 1
        for level in range(near.bit_length() - 1):
            total = named(convert(combine(total, shfl_xor(total, step << level)), result.type), "partial")
        if near < count:
            total = _through_shared(total, combine, thread_number() - own[axis] * step, count // near, step * near)
    result.tile.write(result.indices, total)


def _offered(value: Value) -> Buffer:
    """A shared tile with each thread's value."""
    x, y, z = get_thread_extents()
    offers = allocate("offers", x * y * z, value.type, Scope.SHARED)
    offers.write([thread_number()], value)
    return offers


def _through_shared(
    value: Value, combine: Callable[[Value, Value], object], first: Value, count: int, step: int
) -> Value:
    offers, total = _offered(value), allocate("total", 1, value.type, Scope.LOCAL)
    total.write([0], offers.read([first]))
    with nest([count - 1], ForKind.SERIAL, ["other"]) as (other,):
        total.write([0], combine(total.read([0]), offers.read([first + (other + 1) * step])))
    return named(total.read([0]), "partial")


def syncthreads_count(predicate: object) -> Value:
    """Waits for the block, and gives the number of its threads for which the predicate holds."""
    in_block("T.syncthreads_count")
    offers = _offered(convert(as_value(truth(predicate)), "int32"))
    count = allocate("count", 1, "int32", Scope.SHARED)
    reduce(offers, count, "sum")
    return named(count.read([0]), "count")


def syncthreads_or(predicate: object) -> Value:
    """Waits for the block, and gives 1 if the predicate holds in any of its threads."""
    return convert(syncthreads_count(predicate) != 0, "int32")


def syncthreads_and(predicate: object) -> Value:
    """Waits for the block, and gives 1 if the predicate holds in all its threads."""
    return 1 - syncthreads_or(as_value(truth(predicate)) == False)  # noqa: E712
