"""Passes of `Phase.THREAD`."""
