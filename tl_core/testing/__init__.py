"""For tests of programs and of plugins."""

from tl_core.testing.conveniences import main, requires_cuda, set_random_seed
from tl_core.testing.running import run
from tl_core.utils.tensor import torch_assert_close

__all__ = ["main", "requires_cuda", "run", "set_random_seed", "torch_assert_close"]
