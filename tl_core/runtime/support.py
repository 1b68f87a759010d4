"""The records that native code shares with Python, and the machine code of support.ll, built once."""

import ctypes
import threading
from functools import cache
from pathlib import Path
from string import Template
from typing import NamedTuple

import tvm_ffi

from tl_core.backend.backend import EntryPoints
from tl_core.runtime import llvm

MAX_RANK = 5
"""Of a tensor map."""
_WORD = ctypes.c_int64


class Function(ctypes.Structure):
    """One launch's kernel on one device."""

    _fields_ = (("handle", ctypes.c_uint64), ("resident_blocks", _WORD))


class MapState(ctypes.Structure):
    """The constant arguments for encoding a tensor map, and the latest map beside the values that it is for."""

    _fields_ = (
        *((name, ctypes.c_int32) for name in ("busy", "rank", "dtype", "interleave", "swizzle", "promotion", "fill")),
        ("box", ctypes.c_uint32 * MAX_RANK),
        ("steps", ctypes.c_uint32 * MAX_RANK),
        ("key", _WORD * (2 * MAX_RANK)),  # the address, the sizes, the strides
        ("map", ctypes.c_char * 128),
    )


class Site(ctypes.Structure):
    """What serves one class of call on one device. Setting `device`, or a `next` that points here, publishes it."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("entry", "admit", "launches", "owner", "next", "device_type", "device", "call_class"),
            *("context", "functions", "maps", "captured", *EntryPoints._fields),
        )
    )


NO_DEVICE = 2**64 - 1


class Support(NamedTuple):
    """The functions of support.ll, and what keeps them loaded."""

    run: ctypes.c_void_p
    pass_on: ctypes.c_void_p
    tensor_map: ctypes.c_void_p
    module: tvm_ffi.Module


@cache
def ffi_library() -> ctypes.PyDLL:
    return ctypes.PyDLL(tvm_ffi.libinfo.find_libtvm_ffi())


_building = threading.Lock()


def support() -> Support:
    with _building:  # a second copy would be dropped, while code that calls it lived on
        return _build()


@cache
def _build() -> Support:
    python = ("PyGILState_Ensure", "PyGILState_Release", "PyObject_CallMethod", "PyLong_AsLongLong", "Py_DecRef")
    ffi = ("TVMFFIEnvGetStream", "TVMFFIEnvGetDLPackManagedTensorAllocator")
    libraries = ((ctypes.pythonapi, python), (ffi_library(), ffi), (ctypes.CDLL(None), ("memcmp", "memmove")))
    functions = {name: llvm.pointer_to(library[name]) for library, names in libraries for name in names}
    offsets = {field[0]: getattr(kind, field[0]).offset for kind in (Site, MapState) for field in kind._fields_}
    exports = (ctypes.c_void_p * 3)()
    others = {"exports": llvm.pointer_to(exports), "key_bytes": MapState.key.size, "max_rank": MAX_RANK}
    text = Template(Path(__file__).with_suffix(".ll").read_text()).substitute(offsets, **functions, **others)
    module = llvm.load_module(text)
    module["link"]()
    run, pass_on, tensor_map = map(ctypes.c_void_p, exports)
    return Support(run, pass_on, tensor_map, module)
