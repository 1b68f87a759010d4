"""The command: `python -m benchmarks`."""

import fnmatch
import importlib.util
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from benchmarks import report
from benchmarks.cases import CASES, CORE, GROUPS
from benchmarks.plan import COMPILERS, SYSTEMS, Plan
from benchmarks.running import System, measure

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
_MODULES = {"library": "torch", "by_hand": "cupy"}


def select(names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The cases to time, and those to compile cold."""
    timed: list[str] = []
    cold: list[str] = []
    for name in names or GROUPS:
        kind, _, pattern = name.partition(":")
        is_cold = kind == "cold"
        found = fnmatch.filter(CORE, pattern or "*") if is_cold else GROUPS.get(name) or fnmatch.filter(CASES, name)
        if not found:
            raise click.BadParameter(f"no group or case matches {name!r}. See --list.", param_hint="NAMES")
        (cold if is_cold else timed).extend(found)
    return [name for name in CASES if name in timed], [name for name in CORE if name in cold]


def parse_options(pairs: Any) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        value: Any = text.split(",") if key == "tl.disable_passes" else text
        with suppress(ValueError):
            value = json.loads(text.lower() if text in ("True", "False") else text)
        options[key] = value
    return options


def installed(tilelang: Path | None) -> list[str]:
    """TileLang counts only where it is named: beside tl-core, `import tilelang` can only give tl-core itself."""
    found = {system: importlib.util.find_spec(_MODULES.get(system, system)) for system in SYSTEMS}
    return [system for system, place in (found | {"tilelang": tilelang}).items() if place]


def compile_all(systems: list[System]) -> bool:
    """Whether every candidate compiles."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(System.fill_cache, systems))
    failures = [line for system in systems for line in system.compile_failures()]
    click.echo("\n".join(failures) or "Every candidate compiles.")
    return not failures


def measure_all(systems: list[System], file: Path) -> None:
    begin = time.monotonic()
    with file.open("a", encoding="utf-8") as lines:
        for row in measure(systems):
            print(json.dumps(row), file=lines, flush=True)
            shown = [each if not isinstance(each, str) else each[:110] for each in row.get("candidates", ())]
            click.echo(
                f"{time.monotonic() - begin:3.0f}s {row['system']} {row['case']} {row.get('compile_s') or shown}"
            )


@click.command()
@click.argument("names", nargs=-1)
@click.option("-s", "--system", "chosen", multiple=True, type=click.Choice(SYSTEMS), help="Default: all installed.")
@click.option("--tilelang", type=FOLDER, help="The folder that TileLang is installed in, with its own tvm_ffi.")
@click.option("--option", "pairs", multiple=True, metavar="KEY=VALUE", help="One of tl_core's pass_configs.")
@click.option("--versus", multiple=True, metavar="'KEY=VALUE ...'", help="Also time tl_core with these options.")
@click.option("-o", "--out", type=FOLDER, default="build/benchmarks", show_default=True, help="Where results go.")
@click.option("--saved", multiple=True, type=click.Path(exists=True, dir_okay=False, path_type=Path),
              help="Rows of an earlier run, to report too.")  # fmt: skip
@click.option("--cache", type=FOLDER, help="Keep compiled kernels here, for the next run.")
@click.option("--architecture", default="sm_90", show_default=True)
@click.option("--patience", default=40, show_default=True, help="Seconds after which a figure is given up.")
@click.option("--list", "mode", flag_value="list", help="Name the groups and cases.")
@click.option("--compile-only", "mode", flag_value="compile", help="Only compile the programs. It needs no GPU.")
@click.option("--report-only", "mode", flag_value="report", help="Only remake the table and the chart.")
def main(
    names: tuple[str, ...],
    chosen: tuple[str, ...],
    tilelang: Path | None,
    pairs: tuple[str, ...],
    versus: tuple[str, ...],
    out: Path,
    saved: tuple[Path, ...],
    cache: Path | None,
    architecture: str,
    patience: int,
    mode: str | None,
) -> None:
    """Check and time tl-core and its peers on an NVIDIA GPU.

    NAMES are groups, cases or patterns such as 'gemm_*'; the default is every group. The name `cold`, or
    `cold:PATTERN`, times cold compiles of the core cases. Rows are added to results.jsonl, from which
    results.md and results.png are made. The exit status is 1 if tl-core has failed or been wrong.
    """
    if mode == "list":
        click.echo("\n".join(f"{group}: {' '.join(cases)}" for group, cases in GROUPS.items()))
        return
    (timed, cold), file = select(names), out / "results.jsonl"
    options, rivals = parse_options(pairs), [parse_options(each.split()) for each in versus]
    out.mkdir(parents=True, exist_ok=True)
    if mode != "report":
        plans = [Plan(name, timed, architecture, patience, options, rivals) for name in chosen or installed(tilelang)]
        plans += [replace(plan, cases=cold, cold=True) for plan in plans if plan.system in (*COMPILERS, "triton")]
        with tempfile.TemporaryDirectory() as scratch, (out / "log.txt").open("a", encoding="utf-8") as log:
            caches = {False: cache or Path(scratch, "warm"), True: Path(scratch, "cold")}
            systems = [System(plan, caches[plan.cold], tilelang, log) for plan in plans if plan.entries()]
            if mode == "compile":
                raise SystemExit(0 if compile_all(systems) else 1)
            measure_all(systems, file)
    results = report.Results.read([*saved, *filter(Path.exists, [file])])
    if not results.rows:
        raise click.UsageError(f"there are no results in {out}. Name a file of them with --saved.")
    (out / "results.md").write_text(report.markdown(results), encoding="utf-8")
    drawn = report.draw(results, out / "results.png")
    click.echo(f"Wrote {out / 'results.md'}{' and results.png' if drawn else ''}.")
    if any(report.problems(row) for row in results.rows.values() if row["system"].startswith(report.OURS)):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
