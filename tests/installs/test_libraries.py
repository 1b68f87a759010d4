"""Public TileLang libraries, and upstream TileLang itself, beside our package of that name."""

import shutil
import subprocess
import zipfile

import pytest

from tests.installs.environments import PROJECTS, UV, Environment

LIBRARIES = {"tile-kernels": "tile_kernels", "flash-qla": "flash_qla", "tileops": "tileops"}

IMPORT_ALL = """
import importlib, importlib.metadata, types
import tilelang, tl_core, torch

assert tilelang.compile is tl_core.compile
if not torch.cuda.is_available():  # FlashQLA asks PyTorch for this as it is imported, under any compiler
    torch.cuda.get_device_properties = lambda *device: types.SimpleNamespace(multi_processor_count=132)
for library, package in {libraries}.items():
    files = [file for file in importlib.metadata.files(library) if file.suffix == ".py"]
    assert package in {{file.parts[0] for file in files}}
    for file in files:
        if file.parts[0] == package:
            importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
"""


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba, for a small PyTorch")
def test_every_module_of_the_newest_libraries_imports(tmp_path, dist):
    base = tmp_path / "base"
    packages = ["python=3.12", "pytorch-cpu=2.13"]
    subprocess.run(["micromamba", "create", "-y", "-q", "-p", base, "-c", "conda-forge", *packages], check=True)
    fresh = Environment(tmp_path, dist, base / "bin" / "python", "--system-site-packages")
    fresh.install(*map(fresh.wheel, ("tl_cpu", "tl_tilelang")), "pytest", "pyyaml")
    fresh.run("pip install --quiet tile-kernels flash-qla && pip install --quiet --no-deps tileops")
    (tmp_path / "import_all.py").write_text(IMPORT_ALL.format(libraries=LIBRARIES))
    fresh.run("python import_all.py")
    shutil.rmtree(base)


def test_the_version_can_meet_an_exact_pin(fresh):
    project = PROJECTS["tl_tilelang"]
    fresh.run(f"pip install --quiet --no-deps '{project}'", TL_TILELANG_VERSION="0.1.12")
    assert "already satisfied" in fresh.run("pip install --no-index --no-deps tilelang==0.1.12")


@pytest.mark.parametrize("last", ["ours", "upstream"])
def test_a_mixture_with_upstream_gives_one_error(fresh, last):
    """An installer replaces one by the other. Two that are unpacked into one folder do mix."""
    fresh.run(f"'{UV}' pip install --quiet --no-deps --target upstream tilelang==0.1.17")
    with zipfile.ZipFile(fresh.wheel("tl_tilelang")) as wheel:
        wheel.extractall(fresh.folder / "ours")
    for source in sorted(["ours", "upstream"], key=last.__eq__):
        ignore = shutil.ignore_patterns("3rdparty", "lib", "src")
        shutil.copytree(fresh.folder / source, fresh.folder / "site", ignore=ignore, dirs_exist_ok=True)
    assert "cannot be mixed" in fresh.failure("PYTHONPATH=site python -c 'import tilelang.language'").splitlines()[-1]
