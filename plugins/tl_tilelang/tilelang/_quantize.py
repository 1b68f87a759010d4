"""Integers of a few bits, packed into words with the first in the lowest bits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tl_core import language as T


def _field(nbit: int, word: Any, position: Any) -> Any:
    """As an int32. The word is widened first, so that no shift of a narrow signed word loses bits."""
    wide = T.cast(word, "int64" if word.dtype.bits > 32 else "int32")
    return T.cast(wide >> position * nbit & (1 << nbit) - 1, "int32")


def _tir_packed_to_unsigned_convert(storage_type: str = "uint", storage_nbit: int = 8) -> Callable[..., Any]:
    return lambda nbit, val, pos, dtype: T.cast(_field(nbit, val, pos), dtype)


def _tir_packed_to_unsigned_convert_with_zeros(storage_type: str = "uint", storage_nbit: int = 8) -> Callable[..., Any]:
    return lambda nbit, val, pos, zero, dtype: T.cast(_field(nbit, val, pos) - zero, dtype)


def _tir_packed_to_signed_convert(storage_type: str = "uint", storage_nbit: int = 8) -> Callable[..., Any]:
    """For fields that are stored with half their range added."""
    return lambda nbit, val, pos, dtype: T.cast(_field(nbit, val, pos) - (1 << nbit - 1), dtype)


def _tir_packed_int_to_int_convert(storage_type: str = "uint", storage_nbit: int = 8) -> Callable[..., Any]:
    """For fields in two's complement."""
    return lambda nbit, val, pos, dtype: T.cast(_field(nbit, val, pos) << 32 - nbit >> 32 - nbit, dtype)


def general_compress(lowprecision_weight: Any, source_bits: int = 4, storage_dtype: object = None) -> Any:
    """Packs the last axis of a PyTorch tensor or a NumPy array into bytes."""
    is_array = isinstance(lowprecision_weight, np.ndarray)
    fields = lowprecision_weight.astype("int8") if is_array else lowprecision_weight.char()
    count = 8 // source_bits
    packed = sum((fields[..., place::count] & (1 << source_bits) - 1) << place * source_bits for place in range(count))
    return packed if storage_dtype is None else packed.view(storage_dtype)  # type: ignore[union-attr]
