"""A tile compiler for GPUs that runs TileLang programs."""

from tl_core.config_keys import PassConfigKey
from tl_core.errors import ArgumentError, CompileError, ConfigError, DeviceError, PluginError
from tl_core.hookspec import hookimpl
from tl_core.runtime.cache import clear_cache, disable_cache, enable_cache, is_cache_enabled
from tl_core.runtime.kernel import Kernel, compile

__all__ = [
    "ArgumentError",
    "CompileError",
    "ConfigError",
    "DeviceError",
    "Kernel",
    "PassConfigKey",
    "PluginError",
    "clear_cache",
    "compile",
    "disable_cache",
    "enable_cache",
    "hookimpl",
    "is_cache_enabled",
]
