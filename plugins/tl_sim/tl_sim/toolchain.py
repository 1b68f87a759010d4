"""The host's C++ compiler. It builds the simulator's library once for each backend, and then each kernel."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tl_core.errors import CompileError
from tl_core.locks import Lock
from tl_core.runtime import cache as disk_cache

NATIVE = Path(__file__).parent / "native"

# Frame pointers lead from a fault to the kernel's line. Floats are rounded as they are written.
_FLAGS = (
    *("-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fno-exceptions", "-fno-gnu-unique", "-fno-plt", "-fwrapv"),
    *("-fno-omit-frame-pointer", "-fno-strict-aliasing", "-ffp-contract=off", "-fcf-protection=none"),
)
# A fault leaves a fiber by longjmp, which the fortified one takes for a corrupt stack.
_LIBRARY_FLAGS = ("-O2", "-fno-semantic-interposition", "-Wl,-Bsymbolic", "-pthread", "-U_FORTIFY_SOURCE")
# Without optimisation, a kernel compiles several times faster, and makes every access that its source does.
# Registers that were never set hold a huge negative number.
_KERNEL_FLAGS = ("-O0", "-g1", "-nostdlib", "-fsanitize=bounds", "-ftrivial-auto-var-init=pattern", "-Wl,-z,defs")
_STDIN = ("-x", "c++", "-", "-x", "none")

_building = Lock()
_libraries: dict[Path, "Library"] = {}


def _run(*command: str | Path, source: str = "") -> str:
    try:
        done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")
    except FileNotFoundError:
        hint = "Install g++ 12 or later with binutils, or name such a compiler in the variable CXX."
        raise CompileError(f"the simulator needs the program {command[0]}, which is not installed", hint=hint) from None
    if done.returncode:
        raise CompileError(f"{command[0]} could not compile for the simulator:\n{done.stderr[:4000]}")
    return done.stdout


def _compiler() -> str:
    return os.environ.get("CXX") or "g++"


def version() -> str:
    return _version_of(_compiler())


@cache
def _version_of(compiler: str) -> str:
    return _run(compiler, "--version").splitlines()[0]


def _compile(*arguments: str | Path, source: str = "") -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch) / "built.so"
        _run(_compiler(), *_FLAGS, *arguments, "-o", built, source=source)
        return built.read_bytes()


def _including(*files: Path) -> list[str]:
    return [f"-include{file}" for file in files]


class Library:
    """The scheduler and the checks, with one backend's models. Kernels find it by name, since it is loaded."""

    def __init__(self, models: Path) -> None:
        self._models = models
        files = [file for folder in (NATIVE, models) for file in sorted(folder.iterdir()) if file.is_file()]
        recipe = (version(), os.uname().machine, _FLAGS, _LIBRARY_FLAGS, [file.read_bytes() for file in files])
        key = hashlib.sha256(repr(recipe).encode()).hexdigest()
        image = disk_cache.read(key, bytes)
        if image is None:
            # One translation unit parses the standard headers only once.
            parts = _including(*(file for file in files if file.suffix == ".cc"))
            image = _compile(*_LIBRARY_FLAGS, "-I", NATIVE, *parts, *_STDIN, f"-Wl,-soname,tl-sim-{key}.so")
            disk_cache.write(key, image)
        # A file in memory outlives any clearing of the cache, and leaves nothing behind.
        self._descriptor = ctypes.CDLL(None).memfd_create(b"tl-sim", 1)  # closed on exec; conda's `os` lacks it
        Path(self._file).write_bytes(image)
        self.launch = ctypes.CDLL(self._file).tl_sim_launch
        self.launch.restype = ctypes.c_bool

    @property
    def _file(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def compile(self, source: str, flags: Sequence[str] = (), empty_headers: Sequence[str] = ()) -> bytes:
        """A shared library of `source`, which sees the simulator's and the backend's declarations."""
        headers = _including(NATIVE / "device.h", self._models / "models.h", NATIVE / "builtins.h")
        with tempfile.TemporaryDirectory() as scratch:
            for name in empty_headers:
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).touch()
            folders = [f"-I{folder}" for folder in (scratch, self._models / "include", NATIVE / "include")]
            libraries = self._file, "-lm", "-lc", "-lgcc"
            return _compile(*_KERNEL_FLAGS, *flags, *folders, *headers, *_STDIN, *libraries, source=source)


def library(models: Path) -> Library:
    with _building:
        if models not in _libraries:
            _libraries[models] = Library(models)
        return _libraries[models]


def line_at(image: bytes, offset: int) -> int:
    """The line of source that an address within a compiled library came from, or 0."""
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        Path(file.name).write_bytes(image)
        found = re.search(r":(\d+)", _run("addr2line", "-s", "-e", file.name, hex(offset)))
    return int(found[1]) if found else 0
