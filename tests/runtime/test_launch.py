"""The GPU launch path, against a stand-in for the driver. It needs a process of its own to be loaded in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

STAND_IN = Path(__file__).parent / "stand_in"


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc to build the stand-in driver")
def test_launches_reach_the_driver_as_cuda_defines_them(tmp_path):
    library = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["gcc", "-O1", *library, STAND_IN / "libcuda.c"], check=True)
    paths = {"LD_LIBRARY_PATH": tmp_path, "PYTHONPATH": STAND_IN}
    environment = {name: os.pathsep.join(filter(None, [str(path), os.getenv(name)])) for name, path in paths.items()}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *STAND_IN.glob("*_cases.py")]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
