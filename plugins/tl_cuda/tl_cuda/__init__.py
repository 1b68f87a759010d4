"""The CUDA backend of tl-core."""
