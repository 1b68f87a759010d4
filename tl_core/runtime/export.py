"""Kernels in files, which run with no toolchain."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tl_core import targets
from tl_core.backend.backend import Backend, GpuBackend
from tl_core.errors import CompileError, ConfigError
from tl_core.runtime import archive, explain
from tl_core.runtime.archive import Build
from tl_core.runtime.cache import replace_file
from tl_core.runtime.variants import Recipe, Variants, all_irregular, rules_for


def export(own: Backend, variants: Variants, path: str | os.PathLike[str], names: str | Sequence[str] | None) -> None:
    backends = [own] if names is None else map(targets.resolve, [names] if isinstance(names, str) else names)
    builds = {backend.name: _builds(own, variants, backend) for backend in backends}
    if not builds:
        raise ConfigError("an export needs at least one target")
    replace_file(Path(path), archive.dumps({"signature": variants.rules.signature, "builds": builds}, compression=9))


def _builds(own: Backend, variants: Variants, backend: Backend) -> list[Build]:
    """The classes of call met so far, the likeliest others, and one that serves every call."""
    if variants.recipe is None:
        if backend.name != own.name:
            raise ConfigError(f"a kernel from a file has no program to compile for {backend.name}")
        return list(variants.builds.values())
    rules = rules_for(variants.rules.signature, backend)
    recipe = Recipe(variants.recipe.program, backend, variants.recipe.options, rules)
    recipe = variants.recipe if backend.name == own.name else recipe  # a schedule is for one target
    builds = [recipe.build(rules.usual)]
    builds[0].binary.require()
    if backend.toolchain() is None:
        raise ConfigError(f"the target {backend.name} makes no binary to export", hint="Name a GPU target.")
    in_place, irregular = replace(rules.usual, overlapping=True), all_irregular(rules.usual, rules)
    others = [*variants.builds, in_place, irregular, replace(irregular, wide=True, overlapping=True)]
    for variant in dict.fromkeys(other for other in others if other != rules.usual):
        try:
            builds.append(recipe.build(variant))
        except CompileError as error:  # such a call is refused with or without an export
            calls = explain.describe_variant(variant, variants.rules.signature)
            warnings.warn(f"the export for {backend.name} has no build for {calls}: {error}", stacklevel=4)
    return builds


def read(path: str | os.PathLike[str], target: str | None) -> tuple[Backend, Variants]:
    try:
        content = archive.loads(Path(path).read_bytes())
    except archive.DamagedFile as error:
        raise archive.DamagedFile(f"cannot load {os.fspath(path)}: {error}") from None
    if not isinstance(content, dict):
        raise archive.DamagedFile(f"cannot load {os.fspath(path)}: it is a cache entry, and not an export")
    builds, here = content["builds"], targets.resolve(target)
    fitting = [name for name in builds if name == here.name]
    if isinstance(here, GpuBackend):
        fitting += [name for name in builds if here.runs(name)]
    if not fitting and target not in (None, "auto"):
        raise ConfigError(f"{os.fspath(path)} has no build for {here.name}", hint=f"It has: {', '.join(builds)}.")
    name = [*fitting, *builds][0]
    backend = targets.resolve(name)
    return backend, Variants(rules_for(content["signature"], backend), None, builds[name])
