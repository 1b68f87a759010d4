"""Passes of `Phase.LOWER`."""
