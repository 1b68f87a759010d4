"""Compute capabilities, as numbers. An instruction that one has, later ones have too, except for some of Hopper's."""

AMPERE = 80
ADA = 89
HOPPER = 90

ORIN = 87
"""A Tegra, which runs no other architecture's machine code."""


PORTABLE = (75, 80, 86, 89, 100, 120)
"""Those whose code is meant for later GPUs too."""


def capability_of(architecture: str) -> int:
    return int(architecture.removeprefix("sm_").rstrip("af"))
