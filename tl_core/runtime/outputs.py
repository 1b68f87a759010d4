"""Allocating the tensors that `out_idx` names."""

from collections.abc import Callable, Sequence
from typing import Any

from tl_core.ir.dtypes import bits
from tl_core.runtime import frameworks
from tl_core.runtime.arguments import HOST, NONE, TENSOR, describe
from tl_core.runtime.formula import OPERATIONS, Formula, Term
from tl_core.runtime.rules import Rules

_Reader = Callable[[Sequence[Any]], Any]
_Allocator = Callable[[type, str, bool], frameworks.Allocate]
_Step = tuple[int, frameworks.Allocate, _Reader]
"""An output's position, how to make it, and its shape as a function of the inputs."""


class Outputs:
    """It reads only sizes, strides and scalars, so it is quick, and works on PyTorch's symbolic sizes too."""

    def __init__(self, rules: Rules) -> None:
        self.rules, signature = rules, rules.signature
        self._returned, self._inputs = signature.returned, signature.inputs
        self._examples = [self._inputs.index(at) for at in signature.tensors if at in self._inputs]
        self._on_host = rules.device_type == HOST
        self._steps: dict[tuple[type, _Allocator], list[_Step]] = {}

    @frameworks.untraced
    def _plan(self, like: object, allocator: _Allocator) -> list[_Step]:
        signature, kind = self.rules.signature, type(like)
        steps = [
            (position, allocator(kind, signature.parameters[position].dtype, self._on_host), self._shape(position))
            for position in signature.outputs
        ]
        return self._steps.setdefault((kind, allocator), steps)

    def _shape(self, position: int) -> _Reader:
        parameter = self.rules.signature.parameters[position]
        shape = list(parameter.shape or ())
        if bits(parameter.dtype) == 4:
            shape[-1] //= 2
        if all(isinstance(size, int) for size in shape):
            fixed = tuple(shape)
            return lambda _: fixed
        sizes = [self._reader(size) for size in shape]
        return lambda inputs: [size(inputs) for size in sizes]

    def _reader(self, formula: Formula) -> _Reader:
        if not isinstance(formula, Term):
            return lambda _: formula
        kind, *operands = formula
        if kind == "name":
            return self._reader(self.rules.definitions[operands[0]])
        if kind in OPERATIONS:
            operate, readers = OPERATIONS[kind], [self._reader(operand) for operand in operands]
            return lambda inputs: operate(*[read(inputs) for read in readers])
        index, axis = self._inputs.index(operands[0]), operands[-1]
        read: _Reader = {
            "size": lambda inputs: inputs[index].shape[axis],
            "stride": lambda inputs: _stride(inputs[index], axis),
            "integer": lambda inputs: inputs[index],
            "kind": lambda _: TENSOR,
        }[kind]
        if operands[0] in self.rules.signature.optional:
            return lambda inputs: NONE if inputs[index] is None else read(inputs)
        return read

    def complete(self, inputs: Sequence[object], allocator: _Allocator = frameworks.allocator) -> list[Any]:
        """A value for every parameter: the inputs, with new arrays among them."""
        values = list(inputs)
        if len(values) != len(self._inputs):
            self.rules.count(len(values), self._inputs)
        like = None
        for index in self._examples:
            if (like := inputs[index]) is not None:
                break
        try:
            for position, allocate, shape in self._steps.get((type(like), allocator)) or self._plan(like, allocator):
                values.insert(position, allocate(shape(inputs), like))
        except Exception:
            self._blame(inputs)
            raise
        return values

    @frameworks.untraced
    def _blame(self, inputs: Sequence[object]) -> None:
        given, signature = dict(zip(self._inputs, inputs)), self.rules.signature
        self.rules.admit([given.get(at) for at in range(len(signature.parameters))], signature.outputs)

    def returned(self, values: Sequence[object]) -> Any:
        """One tensor, or a list of several."""
        if len(self._returned) == 1:
            return values[self._returned[0]]
        return [values[position] for position in self._returned] or None


def _stride(tensor: object, axis: int) -> Any:
    return tensor.stride(axis) if hasattr(tensor, "stride") else describe(tensor, "").stride[axis]
