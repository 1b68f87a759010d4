"""A NumPy interpreter of tl-core's tile IR."""
