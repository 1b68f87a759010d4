"""Which plugins this process has."""

import functools
import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import importlib_metadata
import pluggy

from tl_core.errors import ConfigError, PluginError, suggestion
from tl_core.locks import Lock
from tl_core.plugins.digests import core_digest, package_digest
from tl_core.plugins.hookspec import API_VERSION, Hooks, Observers

GROUP = "tl_core"
CORE = "tl-core"
"""Stands where a plugin's name would, for what the core itself contributes."""


Item = TypeVar("Item")


@dataclass(frozen=True)
class Plugin:
    name: str
    origin: str
    """The distribution and its version, or "registered in-process"."""
    hooks: tuple[str, ...]
    digest: str
    """Changes whenever the plugin's behaviour may have."""


class _Registry:
    """The plugins of this process."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager(GROUP)
        self.manager.add_hookspecs(Hooks)
        self.manager.add_hookspecs(Observers)
        self.plugins: dict[str, Plugin] = {}
        self.blocked = {name.strip() for name in os.environ.get("TL_BLOCK_PLUGINS", "").split(",")} - {""}
        self.memo: dict[Any, Any] = {}
        self.lock = Lock()
        self.current = False

    def refresh(self) -> "_Registry":
        """Import the installed plugins that are missing. A broken one fails again at every use."""
        with self.lock:
            if not self.current:
                self.current = True  # a plugin may ask about plugins as it is imported
                try:
                    for entry in _entry_points().values():
                        if entry.name not in self.plugins and entry.name not in self.blocked:
                            self.load(entry)
                except BaseException:
                    self.current = False
                    raise
        return self

    def load(self, entry: importlib_metadata.EntryPoint) -> None:
        try:
            plugin = entry.load()
        except Exception as error:
            way_out = f"Repair or uninstall it, or set TL_BLOCK_PLUGINS={entry.name}."
            raise PluginError(entry.name, f"importing {entry.value} raised {error!r}. {way_out}") from error
        if not self.hooks_of(plugin, entry.name):
            raise PluginError(entry.name, f"{entry.value} has no function marked with @tl_core.hookimpl.")
        # The installer's record has a hash of each file, also of the distribution's other packages.
        record = (entry.dist and entry.dist.read_text("RECORD")) or ""
        digest = hashlib.sha256((record + package_digest(entry.module.partition(".")[0])).encode()).hexdigest()
        self.add(plugin, entry.name, _origin(entry), digest)

    def add(self, plugin: object, name: str, origin: str, digest: str) -> None:
        if name in self.plugins:
            raise PluginError(name, f"a plugin of this name is there already ({self.plugins[name].origin}).")
        if (version := getattr(plugin, "TL_API_VERSION", API_VERSION)) != API_VERSION:
            raise PluginError(name, f"it needs plugin API version {version!r}, but this tl-core has {API_VERSION}.")
        hooks = self.hooks_of(plugin, name)
        try:
            self.manager.register(plugin, name)
        except (pluggy.PluginValidationError, ValueError) as error:
            if self.manager.has_plugin(name):
                self.manager.unregister(name=name)
            raise PluginError(name, str(error)) from error
        self.plugins[name] = Plugin(name, origin, hooks, digest)
        self.memo.clear()

    def hooks_of(self, plugin: object, name: str) -> tuple[str, ...]:
        known = [hook for hook in (*vars(Hooks), *vars(Observers)) if hook.startswith("tl_")]
        hooks = set()
        for attribute in dir(plugin):
            marks = self.manager.parse_hookimpl_opts(plugin, attribute)
            if marks is None:
                if attribute in known:
                    raise PluginError(name, f"{attribute} would never be called. Mark it with @tl_core.hookimpl.")
                continue
            hook = marks.get("specname") or attribute
            if hook not in known:
                raise PluginError(name, f"there is no hook {hook!r}. {suggestion(hook, known)}")
            if marks.get("wrapper") or marks.get("hookwrapper"):
                raise PluginError(name, f"{hook} is a wrapper, and tl-core's hooks cannot be wrapped.")
            hooks.add(hook)
        return tuple(sorted(hooks))

    def remove(self, name: str) -> None:
        if self.plugins.pop(name, None):
            self.manager.unregister(name=name)
            self.memo.clear()


_registry = _Registry()


def _origin(entry: importlib_metadata.EntryPoint) -> str:
    # Asking the distribution would import the email package to parse its metadata, which is most of a cache hit.
    text = (entry.dist and entry.dist.read_text("METADATA")) or ""
    fields = [re.search(rf"^{field}: *(\S+)", text, re.MULTILINE) for field in ("Name", "Version")]
    return " ".join(field[1] for field in fields if field) or entry.value


@functools.cache
def _entry_points() -> dict[str, importlib_metadata.EntryPoint]:
    found: dict[str, importlib_metadata.EntryPoint] = {}
    for entry in sorted(importlib_metadata.entry_points(group=GROUP), key=lambda entry: entry.name):
        if (other := found.setdefault(entry.name, entry)) is not entry and entry.name not in _registry.blocked:
            raise PluginError(entry.name, f"both {_origin(other)} and {_origin(entry)} install a plugin of this name.")
    return found


def loaded() -> list[Plugin]:
    """The active plugins, by name."""
    return [plugin for _, plugin in sorted(_registry.refresh().plugins.items())]


def implementations(hook: str) -> list[pluggy.HookImpl]:
    """By the name of their plugin."""
    found = getattr(_registry.refresh().manager.hook, hook).get_hookimpls()
    return sorted(found, key=lambda each: each.plugin_name)


def blocked() -> list[str]:
    return sorted(_registry.blocked)


def register(plugin: object, name: str | None = None) -> str:
    """Add a module or object with hook implementations, and return its name.

    Its code and state cannot be fingerprinted, so kernels built with it are shared with no other registration.
    """
    name = name or getattr(plugin, "__name__", type(plugin).__name__)
    with _registry.lock:
        if name in _registry.blocked:
            raise PluginError(name, "this name is blocked.")
        _registry.refresh().add(plugin, name, "registered in-process", uuid.uuid4().hex)
    return name


def unregister(name: str) -> None:
    """Remove a plugin that `register` added."""
    with _registry.lock:
        ours = _registry.plugins.keys() - _entry_points().keys()
        if name not in ours:
            raise ConfigError(f"no plugin was registered as {name!r}", hint=suggestion(name, ours))
        _registry.remove(name)


@contextmanager
def registered(plugin: object, name: str | None = None) -> Iterator[str]:
    """`register` for the length of a `with` block."""
    name = register(plugin, name)
    try:
        yield name
    finally:
        with _registry.lock:
            _registry.remove(name)


def block(name: str) -> None:
    """Turn a plugin off, as TL_BLOCK_PLUGINS does. Before the first compile, it is not even imported."""
    with _registry.lock:
        known = {*importlib_metadata.entry_points(group=GROUP).names, *_registry.plugins, *_registry.blocked}
        if name not in known:
            raise ConfigError(f"there is no plugin {name!r}", hint=suggestion(name, known))
        _registry.blocked.add(name)
        _registry.remove(name)


def unblock(name: str) -> None:
    """Let an installed plugin load again."""
    with _registry.lock:
        _registry.blocked.discard(name)
        _registry.current = False
        _entry_points.cache_clear()


def per_plugin_set(function: Callable[[], Item]) -> Callable[[], Item]:
    """Remember a function's result until a plugin comes or goes."""

    @functools.wraps(function)
    def remembered() -> Item:
        with _registry.lock:
            memo = _registry.refresh().memo
            if function not in memo:
                memo[function] = function()
            return memo[function]

    return remembered


@per_plugin_set
def fingerprint() -> str:
    """A digest of the code of the core and of every active plugin, for cache keys."""
    parts = [core_digest(), *(f"{plugin.name}={plugin.digest}" for plugin in loaded())]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()
