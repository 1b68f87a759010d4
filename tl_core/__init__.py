"""A tile compiler for GPUs that runs TileLang programs."""

from tl_core.errors import CompileError
from tl_core.hookspec import hookimpl

__all__ = ["CompileError", "hookimpl"]
