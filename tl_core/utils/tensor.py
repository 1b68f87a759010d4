"""Making and comparing PyTorch tensors, under TileLang's names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tl_core.language.dtypes import DType, dtype_name
from tl_core.profiler.supply import TensorSupplyType, random_array, to_torch
from tl_core.profiler.trial import Tolerance, assert_close

__all__ = ["TensorSupplyType", "get_tensor_supply", "map_torch_type", "torch_assert_close"]


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[Any], Any]:
    """A function from anything with a `shape` and a `dtype` to a tensor, on the GPU if there is one."""
    import torch

    random, device = np.random.default_rng(0), "cuda" if torch.cuda.is_available() else "cpu"
    return lambda like: to_torch(
        random_array([*map(int, like.shape)], dtype_name(like.dtype), supply_type, random), device
    )


def map_torch_type(dtype: object) -> Any:
    return DType(dtype).as_torch()


def torch_assert_close(
    tensor_a: object,
    tensor_b: object,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    **_: object,
) -> None:
    assert_close(tensor_a, tensor_b, Tolerance(rtol, atol, max_mismatched_ratio))
