"""The launch path on the stand-in driver: real native stubs and the real CUDA backend, with no passes or NVRTC."""

import ctypes
from dataclasses import dataclass

import numpy as np
from tl_cuda.backend import CudaBackend, for_architecture
from tvm import ir, tirx

from tl_core.backend.backend import Binary
from tl_core.ir import nodes, ops
from tl_core.ir.launch import Launch
from tl_core.pipeline.driver import Lowered, split
from tl_core.runtime.arguments import describe
from tl_core.runtime.kernel import assemble
from tl_core.runtime.memory import device_view
from tl_core.runtime.signature import signature_of
from tl_core.runtime.variants import Recipe, Variants, rules_for

LIBRARY = ctypes.CDLL("libcuda.so.1")
_POINTERS = ctypes.POINTER(ctypes.c_void_p)
HOOK = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint), ctypes.c_uint64, _POINTERS, ctypes.c_int, ctypes.c_int
)


def state(name):
    return ctypes.c_int.in_dll(LIBRARY, name)


def set_hook(hook):
    ctypes.c_void_p.in_dll(LIBRARY, "on_launch").value = ctypes.cast(hook, ctypes.c_void_p).value


@dataclass
class Seen:
    name: str
    grid: tuple
    block: tuple
    shared_bytes: int
    stream: int
    cooperative: bool
    device: int
    parameters: list


class Recorder(list):
    """The launches so far. `formats` has a NumPy dtype for each parameter."""

    formats = ()

    def __init__(self):
        self.hook = HOOK(self.record)

    def record(self, name, shape, stream, pointers, cooperative, device):
        sized = [(pointers[index], np.dtype(each)) for index, each in enumerate(self.formats)]
        values = [np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0] for address, dtype in sized]
        self.append(
            Seen(name.decode(), tuple(shape[:3]), tuple(shape[3:6]), shape[6], stream, cooperative, device, values)
        )


MAP = np.dtype(
    [("address", "u8"), ("sizes", "u8", 5), ("strides", "u8", 4), ("box", "u2", 5), ("codes", "u2", 5), ("", "V28")]
)


def gpu(array, device=0):
    """The array's own memory, claimed to be on a GPU."""
    tensor = describe(array, "")
    return device_view(tensor, tensor.address, 2, device)


def aligned(shape, dtype, offset=0):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 256, np.uint8)
    start = -raw.ctypes.data % 64 + offset * np.dtype(dtype).itemsize
    return raw[start : start + size].view(dtype).reshape(shape)


def tensor(name, shape, dtype="float32", strides=()):
    return nodes.buffer(name, shape, dtype, "global", strides)


def launch(grid, *uses, writes=(), threads=128, host=(), **settings):
    """A launch whose body only mentions its arguments."""
    pointed = [
        nodes.region(each, [0] * len(each.ty.shape)) if nodes.is_buffer(each) else each for each in (*writes, *uses)
    ]
    body = ops.EXTERN.stmt(*pointed, name="use", access="w" * len(writes) + "r" * len(uses))
    blocks = tuple(ir.Var(f"b{axis}", "int64") for axis in range(len(grid)))
    return [*host, Launch(blocks, tuple(grid), ir.Var("t", "int32"), threads, body, (), settings).nest()]


def function(params, *launches):
    return tirx.PrimFunc(params, nodes.sequence(stmt for each in launches for stmt in each)).with_attr("name", "demo")


class Unbuilt(CudaBackend):
    def toolchain(self):
        return None

    def build(self, kernels, options):
        names = tuple(str(func.attrs["name"]) for func in kernels)
        return Binary("", names, b"\x7fELF", f".target {self.name.removeprefix('cuda:').replace('90', '90a')}\n")


@dataclass(frozen=True, eq=False)
class Prelowered(Recipe):
    """Its "lowering" appends the symbols, and notes the variant in the kernel's name."""

    lowered: tirx.PrimFunc = None

    def lower(self, variant):
        marks = "".join(map(str, sorted(variant.irregular))) + "w" * variant.wide + "o" * variant.overlapping
        functions = []
        for func in split(self.lowered or self.program):
            known = {*func.params, *(bind.var for bind in Launch.of(func).host)}
            symbols = [arg for arg in Launch.of(func).body.value.args if isinstance(arg, ir.Var) and arg not in known]
            name = f"{func.attrs['name']}:{marks}"
            functions.append(tirx.PrimFunc([*func.params, *symbols], func.body).with_attr("name", name))
        return Lowered(functions, [])


def kernel_of(program, lowered=None, out_idx=None, architecture="sm_90"):
    backend = Unbuilt(for_architecture(architecture).target, architecture)
    rules = rules_for(signature_of(program, out_idx), backend)
    return assemble(backend, Variants(rules, Prelowered(program, backend, {}, rules, lowered=lowered)))
