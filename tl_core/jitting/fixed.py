"""What a recording takes on trust. Anything that is neither listed here nor watched makes `jit` trace again."""

import functools
import sys

FIXED_PACKAGES = {"tl_core", "tvm", "tvm_ffi", "ml_dtypes"}
"""The compiler. A package that only adds to the language, and keeps no state of a user's, may add its name."""

_FIXED_MODULES = {
    *("abc", "collections.abc", "contextlib", "enum", "importlib._bootstrap", "re", "typing"),
    *("numpy._core", "numpy.core", "numpy.lib._index_tricks_impl", "numpy.lib.index_tricks"),
}
"""Their state is only caches. Code that they call back is still recorded."""

OUTPUT_MODULES = {"logging", "warnings", "_py_warnings"}
"""They tell, and do not answer. Nothing under a call into them is recorded."""

DEVICE_FACTS = {
    "current_device",
    "device_count",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "is_available",
    "is_bf16_supported",
}
"""Functions of `torch.cuda` whose answers depend only on their arguments and on the current device."""

GETTERS = {
    "posix.getcwd",
    "torch.get_default_dtype",
    "torch.is_grad_enabled",
    "torch._C._cuda_getDevice",
    "torch._C._get_cublas_allow_tf32",
    "torch._C._get_deterministic_algorithms",
    "torch._C._get_float32_matmul_precision",
}
"""Native functions that take no argument, and are cheap enough to ask again in every call."""

PURE_MODULES = {
    *("builtins", "math", "cmath", "itertools", "functools", "collections", "re", "types", "weakref", "numpy"),
    *("_abc", "_bisect", "_collections", "_contextvars", "_functools", "_heapq", "_json", "_operator", "_sre"),
    *("_struct", "_hashlib", "_weakref", "_warnings"),
}
"""Their native functions and methods read nothing but their arguments, except for the `IMPURE` ones."""

IMPURE = {
    *(f"builtins.{name}" for name in ("breakpoint", "eval", "exec", "globals", "input", "open")),
    *("numpy.fromfile", "numpy.random"),
}

PURE_FUNCTIONS = {"posix.fspath", "posix._path_normpath", "posix._path_splitroot_ex", "sys.intern", "_thread.get_ident"}

TENSOR_MAKERS = {"torch.empty", "torch.full", "torch.ones", "torch.tensor", "torch.zeros"}
"""Programs make a tensor to ask about its dtype. These read only the default dtype."""
TENSOR_CONVERSIONS = {"float", "item", "to", "tolist", "view"}
TENSOR_METADATA = {"dim", "element_size", "is_contiguous", "is_floating_point", "numel", "size", "stride"}
TENSOR_METADATA |= {"shape", "dtype", "device", "ndim", "is_cuda", "itemsize", "__len__"}

STATELESS_TYPES = {
    *(f"builtins.{name}" for name in ("int", "float", "complex", "str", "bytes", "range", "slice", "code", "object")),
    *(f"builtins.{name}" for name in ("NoneType", "NotImplementedType", "ellipsis", "PyCapsule")),
    *(f"builtins.{kind}_descriptor" for kind in ("getset", "member", "method", "classmethod", "wrapper")),
    *(f"torch.{name}" for name in ("dtype", "device", "finfo", "iinfo", "layout", "memory_format")),
    *(f"numpy.{name}" for name in ("generic", "dtype", "ufunc", "_ArrayFunctionDispatcher")),
    *("torch._C._CudaDeviceProperties", "types.GenericAlias", "types.UnionType", "decimal.Decimal"),
    *("_collections._tuplegetter", "collections._tuplegetter", "_thread.lock", "_thread.RLock"),
    *("operator.attrgetter", "operator.itemgetter", "_abc._abc_data", "_struct.Struct"),
}
"""Native types whose instances hold nothing that could change a program."""


def is_under(name: object, listed: set[str]) -> bool:
    """Whether a dotted name is listed, or lies in something that is."""
    text = str(name)
    while text and text not in listed:
        text = text.rpartition(".")[0]
    return bool(text)


@functools.cache
def is_fixed(module: object) -> bool:
    is_generated = str(module).startswith("namedtuple_")
    return is_generated or is_under(module, FIXED_PACKAGES) or is_under(module, _FIXED_MODULES)


def is_library(module: object) -> bool:
    """Its classes gain no attributes, and it is too large to be watched whole."""
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("numpy", "torch")
