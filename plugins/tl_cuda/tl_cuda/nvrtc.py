"""CUDA source to a cubin, by NVRTC, with no GPU."""

import importlib.util
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tl_core.backend.backend import Binary
from tl_core.backend.own_source import OwnSource
from tl_core.errors import CompileError, ConfigError, DeviceError
from tl_core.locks import Lock
from tl_cuda import min_max

# NVRTC's own cache would start the driver, and store again what tl-core's cache holds.
_FLAGS = ("--ptxas-options=-v", "--no-cache", "--minimal", "--diag-suppress=177,550")
# Before 13.3, the optimiser merges like operations from the two sides of a branch, and keeps one side's promise not to
# overflow. The other side's result may then lose its top bit.
_BRANCHES_APART, _MERGES_RIGHTLY = ("-Xnvvm=-Xopt", "-Xnvvm=-disable-branch-dist"), (13, 3)
_FOR_NVCC_ONLY = re.compile(
    r"-O\w+|-Wno-.*|-Wall|-Wextra|--expt-.*|--extended-lambda|-Xcompiler=.*|--compiler-options=.*|--?std=c\+\+1[14]"
)
_STANDARD = re.compile("--?std=")
_FIGURES = {
    "registers": re.compile(r"Used (\d+) registers"),
    "spilled bytes": re.compile(r"(\d+) bytes spill stores"),
    "stack bytes": re.compile(r"(\d+) bytes stack frame"),
}
_WARNING = re.compile(r"warning|\(C\d{4}\)", re.IGNORECASE)
_loading = Lock()


@cache
def identity() -> str:
    """The library's version, and its size, which tells its patch releases apart."""
    from cuda import pathfinder
    from cuda.bindings import nvrtc

    try:
        with _loading:  # a second thread would find the library loaded before its built-ins are
            path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except RuntimeError as error:
        raise DeviceError("NVRTC was not found. Install it with: pip install nvidia-cuda-nvrtc") from error
    _, major, minor = nvrtc.nvrtcVersion()
    return f"NVRTC {major}.{minor} ({os.path.getsize(path)} bytes)"


@cache
def fingerprint() -> str:
    """For cache keys. The wheel that tl-cuda depends on is known by its files, since loading it takes far longer."""
    libraries, headers = _in_wheels("lib/libnvrtc*"), _in_wheels("include/cuda_fp16.hpp")
    sizes = [f"{file.name} ({file.stat().st_size} bytes)" for file in (*libraries, *headers)]
    return ", ".join(sizes if libraries else [identity(), *sizes])


def _in_wheels(pattern: str) -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or ()
    return sorted(file for folder in folders for file in Path(folder, "cu13").glob(pattern))


@cache
def warm_up() -> None:
    """The first compile in a process also loads NVRTC's built-ins."""
    compile('extern "C" __global__ void nothing() {}', (), "sm_80", ())


def compile(source: str, names: tuple[str, ...], architecture: str, user_flags: Sequence[str]) -> Binary:
    from cuda.bindings import nvrtc

    identity()
    version = nvrtc.nvrtcVersion()[1:]
    guards = _BRANCHES_APART if version < _MERGES_RIGHTLY else ()
    own = OwnSource.within(source, user_flags)
    flags = [f"--gpu-architecture={architecture}", *_FLAGS, *guards, *_for_nvrtc(own.flags.others)]
    flags += [] if any(map(_STANDARD.match, flags)) else ["--std=c++17"]
    flags += [*own.flags.for_preprocessor, *(f"-I{folder}" for folder in _in_wheels("include") if "#include" in source)]
    empty = [name.encode() for name in own.empty_headers()]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", len(empty), [b"\n"] * len(empty), empty)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _text(_fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION:
            raise ConfigError(f"NVRTC refuses the compile flags {list(user_flags)}", hint=log)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            hint = "Unless the fault lies in a prelude or an extern call, this is a bug in tl-core."
            failure = CompileError(f"NVRTC cannot compile the emitted source:\n{log or status.name}", hint=hint)
            failure.source = source  # type: ignore[attr-defined]
            raise failure
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        ptx = _text(_fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    if version < min_max.FIXED_IN and min_max.are_fused(cubin):
        cubin = min_max.kept_apart(ptx).encode() + b"\0"
        log += "\nwarning: this ptxas may fuse integer minima and maxima wrongly, so the driver compiles the PTX"
    warnings = "\n".join(" ".join(line.split()) for line in log.splitlines() if _WARNING.search(line))
    return Binary(source, names, cubin, ptx, warnings, {name: _figures(log, name) for name in names})


def _for_nvrtc(flags: Sequence[str]) -> list[str]:
    """TileLang's programs carry flags for nvcc. Those for its host compiler, or for defaults of NVRTC, are dropped."""
    joined = re.sub(r"(^|\0)(-Xcompiler|-Xptxas|--compiler-options|--ptxas-options)[\0 ]", r"\1\2=", "\0".join(flags))
    kept = [flag for flag in joined.split("\0") if flag and not _FOR_NVCC_ONLY.fullmatch(flag)]
    return [part for flag in kept for part in _one_by_one(flag)]


def _one_by_one(flag: str) -> list[str]:
    """nvcc takes a list of options for ptxas, with commas, and NVRTC only one."""
    name, _, listed = flag.partition("=")
    if name not in ("-Xptxas", "--ptxas-options"):
        return [flag]
    return [f"{name}={option}" for option in re.split(r",(?=-)", listed)]


def _fetch(program: Any, size: Any, get: Any) -> bytes:
    result = bytearray(size(program)[1])
    get(program, result)
    return bytes(result)


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _figures(log: str, name: str) -> dict[str, int]:
    report = log.partition(f"Function properties for {name}\n")[2]
    return {figure: int(match[1]) for figure, pattern in _FIGURES.items() if (match := pattern.search(report))}
