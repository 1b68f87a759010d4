"""Passes of `Phase.TILE` that decide when, and by which threads, each load, gemm and block runs."""
