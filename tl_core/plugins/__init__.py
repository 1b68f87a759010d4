"""Finding, registering and asking plugins.

A plugin is a module named in the entry-point group "tl_core", or any object given to `register`. Installed
plugins are imported when a hook is first needed, never by `import tl_core`.
"""

from tl_core.plugins.calls import blaming, by_name, collect, notify
from tl_core.plugins.registry import (
    CORE,
    GROUP,
    Plugin,
    block,
    blocked,
    fingerprint,
    loaded,
    per_plugin_set,
    register,
    registered,
    unblock,
    unregister,
)

__all__ = [
    "CORE",
    "GROUP",
    "Plugin",
    "blaming",
    "block",
    "blocked",
    "by_name",
    "collect",
    "fingerprint",
    "loaded",
    "notify",
    "per_plugin_set",
    "register",
    "registered",
    "unblock",
    "unregister",
]
