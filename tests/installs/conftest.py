import shutil
import subprocess
import sys

import pytest

from tests.installs.environments import PROJECTS, UV, Environment


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """Each project's sdist, and the wheel built from that."""
    folder = tmp_path_factory.mktemp("dist")
    for project in PROJECTS.values():
        subprocess.run([UV, "build", "--quiet", "--python", sys.executable, "--out-dir", folder, project], check=True)
    return folder


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("TL_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "TL_TARGET"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def fresh(request, tmp_path, dist):
    yield Environment(tmp_path, dist, getattr(request, "param", sys.executable))
    shutil.rmtree(tmp_path / "venv")
