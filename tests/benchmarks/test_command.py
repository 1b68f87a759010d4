"""The benchmarks' command, as far as it goes without a GPU."""

import json

import pytest
from click.testing import CliRunner

from benchmarks.__main__ import main, parse_options, select
from benchmarks.cases import CORE
from benchmarks.plan import Plan

ROWS = [
    {"system": "tl_core", "case": "gemm_1024", "us": 50.0, "candidates": [50.0]},
    {"system": "tl_core", "case": "gemm_1024", "us": 10.0, "candidates": [10.0], "gpu": "A GPU"},
    {"system": "tl_core", "case": "softmax", "us": 100.0, "candidates": [100.0]},
    {"system": "tilelang", "case": "gemm_1024", "us": 80.0, "candidates": [80.0]},
    {"system": "tilelang", "case": "softmax", "us": 50.0, "candidates": [50.0]},
    {"system": "triton", "case": "softmax", "candidates": ["wrong, by 0.5"]},
    {"system": "tl_core", "case": "softmax", "cold": True, "compile_s": 0.1},
    {"system": "tilelang", "case": "softmax", "cold": True, "compile_s": 2.0},
]


def report(folder, rows):
    (folder / "saved.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = CliRunner().invoke(main, ["--report-only", "--saved", str(folder / "saved.jsonl"), "-o", str(folder)])
    return result.exit_code, (folder / "results.md").read_text(encoding="utf-8")


def test_the_table_and_chart_are_remade_from_saved_rows(tmp_path):
    status, table = report(tmp_path, ROWS)
    assert status == 0
    assert "| Core cases against TileLang | 2 of 18 | 2.00× | 0.50× (`softmax`) |" in table
    assert "| Cold compile against TileLang | 1 of 18 | 20.00× |" in table
    assert "| `softmax` | 100.0 | 50.0 | wrong | 0.50× |  |" in table
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_one_wrong_candidate_of_ours_fails_the_run(tmp_path):
    status, table = report(
        tmp_path, [{"system": "tl_core", "case": "softmax", "us": 9, "candidates": [9, "wrong, by 1"]}]
    )
    assert status == 1
    assert "- tl_core, `softmax`: `wrong, by 1`" in table


def test_groups_cases_and_patterns_are_chosen_by_name():
    assert select(("core", "cold:soft*")) == (list(CORE), ["softmax"])
    assert select(("gemv", "columns_m*")) == (["columns_max", "gemv", "columns_max_bf16"], [])
    assert "no group or case matches 'gem'" in CliRunner().invoke(main, ["gem"]).output


def test_options_reach_only_tl_core():
    options = parse_options(["tl.clusters=False", "tl.disable_passes=pipeline"])
    on, off, rival = Plan("tl_core", ["histogram_hot"], "sm_90", 1, options, [{"tl.clusters": True}]).entries()
    assert on.options == {"tl.clusters": False, "tl.disable_passes": ["pipeline"]}
    assert off.options["tl.disable_passes"] == ["pipeline", "atomic-reduce"]
    assert (rival.label, rival.options["tl.clusters"]) == ("tl_core tl.clusters=true", True)
    assert [entry.options for entry in Plan("tilelang", ["histogram_hot"], "sm_90", 1, options).entries()] == [{}]


@pytest.mark.timeout(300)
def test_the_added_cases_compile_at_full_size(tmp_path):
    result = CliRunner().invoke(main, ["--compile-only", "-s", "tl_core", "-o", str(tmp_path), "added"])
    assert (result.exit_code, result.output) == (0, "Every candidate compiles.\n")
