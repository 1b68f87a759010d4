"""The command `python -m benchmarks.field.cliffs`, which finds the saved programs that are likely to be slow."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click

import tl_core
from benchmarks.field.saved import compiled, files_in

KINDS = {
    "stack bytes": r"stack bytes: (\d+)",
    "spilled bytes": r"spilled bytes: (\d+)",
    "exchanges": r"goes through shared memory()",
    "bank conflicts": r"banks: (\d+)-way",
    "narrow accesses": r"narrow: (\d+) accesses",
    "not pipelined": r"copy: not pipelined()",
}
"""What to add up in `explain()`. A line with no number counts as one."""


def cliffs_of(kernel: tl_core.Kernel) -> dict[str, int]:
    text = kernel.explain()
    return {kind: sum(int(found or 1) for found in re.findall(pattern, text)) for kind, pattern in KINDS.items()}


def _measured(file: Path, target: str) -> dict[str, int] | str:
    try:
        return cliffs_of(compiled(file, target))
    except tl_core.CompileError as error:
        return error.problem


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("-t", "--target", default="cuda:sm_90", show_default=True)
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="How many to list of each kind.")
@click.option("-n", "--workers", type=click.IntRange(1), help="Default: one for each core.")
def main(paths: tuple[Path, ...], target: str, top: int, workers: int | None) -> None:
    """Compile the saved programs in PATHS, or all of them, and rank them by each kind of cliff. It needs no GPU."""
    files, found = files_in(paths), {}
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for file, outcome in zip(files, pool.map(partial(_measured, target=target), files)):
            if isinstance(outcome, str):
                click.echo(f"{file} does not compile: {outcome}")
            else:
                found[file] = outcome
    for kind in KINDS:
        worst = sorted(((cliffs[kind], file) for file, cliffs in found.items() if cliffs[kind]), reverse=True)
        click.echo(f"{kind}: {len(worst)} of {len(found)} programs")
        for amount, file in worst[:top]:
            click.echo(f"{amount:10}  {file}")


if __name__ == "__main__":
    main()
