"""A kernel as a PyTorch custom op."""

from collections.abc import Callable
from typing import Any

import torch

from tl_core.errors import ConfigError
from tl_core.ir.dtypes import is_float
from tl_core.runtime.outputs import Outputs
from tl_core.runtime.signature import Parameter, Signature


def custom_op(kernel: Callable[..., object], signature: Signature, outputs: Outputs, name: str) -> Any:
    """Register "library::name". It mutates the tensors that the program writes, and returns the kernel's outputs."""
    if name.count("::") != 1:
        raise ConfigError(f'a custom op is named "library::name", not {name!r}')
    inputs = _named_inputs(signature)
    declared = [f"{_type(parameter, number)} {label}" for number, (label, parameter) in enumerate(inputs.items())]
    count = len(signature.returned)
    schema = f"({', '.join(declared)}) -> {'Tensor' if count == 1 else '(' + ', '.join(['Tensor'] * count) + ')'}"

    def shaped(result: Any) -> Any:
        return tuple(result) if count > 1 else result

    def run(*values: object) -> Any:
        return shaped(kernel(*values))

    def fake(*values: object) -> Any:
        return shaped(outputs.returned(outputs.complete(values)))

    mutated = [label for label, parameter in inputs.items() if parameter.written]
    op = torch.library.custom_op(name, run, mutates_args=mutated, schema=schema)
    op.register_fake(fake)
    return op


def _named_inputs(signature: Signature) -> dict[str, Parameter]:
    """PyTorch's schemas take ASCII names only, and its compiler has uses of its own for some."""
    parameters = [signature.parameters[position] for position in signature.inputs]
    plain = all(parameter.name.isascii() and parameter.name not in ("self", "op") for parameter in parameters)
    return {parameter.name if plain else f"arg{number}": parameter for number, parameter in enumerate(parameters)}


def _type(parameter: Parameter, number: int) -> str:
    if parameter.optional:
        return "Tensor?"
    if parameter.shape is not None:
        return f"Tensor(a{number}!)" if parameter.written else "Tensor"
    return "float" if is_float(parameter.dtype) else "bool" if parameter.dtype == "bool" else "SymInt"
