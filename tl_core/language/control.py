"""Conditions on device values, and expressions that evaluate only some of their operands."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

from tvm import ir, tirx
from tvm.tirx import Stmt

from tl_core.ir import nodes, ops
from tl_core.ir.nodes import Scope
from tl_core.ir.op import Op
from tl_core.language.builder import Block, Kind, Moment, fault, in_function, in_kernel
from tl_core.language.tiles import allocate
from tl_core.language.values import (
    Lanes,
    Value,
    convert,
    derived,
    from_ir,
    named,
    operand,
    select,
    to_ir,
    truth,
    unify_choices,
    with_digits,
)
from tl_core.language.vectors import Vector, each_lane, spread

Thunk = Callable[[], Any]


@contextmanager
def only_if(*conditions: object) -> Iterator[None]:
    """The statements emitted inside run only where all the conditions hold."""
    if not conditions:
        yield
        return
    builder, test = in_kernel("a condition"), nodes.all_of(to_ir(truth(condition)) for condition in conditions)
    with builder.block(Kind.BRANCH) as block:
        yield
    builder.emit(nodes.when(test, block.body(), builder.span))


def _operand_in_block(thunk: Thunk) -> tuple[Any, Block]:
    """An operand that may be skipped, and the statements that it needs. Its loads are not tied to a moment."""
    builder = in_function("a condition")
    with builder.block(Kind.BRANCH, same_moment=True) as block:
        builder.skippable += 1
        result = thunk()
        builder.skippable -= 1
        if isinstance(result, Lanes):
            result = Vector(map(_untied, result.lanes()))
        elif isinstance(result, Value):
            result = _untied(result.current())
    return result, block


def _untied(value: Value) -> Value:
    return with_digits(Value(value.expr, None, value.size, value.type), value.precise)


def _reading_now(chosen: Value) -> Value:
    return with_digits(Value(chosen.expr, from_ir(chosen.expr).moment, chosen.size, chosen.type), chosen.precise)


def choose(condition: object, first: Thunk, second: Thunk) -> Any:
    """`first() if condition else second()`."""
    if isinstance(condition, Lanes):
        return each_lane(select, condition, first(), second())
    test = truth(condition)
    if not isinstance(test, Value):
        return first() if test else second()
    (a, then), (b, otherwise) = _operand_in_block(first), _operand_in_block(second)
    count = max((len(side.lanes()) for side in (a, b) if isinstance(side, Lanes)), default=0)
    pairs = [unify_choices(*pair) for pair in zip(spread(a, count or 1), spread(b, count or 1), strict=True)]
    if then.statements() or otherwise.statements():
        chosen = _branched(test, pairs, (then, otherwise))
    else:
        chosen = [_reading_now(select(test, *pair)) for pair in pairs]
    return Vector(chosen) if count else chosen[0]


def _branched(test: Value, pairs: list[tuple[Value, Value]], blocks: tuple[Block, Block]) -> list[Value]:
    """One of each pair, after the statements that its side needs."""
    if all(side.precise is not None for pair in pairs for side in pair):
        wide = _branched(test, [(convert(a, "float64"), convert(b, "float64")) for a, b in pairs], blocks)
        return [with_digits(convert(value, "float32"), value.expr) for value in wide]
    builder, result = in_kernel("a condition"), allocate("chosen", len(pairs), pairs[0][0].type, Scope.LOCAL)

    def arm(side: int) -> Stmt:
        stores = [nodes.store(result.var, [lane], pair[side].expr, builder.span) for lane, pair in enumerate(pairs)]
        return nodes.sequence([blocks[side].body(), *stores])

    builder.emit(tirx.IfThenElse(test.expr, arm(0), arm(1), builder.span))
    return [named(result.read([lane]), "value") for lane in range(len(pairs))]


def logical(is_and: bool, left: object, *rest: Thunk) -> object:
    """`and` or `or` in a condition. Once a device value takes part, the result is a bool."""
    return either(is_and, truth(left), *(lambda right=right: truth(right()) for right in rest))


def _as_logical(is_and: bool, test: Value, result: Value) -> Value | bool:
    """A choice between bools, as the node that the passes can reason about."""
    call = ops.IF_THEN_ELSE.match(result.expr)
    if call is None:
        return result
    first, second = call.args[0], call.args[1 if is_and else 2]
    known = nodes.static(second)
    if known is not None:
        return test if known == is_and else not is_and
    return derived((tirx.And if is_and else tirx.Or)(first, second), result)


def either(is_and: bool, left: object, *rest: Thunk) -> object:
    """`and` or `or`, outside a condition. As in Python, the result is one of the operands."""
    if not rest:
        return left
    test = truth(left)
    if not isinstance(test, Value):
        return either(is_and, rest[0](), *rest[1:]) if test == is_and else left
    is_bool = isinstance(left, Value) and left.type == "bool"
    sides = [lambda: either(is_and, rest[0](), *rest[1:]), lambda: not is_and if is_bool else left]
    result = choose(test, *(sides if is_and else sides[::-1]))
    return _as_logical(is_and, test, result) if is_bool and result.type == "bool" else result


def compare(left: object, *links: tuple[str, Thunk]) -> object:
    """A chain such as `a < b <= c`. Each link is the name of an operator, and its right side."""
    (name, thunk), *rest = links
    right = thunk()
    if name in ("in", "not in"):
        found = _contains(right, left)
        result = found if name == "in" else (~found if isinstance(found, Value) else not found)
    elif name in ("is_", "is_not") and _has_no_identity(left, right):
        raise fault("`is` cannot compare a device value with a number", "Use == or !=.")
    else:
        result = getattr(operator, name)(left, right)
    return logical(True, result, lambda: compare(right, *rest)) if rest else result


def _has_no_identity(a: object, b: object) -> bool:
    are_numbers = all(isinstance(side, Value | int | float) for side in (a, b))
    return are_numbers and a is not b and any(isinstance(side, Value) for side in (a, b))


def _contains(items: Any, item: object) -> object:
    among_values = isinstance(items, list | tuple) and any(isinstance(other, Value) for other in items)
    if not isinstance(item, Value) and not (among_values and isinstance(item, int | float)):
        return item in items
    return logical(False, False, *(lambda other=other: item == operand(other) for other in items))


def call_lazily(function: Callable[..., object], condition: object, first: Thunk, second: Thunk) -> object:
    """A call of something named if_then_else or Select. Ours skips the effects of the side that it does not pick."""
    is_ours = getattr(function, "__wrapped__", function) is select
    return choose(condition, first, second) if is_ours else function(condition, first(), second())


def leave(stmt: type, word: str) -> None:
    """`break` or `continue`, in a device loop."""
    builder = in_kernel(f"`{word}`")
    loops = [block.kind for block in builder.blocks if block.kind not in (Kind.HOST, Kind.KERNEL, Kind.BRANCH)]
    if not loops:
        raise fault(f"`{word}` is outside any loop")
    if loops[-1] in (Kind.PARALLEL, Kind.THREADS) or (loops[-1] is Kind.GRID and stmt is tirx.Break):
        raise fault(f"`{word}` cannot leave a step of {loops[-1].value}", "Put the rest of the body under an `if`.")
    builder.emit(stmt(builder.span))


def loop_break() -> None:
    """The same as `break`."""
    leave(tirx.Break, "break")


def continue_loop() -> None:
    """The same as `continue`."""
    leave(tirx.Continue, "continue")


def thread_return() -> None:
    """This thread does nothing more."""
    builder = in_kernel("T.thread_return")
    if builder.inside(Kind.PARALLEL):
        raise fault("T.thread_return cannot be inside T.Parallel", "Put the rest of the body under an `if`.")
    builder.emit(ops.RETURN.stmt(span=builder.span))


def _state(op: Op, condition: Value, **attrs: object) -> None:
    builder = in_function(op.name)
    stmt = op.stmt(condition.expr, span=builder.span, **attrs)
    if builder.launch is None:
        builder.prologue.append(stmt)
    else:
        builder.emit(stmt)


def device_assert(condition: object, msg: str = "", no_stack_info: bool = False) -> None:
    """Stops the kernel with an error unless the condition holds."""
    test = truth(condition)
    if test is not True:
        _state(ops.ASSERT, test if isinstance(test, Value) else Value(nodes.const(False, "bool")), message=str(msg))


def assume(cond: object) -> None:
    """A promise that the compiler may use. The `cpu` target checks it."""
    test = truth(cond)
    if test is False:
        raise fault("T.assume is given a condition that is false", "Check the sizes that the program was built with.")
    if isinstance(test, Value):
        _state(ops.ASSUME, test)


class If:
    """`with T.If(condition):` holds a `with T.Then():`, and perhaps a `with T.Else():`."""

    def __init__(self, condition: object) -> None:
        self.condition = operand(condition)
        self._then: Stmt | None = None

    def __enter__(self) -> None:
        builder = in_kernel("T.If")
        test = truth(self.condition)
        self.test = named(test, "condition") if isinstance(test, Value) else test
        self._block = builder.blocks[-1]
        self._checked = len(self._block.items)
        builder.conditions.append(self)

    def __exit__(self, error: object, *_: object) -> None:
        in_kernel("T.If").conditions.pop()
        if error is None:
            self._require_only_arms()

    def _require_only_arms(self) -> None:
        if not all(isinstance(item, Moment | tirx.Bind) for item in self._block.items[self._checked :]):
            raise fault(
                "a statement directly inside T.If would run whatever the condition is",
                "Put it under `with T.Then():` or `with T.Else():`, or write an `if`.",
            )

    @contextmanager
    def arm(self, taken: bool) -> Iterator[None]:
        self._require_only_arms()
        builder, items = in_kernel("T.If"), self._block.items
        test = to_ir(self.test if taken else self.test == taken)
        with builder.block(Kind.BRANCH) as block:
            yield
        then = items[-1] if items and items[-1] is self._then else None
        if not taken and isinstance(then, tirx.IfThenElse):  # the passes see more in one branch than in two
            items[-1] = tirx.IfThenElse(then.condition, then.then_case, block.body(), then.span)
        else:
            builder.emit(stmt := nodes.when(test, block.body(), builder.span))
            self._then = stmt if taken and nodes.static(test) is None else None
        self._checked = len(items)


def _arm(what: str, taken: bool) -> AbstractContextManager[None]:
    conditions = in_kernel(what).conditions
    if not conditions:
        raise fault(f"{what} must be inside `with T.If(...)`")
    return conditions[-1].arm(taken)


def While(condition: object) -> NoReturn:
    """`with T.While(condition):` is `while condition:`. The tracer reads it so, and never calls this."""
    raise fault("T.While must be the one subject of a `with` in a program or a macro", "Write `while condition:`.")


def Then() -> AbstractContextManager[None]:
    """The arm of a `T.If` for where its condition holds."""
    return _arm("T.Then", True)


def Else() -> AbstractContextManager[None]:
    """The arm of a `T.If` for where its condition fails."""
    return _arm("T.Else", False)


def evaluate(value: object) -> None:
    """Does nothing more: a call has had its effect by the time it is an argument."""
    if isinstance(value, ir.Call):
        builder = in_kernel("T.evaluate")
        builder.emit(tirx.Evaluate(value, builder.span))
