"""Tensors at addresses that a kernel holds as integers.

They are reached through a buffer that is no parameter: all of global memory, as one tensor of their dtype whose first
element is at address 0. It may overlap any other tensor.
"""

from tvm.ir import Var

from tl_core.ir.nodes import find, is_buffer

ADDRESS_SPACE = "tl.memory"
"""The name of such a buffer. No name in a program has a dot."""


def is_address_space(var: object) -> bool:
    return isinstance(var, Var) and var.name == ADDRESS_SPACE and is_buffer(var)


def address_spaces(node: object) -> list[Var]:
    return list(dict.fromkeys(filter(is_address_space, find(node, Var))))
