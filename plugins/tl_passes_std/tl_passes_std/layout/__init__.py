"""Passes of `Phase.LAYOUT`."""
