"""What the tests of TileLang programs use, besides the compiler."""

import random
import sys
from typing import Any

import numpy as np

from tl_core import targets


def main() -> None:
    """Run pytest on the script that calls this."""
    import pytest

    sys.exit(pytest.main(sys.argv))


def set_random_seed(seed: int = 42) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def requires_cuda(test: object) -> Any:
    """Skips a test where there is no NVIDIA GPU."""
    import pytest

    cuda = targets.entries().get("cuda")
    return pytest.mark.skipif(not (cuda and cuda.sees_device and cuda.sees_device()), reason="needs a CUDA GPU")(test)
