"""The cases that ship with the core, on every target."""

from tl_core.conformance import *  # noqa: F403
