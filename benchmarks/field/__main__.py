"""The command: `python -m benchmarks.field`."""

import os
import tempfile
from pathlib import Path

import click
import platformdirs

from benchmarks.field import report
from benchmarks.field.results import Suite
from benchmarks.field.running import Run
from benchmarks.plan import COMPILERS

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
EXISTING = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
PROGRAMS = platformdirs.user_data_path("tl-core") / "field-programs"


def excuses_in(file: Path) -> dict[str, str]:
    """A reason on a line of its own, and then its patterns, each indented."""
    excuses, reason = {}, ""
    for line in file.read_text(encoding="utf-8").splitlines():
        if line.startswith(" "):
            excuses[line.strip()] = reason
        elif line and not line.startswith("#"):
            reason = line
    return excuses


@click.command()
@click.argument("folder", type=EXISTING, required=False)
@click.argument("pytest_args", nargs=-1)
@click.option("--name", help="What to call the suite. Default: the folder's name.")
@click.option("-s", "--system", "systems", multiple=True, type=click.Choice(COMPILERS), help="Default: both.")
@click.option("--tilelang", type=EXISTING, help="The folder that TileLang is installed in, with its own tvm_ffi.")
@click.option("--cases", default=1, type=click.IntRange(1), show_default=True, help="Of each test function.")
@click.option("-n", "--workers", default=max((os.cpu_count() or 2) // 2, 1), help="Processes for each compiler.")
@click.option("--minutes", default=600.0, help="Start no test after this long. The next run goes on from there.")
@click.option("--patience", default=300, show_default=True, help="Seconds after which a test is given up.")
@click.option("--again", type=click.Choice(["none", "failed", "all"]), default="none", show_default=True,
              help="Which tests to run although they have a result.")  # fmt: skip
@click.option("--tune", default=0.0, help="Seconds of `kernel.tune` for the long kernels that a hash draws.")
@click.option("--leave-out", type=click.Path(exists=True, dir_okay=False, path_type=Path),
              default=Path(__file__).with_name("left_out.txt"), help="Failures that do not count.")  # fmt: skip
@click.option("-o", "--out", type=FOLDER, default="build/field", show_default=True, help="Where results go.")
@click.option("--programs", type=FOLDER, default=PROGRAMS, show_default=True, help="Where programs are saved.")
def main(
    folder: Path | None,
    pytest_args: tuple[str, ...],
    name: str | None,
    systems: tuple[str, ...],
    tilelang: Path | None,
    cases: int,
    workers: int,
    minutes: float,
    patience: int,
    again: str,
    tune: float,
    leave_out: Path,
    out: Path,
    programs: Path,
) -> None:
    """Run pytest in FOLDER under tl-core and under TileLang, and time the kernels that its tests call.

    Arguments after `--` go to pytest. results.md and results.png cover every suite that has results in the same
    place; with no FOLDER they are only remade.
    """
    out.mkdir(parents=True, exist_ok=True)
    if folder:
        if "tilelang" in (systems := systems or COMPILERS) and not tilelang:
            raise click.UsageError("say where TileLang is with --tilelang, or leave it out with `-s tl_core`")
        limits = cases, workers, minutes, patience, again, tune
        run = Run(name or folder.name, folder, pytest_args, out, programs, tilelang, *limits)
        with tempfile.TemporaryDirectory() as scratch:
            statuses = [process.wait() for process in [run.start(system, Path(scratch)) for system in systems]]
        for system, status in zip(systems, statuses):
            if status not in (0, 1, 5):  # all passed, some failed, or none was left to run
                click.echo(f"pytest stopped early under {system}: see its log in {out}", err=True)
    if not (suites := Suite.all_in(out, excuses_in(leave_out))):
        raise click.UsageError(f"there are no results in {out}")
    (out / "results.md").write_text(report.markdown(suites), encoding="utf-8")
    drawn = report.draw(suites, out / "results.png")
    click.echo(f"{report.summary(suites)}\n\nWrote {out / 'results.md'}{' and results.png' if drawn else ''}.")


if __name__ == "__main__":
    main()
