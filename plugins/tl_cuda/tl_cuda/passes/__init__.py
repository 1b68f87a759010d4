"""The passes for what only NVIDIA's GPUs have. Each asks the target for the capability that it needs."""
