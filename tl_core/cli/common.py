"""The options and the ways of printing that commands share."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any

import click
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

_UNWRAPPED = 10_000


def literal(text: str) -> Any:
    """A Python literal, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return {"true": True, "false": False}.get(text, text)


def _pass_configs(ctx: click.Context, parameter: click.Parameter, settings: Sequence[str]) -> dict[str, Any]:
    pairs = [setting.partition("=") for setting in settings]
    return {name: literal(value) if equals else True for name, equals, value in pairs}


target_option = click.option(
    "-t", "--target", default="auto", show_default=True, help="Such as cpu, cuda:sm_90, hip:gfx942 or sim:sm_80."
)
config_option = click.option(
    "-c",
    "--config",
    "pass_configs",
    multiple=True,
    metavar="KEY[=VALUE]",
    callback=_pass_configs,
    help="An entry of pass_configs. It may be repeated.",
)


def show(text: str, language: str) -> None:
    """Highlighted on a terminal, and untouched in a pipe."""
    console = Console()
    if console.is_terminal:
        coloured = Syntax("", language, theme="ansi_dark").highlight(text)
        coloured.rstrip()
        console.print(coloured, soft_wrap=True)
    else:
        click.echo(text.rstrip("\n"))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(width=None if Console().is_terminal else _UNWRAPPED, markup=False, highlight=False, emoji=False)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()), color=True)
