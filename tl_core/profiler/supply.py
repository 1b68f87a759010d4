"""Made-up inputs for a kernel."""

import sys
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

from tl_core.errors import ArgumentError
from tl_core.ir.dtypes import bits, finite_range, is_float, stored_as
from tl_core.runtime.arguments import HOST
from tl_core.runtime.formula import Evaluator
from tl_core.runtime.rules import Rules
from tl_core.runtime.signature import Parameter, contiguous, names_in_any


class TensorSupplyType(Enum):
    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7
    """Uniform floats in (-1, 1), and small integers."""


def random_array(shape: Any, dtype: str, kind: TensorSupplyType, random: np.random.Generator) -> np.ndarray:
    if kind in (TensorSupplyType.Zero, TensorSupplyType.One):
        return np.full(shape, kind is TensorSupplyType.One).astype(stored_as(dtype))
    if bits(dtype) == 4:
        return random.integers(0, 256, shape, np.uint8)
    low, high = finite_range(dtype)
    if kind is TensorSupplyType.Integer or not is_float(dtype):
        values: Any = random.integers(max(int(low), -2), min(int(high), 2) + 1, shape, np.int8)
    elif kind in (TensorSupplyType.Normal, TensorSupplyType.Randn):
        values = random.standard_normal(shape, np.float32)
    else:
        values = random.random(shape, np.float32) * 2 - 1
    return np.asarray(abs(values) if low > 0 else values).astype(dtype)


def to_torch(array: np.ndarray, device: str) -> Any:
    torch = sys.modules["torch"]
    words = torch.from_numpy(array.view(f"i{array.itemsize}"))  # from_numpy knows nothing of ml_dtypes
    return words.view(getattr(torch, array.dtype.name)).to(device)


def _own_strides(parameter: Parameter, known: Mapping[str, int]) -> list[int]:
    """Those that it declares, in stored elements. Empty where a contiguous array serves, or is the best guess."""
    if parameter.strides == contiguous(parameter.shape or ()) or names_in_any(parameter.strides) - known.keys():
        return []
    evaluate = Evaluator(known)
    *leading, last = map(evaluate, parameter.strides)
    if min(*leading, last, 0) < 0 or 0 in map(evaluate, parameter.shape or ()):
        return []
    return [*(stride // 2 if bits(parameter.dtype) == 4 else stride for stride in leading), last]


def supply(
    rules: Rules, kind: TensorSupplyType | None, sizes: Mapping[str, int] | None = None, with_output: bool = False
) -> list[Any]:
    """The same values each time: PyTorch's tensors if it is imported and reaches the device, else NumPy's.

    `sizes` has the values of symbols and scalars, by name. Any other scalar is 1.
    """
    signature, random, torch = rules.signature, np.random.default_rng(0), sys.modules.get("torch")
    known, on_host = dict(sizes or {}), rules.device_type == HOST
    parameters = [each for at, each in enumerate(signature.parameters) if with_output or at in signature.inputs]
    if unknown := sorted(names_in_any([size for each in parameters for size in each.shape or ()]) - known.keys()):
        way_out = f"give input tensors, or dynamic_symbolic_constraints={{{unknown[0]!r}: ...}}"
        raise ArgumentError(f"cannot make up inputs for {signature.name} without the size {unknown[0]}: {way_out}")

    def one(parameter: Parameter) -> Any:
        if parameter.shape is None:
            return known.get(parameter.name, 1)
        shape, strides = list(map(Evaluator(known), parameter.shape)), _own_strides(parameter, known)
        if bits(parameter.dtype) == 4:
            shape[-1] //= 2
        stored = [1 + sum((size - 1) * stride for size, stride in zip(shape, strides))] if strides else shape
        array = random_array(stored, parameter.dtype, kind or TensorSupplyType.Auto, random)
        if torch and (on_host or torch.cuda.is_available()):
            tensor = to_torch(array, "cpu" if on_host else "cuda")
            return tensor.as_strided(shape, strides) if strides else tensor
        steps = [stride * array.itemsize for stride in strides]
        return np.ndarray(shape, array.dtype, array.view("uint8"), strides=steps) if strides else array

    return [one(parameter) for parameter in parameters]
