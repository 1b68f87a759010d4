"""Runs the source that tl-core's GPU backends emit on the host."""
