"""Tests that some state is as it was, and the one generated function that makes many of them."""

import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

ABSENT = object()
FILE = "<guards>"
"""Of the generated code."""
_QUICK_SEARCH = 8


class Guard(NamedTuple):
    test: str
    """An expression, with {0}, {1}... for the operands. One that raises has failed."""
    operands: tuple[Any, ...]

    def holds(self) -> bool:
        return conjunction([self])()


def conjunction(guards: Iterable[Guard]) -> Callable[[], bool]:
    """It runs in every warm call. Written out, a guard takes about 20 ns, and a loop over them several times that."""
    tests, operands = [], list[Any]()
    for test, own in guards:
        tests.append(test.format(*(f"_{len(operands) + number}" for number in range(len(own)))))
        operands += own
    namespace = {f"_{number}": operand for number, operand in enumerate(operands)}
    exec(_compiled(tuple(tests)), namespace)
    return namespace.pop("unchanged")  # type: ignore[return-value]


@lru_cache(maxsize=256)
def _compiled(tests: tuple[str, ...]) -> Any:
    body = " and ".join(f"({test})" for test in tests) or "True"
    source = f"def unchanged():\n try:\n  return {body}\n except Exception:\n  return False"
    return compile(source, FILE, "exec")


def item(mapping: Any, key: Hashable) -> Guard:
    value = mapping.get(key, ABSENT)
    if value is ABSENT:
        return Guard("{1} not in {0}", (mapping, key))
    return Guard("{0}[{1}] is {2}", (mapping, key, value))


def attribute(owner: Any, name: str) -> Guard:
    """For one of Python's own attributes, whose reading runs no code."""
    try:
        return Guard(f"{{0}}.{name} is {{1}}", (owner, getattr(owner, name)))
    except ValueError:  # a cell that is not assigned yet
        return Guard("{0} == {1}", (owner, type(owner)()))


def answer(ask: Callable[..., object], *arguments: object) -> Guard:
    places = ", ".join(f"{{{number + 2}}}" for number in range(len(arguments)))
    return Guard(f"{{0}}({places}) == {{1}}", (ask, ask(*arguments), *arguments))


def identity(get: Callable[[Any], Any], argument: object) -> Guard:
    return Guard("{0}({1}) is {2}", (get, argument, get(argument)))


def lacks(mapping: Any, names: Collection[str]) -> Guard:
    """Of a namespace that is too large to search in every call, it is only searched once its size has changed."""
    absent = frozenset(names).difference(mapping)
    if len(mapping) <= _QUICK_SEARCH:
        return Guard("{1}.isdisjoint({0})", (mapping, absent))
    return Guard("len({0}) == {2} or {1}.isdisjoint({0})", (mapping, absent, len(mapping)))


def contents(views: Iterable[Collection[object]], may_grow: bool = False) -> Guard:
    """The same objects in the same order. Equality would take 1.0 for 1, and cannot compare arrays."""
    tests, operands = [], [operator.is_]
    for view in views:
        kept, live = f"{{{len(operands)}}}", f"{{{len(operands) + 1}}}"
        operands += [items := tuple(view), view]  # type: ignore[list-item]
        tests.append(f"len({live}) {'>=' if may_grow else '=='} {len(items)}")
        tests += [f"all(map({{0}}, {live}, {kept}))"] * bool(items)
    return Guard(" and ".join(tests), tuple(operands))


class Written:
    """A place that traces write, such as a log of calls or a memo. Only someone else's change to it counts.

    All the kernels whose traces wrote it share one `Written`, and each such trace brings it up to date.
    """

    _by_place: ClassVar["weakref.WeakValueDictionary[Hashable, Written]"] = weakref.WeakValueDictionary()
    holds: Callable[[], bool]

    @classmethod
    def settle(cls, place: Hashable) -> None:
        """Before a trace can write the place, and so hide a change from elsewhere."""
        if (written := cls._by_place.get(place)) and not written.holds():
            written.holds = bool
            cls._by_place.pop(place, None)

    @classmethod
    def guard(cls, place: Hashable, now: Guard) -> Guard:
        written = cls._by_place.setdefault(place, cls())
        written.holds = conjunction([now])
        return Guard("{0}.holds()", (written,))
