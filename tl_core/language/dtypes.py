"""Dtypes as users spell them."""

import difflib
import importlib
from typing import Any

import numpy as np

from tl_core.ir import dtypes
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


def _spelt(given: Any) -> str:
    if isinstance(given, type) and issubclass(given, np.generic):
        given = np.dtype(given)
    name = given.__name__ if isinstance(given, type) else str(given).removeprefix("torch.")
    return ALIASES.get(name, name)


def is_dtype(given: Any) -> bool:
    return _spelt(given) in dtypes.SCALARS


def dtype_name(given: Any) -> str:
    """The IR's name for a string, a `T.` dtype, a NumPy or PyTorch dtype, or Python's int, float or bool."""
    name = _spelt(given)
    if name in dtypes.SCALARS:
        return name
    if dtypes.split_lanes(name)[0] in dtypes.SCALARS:
        raise fault(f"{name} is a vector dtype", "Use the scalar dtype in a T.vectorized loop.")
    near = difflib.get_close_matches(name, dtypes.SCALARS, 1)
    hint = f"Did you mean {near[0]!r}?" if near else f"The dtypes are {', '.join(dtypes.SCALARS)}."
    raise fault(f"{given!r} is not a dtype", hint)


class DType(str):
    """A dtype. It equals its name, casts when called, and annotates a scalar parameter."""

    __slots__ = ()

    def __new__(cls, given: Any) -> "DType":
        return super().__new__(cls, dtype_name(given))

    def __call__(self, value: Any) -> Any:
        from tl_core.language.values import convert  # values have dtypes, and dtypes make values

        return convert(float(value) if isinstance(value, str) else value, str(self))

    def __eq__(self, other: object) -> bool:
        return str(self) == _spelt(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def bits(self) -> int:
        return dtypes.bits(str(self))

    @property
    def bytes(self) -> int:
        return dtypes.itemsize(str(self))

    itemsize = bytes

    def as_torch(self) -> Any:
        """That of the tensors which a kernel takes: uint8 for a dtype of 4 bits."""
        return getattr(importlib.import_module("torch"), dtypes.stored_as(str(self)))


DataType = DType
