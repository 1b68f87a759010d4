"""Random Python over small integers, of which some are known only on the device. It is not always a valid program."""

import numpy as np

_DEEPEST = 2


class Tensor:
    """For running the same text in Python: its elements are ints, which never wrap."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, key):
        found = self.array[key]
        return int(found) if np.isscalar(found) else found

    def __setitem__(self, key, value):
        self.array[key] = value


class Counter:
    at = 0

    def __init__(self):
        self.seen = []

    def advance(self):
        self.at += 1
        return self.at

    def log(self, value):
        self.seen.append(value)
        return len(self.seen)


def counter():
    at = 0

    def advance():
        nonlocal at
        at += 1
        return at

    return advance


_START = """\
u, v, w = X[b, 0], 2, b
items, table = [1, X[b, 1], 3], {0: 4, 1: X[b, 2], 2: -1}
state, tick, source = Counter(), counter(), iter(list(range(999)))"""

# fmt: off
_PURE = [
    "({} + {})", "({} - {})", "({} * {} % 23)", "({} // 3)", "({} % -4)", "(-{})", "({} & {})", "({} ^ {})",
    "({} >> 1)", "abs({})", "min({}, {})", "max([{}, {}, 1])", "({} if {} else {})", "({} and {})", "({} or {})",
    "(not {})", "({} < {})", "({} == {})", "({} <= {} < {})", "({} in (1, {}))", "({} not in items)",
    "sum(x * 2 for x in ({}, {}))", "(lambda x: x + {})({})", "divmod({}, 3)[1]", "X[b, {} % 8]", "({} ** 2 % 7)",
    "(~(1 + {}))", "len([{}, {}])", "[x + {} for x in items][1]",
]
_RISKY = [
    "items[{} % 3]", "table.get({}, 7)", "table[{} % 3]", "({} in table)", "({} in {{1, 2}})", "int({})", "bool({})",
    "sorted([{}, {}])[0]", "any([{}, {}])", "all(({}, {}))", "items.count({})", "(({}, 1) == ({}, 1))", "round({})",
    "([{}, 1] < [{}, 2])", "len({{{}, {}}})", "max({}, {}, key=abs)", "state.advance()", "state.log({})", "tick()",
    "next(source)", "len(items)", "state.at", "(X[b] == 1).sum()",
    "(X[b, 0:1] == {}).sum()",
    "pow({}, 2, 5)", "(({} < 1) is True)",
]
# fmt: on


def _value(w, names, depth=2):
    if depth == 0 or w.chance(0.2):
        return w.pick(*names, *names, f"({w.between(-3, 5)})", f"X[b, {w.between(0, 7)}]")
    form = w.pick(*(_RISKY if w.chance(0.07) else _PURE))
    return form.format(*(_value(w, names, depth - 1) for _ in range(form.count("{}"))))


def _statement(w, names):
    def value():
        return _value(w, names)

    nested = w.depth < _DEEPEST and w.chance(0.35)
    if nested and w.chance(0.5):
        for header in [f"if {value()}:", *["else:"] * w.chance(0.4)]:
            with w.block(header):
                _statements(w, names)
    elif nested:
        k = w.name("k")
        source = w.pick("T.serial(3)", "range(2)", "list(range(2))", "tuple(items[:2])", f"range({value()} % 3)")
        with w.block(f"for {k} in {source}:", loop=True):
            _statements(w, [*names, k])
            if w.chance(0.2):
                w.emit(f"if {value()}: {w.pick('break', 'continue')}")
                _statements(w, [*names, k])
    elif w.chance(0.75 if w.depth else 0.4):
        w.emit(f"Y[b, {w.between(0, 7)}] {w.pick('=', '+=')} {value()}")
    else:
        target = w.pick("u", "v", "w", "u", "v", "items[0]", "table[1]", "state.at")
        forms = [f"{target} = {value()} % 19", f"{target} += {value()} % 5", f"u, v = v, {value()} % 19"]
        w.emit(w.pick(*forms, *forms, f"items.append({value()})", f"X[b, {w.between(0, 2)}] = {value()} % 7"))


def _statements(w, names, most=2):
    for _ in range(w.between(1, most)):
        _statement(w, names)


def body(w):
    _statements(w, ["u", "v", "w", "b"], 5)
    w.emit(f"Y[b, 7] += {_value(w, ['u', 'v', 'w', 'items[0]'], 1)}")
    return "\n".join([_START, *w.lines])
