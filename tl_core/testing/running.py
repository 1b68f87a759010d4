"""Running a kernel on NumPy arrays, whatever its target."""

from typing import Any

from tl_core.runtime import frameworks
from tl_core.runtime.kernel import Kernel
from tl_core.runtime.memory import on_device


def run(kernel: Kernel, *inputs: object) -> Any:
    """Call a kernel on NumPy arrays and scalars, and wait. It writes them in place, and its outputs are arrays too."""
    values = kernel.outputs.complete(inputs, frameworks.numpy_allocator)
    with on_device(kernel.launcher, values) as moved:
        kernel.launcher.launch(*moved)
    return kernel.outputs.returned(values)
