"""Dtypes as users spell them."""

import difflib
import importlib
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tl_core.ir import dtypes
from tl_core.language import limits
from tl_core.language.builder import fault

ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "float8_e4m3": "float8_e4m3fn",
    "e4m3_float8": "float8_e4m3fn",
    "e5m2_float8": "float8_e5m2",
    "e4m3fnuz_float8": "float8_e4m3fnuz",
}
_SCALARS = (*dtypes.SCALARS, dtypes.TF32)


def _spelt(given: object) -> str:
    if isinstance(given, type) and issubclass(given, np.generic):
        given = np.dtype(given)
    name = given.__name__ if isinstance(given, type) else str(given).removeprefix("torch.")
    scalar, lanes = dtypes.split_lanes(name.replace(f"custom[{dtypes.TF32}]", dtypes.TF32))  # as TileLang prints it
    return dtypes.with_lanes(ALIASES.get(scalar, scalar), lanes)


def is_dtype(given: object) -> bool:
    scalar, lanes = dtypes.split_lanes(_spelt(given))
    return scalar in _SCALARS and 1 <= lanes <= limits.LANES


def dtype_name(given: object) -> str:
    """The IR's name for a string, a `T.` dtype, a NumPy or PyTorch dtype, or Python's int, float or bool."""
    name = _spelt(given)
    if name in _SCALARS:
        return name
    if is_dtype(name):
        raise fault(f"{name} is a vector dtype, and this needs a scalar one", "Work on its lanes one by one.")
    near = difflib.get_close_matches(name, _SCALARS, 1)
    hint = f"Did you mean {near[0]!r}?" if near else f"The dtypes are {', '.join(_SCALARS)}."
    raise fault(f"{given!r} is not a dtype", hint)


class Handle(str):
    """TVM's dtype of a pointer, or of no result. As a plain `str`, it would be an annotation yet to be evaluated."""


class DType(str):
    """A dtype. It equals its name, casts when called, and annotates a scalar parameter."""

    __slots__ = ()

    def __new__(cls, given: object) -> "DType":
        return super().__new__(cls, _spelt(given) if is_dtype(given) else dtype_name(given))

    __call__: ClassVar[Callable[..., Any]]
    """From vectors.py, since values have dtypes."""

    def __eq__(self, other: object) -> bool:
        return str(self) == _spelt(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def bits(self) -> int:
        """Of one lane."""
        return dtypes.bits(str(self)) // self.lanes

    @property
    def lanes(self) -> int:
        return dtypes.split_lanes(str(self))[1]

    def with_lanes(self, lanes: int) -> "DType":
        return DType(dtypes.with_lanes(str(self), lanes))

    def is_float4(self) -> bool:
        return self.startswith("float4")

    is_float4_e2m1fn = is_float4

    @property
    def bytes(self) -> int:
        return dtypes.itemsize(str(self))

    itemsize = bytes

    def as_torch(self) -> Any:
        """That of the tensors which a kernel takes: uint8 for a dtype of 4 bits."""
        return getattr(importlib.import_module("torch"), dtypes.stored_as(dtypes.split_lanes(str(self))[0]))


DataType = DType
