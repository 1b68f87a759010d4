"""Watches a compiler's kernels from inside a test: times their compiles, saves their programs, replays their calls."""

import functools
import hashlib
import json
import os
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

MOST_KERNELS = 12
"""A test that calls more is searching over settings, and the two compilers may not settle on the same ones."""
MOST_BYTES = 2**30
REPLAYS = 12
SHORTEST_US = 15
"""Below this, most of a time is the launch."""


class Call(NamedTuple):
    kernel: Any
    shapes: list[list[int]]
    again: functools.partial[object]
    memory: list[tuple[torch.Tensor, torch.Tensor]]
    """The bytes of each storage that it was given, with a copy from before it ran."""


def _storages(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    found = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in tensors}
    return [torch.empty(0, dtype=torch.uint8, device="cuda").set_(storage) for storage in found.values()]


@functools.cache
def _larger_than_l2() -> torch.Tensor:
    return torch.empty(2**25, dtype=torch.int32, device="cuda")


def _least_us(call: Call) -> float:
    """Each run starts with a cold L2 cache. Other workers take turns on the GPU, and can only add to a time."""
    spans = []
    for _ in range(REPLAYS):
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for now, before in call.memory:
            now.copy_(before)
        torch.cuda._sleep(400_000)  # lets the host get ahead, so that its own time is not counted
        _larger_than_l2().sum()
        begin.record()
        call.again()
        end.record()
        spans.append((begin, end))
    torch.cuda.synchronize()
    return round(1e3 * min(begin.elapsed_time(end) for begin, end in spans), 1)


def digest_of(row: Mapping[str, Any]) -> bytes:
    """Of a kernel's name. Its first byte says whether it is set aside, and the rest whether it is drawn for tuning."""
    return hashlib.sha256(f"{row['source']}:{row['kernel']}".encode()).digest()


def _limit_us(call: Call) -> float | None:
    """What the call would take at the memory's peak rate."""
    report = call.kernel.get_profiler().report(list(call.again.args))
    return report.bytes_share and round(1e3 * report.milliseconds * report.bytes_share, 1)


def _tuned_us(call: Call, seconds: float) -> float:
    arguments = call.again.args
    kernel = call.kernel.tune(*arguments, seconds=seconds) if call.kernel.recipe.is_repeatable else call.kernel
    return _least_us(call._replace(again=functools.partial(kernel, *arguments)))


class Kernels:
    def __init__(self, system: str, programs: Path, tuning_seconds: float) -> None:
        self.programs, self.tuning_seconds = programs, tuning_seconds
        self.facts: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self.forget()
        {"tl_core": self._watch_tl_core, "tilelang": self._watch_tilelang}[system]()

    def forget(self) -> None:
        self.calls: dict[int, Call | None] = {}
        self.met: list[str] = []

    def summary(self) -> dict[str, Any]:
        return {"called": len(self.calls), "programs": self.met}

    def replay(self) -> list[dict[str, Any]]:
        rows = []
        for call in filter(None, [*self.calls.values()] if len(self.calls) <= MOST_KERNELS else ()):
            try:
                facts = {"kernel": str(call.kernel.prim_func.attrs["global_symbol"]), "shapes": call.shapes}
                rows.append(row := facts | self.facts.get(call.kernel, {}) | {"us": (us := _least_us(call))})
                if "program" in row and us >= SHORTEST_US:
                    if self.tuning_seconds and digest_of(row)[1] < 64:
                        row["tuned_us"] = _tuned_us(call, self.tuning_seconds)
                    row["limit_us"] = _limit_us(call)
            except Exception:  # such as no memory left: the test's outcome stands without a time
                traceback.print_exc(file=sys.__stderr__)
        return rows

    def require_a_working_gpu(self) -> None:
        """A fault spoils the process for all later tests. When it ends, xdist starts another."""
        if torch.cuda.is_initialized():
            try:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
            except RuntimeError:
                os._exit(1)

    def _watch_calls(self, kernel_class: type, bound: Callable[[Any], Callable[..., Any]]) -> None:
        def watched(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and id(kernel) not in self.calls:
                self.calls[id(kernel)] = self._keep(kernel, args, functools.partial(bound(kernel), *args, **kwargs))
            return bound(kernel)(*args, **kwargs)

        kernel_class.__call__ = watched  # type: ignore[method-assign]

    def _keep(self, kernel: Any, args: tuple[Any, ...], again: functools.partial[object]) -> Call | None:
        tensors = [each for each in args if type(each) in (torch.Tensor, torch.nn.Parameter) and each.is_cuda]
        if len(self.calls) >= MOST_KERNELS or not torch.cuda.is_initialized():
            return None
        if torch.cuda.is_current_stream_capturing() or sum(map(len, memory := _storages(tensors))) > MOST_BYTES:
            return None
        return Call(kernel, [list(each.shape) for each in tensors], again, [(now, now.clone()) for now in memory])

    def _watch_tilelang(self) -> None:
        from tilelang.jit.kernel import JITKernel

        build, call = JITKernel._compile_and_create_adapter, JITKernel.__call__  # a cached kernel is not built

        def timed(kernel: Any, *args: Any) -> Any:
            start, adapter = time.perf_counter(), build(kernel, *args)
            self.facts[kernel] = {"compile_s": round(time.perf_counter() - start, 3)}
            return adapter

        JITKernel._compile_and_create_adapter = timed
        self._watch_calls(JITKernel, call.__get__)

    def _watch_tl_core(self) -> None:
        from tl_core.runtime import cache
        from tl_core.runtime import kernel as kernels

        build = kernels.kernel_from

        def timed(recipe: Any, *builds: Any) -> Any:
            key = recipe.key(recipe.rules.usual)
            is_cached, facts = key and cache.read(key), self._save(recipe)
            start, kernel = time.perf_counter(), build(recipe, *builds)
            self.facts[kernel] = facts if is_cached else facts | {"compile_s": round(time.perf_counter() - start, 3)}
            return kernel

        kernels.kernel_from = timed
        self._watch_calls(kernels.Kernel, vars(kernels.Kernel)["__call__"].__get__)

    def _save(self, recipe: Any) -> dict[str, Any]:
        from tvm_ffi.serialization import to_json_graph_str

        from tl_core.ir.launch import Launch

        name = f"{recipe.rules.signature.name}-{recipe.digest[:12]}"
        saved = {
            "test": os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0],
            "out_idx": list(recipe.rules.signature.returned),
            "pass_configs": dict(recipe.options),
            "program": json.loads(to_json_graph_str(recipe.program)),
        }
        unfinished = self.programs / f"{name}.{os.getpid()}"
        unfinished.write_text(json.dumps(saved, separators=(",", ":")), encoding="utf-8")
        unfinished.replace(self.programs / f"{name}.json")
        self.met.append(name)
        span = Launch.all_in(recipe.program)[0].span
        return {"program": name, "source": Path(span.source_name.name).name}
