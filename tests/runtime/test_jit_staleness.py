"""However a program comes by a number, `jit` gives a new kernel once that number changes."""

import collections
import contextvars
import copy
import dataclasses
import functools
import json
import operator
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.testing import run


def fill(value):
    @T.prim_func
    def program(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            Y[0] = value

    return program


class Box:
    shared = 2

    def __init__(self):
        self.value = 2

    @property
    def doubled(self):
        return self.value

    def __getitem__(self, key):
        return self.value

    def __int__(self):
        return self.value


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int = 2


def setter(owner, name="value"):
    return lambda: setattr(owner, name, 3)


def of_a_box(read):
    return lambda _: (functools.partial(read, box := Box()), setter(box))


def of_items(make, read):
    return lambda _: (functools.partial(read, items := make()), lambda: operator.setitem(items, 0, 3))


def in_a_file(folder):
    (path := folder / "value.json").write_text("2")
    return lambda: json.loads(path.read_text()), lambda: path.write_text("3")


def in_a_context(_):
    variable = contextvars.ContextVar("value", default=2)
    return lambda: variable.get(), lambda: variable.set(3)


def in_a_thread_local(_):
    local = threading.local()
    local.value = 2
    return lambda: local.value, setter(local)


def in_a_default(_):
    def read(value=2):
        return value

    return lambda: read(), lambda: setattr(read, "__defaults__", (3,))


def on_a_base_class(_):
    base = type("Base", (Box,), {})
    box = type("Derived", (base,), {})()
    return lambda: box.shared, setter(base, "shared")


def in_a_slot(_):
    return functools.partial(lambda held: held.value, held := Slotted()), setter(held)


def in_a_module(_):
    module = sys.modules["settings_of_a_test"] = types.ModuleType("settings_of_a_test")
    module.value = 2

    def read():
        from settings_of_a_test import value

        return value

    return read, setter(module)


def behind_a_cache(_):
    box = Box()
    cached = functools.cache(lambda: box.value)
    return lambda: cached(), lambda: (setter(box)(), cached.cache_clear())


def behind_a_weak_reference(_):
    reference = weakref.ref(box := Box())
    return lambda: reference().value, setter(box)


def read_in_another_thread(box):
    found = []
    thread = threading.Thread(target=lambda: found.append(box.value))
    thread.start()
    thread.join()
    return found[0]


def in_the_environment(_):
    os.environ["VALUE_OF_A_TEST"] = "2"
    return lambda: int(os.getenv("VALUE_OF_A_TEST")), lambda: os.environ.update(VALUE_OF_A_TEST="3")


WAYS = {
    "property": of_a_box(lambda box: box.doubled),
    "getitem": of_a_box(lambda box: box["any"]),
    "int": of_a_box(lambda box: int(box)),
    "getattr": of_a_box(lambda box: getattr(box, "val" + "ue")),
    "vars": of_a_box(lambda box: vars(box)["value"]),
    "attrgetter": of_a_box(lambda box: operator.attrgetter("value")(box)),
    "format": of_a_box(lambda box: int("{0.value}".format(box))),  # noqa: UP030, UP032
    "deepcopy": of_a_box(lambda box: copy.deepcopy(box).value),
    "eval": of_a_box(lambda box: eval("box.value")),
    "thread": of_a_box(read_in_another_thread),
    "list": of_items(lambda: [2], sum),
    "deque": of_items(lambda: collections.deque([2]), max),
    "bytearray": of_items(lambda: bytearray([2]), lambda items: items[0]),
    "chain map": of_items(lambda: collections.ChainMap({}, {0: 2}), lambda items: items[0]),
    "json": of_items(lambda: {0: 2}, lambda items: int(json.dumps(items)[-2])),
    "small array": of_items(lambda: np.full(1, 2), lambda items: int(items.max())),
    "large array": of_items(lambda: np.full(10**5, 2), lambda items: int(items[0])),
}
WAYS |= {name: way for name, way in globals().copy().items() if name.startswith(("in_", "on_a", "behind_"))}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_seen(way, tmp_path):
    read, change = WAYS[way](tmp_path)

    @tl_core.jit(out_idx=[0], target="cpu")
    def factory():
        return fill(read())

    assert factory() is factory()
    assert run(factory()).tolist() == [2]
    change()
    assert run(factory()).tolist() == [3]
