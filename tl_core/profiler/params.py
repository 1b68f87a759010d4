"""A kernel's parameters, as TileLang describes them."""

from dataclasses import dataclass
from typing import Any

from tvm.ir import Var
from tvm.tirx import PrimFunc

from tl_core.ir.dtypes import dtype_of
from tl_core.ir.nodes import is_buffer, static
from tl_core.language.dtypes import DType
from tl_core.language.values import Value
from tl_core.runtime.formula import spell
from tl_core.runtime.signature import Signature


@dataclass
class KernelParam:
    dtype: DType
    shape: list[Any]
    """Empty for a scalar. A size that a call decides is a device value, or its text if the kernel is from a file."""
    name: str = ""

    @classmethod
    def from_var(cls, var: Var) -> "KernelParam":
        """From one of a program's `params`."""
        sizes = var.ty.shape if is_buffer(var) else ()
        shape = [Value(size) if static(size) is None else static(size) for size in sizes]
        return cls(DType(dtype_of(var)), shape, str(var.name))

    from_buffer = from_var

    def is_scalar(self) -> bool:
        return not self.shape

    def is_unsigned(self) -> bool:
        return self.tilelang_dtype().startswith("uint")

    def is_float8(self) -> bool:
        return self.tilelang_dtype().startswith("float8")

    def is_float4(self) -> bool:
        return self.tilelang_dtype().startswith("float4")

    def is_boolean(self) -> bool:
        return self.tilelang_dtype() == "bool"

    def tilelang_dtype(self) -> DType:
        return DType(self.dtype)

    def torch_dtype(self) -> Any:
        return self.tilelang_dtype().as_torch()


def params_of(signature: Signature, program: PrimFunc | None) -> list[KernelParam]:
    if program is not None:
        return [KernelParam.from_var(param) for param in program.params]
    shapes = [
        [size if isinstance(size, int) else spell(size) for size in each.shape or ()] for each in signature.parameters
    ]
    return [KernelParam(DType(each.dtype), shape, each.name) for each, shape in zip(signature.parameters, shapes)]
