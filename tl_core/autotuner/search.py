"""What a search is told, and what it finds."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tvm.tirx import PrimFunc

from tl_core.profiler.params import KernelParam
from tl_core.profiler.supply import TensorSupplyType
from tl_core.runtime.kernel import Kernel

Config = Mapping[str, Any]
PASS_CONFIGS = "pass_configs"
"""The key in a setting that is no argument of the function, and has options for its compile."""


class Candidate(NamedTuple):
    config: Config
    latency: float | None
    """In milliseconds."""
    skipped: str | None
    """Why it has no latency."""


@dataclass(frozen=True)
class AutotuneResult:
    kernel: Kernel
    config: Config
    latency: float
    ref_latency: float | None
    candidates: list[Candidate]

    @property
    def func(self) -> PrimFunc | None:
        return self.kernel.prim_func

    @property
    def libcode(self) -> str:
        return self.kernel.get_kernel_source()


@dataclass(kw_only=True, eq=False)
class Search:
    """How to try candidates. The names are TileLang's, where it has them."""

    warmup: float = 25
    rep: float = 100
    ref_prog: Callable[..., Any] | None = None
    """Takes the kernel's inputs, and returns its outputs or writes what it writes."""
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None
    """Takes the kernel's results and the reference's, and raises `AssertionError` to reject them."""
    supply_type: TensorSupplyType | None = None
    supply_prog: Callable[[list[KernelParam]], Sequence[Any]] | None = None
    """Makes the inputs, given the parameters that they are for."""
    dynamic_symbolic_constraints: Mapping[str, int] | None = None
    executor: Executor | None = None
    """Where to compile. By default, in threads."""
    progress: bool = True
    timeout: float | None = field(default=None, repr=False)
    """It has no effect, since a running kernel cannot be stopped. Nor has `cache_input_tensors`."""
    cache_input_tensors: bool = field(default=True, repr=False)
    backend: str = "event"
    """As for `do_bench`."""
    early_stop: bool = False
    early_stop_factor: float = 2.0
    """With `early_stop`, a setting whose first runs take this many times the best so far is timed no further."""
