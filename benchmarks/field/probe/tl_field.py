"""The pytest plugin that picks a suite's tests and records what becomes of each.

It runs inside other projects, which may have a `benchmarks` of their own, so it imports nothing from ours.
"""

import faulthandler
import hashlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
import tl_field_kernels

PLAN = json.loads(Path(os.environ["TL_FIELD_PLAN"]).read_text(encoding="utf-8"))
KERNELS = tl_field_kernels.Kernels(PLAN["system"], Path(PLAN["programs"]), PLAN["tune"])
_REPORTS = pytest.StashKey[list[pytest.TestReport]]()
_STDERR = os.dup(2)  # pytest captures the usual one


def record(test: str, **row: Any) -> None:
    """Of several rows for one test, the last counts."""
    with open(PLAN["results"], "ab", buffering=0) as file:  # one write, so that workers' rows do not mix
        file.write(json.dumps({"test": test, **row}).encode() + b"\n")


def by_hash(item: pytest.Item) -> bytes:
    return hashlib.sha256(item.nodeid.encode()).digest()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Generator[None, None, None]:
    """The choice and the order depend only on names, so a run that is cut short is still a fair sample."""
    yield
    functions = defaultdict(list)
    for item in sorted(items, key=by_hash):
        if not (item.get_closest_marker("skip") or item.get_closest_marker("benchmark")):
            functions[item.nodeid.partition("[")[0]].append(item)
    done, first = set(PLAN["done"]), set(PLAN["first"])
    chosen = [item for cases in functions.values() for item in cases[: PLAN["cases"]] if item.nodeid not in done]
    items[:] = sorted(chosen, key=lambda item: (item.nodeid not in first, by_hash(item)))


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.nodeid.endswith(".py") and os.environ.get("PYTEST_XDIST_WORKER", "gw0") == "gw0":
        record(report.nodeid, outcome="uncollected" if report.failed else "collected", error=_error(report))


def _error(report: pytest.CollectReport | pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return f"{crash.message[:1500]}\n{crash.path}:{crash.lineno}" if crash else str(report.longrepr or "")[-1500:]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    item.stash[_REPORTS].append(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    start, item.stash[_REPORTS] = time.time(), []
    if start > PLAN["deadline"]:
        item.add_marker(pytest.mark.skip("out of time"))
        return (yield)
    record(item.nodeid, outcome="unfinished", error="the process crashed, or ran out of time")
    faulthandler.dump_traceback_later(PLAN["patience"], exit=True, file=_STDERR)
    KERNELS.forget()
    result = yield
    last = next((report for report in item.stash[_REPORTS] if not report.passed), item.stash[_REPORTS][-1])
    row = {
        "outcome": last.outcome,
        "error": _error(last),
        "seconds": round(time.time() - start, 1),
        **KERNELS.summary(),
    }
    record(item.nodeid, **row)
    if last.passed and (times := KERNELS.replay()):
        record(item.nodeid, **row, kernels=times)
    faulthandler.cancel_dump_traceback_later()
    return result


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logstart() -> None:
    KERNELS.require_a_working_gpu()
