"""Tells whether a file is still the one that Python ran.

A program is built from its source, maybe long after the import. Code cannot vouch for all of that text: the annotation
that declares a tensor in a function's body leaves no trace in it. So a module is noted when it imports the compiler.
"""

import os
import sys
import time
from importlib.machinery import ModuleSpec

_STARTED = time.time()
_stamps: dict[str, tuple[int, int, int]] = {}


def _stamp(file: str) -> tuple[int, int, int]:
    """Its date would not do: `mv`, `cp -p` and tar keep that."""
    status = os.stat(file)
    return status.st_ino, status.st_size, status.st_ctime_ns


class _NotingSpec(ModuleSpec):
    """Python has no hook for importing a module that is already loaded, but each such import asks this of its spec."""

    @property
    def _initializing(self) -> bool:
        code = sys._getframe(1).f_code
        if code.co_name == "<module>" and os.path.isfile(code.co_filename):
            _stamps[code.co_filename] = _stamp(code.co_filename)
        return bool(vars(self).get("_initializing"))

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        vars(self)["_initializing"] = value


def note_importers_of(module: str) -> None:
    sys.modules[module].__spec__.__class__ = _NotingSpec


def is_recent(file: str) -> bool:
    """Whether it was saved or replaced while this process ran."""
    return os.path.isfile(file) and os.path.getctime(file) > _STARTED


def is_as_imported(file: str) -> bool:
    return not is_recent(file) or _stamps.get(file) == _stamp(file)
