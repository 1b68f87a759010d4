"""What TileLang's `JITKernel` offers, in terms of what a `Kernel` has."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import GenericAlias
from typing import TYPE_CHECKING, Any, cast

from tvm.tirx import PrimFunc

from tl_core.errors import ConfigError, suggestion
from tl_core.runtime import explain

if TYPE_CHECKING:
    from tl_core.profiler.params import KernelParam
    from tl_core.runtime.kernel import Kernel

FilePath = str | os.PathLike[str]

_TUNED = ("latency", "config", "ref_latency")
_SASS = "Write kernel.binary to a file, and run nvdisasm on it."
_MISSING = {
    "artifact": "Use get_kernel_source(), params or binary.",
    "export_library": "Use kernel.export(path) and tl_core.load(path).",
    "from_database": "Use tl_core.load(path).",
    "show_sass": _SASS,
    "export_sass": _SASS,
    **dict.fromkeys(_TUNED, "Only a kernel that was autotuned has one."),
}


class TileLangKernel:
    __slots__ = ()
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    execution_backend, target_host, verbose = "tvm_ffi", None, False
    config: Mapping[str, Any]

    @classmethod
    def from_tilelang_function(cls, tilelang_func: PrimFunc, **settings: Any) -> "Kernel":
        return cast("type[Kernel]", cls)(tilelang_func, **settings)

    @property
    def _kernel(self) -> "Kernel":
        return cast("Kernel", self)

    adapter = torch_function = func = _kernel
    """TileLang's layers between a kernel and its launch. Calling any of them is calling the kernel."""

    @property
    def result_idx(self) -> list[int]:
        return self._kernel.out_idx

    @property
    def params(self) -> "list[KernelParam]":
        from tl_core.profiler.params import params_of

        return params_of(self._kernel.signature, self._kernel.prim_func)

    @property
    def pass_configs(self) -> dict[str, Any]:
        """Every option, as the kernel was built with it."""
        recipe = self._kernel.launcher.variants.recipe
        return dict(recipe.options) if recipe else {}

    @property
    def compile_flags(self) -> list[str]:
        return list(self.pass_configs.get("tl.compile_flags", ()))

    @property
    def resource_usage(self) -> Mapping[str, Mapping[str, int]]:
        return self._kernel.launcher.usual.binary.resources

    @property
    def n_regs(self) -> int | None:
        return next(iter(self.resource_usage.values()), {}).get("registers")

    @property
    def n_spills(self) -> int | None:
        """In words of 4 bytes."""
        spilled = next(iter(self.resource_usage.values()), {}).get("spilled bytes")
        return None if spilled is None else spilled // 4

    @property
    def n_max_threads(self) -> int:
        return self._kernel.launcher.usual.plans[0].threads

    @property
    def kernel_source(self) -> str:
        return self._kernel.get_kernel_source()

    def get_host_source(self) -> str:
        """The launcher is machine code with no source, so this describes its launches."""
        launcher = self._kernel.launcher
        return "\n".join(f"// {line}" for line in explain.resources(launcher.usual, launcher.backend.target))

    host_source = property(get_host_source)

    def show_source(self, which: str = "kernel") -> None:
        sources = {"kernel": [self.kernel_source], "host": [self.host_source]}
        sources["both"] = sources["kernel"] + sources["host"]
        if which not in sources:
            raise ConfigError(f"a kernel has no source {which!r}", hint=suggestion(which, sources))
        print(*sources[which], sep="\n")

    def export_sources(self, kernel_path: FilePath | None = None, host_path: FilePath | None = None) -> None:
        if kernel_path is None and host_path is None:
            raise ConfigError("export_sources needs a kernel_path or a host_path")
        if kernel_path is not None:
            _write(kernel_path, self.kernel_source)
        if host_path is not None:
            _write(host_path, self.host_source)

    def print_source_code(self, which: str = "kernel", file: FilePath | None = None) -> None:
        if file is None:
            self.show_source(which)
        else:
            self.export_sources(file)

    def show_ptx(self) -> None:
        print(self._kernel.get_assembly())

    def export_ptx(self, path: FilePath) -> None:
        _write(path, self._kernel.get_assembly())

    def run_once(self, func: Any = None) -> Any:
        return self._kernel.get_profiler().run_once(func)

    def update_tuner_result(self, latency: float, config: Mapping[str, object], ref_latency: float | None) -> "Kernel":
        vars(self).update(latency=latency, config=config, ref_latency=ref_latency)
        return self._kernel

    def get_tuner_result(self) -> dict[str, Any]:
        if "latency" not in vars(self):
            raise ConfigError("this kernel was not autotuned")
        return {name: vars(self)[name] for name in _TUNED}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"a Kernel has no attribute {name!r}. {_MISSING.get(name, '')}".strip())


def _write(path: FilePath, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
