"""Integer arithmetic on a call's arguments, as plain data that can be evaluated, compiled or stored.

A formula is an int or a `Term`: an operation of `OPERATIONS` with its operands, a named value such as
("name", "n"), or a fact about an argument such as ("size", 0, 1). Truth is 0 or 1.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

from tvm import tirx
from tvm.ir import Expr, Span, Var

from tl_core.errors import CompileError
from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of, finite_range, is_float, is_unsigned
from tl_core.ir.op import op_of

Formula = Any
"""An int or a `Term`."""


def _truncated(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


# Exported files spell these names, so their meanings are fixed. Division by zero gives 0.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b != 0 else 0,
    "floormod": lambda a, b: a % b if b != 0 else 0,
    "div": lambda a, b: _truncated(a, b) if b != 0 else 0,
    "mod": lambda a, b: a - _truncated(a, b) * b if b != 0 else 0,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << (b & 63),
    "shr": lambda a, b: a >> (b & 63),
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "select": lambda condition, a, b: a if condition else b,
}
_NEUTRAL = {"add": 0, "mul": 1, "or": 0, "xor": 0}
_NEUTRAL_ON_THE_RIGHT = {**_NEUTRAL, "sub": 0, "floordiv": 1, "div": 1, "shl": 0, "shr": 0}


def apply(name: str, *operands: Formula) -> Formula:
    """An operation on formulas, folded where that is plain."""
    a, b, *rest = operands
    known_a, known_b = isinstance(a, int), isinstance(b, int)
    if name == "select":
        return (b if a else rest[0]) if known_a else Term((name, *operands))
    if known_a and known_b:
        return int(OPERATIONS[name](a, b))
    if known_b and _NEUTRAL_ON_THE_RIGHT.get(name) == b:
        return a
    if known_a and _NEUTRAL.get(name) == a:
        return b
    if name in ("mul", "and") and 0 in operands:
        return 0
    return Term((name, *(int(operand) if isinstance(operand, bool) else operand for operand in operands)))


def _operator(name: str, swapped: bool = False) -> Any:
    return lambda a, b: apply(name, b, a) if swapped else apply(name, a, b)


class Term(tuple[Any, ...]):
    """A formula that is not a constant. `==` compares terms; `equal` builds one."""

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__ = _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)


equal, unequal, minimum, maximum = (_operator(name) for name in ("eq", "ne", "min", "max"))


def leaf(kind: str, *where: int | str) -> Term:
    return Term((kind, *where))


def named(name: str) -> Term:
    return leaf("name", name)


def select(condition: Formula, a: Formula, b: Formula) -> Formula:
    return apply("select", condition, a, b)


def every(conditions: Iterable[Formula]) -> Formula:
    open_ones = [condition for condition in conditions if condition != 1]
    return reduce(operator.and_, open_ones) if open_ones else 1


def some(conditions: Iterable[Formula]) -> Formula:
    listed = list(conditions)
    return 1 if 1 in listed else reduce(operator.or_, listed, 0)


def within(value: Formula, low: int, high: int) -> Formula:
    return every([value >= low, value <= high])


def leaves(formula: Formula) -> Iterator[Term]:
    """Each occurrence of a name or a fact."""
    if isinstance(formula, Term):
        if formula[0] in OPERATIONS:
            for operand in formula[1:]:
                yield from leaves(operand)
        else:
            yield formula


def names_in(formula: Formula) -> list[str]:
    return [term[1] for term in leaves(formula) if term[0] == "name"]


def from_json(data: object) -> Formula:
    return Term(from_json(part) for part in data) if isinstance(data, list) else data


_SIGNS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "floormod": "%"}


def spell(formula: Formula, nested: bool = False) -> str:
    """As a user would write it, for messages."""
    if not isinstance(formula, Term):
        return str(formula)
    kind, *operands = formula
    if kind in _SIGNS:
        text = f" {_SIGNS[kind]} ".join(spell(operand, True) for operand in operands)
        return f"({text})" if nested else text
    return operands[0] if kind == "name" else f"{kind}({', '.join(map(spell, operands))})"


class Evaluator:
    """Works out formulas, each once. Subclasses say what a fact is, and may do other than calculate."""

    def __init__(self, definitions: Mapping[str, Formula]) -> None:
        self.definitions = definitions
        self.known: dict[Term, Any] = {}

    def __call__(self, formula: Formula) -> Any:
        if not isinstance(formula, Term):
            return formula
        value = self.known.get(formula)
        if value is None:
            kind, *operands = formula
            if kind in OPERATIONS:
                value = self.operate(kind, *map(self, operands))
            else:
                value = self(self.definitions[operands[0]]) if kind == "name" else self.fact(kind, *operands)
            self.known[formula] = value
        return value

    def operate(self, name: str, *operands: object) -> Any:
        return int(OPERATIONS[name](*operands))

    def fact(self, kind: str, *where: int) -> Any:
        raise NotImplementedError


# fmt: off
_BINARY = {
    tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.FloorDiv: "floordiv", tirx.FloorMod: "floormod",
    tirx.Div: "div", tirx.Mod: "mod", tirx.Min: "min", tirx.Max: "max", tirx.And: "and", tirx.Or: "or",
    tirx.BitwiseAnd: "and", tirx.BitwiseOr: "or", tirx.BitwiseXor: "xor", tirx.LShift: "shl", tirx.RShift: "shr",
    tirx.EQ: "eq", tirx.NE: "ne", tirx.LT: "lt", tirx.LE: "le",
}
# fmt: on


def from_ir(expr: Expr, bound: Mapping[Var, Formula], span: Span | None = None) -> Formula:
    """An integer expression as a formula. Variables that are not in `bound` are symbols.

    int32 arithmetic is done in 64 bits, since it makes sizes; narrower and unsigned arithmetic wraps.
    """

    def convert(node: Expr) -> Formula:
        if isinstance(node, tirx.IntImm):
            return int(node.value)
        dtype = dtype_of(node)
        if is_float(dtype) or dtype == "uint64":
            raise refusal(node)
        if isinstance(node, Var):
            return bound.get(node, named(str(node.name)))
        return _wrapped(unwrapped(node), dtype)

    def unwrapped(node: Expr) -> Formula:
        if name := _BINARY.get(type(node)):
            return apply(name, convert(node.a), convert(node.b))
        if isinstance(node, tirx.GT | tirx.GE):
            return apply("lt" if isinstance(node, tirx.GT) else "le", convert(node.b), convert(node.a))
        if isinstance(node, tirx.Not | tirx.BitwiseNot):
            return apply("xor", convert(node.a), 1 if dtype_of(node) == "bool" else -1)
        if isinstance(node, tirx.Cast):
            return unequal(convert(node.value), 0) if dtype_of(node) == "bool" else convert(node.value)
        if isinstance(node, tirx.Select):
            return select(*map(convert, (node.condition, node.true_value, node.false_value)))
        op = op_of(node)
        if op is ops.IF_THEN_ELSE:
            return select(*map(convert, node.args))
        if op in (ops.MATH["neg"], ops.MATH["abs"]):
            value = convert(node.args[0])
            return 0 - value if op is ops.MATH["neg"] else maximum(value, 0 - value)
        raise refusal(node)

    def refusal(node: Expr) -> CompileError:
        problem = f"sizes, grids and values named outside T.Kernel are integer arithmetic, which {node} is not"
        return CompileError(problem, span, "Compute it inside the kernel, or in Python and pass it as a scalar.")

    return convert(expr)


def _wrapped(value: Formula, dtype: str) -> Formula:
    if dtype in ("bool", "int32", "int64"):
        return value
    low, mask = int(finite_range(dtype)[0]), 2 ** bits(dtype) - 1
    return value & mask if is_unsigned(dtype) else ((value - low) & mask) + low
