"""The HIP backend of tl-core."""
