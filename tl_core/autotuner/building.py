"""Compiling many programs on an executor, whose workers may be on other machines and need no GPU."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, as_completed
from typing import Any

from tvm_ffi.serialization import from_json_graph_str, to_json_graph_str

from tl_core.errors import CompileError
from tl_core.pipeline.tile_ops import tile_ops
from tl_core.runtime import archive, cache
from tl_core.runtime.kernel import Kernel, kernel_from, recipe_for
from tl_core.runtime.variants import Recipe


def build_all(recipes: Mapping[int, Recipe], executor: Executor) -> Iterator[tuple[int, Kernel | str]]:
    """For each recipe, as it is done, its kernel or why it has none."""
    futures = {}
    for number, recipe in recipes.items():
        job = (
            to_json_graph_str(recipe.program),
            recipe.backend.name,
            dict(recipe.options),
            recipe.key(recipe.rules.usual),
        )
        futures[executor.submit(build_remotely, *job)] = number
    try:
        for future in as_completed(futures):
            yield futures[future], _adopt(recipes[futures[future]], future.result())
    finally:
        for future in futures:
            future.cancel()


def build_remotely(program: str, target: str, options: dict[str, Any], key: str | None) -> bytes | str | None:
    """The build as an archive, or an error's text. None if what this worker builds would not be what was asked for."""
    try:
        tile_ops()  # plugins' ops must be declared before a program that uses them is read
        recipe = recipe_for(from_json_graph_str(program), None, target, options)
    except Exception:  # it lacks a backend, an option or an op, all of which the caller has
        return None
    if key is None or recipe.key(recipe.rules.usual) != key:
        return None
    try:
        return archive.dumps(recipe.build(recipe.rules.usual))
    except CompileError as error:
        return error.problem


def _adopt(recipe: Recipe, answer: bytes | str | None) -> Kernel | str:
    if isinstance(answer, str):
        return answer
    builds = [] if answer is None else [archive.loads(answer)]
    for build in builds:
        cache.write(str(recipe.key(build.variant)), build)
    try:
        return kernel_from(recipe, builds)
    except CompileError as error:
        return error.problem
