"""Properties of layouts, checked against plain enumeration."""

import math
from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from tl_passes_std.analysis.fragments import Indexing, fragment_for, loop_for, placement, replicated
from tl_passes_std.analysis.tables import digits_of, evaluate, power_of_two_in, prime_digits
from tl_passes_std.common.spread import spread
from tvm.ir import Var

from tl_core.ir.layouts import Digit, Layout, SharedLayout, Swizzle, canonical, count, offsets
from tl_core.ir.nodes import expr

often = settings(max_examples=150)
any_digits = st.lists(st.builds(Digit, st.integers(1, 5), st.integers(0, 1), st.integers(0, 12)), max_size=4)


@st.composite
def layouts(draw, rank=2, padded=True, replicas=True):
    """Each axis is cut into digits, which are shuffled and dealt to threads and registers."""
    digits, shape = [], []
    for axis in range(rank):
        reach = 1
        for extent in draw(st.lists(st.sampled_from([2, 2, 3, 4, 5]), min_size=1, max_size=3)):
            digits.append(Digit(extent, axis, reach))
            reach *= extent
        shape.append(reach - draw(st.integers(0, reach // 3 if padded else 0)))
    digits, cut = draw(st.permutations(digits)), draw(st.integers(0, len(digits)))
    spare = [Digit(draw(st.integers(1, 3 if replicas else 1)), 0, 0)]
    return Layout(shape, draw(st.permutations(digits[:cut] + spare)), digits[cut:])


def table_of(digits):
    numbers = np.arange(count(digits))
    return [np.broadcast_to(axis, numbers.shape) for axis in offsets(digits, numbers, 2)]


def holdings(layout):
    """{(thread, register): coordinate}, without the padding."""
    full = np.stack([np.broadcast_to(a, (layout.thread_count, layout.register_count)) for a in layout.table()], -1)
    return {tuple(at): tuple(full[tuple(at)].tolist()) for at in np.argwhere((full < layout.shape).all(-1)).tolist()}


def covers(layout, times):
    return Counter(holdings(layout).values()) == dict.fromkeys(np.ndindex(*layout.shape), times)


@often
@given(any_digits)
def test_merging_and_splitting_digits_keeps_the_map(digits):
    for other in (canonical(digits), prime_digits(digits)):
        np.testing.assert_array_equal(table_of(other), table_of(digits))
    assert canonical(prime_digits(digits)) == canonical(digits) == canonical(canonical(digits))


@often
@given(any_digits, st.integers(-9, 9))
def test_a_table_gives_back_its_digits(digits, origin):
    assert canonical(digits_of([axis + origin for axis in table_of(digits)])) == canonical(digits)


@often
@given(st.lists(st.integers(0, 3), min_size=1, max_size=8))
def test_digits_are_never_found_for_a_table_that_they_do_not_give(values):
    table = np.array(values)
    if (digits := digits_of([table])) is not None:
        np.testing.assert_array_equal(table_of(digits)[0], table - table[0])
    else:
        assert len(values) > 2


@often
@given(layouts())
def test_a_valid_layout_holds_each_element_once_in_each_replica(layout):
    assert layout.is_valid() and covers(layout, layout.replication)
    assert all(layout.register_of(place) == register for (_, register), place in holdings(layout).items())


@often
@given(layouts(), st.data())
def test_a_gap_or_an_overlap_is_not_valid(layout, data):
    digits = list(layout.threads + layout.registers)
    position = data.draw(st.sampled_from([at for at, digit in enumerate(digits) if digit.stride]))
    digits[position] = digits[position]._replace(stride=digits[position].stride + 1)
    assert not Layout(layout.shape, digits[: len(layout.threads)], digits[len(layout.threads) :]).is_valid()


@given(layouts())
def test_expressions_and_numbers_give_the_same_coordinates(layout):
    thread, register = Var("thread", "int32"), Var("register", "int32")
    known = {thread: np.arange(layout.thread_count)[:, None], register: np.arange(layout.register_count)}
    for symbolic, numeric in zip(layout.coordinate(thread, register), layout.table(), strict=True):
        assert (evaluate(expr(symbolic), known) == numeric).all()


@often
@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 3), st.sampled_from([3, 8, 16]), st.data())
def test_a_shared_layout_gives_each_element_a_place_of_its_own(stages, rows, panels, panel, data):
    bits, low = data.draw(st.integers(0, 3)), data.draw(st.integers(0, 3))
    swizzle, shape = Swizzle(bits, low, data.draw(st.integers(bits, 5))), (stages, rows, panels * panel)
    layout = SharedLayout(shape, panel, swizzle)
    places, plain = layout.offset(np.indices(shape)), layout.linear_offset(np.indices(shape))
    assert len(np.unique(places)) == places.size and places.min() >= 0 and places.max() < layout.size
    assert (swizzle.apply(places) == plain).all()
    assert (places % 2**low == plain % 2**low).all()
    assert (swizzle.apply(plain + swizzle.period) == places + swizzle.period).all()


@often
@given(
    st.lists(st.integers(1, 24), min_size=1, max_size=3).map(tuple),
    st.sampled_from([1, 7, 32, 96, 128, 256]),
    st.sampled_from([1, 2, 8]),
    st.booleans(),
    st.data(),
)
def test_spreading_covers_any_shape_with_any_threads(shape, threads, width, may_replicate, data):
    layout = spread(shape, threads, data.draw(st.integers(0, len(shape) - 1)), width, 32, may_replicate)
    assert layout.is_valid() and layout.thread_count == threads
    assert covers(layout, layout.replication if may_replicate else 1)


@given(st.sampled_from([32, 64, 128]), st.sampled_from([32, 64, 256]), st.sampled_from([1, 4, 8]), st.integers(0, 1))
def test_spreading_an_even_tile_wastes_nothing_and_coalesces(rows, columns, width, axis):
    layout = spread((rows, columns), 128, axis, width, 32)
    assert layout.register_count * 128 == rows * columns
    first = [layout.coordinate(thread, register)[axis] for thread in range(4) for register in range(width)]
    assert first == list(range(4 * width))


i, j = Var("i", "int32"), Var("j", "int32")
USES = {
    "same": lambda m, n: ((i, j), (m, n)),
    "transposed": lambda m, n: ((j, i), (n, m)),
    "row": lambda m, n: ((i,), (m,)),
    "column": lambda m, n: ((j,), (n,)),
    "flat": lambda m, n: ((i * n + j,), (m * n,)),
    "halved": lambda m, n: ((i, j // 2), (m, (n + 1) // 2)),
    "spaced": lambda m, n: ((i, j * 2 + 1), (m, 2 * n)),
    "shifted": lambda m, n: ((i, j + 1), (m, n + 1)),
    "reversed": lambda m, n: ((i, n - 1 - j), (m, n)),
    "diagonal": lambda m, n: ((i + j,), (m + n,)),
}


def use(name, shape):
    indices, fragment_shape = USES[name](*shape)
    return Indexing(indices, (i, j), {}), fragment_shape


def is_served(loop, indexing, fragment):
    """Whether there is a placement. If so, it must name the very element that each step of each thread uses."""
    if (found := placement(loop, indexing, fragment)) is None:
        return False
    for (thread, step), point in list(holdings(loop).items())[::3]:
        assert fragment.coordinate(thread, found.register(step, {})) == indexing.at(point)
    return True


@often
@given(layouts(), st.sampled_from(list(USES)))
def test_a_loop_hands_a_fragment_a_layout_that_serves_it(loop, name):
    indexing, shape = use(name, loop.shape)
    fragment = fragment_for(loop, indexing, shape)
    assert fragment is None or (fragment.is_valid() and fragment.thread_count == loop.thread_count)
    served = fragment is not None and is_served(loop, indexing, fragment)
    assert served or name not in ("same", "transposed", "row", "column")


@often
@given(layouts(), st.sampled_from(["same", "transposed"]))
def test_a_fragment_hands_a_loop_a_layout_that_it_serves(fragment, name):
    shape = fragment.shape[:: -1 if name == "transposed" else 1]
    indexing = use(name, shape)[0]
    loop = loop_for(fragment, indexing, shape)
    assert covers(loop, fragment.replication) and loop.thread_count == fragment.thread_count
    assert is_served(loop, indexing, fragment)


@often
@given(layouts(), st.sampled_from(list(USES)), st.data())
def test_a_placement_is_never_wrong_for_unrelated_layouts(loop, name, data):
    indexing, shape = use(name, loop.shape)
    axis, width = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.sampled_from([1, 2]))
    is_served(loop, indexing, spread(shape, loop.thread_count, axis, width, 32))
    is_served(loop, indexing, replicated(shape, loop.thread_count))


@given(st.integers(0, 4096), st.sampled_from([1, 4, 32]))
def test_the_power_of_two_in_a_number(number, limit):
    assert power_of_two_in(number, limit) == math.gcd(number, limit)
