"""Hardware-neutral lowering and optimisation for tl-core."""
