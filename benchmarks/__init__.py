"""Checks and times tl-core beside its peers. Run `python -m benchmarks --help`."""
