"""CUDA source to a cubin, by NVRTC, with no GPU."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from tl_core.backend.backend import Binary
from tl_core.errors import CompileError, ConfigError, DeviceError

# NVRTC's own cache would start the driver, and store again what tl-core's cache holds.
_FLAGS = ("--std=c++17", "--ptxas-options=-v", "--no-cache", "--minimal", "--diag-suppress=177,550")
_FOR_NVCC_ONLY = re.compile(r"-O\d|--expt-.*|--extended-lambda|-Xcompiler=.*|--compiler-options=.*|-std=.*")
_FIGURES = {
    "registers": re.compile(r"Used (\d+) registers"),
    "spilled bytes": re.compile(r"(\d+) bytes spill stores"),
    "stack bytes": re.compile(r"(\d+) bytes stack frame"),
}
_WARNING = re.compile(r"warning|\(C\d{4}\)", re.IGNORECASE)


@cache
def identity() -> str:
    """The library's version, and its size, which tells its patch releases apart."""
    from cuda import pathfinder
    from cuda.bindings import nvrtc

    try:
        path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except RuntimeError as error:
        raise DeviceError("NVRTC was not found. Install it with: pip install nvidia-cuda-nvrtc") from error
    _, major, minor = nvrtc.nvrtcVersion()
    return f"NVRTC {major}.{minor} ({os.path.getsize(path)} bytes)"


@cache
def warm_up() -> None:
    """The first compile in a process also loads NVRTC's built-ins."""
    compile('extern "C" __global__ void nothing() {}', (), "sm_80", ())


def compile(source: str, names: tuple[str, ...], architecture: str, user_flags: Sequence[str]) -> Binary:
    from cuda.bindings import nvrtc

    identity()
    flags = [f"--gpu-architecture={architecture}", *_FLAGS, *_for_nvrtc(user_flags)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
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
    warnings = "\n".join(" ".join(line.split()) for line in log.splitlines() if _WARNING.search(line))
    return Binary(source, names, cubin, ptx, warnings, {name: _figures(log, name) for name in names})


def _for_nvrtc(flags: Sequence[str]) -> list[str]:
    """TileLang's programs carry flags for nvcc. Those for its host compiler, or for defaults of NVRTC, are dropped."""
    joined = re.sub(r"(^|\0)(-Xcompiler|-Xptxas|--compiler-options|--ptxas-options)[\0 ]", r"\1\2=", "\0".join(flags))
    return [flag for flag in joined.split("\0") if flag and not _FOR_NVCC_ONLY.fullmatch(flag)]


def _fetch(program: Any, size: Any, get: Any) -> bytes:
    result = bytearray(size(program)[1])
    get(program, result)
    return bytes(result)


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _figures(log: str, name: str) -> dict[str, int]:
    report = log.partition(f"Function properties for {name}\n")[2]
    return {figure: int(match[1]) for figure, pattern in _FIGURES.items() if (match := pattern.search(report))}
