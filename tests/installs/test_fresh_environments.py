"""The distributions, as users get them: built, and installed outside the checkout.

TL_TEST_PYTHONS lists the interpreters to try, separated as in PATH.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.installs.environments import PROJECTS, UV, built
from tests.pages import ROOT, blocks, run_page

EXAMPLES = ROOT / "examples" / "plugins"
PYTHONS = (os.environ.get("TL_TEST_PYTHONS") or sys.executable).split(os.pathsep)
GEMM = f"{ROOT}/examples/demo.py:matmul 256 256 256"


@pytest.mark.parametrize("name", PROJECTS)
def test_a_distribution_is_complete(dist, name):
    project = PROJECTS[name]
    tracked = subprocess.check_output(["git", "ls-files", name], cwd=project, text=True).splitlines()
    assert f"{name}/py.typed" in tracked
    with zipfile.ZipFile(built(dist, name, ".whl")) as wheel:
        files = set(wheel.namelist())
        (record,) = {path.partition("/")[0] for path in files} - {name, "tilelang"}
        assert files >= set(tracked)
        assert wheel.read(f"{record}/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()
        assert wheel.read(f"{record}/METADATA").decode().endswith((project / "README.md").read_text())
    with tarfile.open(built(dist, name, ".tar.gz")) as sdist:
        assert all(member.isfile() for member in sdist)


def test_the_core_alone_says_what_to_install(fresh):
    fresh.install(fresh.wheel("tl_core"))
    assert fresh.run("tlc plugins").split() == ["plugin", "from", "hooks", "provides"]
    assert "Install the package tl-cuda" in fresh.failure(f"tlc compile {GEMM} -t cuda")
    assert "Install the package tl-cpu" in fresh.failure(f"tlc compile {GEMM}")
    assert "Install the package tl-hip" in fresh.failure("tlc doctor")


def test_cpu_alone_runs_the_readme_example(fresh):
    fresh.install(fresh.wheel("tl_cpu"))
    (fresh.folder / "example.py").write_text(readme_block("python"))
    fresh.run("python example.py")


def test_cuda_alone_compiles_with_no_other_program_on_the_path(fresh):
    fresh.install(fresh.wheel("tl_cuda"))
    tlc = f"PATH= '{fresh.programs}/tlc'"
    assert "wgmma.mma_async" in fresh.run(f"{tlc} compile {GEMM} -t cuda:sm_90 -e assembly")
    fresh.run(f"{tlc} compile {GEMM} -t cuda:sm_80 -e binary -o gemm.cubin")
    assert (fresh.folder / "gemm.cubin").read_bytes().startswith(b"\x7fELF")
    assert "Install the package tl-sim" in fresh.failure(f"tlc compile {GEMM} -t sim:sm_90")
    assert "pip install matplotlib" in fresh.failure(f"tlc layouts {GEMM} -t cuda --draw pictures")


@pytest.mark.rocm
def test_hip_alone_compiles_and_the_simulator_runs_its_source(fresh):
    fresh.install(fresh.wheel("tl_hip"))
    assert "v_mfma_f32" in fresh.run(f"tlc compile {GEMM} -t hip:gfx942 -e assembly")
    fresh.install(fresh.wheel("tl_sim"))
    (fresh.folder / "example.py").write_text(readme_block("python"))
    fresh.run("python example.py", TL_TARGET="sim:gfx942")


@pytest.mark.parametrize("fresh", PYTHONS, indirect=True, ids=lambda python: Path(python).parent.parent.name)
def test_everything_together_on_each_python(fresh):
    fresh.install(*map(fresh.wheel, PROJECTS), "pytest")
    assert "the result equals NumPy's" in fresh.run(f"python '{ROOT}/examples/demo.py'")
    assert " passed" in fresh.run("tlc conformance --target cpu --quiet")
    assert " passed" in fresh.run("tlc conformance --target sim:sm_90 --quiet -k 'slab or counts'")


def readme_block(kind, having=""):
    return next(text for info, text in blocks(ROOT / "README.md") if info.startswith(kind) and having in text)


@pytest.mark.parametrize("marker", ["./plugins", "git+"])
def test_the_readme_installs_and_then_runs(fresh, marker):
    fresh.install(fresh.wheel("tl_cuda"))  # only to have the other projects' packages sooner than pip would
    fresh.run(f"'{UV}' pip uninstall --quiet tl-core tl-passes-std tl-cuda")
    # That library brings gigabytes of PyTorch. test_libraries.py installs it beside a small one.
    commands = readme_block("sh", having=marker).replace("pip install tile-kernels", "")
    fresh.run(f"cd '{ROOT}'\n{commands}", REPO=ROOT.as_uri())
    assert str(ROOT) not in fresh.run("python -c 'import tl_core; print(tl_core.__file__)'")
    run_page(ROOT / "README.md", fresh.programs, fresh.folder)


def test_the_tutorial_works_as_written(fresh):
    fresh.install(fresh.wheel("tl_cpu"), fresh.wheel("tl_cuda"), "pytest")
    run_page(ROOT / "docs" / "plugins.md", fresh.programs, fresh.folder)


def test_the_example_plugins_install_and_pass_their_tests(fresh):
    examples = sorted(path.parent for path in EXAMPLES.glob("*/pyproject.toml"))
    assert len(examples) == 5
    fresh.install(*examples, *map(fresh.wheel, ("tl_cpu", "tl_cuda", "tl_sim")), "pytest")
    for test in EXAMPLES.glob("*/test_*.py"):
        shutil.copy(test, fresh.folder)  # away from the sources, so that the installed packages are tested
    assert " passed" in fresh.run("python -m pytest --quiet test_*.py")


def test_the_example_plugins_stay_small():
    def lines(example):
        return sum(len(path.read_text().splitlines()) for path in (EXAMPLES / example).glob("tl_*.py"))

    assert 0 < lines("tl_nan_check") < 40
    assert 0 < lines("tl_host_c") < 300
