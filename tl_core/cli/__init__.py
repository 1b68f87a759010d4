"""`tlc`, the command line."""

from typing import Any

import click

from tl_core.cli import programs, system
from tl_core.errors import CompileError, ConfigError, DeviceError, PluginError


class _Commands(click.Group):
    """Turns the compiler's errors into a message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (CompileError, DeviceError, PluginError) as error:
            if ctx.params["traceback"]:
                raise
            click.secho("error: ", fg="red", bold=True, nl=False, err=True)
            click.echo(str(error), err=True)
            if isinstance(error, PluginError) and error.__cause__:
                click.echo("`tlc --traceback ...` shows where.", err=True)
            ctx.exit(3 if isinstance(error, PluginError) else 2 if isinstance(error, ConfigError) else 1)


@click.group(
    "tlc",
    cls=_Commands,
    commands=[*programs.COMMANDS, *system.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 success, 1 a faulty program or a failed check, 2 a wrong command line, 3 a faulty plugin.",
)
@click.version_option(package_name="tl-core")
@click.option("--traceback", is_flag=True, help="Show Python's traceback with an error.")
def main(traceback: bool) -> None:
    """Compile tile programs, and look inside the compiler."""
