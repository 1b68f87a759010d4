"""The float8 dtype for a format. Every target here computes with the OCP formats."""

from typing import Any

from tl_core.language.builder import choice
from tl_core.language.dtypes import DType


def determine_fp8_type(fp8_format: str = "e4m3") -> DType:
    return DType(f"float8_{choice('the float8 format', fp8_format, ('e4m3', 'e5m2'))}")


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> Any:
    return determine_fp8_type(fp8_format).as_torch()
