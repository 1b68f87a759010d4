"""Finding the fastest settings of a program."""

from tl_core.autotuner.decorator import Autotuned, autotune
from tl_core.autotuner.search import AutotuneResult, Candidate, Search
from tl_core.autotuner.tuner import AutoTuner, get_autotune_inputs, set_autotune_inputs

AutoTuneImpl = Autotuned  # TileLang's name

__all__ = [
    "AutoTuneImpl",
    "AutoTuner",
    "AutotuneResult",
    "Autotuned",
    "Candidate",
    "Search",
    "autotune",
    "get_autotune_inputs",
    "set_autotune_inputs",
]
