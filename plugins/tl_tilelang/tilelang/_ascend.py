"""What a module of kernels for Ascend needs in order to be imported. None of its kernels can be built."""

from typing import Any

from tl_core import language

_AT_IMPORT = ("macro", "prim_func", "dtype", "dynamic", "PrimExpr", "Ref", "StridedTensor", "Tensor")


def __getattr__(name: str) -> Any:
    found = getattr(language, name)
    if name in _AT_IMPORT or isinstance(found, language.DType):
        return found
    raise AttributeError(name)
