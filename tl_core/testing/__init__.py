"""For tests of programs and of plugins."""

from tl_core.testing.running import run

__all__ = ["run"]
