"""The commands about the installation."""

import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import importlib_metadata
from rich.filesize import decimal
from rich.text import Text

import tl_core
from tl_core import plugins, targets
from tl_core.cli.common import config_option, show_table, target_option
from tl_core.pipeline.config_keys import options_from
from tl_core.pipeline.driver import extended, pipeline
from tl_core.pipeline.options import declared_options
from tl_core.pipeline.tile_ops import tile_ops
from tl_core.runtime import cache as kernel_cache
from tl_core.targets import Finding


@click.command("plugins")
def plugins_() -> None:
    """List the plugins, and what each provides."""
    provided = [
        (plugin, f"target {entry.name}" + (f" ({', '.join(entry.architectures)})" if entry.architectures else ""))
        for plugin, entry in targets.providers().values()
    ]
    provided += [(plugin, f"T.{name}") for name, (plugin, _) in tile_ops().items()]
    rows = []
    for plugin in plugins.loaded():
        provides = "; ".join(text for owner, text in provided if owner == plugin.name)
        rows.append((plugin.name, plugin.origin, ", ".join(plugin.hooks), provides))
    show_table(["plugin", "from", "hooks", "provides"], [*rows, *((name, "blocked") for name in plugins.blocked())])


@click.command()
@target_option
@config_option
def passes(target: str, pass_configs: dict[str, Any]) -> None:
    """List the passes for a target in order, and who gave each."""
    rows = []
    for each in pipeline(extended(targets.resolve(target).target), options_from(pass_configs)):
        remarks = ["optional"] if each.definition.optional else []
        remarks += [f"replaces {each.replaced}'s"] if each.replaced else []
        remarks += [f"disabled by {each.disabled_by}"] if each.disabled_by else []
        name = Text(each.name, style="strike" if each.disabled_by else "cyan")
        rows.append((each.phase.name, name, each.plugin, "; ".join(remarks)))
    show_table(["phase", "pass", "plugin", ""], rows)


@click.command()
def options() -> None:
    """List the keys of pass_configs."""
    declared = sorted(declared_options().items())
    rows = [(name, repr(option.default), plugin, option.help) for name, (plugin, option) in declared]
    show_table(["key", "default", "from", "meaning"], rows)


def _cache_contents() -> str:
    sizes = [path.stat().st_size for path in kernel_cache.entries()]
    return f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}, {decimal(sum(sizes))}"


@click.group()
def cache() -> None:
    """Look at or empty the cache of compiled kernels."""


@cache.command()
def info() -> None:
    """Show where the cache is, and how much it holds."""
    click.echo(f"{kernel_cache.folder()}: {_cache_contents()}, of at most {decimal(kernel_cache.LIMIT)}")


@cache.command()
def clear() -> None:
    """Delete every entry. Other files in the folder stay."""
    contents = _cache_contents()
    kernel_cache.clear_cache()
    click.echo(f"{kernel_cache.folder()}: removed {contents}")


@click.command()
def doctor() -> None:
    """Look for toolchains and GPUs.

    It says how to get what is missing, and fails only if no backend is installed or a plugin is broken.
    """
    versions = ", ".join(f"{name} {importlib_metadata.version(name)}" for name in ("tl-core", "apache-tvm"))
    findings = [("core", Finding("versions", True, f"{versions}, Python {platform.python_version()}"))]
    for plugin, entry in targets.providers().values():
        with plugins.blaming(plugin, f"diagnosing {entry.name}"):
            found = entry.diagnose() if entry.diagnose else ()
            findings += [(entry.name, finding) for finding in (Finding("plugin", True, plugin), *found)]
    findings += [(name, Finding("plugin", False, targets.how_to_get(name))) for name in targets.missing()]
    states = {True: Text("found", "green"), False: Text("missing", "yellow")}
    show_table(["backend", "part", "", ""], [(name, it.subject, states[it.found], it.text) for name, it in findings])
    if not targets.entries():
        raise click.ClickException("no backend is installed, so nothing can be compiled.")
    click.echo(f'\nThe target "auto" is {targets.choose("auto")}.')


@click.command(context_settings={"ignore_unknown_options": True})
@target_option
@click.argument("arguments", metavar="[PYTEST_ARG]...", nargs=-1, type=click.UNPROCESSED)
def conformance(target: str, arguments: Sequence[str]) -> None:
    """Run the conformance cases on a target. This needs pytest.

    \b
    tlc conformance --target cpu -k "not float8"
    """
    name = targets.resolve(target).name
    try:
        import pytest
    except ModuleNotFoundError:
        raise click.ClickException("the cases run under pytest: pip install pytest") from None

    class OnTarget:
        def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
            metafunc.parametrize("target", [name])

    cases = Path(tl_core.__file__).with_name("conformance") / "__init__.py"
    isolated = ["-c", os.devnull, "--rootdir", str(cases.parent), "--noconftest", "-p", "no:cacheprovider"]
    if pytest.main([*isolated, str(cases), *arguments], plugins=[OnTarget()]):
        sys.exit(1)


COMMANDS = [plugins_, passes, options, cache, doctor, conformance]
