"""`jit`: a function that compiles its program when first called with new arguments."""

from tl_core.jitting.functions import Eager, Factory, Jitted, jit

__all__ = ["Eager", "Factory", "Jitted", "jit"]
