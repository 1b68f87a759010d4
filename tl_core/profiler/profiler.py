"""What `Kernel.get_profiler()` gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tl_core.profiler.supply import TensorSupplyType, supply
from tl_core.profiler.trial import Tolerance, Trial
from tl_core.runtime.kernel import Kernel

Inputs = Sequence[Any] | None


@dataclass
class Profiler:
    """Each method makes up inputs, unless it is given `input_tensors`. Those it leaves as they were."""

    kernel: Kernel
    supply_type: TensorSupplyType | None = None

    def _get_inputs(self, dynamic_symbolic_constraints: Mapping[str, int] | None = None) -> list[Any]:
        return supply(self.kernel, self.supply_type, dynamic_symbolic_constraints)  # TileLang's examples call this

    def _trial(self, inputs: Inputs, sizes: Mapping[str, int] | None = None) -> Trial:
        return Trial(self.kernel, self._get_inputs(sizes) if inputs is None else inputs)

    def run_once(self, input_tensors: Inputs = None) -> Any:
        results = self._trial(input_tensors).run()
        return results[0] if len(results) == 1 else results

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Inputs = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """The reference takes the kernel's inputs, and returns its outputs or writes what it writes."""
        trial = self._trial(input_tensors)
        trial.check(trial.expected(reference_program), Tolerance(rtol, atol, max_mismatched_ratio))

    def assert_consistent(self, repeat: int = 10, input_tensors: Inputs = None) -> None:
        """Look for a race: every run must give what the first did, up to the order of float additions."""
        trial = self._trial(input_tensors)
        first = trial.run()
        for _ in range(repeat):
            trial.check(first, Tolerance(1e-5, 1e-8, 0))

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Inputs = None,
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        **options: Any,
    ) -> Any:
        """Milliseconds for the kernel, or for `func` on the same inputs. `options` are those of `do_bench`."""
        trial = self._trial(input_tensors, dynamic_symbolic_constraints)
        other = None if func is self.kernel else func
        return trial.time(other, warmup=warmup, rep=rep, _n_warmup=n_warmup, _n_repeat=n_repeat, **options)
