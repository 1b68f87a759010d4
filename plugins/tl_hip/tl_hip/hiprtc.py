"""From source to a code object, and from that to text. Neither needs a GPU."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from tl_core.backend.backend import Binary
from tl_core.backend.own_source import OwnSource
from tl_core.errors import CompileError, DeviceError
from tl_hip.cuda_names import EMPTY_HEADERS

HOW_TO_INSTALL = (
    "ROCm was not found. Install ROCm 6.3 or later and set ROCM_PATH to its folder, for example with "
    '`micromamba create -p "$ROCM_PATH" -c conda-forge hip-runtime-amd=6.3.3`.'
)
FLAGS = ("-O3", "-std=c++17", "-fno-strict-aliasing", "-Wno-unused-value")
_BUILT_IN_HEADERS = ("hip/hip_fp16.h", "hip/hip_bfloat16.h")
_ISA = "amdgcn-amd-amdhsa--"
_FIGURES = {
    "registers": ".vgpr_count",
    "scalar registers": ".sgpr_count",
    "spilled bytes": ".private_segment_fixed_size",
    "static shared bytes": ".group_segment_fixed_size",
}


def why_not_loaded(name: str) -> str:
    """What to tell a user when a library of ROCm does not load: it is not there, or else the loader's reason."""
    from rocm.bindings.util.paths import get_library_path

    path = os.fsdecode(get_library_path(name))
    try:
        ctypes.CDLL(path)
    except OSError as error:
        if not str(error).startswith(f"{path}: cannot open shared object file"):
            older = "CXXABI_" in str(error) or "GLIBCXX_" in str(error)
            way_out = " It needs a newer libstdc++ than this process has loaded: name one in LD_PRELOAD." * older
            return f"ROCm's {path} does not load: {error}.{way_out}"
    return HOW_TO_INSTALL


@cache
def library() -> str | None:
    """The file of hipRTC, whose name has ROCm's version; None if it does not load."""
    from hip import hiprtc
    from rocm.bindings.util.paths import get_library_path

    try:
        hiprtc.hiprtcVersion()
    except RuntimeError:
        return None
    path = os.fsdecode(get_library_path("hiprtc"))
    if os.path.isabs(path):
        return os.path.realpath(path)
    with open("/proc/self/maps") as maps:  # the system's loader found it
        return next(line.split(maxsplit=5)[-1].strip() for line in maps if "libhiprtc.so" in line)


@cache
def _check_compiler(arch: str) -> None:
    """hipRTC crashes the process if its compiler library is missing, or does not know the architecture."""
    from rocm import comgr

    try:
        known = _ISA + arch in comgr.get_isa_names()
    except RuntimeError as error:
        raise DeviceError(why_not_loaded("amd_comgr")) from error
    if not known:
        raise CompileError(f"the ROCm of {library()} cannot compile for {arch}", hint="Install ROCm 6.3 or later.")


def compile_source(source: str, names: tuple[str, ...], arch: str, flags: Sequence[str]) -> Binary:
    from hip import hiprtc
    from rocm import comgr

    def read(size: Any, fill: Any) -> bytes:
        content = bytearray(size(program)[1])
        if content:
            fill(program, content)
        return bytes(content)

    _check_compiler(arch)
    own = OwnSource.within(source, flags)
    given = (*own.flags.others, *own.flags.for_preprocessor)
    options = [flag.encode() for flag in (f"--offload-arch={arch}", *FLAGS, *given)]
    empty = [name.encode() for name in own.empty_headers([*_BUILT_IN_HEADERS, *EMPTY_HEADERS])]
    _, program = hiprtc.hiprtcCreateProgram(source.encode(), b"kernel.hip", len(empty), [b"\n"] * len(empty), empty)
    try:
        (status,) = hiprtc.hiprtcCompileProgram(program, len(options), options)
        log = read(hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog).decode(errors="replace").strip("\0\n ")
        if status != hiprtc.hiprtcResult.HIPRTC_SUCCESS:
            raise CompileError(f"hipRTC could not compile the emitted source for {arch} ({status.name}):\n{log}")
        image = read(hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode)
    finally:
        hiprtc.hiprtcDestroyProgram(program.createRef())
    kernels = comgr.parse_code_obj_metadata(image, len(image))["amdhsa.kernels"]
    resources = {kernel[".name"]: {name: int(kernel[key]) for name, key in _FIGURES.items()} for kernel in kernels}
    return Binary(source, names, image, log=log, resources=resources)


def disassemble(binary: Binary, arch: str) -> str:
    from rocm import comgr

    isa = _ISA + arch
    return "\n".join(
        f"{name}:\n{comgr.disassemble_code_obj_function(binary.image, isa, name)}" for name in binary.names
    )
