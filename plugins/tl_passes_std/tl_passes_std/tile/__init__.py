"""Passes of `Phase.TILE`."""
