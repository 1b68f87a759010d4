"""Compiling many programs on an executor, whose workers may be on other machines and need no GPU."""

from collections.abc import Generator, Mapping
from concurrent.futures import Executor, as_completed
from dataclasses import replace
from typing import Any

from tvm_ffi.serialization import from_json_graph_str, to_json_graph_str

from tl_core.errors import CompileError
from tl_core.pipeline import Schedule, Variant
from tl_core.pipeline.tile_ops import tile_ops
from tl_core.runtime import archive, cache
from tl_core.runtime.kernel import Kernel, kernel_from, recipe_for
from tl_core.runtime.variants import Recipe


def build_all(
    recipes: Mapping[int, Recipe], executor: Executor, variant: Variant | None = None
) -> Generator[tuple[int, Kernel | str], None, None]:
    """For each recipe, as it is done, its kernel or why it has none. It has `variant` built, besides the usual one."""
    futures = {}
    for number, recipe in recipes.items():
        wanted = variant or recipe.rules.usual
        job = to_json_graph_str(recipe.program), recipe.backend.name, dict(recipe.options), recipe.key(wanted)
        schedules = recipe.schedule, dict(recipe.tuned)
        futures[executor.submit(build_remotely, *job, wanted, *schedules)] = number
    try:
        for future in as_completed(futures):
            yield futures[future], _adopt(recipes[futures[future]], future.result(), variant)
    finally:
        for future in futures:
            future.cancel()


def build_remotely(
    program: str,
    target: str,
    options: dict[str, Any],
    key: str | None,
    variant: Variant,
    schedule: Schedule,
    tuned: dict[Variant, Schedule],
) -> bytes | str | None:
    """The build as an archive, or an error's text. None if what this worker builds would not be what was asked for."""
    try:
        tile_ops()  # plugins' ops must be declared before a program that uses them is read
        recipe = replace(
            recipe_for(from_json_graph_str(program), None, target, options, schedule=schedule), tuned=tuned
        )
    except Exception:  # it lacks a backend, an option or an op, all of which the caller has
        return None
    if key is None or recipe.key(variant) != key:
        return None
    try:
        return archive.dumps(recipe.build(variant))
    except CompileError as error:
        return error.problem


def _adopt(recipe: Recipe, answer: bytes | str | None, variant: Variant | None) -> Kernel | str:
    if isinstance(answer, str):
        return answer
    builds = [] if answer is None else [archive.loads(answer)]
    for build in builds:
        cache.write(str(recipe.key(build.variant)), build)
    try:
        kernel = kernel_from(recipe, builds)
        kernel.launcher.variants.serving(variant or recipe.rules.usual)
        return kernel
    except CompileError as error:
        return error.problem
