"""Where a call could pass one of PyTorch's lazily negated tensors, whose memory holds the opposite of their values.

DLPack drops that mark, so only Python can see it. It arises on `z.conj().imag`, every second float of complex
numbers. Most parameters cannot take such a view, and cost no check.
"""

from tl_core.ir.dtypes import bits, is_float
from tl_core.runtime.signature import Parameter, Signature, contiguous


def _takes_every_second_float(parameter: Parameter) -> bool:
    if parameter.shape is None or not is_float(parameter.dtype) or bits(parameter.dtype) < 16:
        return False
    dense = parameter.strides == contiguous(parameter.shape)
    return not any(
        isinstance(size, int) and size > 1 and (dense or (isinstance(stride, int) and stride % 2))
        for size, stride in zip(parameter.shape, parameter.strides)
    )


def negatable(signature: Signature) -> list[int]:
    """The positions at which a negated view may pass all other checks."""
    required = [at for at in signature.inputs if at not in signature.optional]
    return [at for at in required if _takes_every_second_float(signature.parameters[at])]
