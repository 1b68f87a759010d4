"""A tile compiler for GPUs that runs TileLang programs."""

from tl_core.errors import CompileError

__all__ = ["CompileError"]
