"""Passes of `Phase.NORMALIZE`."""
