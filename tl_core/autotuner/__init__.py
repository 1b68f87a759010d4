"""Finding the fastest settings of a program."""

from tl_core.autotuner.interface import AutoTuner, autotune, set_autotune_inputs
from tl_core.autotuner.search import AutotuneResult, Candidate, Search

__all__ = ["AutoTuner", "AutotuneResult", "Candidate", "Search", "autotune", "set_autotune_inputs"]
