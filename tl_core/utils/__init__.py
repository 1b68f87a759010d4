"""Helpers at the places where TileLang has them."""

from tl_core.utils import tensor

__all__ = ["tensor"]
