"""A compiled program, and `compile`."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tvm_ffi
from tvm.tirx import PrimFunc

from tl_core import plugins, targets
from tl_core.backend.backend import Backend, GpuBackend, HostBackend
from tl_core.errors import CompileError
from tl_core.pipeline.config_keys import options_from
from tl_core.pipeline.driver import require_program
from tl_core.runtime import explain
from tl_core.runtime.archive import Build
from tl_core.runtime.arguments import HOST
from tl_core.runtime.frameworks import untraced
from tl_core.runtime.gpu import GpuLauncher
from tl_core.runtime.host import HostLauncher
from tl_core.runtime.launcher import Launcher
from tl_core.runtime.negation import negatable
from tl_core.runtime.outputs import Outputs
from tl_core.runtime.rules import Rules
from tl_core.runtime.signature import Signature, signature_of
from tl_core.runtime.variants import Recipe, Variants

if TYPE_CHECKING:
    from tl_core.profiler import Profiler


class Kernel:
    """Call it with the program's parameters, except those in `out_idx`, which it allocates and returns."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher, self.signature = launcher, launcher.rules.signature
        self.outputs = Outputs(launcher.rules)
        self._launch, self._negatable = launcher.launch, negatable(self.signature)
        self._passed_as_is = None if self.signature.outputs else len(self.signature.parameters)

    def __call__(self, *inputs: Any) -> Any:
        values = inputs if len(inputs) == self._passed_as_is else self.outputs.complete(inputs)
        for at in self._negatable:
            if getattr(values[at], "is_neg", bool)():
                raise self.launcher.rules.refusal(at, "is a lazily negated view: pass its resolve_neg()")
        self._launch(*values)
        return None if values is inputs else self.outputs.returned(values)

    def __repr__(self) -> str:
        return f"<Kernel {self.signature.name} for {self.target}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Kernel cannot be pickled: use kernel.export(path) and tl_core.load(path)")

    def __deepcopy__(self, memo: Any) -> "Kernel":
        return self  # it never changes, and the modules that hold one are often copied

    @property
    def target(self) -> str:
        return self.launcher.backend.name

    @property
    def out_idx(self) -> list[int]:
        return list(self.signature.returned)

    @property
    def prim_func(self) -> PrimFunc | None:
        """The program. A kernel from a file has none."""
        recipe = self.launcher.variants.recipe
        return recipe.program if recipe else None

    @property
    def binary(self) -> bytes:
        """The cubin or code object of the usual variant."""
        return self.launcher.usual.binary.require().image

    def get_kernel_source(self) -> str:
        return self.launcher.usual.binary.source

    def get_assembly(self) -> str:
        """PTX, or AMD ISA."""
        return self.launcher.backend.disassemble(self.launcher.usual.binary.require())

    def explain(self, *inputs: Any) -> str:
        """What each statement became and what the kernel uses: in the usual class of call, or in that of `inputs`."""
        launcher, rules, build = self.launcher, self.launcher.rules, self.launcher.usual
        if inputs:
            call = rules.admit(self.outputs.complete(inputs))
            build = launcher.variants.serving(rules.variant(call(rules.call_class)))
        lines = [
            f"{self.signature.name} on {self.target}, for {explain.describe_variant(build.variant, self.signature)}"
        ]
        if recipe := launcher.variants.recipe:  # a cached build may come from the same program at other lines
            lines += explain.notes_by_line(recipe.lower(build.variant).notes)
        return "\n".join([*lines, *explain.resources(build, launcher.backend.target)])

    def export(self, path: str | os.PathLike[str], targets: Sequence[str] | None = None) -> None:
        """Write a file for `tl_core.load`, with builds for every class of call on each target (default: its own)."""
        from tl_core.runtime.export import export

        export(self, path, targets)

    def get_profiler(self, tensor_supply_type: Any = None) -> "Profiler":
        from tl_core.profiler import Profiler

        return Profiler(self, tensor_supply_type)

    def as_torch_op(self, name: str) -> Callable[..., Any]:
        """Register the kernel as the PyTorch custom op "library::name"."""
        from tl_core.runtime.pytorch import custom_op

        return custom_op(self, name)


class _NativeKernel(tvm_ffi.Function, Kernel):
    """A kernel with nothing to allocate. Calling it reaches native code without a Python frame."""

    __init__, __repr__, __reduce__ = Kernel.__init__, Kernel.__repr__, Kernel.__reduce__


class _UncalledKernel(_NativeKernel):
    """A `_NativeKernel` until its first launch: it has no machine code yet, and can name what DLPack refuses."""

    launcher: GpuLauncher
    _changing = threading.Lock()

    def __call__(self, *inputs: Any) -> None:
        self.launcher.launch(*inputs)
        with self._changing:
            if type(self) is _UncalledKernel:
                self.__move_handle_from__(self.launcher.first.entry())
                self.__class__ = _NativeKernel  # type: ignore[assignment]


def rules_for(signature: Signature, backend: Backend) -> Rules:
    device_type = backend.device_type if isinstance(backend, GpuBackend) else HOST
    return Rules(signature, device_type, backend.target.grid_limits)


def assemble(backend: Backend, variants: Variants) -> Kernel:
    if isinstance(backend, HostBackend):
        return Kernel(HostLauncher(backend, variants))
    assert isinstance(backend, GpuBackend), "a backend is a HostBackend or a GpuBackend"
    launcher = GpuLauncher(backend, variants)
    signature = variants.rules.signature
    return Kernel(launcher) if signature.outputs or negatable(signature) else _UncalledKernel(launcher)


def kernel_from(recipe: Recipe, builds: Iterable[Build] = ()) -> Kernel:
    """It builds the usual variant, unless that is among `builds`."""
    try:
        return assemble(recipe.backend, Variants(recipe.rules, recipe, builds))
    except CompileError as error:
        error.locate(recipe.program.span)
        raise


def recipe_for(
    program: PrimFunc,
    out_idx: int | Sequence[int] | None = None,
    target: str | None = "auto",
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: str | Sequence[str] | None = None,
) -> Recipe:
    require_program(program)
    backend, options = targets.resolve(target), options_from(pass_configs, compile_flags, program)
    try:
        return Recipe(program, backend, options, rules_for(signature_of(program, out_idx), backend))
    except CompileError as error:
        raise error.locate(program.span) from None


@untraced
def compile(
    program: PrimFunc,
    out_idx: int | Sequence[int] | None = None,
    target: str | None = "auto",
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: str | Sequence[str] | None = None,
    *,
    execution_backend: str | None = None,
    target_host: str | None = None,
    verbose: bool = False,
) -> Kernel:
    """Build a program for its usual class of call, or find it in the cache. No GPU is needed.

    `out_idx` has the positions of the tensors that a call allocates and returns. `verbose` prints `explain()`.
    `execution_backend` and `target_host` choose among TileLang's launchers, and have no effect.
    """
    start = time.perf_counter()
    kernel = kernel_from(recipe_for(program, out_idx, target, pass_configs, compile_flags))
    plugins.notify("tl_compile_finished", kernel=kernel, seconds=time.perf_counter() - start)
    if verbose:
        print(kernel.explain())
    return kernel
