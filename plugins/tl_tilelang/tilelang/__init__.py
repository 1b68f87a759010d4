"""TileLang's import name, served by the tl-core compiler. This is not upstream TileLang."""

# ruff: noqa: F401, I001

from tilelang.env import env  # first: it refuses a folder that also holds upstream TileLang

import importlib.metadata
import logging
from typing import Any

import tvm

import tl_core
from tilelang import _paths, _tvm
from tl_core.importers import note_importers_of
from tl_core.jitting.fixed import FIXED_PACKAGES

FIXED_PACKAGES.add(__name__)
_tvm.add_missing_names()
_paths.install()

# `tilelang.jit` and `tilelang.env` are modules to `import`, and objects as attributes. So the modules come first.
importlib.import_module("tilelang.jit")

from tilelang import language  # noqa: E402
from tilelang._engine import lower, register_c_postproc, register_cuda_postproc, register_hip_postproc  # noqa: E402
from tl_core import (  # noqa: E402
    JITKernel,
    PassConfigKey,
    Profiler,
    TensorSupplyType,
    autotune,
    cdiv,
    clear_cache,
    compile,
    disable_cache,
    enable_cache,
    is_cache_enabled,
    jit,
    next_power_of_2,
    set_log_level,
)
from tl_core.language.dtypes import DataType  # noqa: E402
from tl_core.layout import Fragment, Layout  # noqa: E402

note_importers_of(__name__)
note_importers_of(language.__name__)
logger = logging.getLogger(__name__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.metadata.version("tilelang")
    if (module := _paths.submodule(__name__, name)) is not None:
        return module
    return getattr(tl_core, name)
