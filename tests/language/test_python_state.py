"""A device block is traced once, so a helper in it may remember things, and may not count."""

import collections
import functools
import itertools
import random

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.testing import run

CALLS = 0


def calling_in_a_loop(helper):
    @T.prim_func
    def program(Y: T.Tensor((3,), "float32")):
        with T.Kernel(1, threads=1):
            for k in T.serial(3):
                Y[k] = helper()

    return program


def by_a_global():
    global CALLS
    CALLS += 1
    return CALLS


def in_place(items, key=0):
    items[key] += 1
    return items[key]


def by_a_default(calls=[]):  # noqa: B006
    calls.append(None)
    return len(calls)


class Tally:
    total = 0

    @classmethod
    def on_the_class(cls):
        cls.total += 1
        return cls.total

    def __call__(self):
        self.calls = getattr(self, "calls", 0) + 1
        return self.calls

    @functools.cached_property
    def width(self):
        return 5


COUNTERS = {
    "global": by_a_global,
    "default": by_a_default,
    "class": Tally.on_the_class,
    "new attribute": Tally(),
    "new key": functools.partial(in_place, collections.defaultdict(int)),
    "array": functools.partial(in_place, np.zeros(1)),
    "itertools": itertools.count().__next__,
    "generator": functools.partial(next, (n for n in range(9))),
    "pop": [1, 2, 3].pop,
    "random": lambda: random.random(),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_a_helper_that_counts_is_refused(name):
    with pytest.raises(tl_core.CompileError, match="a device loop cannot change"):
        calling_in_a_loop(COUNTERS[name])


def test_a_helper_may_fill_caches():
    tally, shapes, square = Tally(), {}, functools.cache(lambda n: n * n)
    program = calling_in_a_loop(lambda: square(tally.width) + shapes.setdefault("tile", (2, 3))[1])
    assert run(tl_core.compile(program, out_idx=0, target="cpu")).tolist() == [28] * 3
