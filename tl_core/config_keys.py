"""TileLang's names for the keys of `pass_configs`."""

import shlex
from collections.abc import Mapping, Sequence
from enum import Enum, EnumMeta
from typing import Any

from tl_core.errors import ConfigError, suggestion
from tl_core.pipeline.options import declared_options, resolve_options


class _Suggesting(EnumMeta):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in cls.__members__:
            return cls.__members__[name]
        raise AttributeError(f"PassConfigKey has no {name}. {suggestion(name, cls.__members__)}")


class PassConfigKey(str, Enum, metaclass=_Suggesting):
    """A key that no plugin declares as an option only tunes TileLang's internals. It is accepted, and has no effect."""

    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_ALLOW_TF32 = "tl.allow_tf32"
    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"

    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_DYNAMIC_TAIL_SPLIT = "tl.disable_dynamic_tail_split"
    TL_DISABLE_LOOP_UNSWITCHING = "tl.disable_loop_unswitching"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DISABLE_SHUFFLE_ELECT = "tl.disable_shuffle_elect"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_DISABLE_VECTORIZE_256 = "tl.disable_vectorize_256"
    TL_DYNAMIC_ALIGNMENT = "tl.dynamic_alignment"
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_ENABLE_LOWER_LDGSTG = "tl.enable_lower_ldgstg"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_ENABLE_PTXAS_VERBOSE_OUTPUT = "tl.enable_ptxas_verbose_output"
    TL_FORCE_LET_INLINE = "tl.force_let_inline"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    TL_SIMPLIFY = "tl.Simplify"
    TL_STORAGE_REWRITE_DETECT_INPLACE = "tl.storage_rewrite_detect_inplace"
    TIR_DISABLE_CSE = "tir.disable_cse_tir"
    TIR_DISABLE_STORAGE_REWRITE = "tir.disable_storage_rewrite"
    TIR_DISABLE_VECTORIZE = "tir.disable_vectorize"
    TIR_MERGE_STATIC_SMEM = "tir.merge_static_smem"
    TIR_USE_ASYNC_COPY = "tir.use_async_copy"


_TILELANG_KEYS = frozenset(key.value for key in PassConfigKey)


def options_from(pass_configs: Mapping[Any, Any] | None, compile_flags: str | Sequence[str] | None) -> dict[str, Any]:
    """Every declared option, given the arguments of `compile`."""
    if not isinstance(pass_configs, Mapping | None):
        return resolve_options(pass_configs)
    given, declared = (
        {str(getattr(key, "value", key)): value for key, value in (pass_configs or {}).items()},
        declared_options(),
    )
    for name in given.keys() - declared.keys() - _TILELANG_KEYS:
        raise ConfigError(f"pass_configs has no option {name!r}", hint=suggestion(name, {*declared, *_TILELANG_KEYS}))
    sources = given.get("tl.compile_flags"), given.get("tl.device_compile_flags"), compile_flags
    given["tl.compile_flags"] = [flag for source in sources for flag in _flags(source)]
    return resolve_options({name: value for name, value in given.items() if name in declared})


def _flags(source: Any) -> list[str]:
    if isinstance(source, str):
        return shlex.split(source)
    if not isinstance(source, list | tuple | None):
        raise ConfigError(f"compile flags are a string or a list of strings, not {source!r}")
    return list(source or ())
