"""Finding the value of each symbol from the sizes and strides that mention it."""

from collections.abc import Iterable
from typing import NamedTuple

from tl_core.errors import CompileError
from tl_core.ir.dtypes import bits, is_float
from tl_core.pipeline.variant import ALIGNMENT
from tl_core.runtime.arguments import TENSOR
from tl_core.runtime.formula import Formula, Term, equal, every, leaf, named, names_in, select, unequal
from tl_core.runtime.signature import Parameter, Signature, names_in_any

_UNKNOWN = "no tensor's size or stride tells the value of the symbol {}"


class Mention(NamedTuple):
    """One size or stride of a parameter."""

    position: int
    declared: Formula
    actual: Formula
    counts: Formula = 1
    """Whether the actual value means anything: not in an absent tensor, nor as a stride along one element or in an
    empty tensor."""
    benign: int = 0
    """What to take if no mention counts."""


def is_present(position: int, parameter: Parameter) -> Formula:
    return equal(leaf("kind", position), TENSOR) if parameter.optional else 1


def sizes(position: int, parameter: Parameter) -> list[Mention]:
    shape = parameter.shape or ()
    packing = [2 if bits(parameter.dtype) == 4 and axis == len(shape) - 1 else 1 for axis in range(len(shape))]
    actual = [leaf("size", position, axis) * factor for axis, factor in enumerate(packing)]
    return [Mention(position, *pair, is_present(position, parameter)) for pair in zip(shape, actual)]


def has_elements(position: int, parameter: Parameter) -> Formula:
    return every(_extent(size) > 0 for size in sizes(position, parameter))


def strides(position: int, parameter: Parameter) -> list[Mention]:
    mentions, packed, filled = [], bits(parameter.dtype) == 4, has_elements(position, parameter)
    for axis, (size, stride) in enumerate(zip(sizes(position, parameter), parameter.strides)):
        last = axis == len(parameter.strides) - 1
        actual = leaf("stride", position, axis) * (2 if packed and not last else 1)
        if packed and last:  # the two halves of a lone byte are adjacent, whatever its stride says
            actual = select(_extent(size) > 2, actual, 1)
        benign = 1 if last else ALIGNMENT * 8 // bits(parameter.dtype)
        mentions.append(Mention(position, stride, actual, every([size.counts, filled, _extent(size) > 1]), benign))
    return mentions


def _extent(size: Mention) -> Formula:
    return size.declared if isinstance(size.declared, int) else size.actual


class Symbols:
    """A formula for each symbol and integer scalar, and the parameter that it comes from."""

    def __init__(self, signature: Signature) -> None:
        parameters = signature.parameters
        self.definitions: dict[str, Formula] = {}
        self.sources: dict[str, Mention] = {}
        self._observed = signature.observed_strides
        for position, parameter in enumerate(parameters):
            if parameter.shape is None and not is_float(parameter.dtype):
                self.definitions[parameter.name] = leaf("integer", position)

        inputs = [size for position in signature.inputs for size in sizes(position, parameters[position])]
        self._solve([size for size in inputs if size.counts == 1])
        self._solve(inputs + [step for at in signature.inputs for step in strides(at, parameters[at])])
        for output in (parameters[position] for position in signature.outputs):
            problem = f"the shape of the output {output.name!r} has {{}}, which no input's shape and no scalar gives"
            self.require(output.shape or (), problem, "Pass that tensor yourself: leave it out of out_idx.")
        steps = [stride for position in signature.tensors for stride in strides(position, parameters[position])]
        self._solve(inputs + steps)
        self.require(mention.declared for mention in inputs + steps)

    def require(self, formulas: Iterable[Formula], problem: str = _UNKNOWN, hint: str | None = None) -> None:
        if unknown := sorted(names_in_any(list(formulas)) - self.definitions.keys()):
            hint = hint or "Use it as a tensor's size, alone or in a sum or product, or make it a scalar parameter."
            raise CompileError(problem.format(repr(unknown[0])), hint=hint)

    def _solve(self, mentions: list[Mention]) -> None:
        while True:
            found: dict[str, list[tuple[Mention, Formula, Formula]]] = {}
            # A symbol that stands alone is the plainest source, and the one that messages should name.
            for mention in sorted(mentions, key=lambda each: (each.counts != 1, not _is_name(each.declared))):
                unknown = [name for name in names_in(mention.declared) if name not in self.definitions]
                if len(unknown) == 1 and (solution := _invert(mention.declared, mention.actual, unknown[0])):
                    found.setdefault(unknown[0], []).append((mention, *solution))
            if not found:
                return
            name, candidates = next(iter(found.items()))
            value = max(mention.benign for mention, _, _ in candidates)
            if name in self._observed:  # the program must see the stride that the caller sees, even an idle one
                value = candidates[0][1]
            for mention, solved, defined in reversed(candidates):
                value = select(every([mention.counts, defined]), solved, value)
            self.definitions[name], self.sources[name] = value, candidates[0][0]


def _is_name(formula: Formula) -> bool:
    return isinstance(formula, Term) and formula[0] == "name"


def _invert(formula: Formula, value: Formula, name: str) -> tuple[Formula, Formula] | None:
    """What `name` is if `formula` has this value, and on what condition. The result is checked like any mention."""
    defined: Formula = 1
    while formula != named(name):
        kind = formula[0]
        if kind not in ("add", "sub", "mul"):
            return None
        on_the_left = name in names_in(formula[1])
        formula, other = formula[1:] if on_the_left else formula[:0:-1]
        if kind == "mul":
            value, defined = value // other, every([defined, unequal(other, 0)])
        elif kind == "add":
            value = value - other
        else:
            value = value + other if on_the_left else other - value
    return value, defined
