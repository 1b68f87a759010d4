"""Asking the plugins, and blaming the one that fails."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tl_core.errors import CompileError, DeviceError, PluginError
from tl_core.plugins.registry import implementations

Item = TypeVar("Item")


@contextmanager
def blaming(plugin: str, activity: str) -> Iterator[None]:
    """Turn a crash into a `PluginError`. Errors that already say who is at fault go through."""
    try:
        yield
    except (CompileError, DeviceError, PluginError):
        raise
    except Exception as error:
        raise PluginError(plugin, f"{activity} raised {type(error).__name__}: {error}") from error


def _calls(hook: str, arguments: dict[str, Any]) -> list[tuple[str, Callable[[], Any]]]:
    return [
        (each.plugin_name, functools.partial(each.function, *(arguments[name] for name in each.argnames)))
        for each in implementations(hook)
    ]


def collect(hook: str, kind: type[Item], **arguments: object) -> list[tuple[str, Item]]:
    """What all plugins answer to a hook, each item beside the name of its plugin."""
    answers = []
    for plugin, call in _calls(hook, arguments):
        with blaming(plugin, hook):
            answer = call()
            if isinstance(answer, kind):
                raise PluginError(plugin, f"{hook} returned one {kind.__name__}. Put it in a list.")
            for item in answer or ():
                if not isinstance(item, kind):
                    raise PluginError(plugin, f"{hook} must return a list of {kind.__name__}, but it holds {item!r}.")
                answers.append((plugin, item))
    return answers


def by_name(answers: list[tuple[str, Any]], what: str) -> dict[str, tuple[str, Any]]:
    """Answers by their `name`, which must differ."""
    named: dict[str, tuple[str, Any]] = {}
    for plugin, item in answers:
        if item.name in named:
            raise PluginError(plugin, f"its {what} {item.name!r} is also provided by {named[item.name][0]!r}.")
        named[item.name] = plugin, item
    return named


def notify(hook: str, **arguments: object) -> None:
    """Call every implementation of an observer hook."""
    for plugin, call in _calls(hook, arguments):
        with blaming(plugin, hook):
            call()
