"""The field benchmark's tables and chart."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.field.probe.tl_field_kernels import SHORTEST_US, digest_of
from benchmarks.field.results import FAILED, Suite, Timed
from benchmarks.plan import Row
from benchmarks.report import ratio_axis, table, times

TUNED_KERNELS = 30


def _mean(ratios: Sequence[float]) -> str:
    return f"{times(geometric_mean(ratios))} of {len(ratios)}" if ratios else ""


def _outcomes(suite: Suite) -> list[str]:
    compared = suite.compared()
    passed = {test for test, row in compared.items() if row["outcome"] == "passed"}
    counted = {test for test in compared if test in passed or not suite.excuse(test)}
    launching = {test for test in counted if suite.theirs[test].get("called")}

    def rate(tests: set[str]) -> str:
        return f"{len(tests & passed)} of {len(tests)} ({len(tests & passed) / len(tests):.1%})" if tests else ""

    alone = [row for test, row in suite.ours.items() if "::" in test and test not in suite.theirs]
    unmatched = f"{sum(row['outcome'] == 'passed' for row in alone)}, {sum(row['outcome'] in FAILED for row in alone)}"
    return [suite.name, rate(counted), rate(launching), str(len(compared) - len(counted)), unmatched]


def _speeds(name: str, ratios: Sequence[float], compiles: Sequence[float] = ()) -> list[str]:
    slower, faster = sum(ratio < 1 / 1.1 for ratio in ratios), sum(ratio > 1.1 for ratio in ratios)
    return [name, _mean(ratios), str(slower), str(faster), _mean(compiles)]


def _all_speeds(suites: Sequence[Suite]) -> Iterator[list[str]]:
    for suite in suites:
        yield _speeds(suite.name, [each.speedup for each in suite.long_kernels()], suite.compile_speedups())
    kernels = [each for suite in suites for each in suite.long_kernels()]
    compiles = [ratio for suite in suites for ratio in suite.compile_speedups()]
    yield _speeds("All", [each.speedup for each in kernels], compiles)
    for name, is_set_aside in (("The quarter set aside", True), ("The rest", False)):
        yield _speeds(name, [each.speedup for each in kernels if each.is_set_aside == is_set_aside])
    drawn = sorted((each for each in kernels if "tuned_us" in each.ours), key=lambda each: digest_of(each.ours)[1:])
    if drawn:
        yield _speeds("Tuned", [each.theirs["us"] / each.ours["tuned_us"] for each in drawn[:TUNED_KERNELS]])


def _shares_of_limit(kernel: Timed) -> str:
    """Of the memory's peak rate, where either compiler reaches half of it."""
    shares = [(kernel.ours.get("limit_us") or 0) / row["us"] for row in kernel]
    return ", ".join(f"{share:.0%}" for share in shares) if max(shares) >= 0.5 else ""


def _code(text: str) -> str:
    return f"`{text.replace('`', '').replace('|', '¦')}`"


def _failures(suite: Suite) -> str:
    def why(test: str, row: Row) -> str:
        return suite.excuse(test) or _code(row["error"].strip().partition("\n")[0][:200] or row["outcome"])

    rows = {test: row for test, row in suite.compared().items() if row["outcome"] != "passed"}
    return "\n".join(f"- {_code(test)}: {why(test, row)}" for test, row in rows.items())


def _kernels(suite: Suite) -> str:
    lines = [
        [
            _code(each.name),
            "×".join(map(str, max(each.ours["shapes"], key=len, default=[]))),
            times(each.speedup),
            *(str(row.get(figure, "")) for figure in ("us", "compile_s") for row in each),
            _shares_of_limit(each),
        ]
        for each in sorted(suite.kernels(), key=lambda each: each.speedup)
    ]
    figures = ["tl-core, µs", "TileLang, µs", "tl-core, s", "TileLang, s", "Their shares of peak bandwidth"]
    return table(["Kernel", "Shape", "Speed", *figures], lines)


def summary(suites: Sequence[Suite]) -> str:
    outcomes = ["Suite", "Passed, of TileLang's passes", "Of those that launch a kernel", "Left out"]
    speeds = ["Suite", f"Kernels of {SHORTEST_US} µs or more", "Over 10% slower", "Over 10% faster", "Cold compiles"]
    return "\n\n".join(
        [
            table([*outcomes, "Run only by tl-core: passed, failed"], map(_outcomes, suites)),
            "A ratio above 1 means that tl-core is faster. Means are geometric.",
            table(speeds, _all_speeds(suites)),
        ]
    )


def markdown(suites: Sequence[Suite]) -> str:
    parts = ["# Field results", summary(suites)]
    for suite in suites:
        if failures := _failures(suite):
            parts += [f"## {suite.name}: tests that only TileLang passes", failures]
        parts += [f"## {suite.name}: each kernel's time and compile time", _kernels(suite)]
    return "\n\n".join(parts) + "\n"


def draw(suites: Sequence[Suite], path: Path) -> bool:
    """A dot for each kernel: its speed against TileLang's, by how long it runs. False if there are none."""
    from matplotlib.figure import Figure

    kernels = {suite.name: found for suite in suites if (found := suite.long_kernels())}
    if not kernels:
        return False
    figure = Figure(figsize=(8.5, 4.8), layout="constrained")
    axes = figure.subplots()
    for (name, found), marker in zip(kernels.items(), "os^Dv<>" * len(kernels)):
        ratios = [each.speedup for each in found]
        label = f"{name}: {_mean(ratios)} kernels".replace("$", r"\$")
        axes.scatter(ratios, [each.theirs["us"] for each in found], 22, marker=marker, alpha=0.7, lw=0, label=label)
    ratio_axis(axes, [each.speedup for found in kernels.values() for each in found])
    axes.set(yscale="log", xlabel="How many times faster tl-core is than TileLang", ylabel="TileLang's time, µs")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)
    return True
