"""What all tests share: the targets to run on, a cache of their own, and repeatable randomness."""

import functools
import gc
import os
import tempfile

import hypothesis
import pytest

from tl_core import targets

SIMULATED = ("sm_80", "sm_90", "gfx90a", "gfx942")

collect_ignore = ["installs"]  # slow, and they need a package index: `make test-installs`

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="tl-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["TL_CACHE_DIR"] = cache.name
    os.environ.setdefault("TL_VERIFY_PASSES", "1")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of PyTorch and TVM


def target_names():
    """Exactly those in TL_TEST_TARGETS, else cpu and the simulators that are installed."""
    if listed := os.environ.get("TL_TEST_TARGETS"):
        return [name.strip() for name in listed.split(",")]
    entries = targets.entries()
    known = {name for entry in entries.values() for name in entry.architectures} if "sim" in entries else set()
    return ["cpu", *(f"sim:{name}" for name in SIMULATED if name in known)]


def pytest_generate_tests(metafunc):
    """Run a test that takes `target` on each target, unless it lists its own."""
    listed = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    own = {name.strip() for names in listed for name in (names.split(",") if isinstance(names, str) else names)}
    if "target" in metafunc.fixturenames and "target" not in own:
        metafunc.parametrize("target", target_names(), scope="session")


@functools.cache
def sees_device(backend):
    entry = targets.entries().get(backend)
    return bool(entry and entry.sees_device and entry.sees_device())


def pytest_runtest_setup(item):
    if mark := item.get_closest_marker("gpu"):
        backend = mark.args[0] if mark.args else "cuda"
        if not sees_device(backend):
            pytest.skip(f"needs a GPU, and {backend} sees none")
    if item.get_closest_marker("rocm") and not os.path.isdir(os.environ.get("ROCM_PATH", "/opt/rocm")):
        reason = "needs hipRTC: set ROCM_PATH, or install micromamba and run `make test`"
        if os.environ.get("TL_REQUIRE_ROCM") == "1":
            pytest.fail(reason)
        pytest.skip(reason)


@pytest.fixture
def without_torch(monkeypatch, tmp_path_factory):
    """The test's subprocesses find no PyTorch. TVM imports it if it can, which is most of their time."""
    folder = tmp_path_factory.mktemp("without_torch")
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
