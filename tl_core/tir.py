"""Stands in for `from tvm import tir` in helpers that compute with device values. Its functions are the language's."""

from typing import Any

from tl_core import language


def const(value: object, dtype: object = None) -> Any:
    return value if dtype is None else language.cast(value, dtype)


def __getattr__(name: str) -> Any:
    return getattr(language, name)
