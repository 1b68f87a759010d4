"""A `jit` function follows changes to whatever it reads: globals, closures and attributes."""

import argparse
import functools
import sys
from types import ModuleType
from unittest.mock import Mock

import numpy as np
import pytest

import tl_core
import tl_core.language as T

VALUE, SIZE, TABLE, WEIGHTS = 1, 1, {"values": [1]}, np.ones(1, "int32")
OPTIONS, settings = argparse.Namespace(value=1, steps=0), ModuleType("settings")
settings.value = 1
THIS = sys.modules[__name__]


def constant(value):
    @T.prim_func
    def fill(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            Y[0] = value

    return fill


def jit(function):
    return tl_core.jit(function, out_idx=0, target="cpu")


def helper():
    return VALUE


@T.macro
def store(Y):
    Y[0] = VALUE


def through_a_macro():
    @T.prim_func
    def fill(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            store(Y)

    return fill


@pytest.mark.parametrize(
    ("factory", "change"),
    [
        (lambda: constant(VALUE), lambda patch: patch.setattr(THIS, "VALUE", 7)),
        (lambda: constant(helper()), lambda patch: patch.setattr(THIS, "VALUE", 7)),
        (lambda: constant(helper()), lambda patch: patch.setattr(THIS, "helper", lambda: 7)),
        (through_a_macro, lambda patch: patch.setattr(THIS, "VALUE", 7)),
        (lambda: constant(TABLE["values"][0]), lambda patch: patch.setitem(TABLE, "values", [7])),
        (lambda: constant(OPTIONS.value), lambda patch: patch.setattr(OPTIONS, "value", 7)),
        (lambda: constant(getattr(OPTIONS, "new", 1)), lambda patch: patch.setitem(vars(OPTIONS), "new", 7)),
        (lambda: constant(settings.value), lambda patch: patch.setattr(settings, "value", 7)),
        (lambda: constant(int(WEIGHTS[0])), lambda patch: WEIGHTS.fill(7)),
    ],
)
def test_a_changed_global_gives_a_new_program(factory, change, monkeypatch):
    monkeypatch.setattr(THIS, "WEIGHTS", np.ones(1, "int32"))
    jitted = jit(factory)
    assert [jitted()()[0], jitted()()[0]] == [1, 1]
    change(monkeypatch)
    assert jitted()()[0] == 7


class Plain:
    value = 1


class Slotted:
    __slots__ = ("value",)

    def __init__(self):
        self.value = 1


class Derived:
    def __init__(self):
        self.inner = Plain()

    @property
    def value(self):
        return self.inner.value

    @value.setter
    def value(self, value):
        self.inner.value = value


class Forwarding:
    def __init__(self):
        vars(self)["kept"] = {"value": 1}

    def __getattr__(self, name):
        if name not in self.kept:
            raise AttributeError(name)
        return self.kept[name]

    def __setattr__(self, name, value):
        self.kept[name] = value


@pytest.mark.parametrize("kind", [Plain, Slotted, Derived, Forwarding])
@pytest.mark.parametrize("in_a_list", [False, True])
def test_a_changed_attribute_of_an_argument_gives_a_new_program(kind, in_a_list):
    jitted, given = jit(lambda each: constant((each[0] if in_a_list else each).value)), kind()
    for value in (1, 7, 1):
        assert jitted([given] if in_a_list else given)()[0] == given.value
        given.value = value
    assert jitted([given] if in_a_list else given)()[0] == 1


def test_a_function_that_is_an_argument_is_followed():
    value, jitted = 1, jit(lambda get: constant(get()))
    get = functools.partial(lambda scale: scale * value, 2)
    assert jitted(get)()[0] == 2
    value = 7
    assert jitted(get)()[0] == 14


def test_an_eager_function_follows_globals_even_in_its_annotations(monkeypatch):
    @tl_core.jit(target="cpu")
    def fill(Y, given):
        Y: T.Tensor((SIZE,), "int32")
        with T.Kernel(1):
            T.fill(Y, VALUE + given.value)

    given, y = Plain(), np.zeros(1, "int32")
    for owner, name, expected in [(given, "unused", 2), (THIS, "VALUE", 11), (given, "value", 20)]:
        monkeypatch.setattr(owner, name, 10, raising=False)
        fill(y, given)
        assert y[0] == expected
    monkeypatch.setattr(THIS, "SIZE", 2)
    with pytest.raises(tl_core.ArgumentError, match="shape"):
        fill(y, given)


def test_what_a_function_does_not_read_or_changes_itself_builds_nothing(monkeypatch):
    calls = []

    @jit
    def factory(extra):
        calls.append(extra)
        return constant(OPTIONS.value + extra)

    for step in range(3):
        monkeypatch.setattr(OPTIONS, "steps", step)
        monkeypatch.setattr(THIS, "VALUE", step)
        assert [factory(1)()[0], factory(2)()[0]] == [2, 3]
    assert calls == [1, 2]


def test_an_argument_that_leads_to_endless_objects_is_built_each_time():
    jitted, given = jit(lambda each: constant(each.inner.value)), Mock()
    for given.inner.value in (1, 7):
        assert jitted(given)()[0] == given.inner.value
