"""The field benchmark, as far as it goes without a GPU."""

import json

from click.testing import CliRunner

from benchmarks.field import saved
from benchmarks.field.__main__ import main
from benchmarks.field.results import read
from tl_core.conformance.harness import integers
from tl_core.testing import run

SUITE = """
import os, numpy as np, pytest, tilelang, tilelang.language as T

@tilelang.jit(out_idx=-1, target="cpu")
def scale(factor):
    @T.prim_func
    def scaled(X: T.Tensor((8,), "float32"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Y[i] = factor * X[i]
    return scaled

@pytest.mark.parametrize("case", range(5))
def test_right(case):
    assert scale(3)(np.ones(8, "float32"))[0] == 3

def test_wrong():
    assert os.path.exists("mended")
"""


def test_a_folder_is_sampled_recorded_and_resumed_and_its_programs_are_saved(tmp_path):
    folder, out, programs = tmp_path / "a library", tmp_path / "out", tmp_path / "programs"
    folder.mkdir()
    (folder / "test_it.py").write_text(SUITE)
    (folder / "test_broken.py").write_text("import absent")

    def outcomes(*options):
        command = [str(folder), "-s", "tl_core", "-n", "0", "-o", str(out), "--programs", str(programs), *options]
        assert CliRunner().invoke(main, command).exit_code == 0
        rows = read(out / "a library.tl_core.jsonl").items()
        return sorted((test.partition("[")[0], row["outcome"], row.get("called")) for test, row in rows)

    files = [("test_broken.py", "uncollected", None), ("test_it.py", "collected", None)]
    right = "test_it.py::test_right"
    assert outcomes() == [*files, (right, "passed", 1), ("test_it.py::test_wrong", "failed", 0)]
    (folder / "mended").touch()
    expected = [*files, *[(right, "passed", 1)] * 2, ("test_it.py::test_wrong", "passed", 0)]
    assert outcomes("--cases", "2", "--again", "failed") == expected
    (program,), x = programs.rglob("*.json"), integers(8, "float32")
    assert (run(saved.compiled(program, "sim:sm_90"), x) == 3 * x).all()


def test_the_report_counts_what_tilelang_passes(tmp_path):
    def timed(us, seconds):
        kernel = {"kernel": "k", "shapes": [[4, 8]], "us": us, "compile_s": seconds, "program": "k-1", "source": "a.py"}
        return {"outcome": "passed", "called": 1, "kernels": [kernel | {"tuned_us": us / 2, "limit_us": 15}]}

    passed, failed = {"outcome": "passed"}, {"outcome": "failed", "error": "Wrong"}
    tests = {
        "a.py::timed": (timed(20, 0.1), timed(30, 2)),
        "a.py::timed_again": (timed(1, 0.1), timed(30, 2)),
        "a.py::ours_fails": (failed, passed),
        "a.py::by_hand": (failed, passed),
        "a.py::both_fail": (failed, failed),
        "a.py::only_ours_ran": (passed, None),
        "b.py": ({"outcome": "uncollected", "error": "ImportError"}, None),
        "b.py::never_ran": (None, passed),
    }
    for side, system in enumerate(["tl_core", "tilelang"]):
        rows = [json.dumps({"test": test, **pair[side]}) for test, pair in tests.items() if pair[side]]
        (tmp_path / f"lib.{system}.jsonl").write_text("\n".join(rows))
    (tmp_path / "left_out.txt").write_text("Scheduled by hand\n  lib/*::by_hand\n")
    assert CliRunner().invoke(main, ["-o", str(tmp_path), "--leave-out", str(tmp_path / "left_out.txt")]).exit_code == 0
    report = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert "| lib | 2 of 4 (50.0%) | 2 of 2 (100.0%) | 1 | 1, 0 |" in report
    assert "| All | 1.50× of 1 | 0 | 1 | 20.00× of 1 |" in report
    assert "| The quarter set aside | 1.50× of 1 |" in report and "| The rest |  | 0 | 0 |" in report
    assert "| Tuned | 3.00× of 1 |" in report and "| 75%, 50% |" in report
    assert "- `a.py::by_hand`: Scheduled by hand" in report and "- `b.py::never_ran`: `ImportError`" in report
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
