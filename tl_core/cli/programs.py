"""The commands that take a program."""

import contextlib
import functools
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from tvm.tirx import PrimFunc

import tl_core
from tl_core import targets, trace
from tl_core.cli.common import config_option, literal, show, show_table, target_option
from tl_core.errors import ArgumentError, CompileError, PluginError, suggestion
from tl_core.ir.text import to_text
from tl_core.jitting import Eager, Jitted
from tl_core.pipeline import Step
from tl_core.pipeline.config_keys import options_from


@contextlib.contextmanager
def _users_code(path: Path) -> Iterator[None]:
    """Report a crash as Python would, but from the user's file down, and keep its prints out of our output."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (CompileError, PluginError):
        raise
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        if frames is None and isinstance(error, ArgumentError):
            raise click.UsageError(str(error)) from None
        raise click.ClickException("".join(traceback.format_exception(type(error), error, frames)).rstrip()) from None


def _call_arguments(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    positional, named = [], {}
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name.isidentifier():
            named[name] = literal(value)
        else:
            positional.append(literal(word))
    return positional, named


def load(where: str, words: Sequence[str]) -> tuple[PrimFunc, Mapping[str, Any]]:
    """The program that FILE:NAME and a factory's arguments stand for, and the keywords of its `jit`."""
    file, _, name = where.rpartition(":")
    path = Path(file)
    if not name.isidentifier() or not file:
        raise click.UsageError(f"a program is written FILE:NAME, as in kernels.py:gemm, not {where!r}.")
    if not path.is_file():
        raise click.UsageError(f"there is no file {file!r}.")
    sys.path.insert(0, str(path.resolve().parent))  # as for a script, so that it finds its neighbours
    with _users_code(path):
        names = runpy.run_path(str(path), run_name=path.stem)
    if name not in names:
        offered = [key for key, value in names.items() if isinstance(value, PrimFunc) or callable(value)]
        raise click.UsageError(f"{file} defines no {name!r}. {suggestion(name, offered)}")
    found = getattr(names[name], "jitted", names[name])  # an autotuned function is compiled as given, not tuned
    settings = found.settings if isinstance(found, Jitted) else {}
    if callable(found) and not isinstance(found, PrimFunc):
        positional, named = _call_arguments(words)
        try:
            if isinstance(found, Eager):  # which takes the sizes of its tensors in their place
                found.signature.bind_partial(*positional)
            else:
                inspect.signature(found).bind(*positional, **named)
        except TypeError as error:
            raise click.UsageError(f"{name}{inspect.signature(found)}: {error}.") from None
        with _users_code(path):
            found = (found.get_tir if isinstance(found, Jitted) else found)(*positional, **named)
    elif words:
        raise click.UsageError(f"{name} is not a factory, so it takes no arguments.")
    if not isinstance(found, PrimFunc):
        raise click.UsageError(f"{name} gives {type(found).__name__}, not a program made with @T.prim_func.")
    return found, settings


def _takes_program(command: Callable[..., None]) -> Callable[..., None]:
    @click.argument("where", metavar="FILE:NAME")
    @click.argument("words", metavar="[ARG | KEY=ARG]...", nargs=-1)
    @target_option
    @config_option
    @functools.wraps(command)
    def with_program(
        where: str, words: Sequence[str], target: str, pass_configs: dict[str, Any], **others: object
    ) -> None:
        program, settings = load(where, words)
        if target == "auto":
            target = settings.get("target") or target
        own_configs = options_from(settings.get("pass_configs"), settings.get("compile_flags"), program)
        command(program, target, {**own_configs, **pass_configs}, **others)

    return with_program


@click.command("compile")
@_takes_program
@click.option(
    "-e", "--emit", type=click.Choice(["ir", "source", "assembly", "binary"]), default="source", show_default=True
)
@click.option("--after", metavar="PASS", help='With --emit ir: as this pass leaves it, or as traced for "tracing".')
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
def compile_(
    program: PrimFunc, target: str, pass_configs: dict[str, Any], emit: str, after: str | None, output: Path | None
) -> None:
    """Compile a program, and print what it becomes.

    NAME is a program or a factory of one. A factory's arguments are Python literals or plain words.

    \b
    tlc compile kernels.py:gemm 4096 4096 4096 dtype=float16 -t cuda:sm_90 -e assembly
    """
    if after and emit != "ir":
        raise click.UsageError("--after goes with --emit ir.")
    if emit == "binary" and output is None and sys.stdout.isatty():
        raise click.UsageError("a binary would garble the terminal. Give --output, or redirect it.")
    result: str | bytes
    if emit == "ir":
        result = "\n\n".join(map(to_text, _ir(program, target, pass_configs, after))) + "\n"
    else:
        kernel = tl_core.compile(program, target=target, pass_configs=pass_configs)
        texts = {"source": kernel.get_kernel_source, "assembly": kernel.get_assembly}
        result = texts[emit]() if emit in texts else kernel.binary
    if not result:
        raise click.UsageError(f"the target {targets.choose(target)} has no {emit}. Try --target cuda:sm_90.")
    if output is not None:
        try:
            output.write_bytes(result.encode() if isinstance(result, str) else result)
        except OSError as error:
            raise click.FileError(str(output), error.strerror) from None
    elif isinstance(result, bytes):
        click.echo(result, nl=False)
    else:
        interpreted = targets.resolve(target).target.interprets_tiles
        show(result, "python" if emit == "ir" or interpreted else "cuda" if emit == "source" else "gas")


def _ir(program: PrimFunc, target: str, pass_configs: dict[str, Any], after: str | None) -> list[PrimFunc]:
    if after == "tracing":
        return [program]
    if after is None:
        return trace.lower_for(program, target, pass_configs).functions
    steps = _only(trace.steps(program, target, pass_configs), [after])
    return list({step.after.attrs["name"]: step.after for step in steps}.values())  # a launch's last attempt


def _only(steps: list[Step], names: Sequence[str]) -> list[Step]:
    ran = {step.name for step in steps}
    for name in set(names) - ran:
        raise click.UsageError(f"no pass {name!r} ran. {suggestion(name, ran)}")
    return [step for step in steps if not names or step.name in names]


@click.command()
@_takes_program
def explain(program: PrimFunc, target: str, pass_configs: dict[str, Any]) -> None:
    """Say what each line of a program became."""
    for line in tl_core.compile(program, target=target, pass_configs=pass_configs).explain().splitlines():
        subject, colon, rest = line.partition(": ")
        heading = not line.startswith(" ")
        click.echo(click.style(line, bold=True) if heading else click.style(subject + colon, fg="cyan") + rest)


@click.command("trace")
@_takes_program
@click.option("-p", "--pass", "names", multiple=True, metavar="PASS", help="Only this pass. It may be repeated.")
@click.option("--times", is_flag=True, help="Only a table of times.")
def trace_(program: PrimFunc, target: str, pass_configs: dict[str, Any], names: Sequence[str], times: bool) -> None:
    """Show what each pass changes in the IR, and how long it takes."""
    steps = _only(trace.steps(program, target, pass_configs), names)
    if times:
        rows = [(step.phase.name, step.name, step.plugin, f"{step.seconds * 1e3:7.2f}") for step in steps]
        total = ("", "total", "", f"{sum(step.seconds for step in steps) * 1e3:7.2f}")
        show_table(["phase", "pass", "plugin", "     ms"], [*rows, total])
    else:
        show("\n".join(map(trace.report, steps)), "diff")


@click.command()
@_takes_program
@click.option(
    "--draw", "folder", type=click.Path(file_okay=False, path_type=Path), help="Save pictures in this folder."
)
def layouts(program: PrimFunc, target: str, pass_configs: dict[str, Any], folder: Path | None) -> None:
    """List or draw the layouts of a program's tiles."""
    tiles = trace.tiles(program, target, pass_configs)
    show_table(["tile", "dtype", "layout"], [(tile.name, tile.dtype, str(tile.layout)) for tile in tiles])
    if folder is None:
        return
    try:
        from tl_core.trace.pictures import draw
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}. Drawing needs it: pip install matplotlib") from None
    facts = targets.resolve(target).target
    for tile in tiles:
        path = folder / (re.sub(r"[^\w.]", "_", tile.name) + ".png")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draw(tile.layout, name=tile.name, dtype=tile.dtype, lanes=facts.lanes, banks=facts.banks).savefig(path)
        except OSError as error:
            raise click.FileError(str(path), error.strerror) from None
        click.echo(f"wrote {path}")


COMMANDS = [compile_, explain, trace_, layouts]
