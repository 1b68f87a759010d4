"""`jit`: a function that compiles its program when first called with new arguments."""

from tl_core.jitting.functions import Eager, Factory, Jitted, jit

JITImpl, lazy_jit = Jitted, jit  # TileLang's names

__all__ = ["Eager", "Factory", "JITImpl", "Jitted", "jit", "lazy_jit"]
