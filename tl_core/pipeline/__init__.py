"""Passes, their order, and the driver that runs them."""

from tl_core.pipeline.passes import Context, Note, Pass, Phase
from tl_core.pipeline.variant import Variant

__all__ = ["Context", "Note", "Pass", "Phase", "Variant"]
