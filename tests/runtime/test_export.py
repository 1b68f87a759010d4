import numpy as np
import pytest

import tl_core
from tl_core import plugins
from tl_core.backend.backend import Binary
from tl_core.runtime import archive
from tl_core.targets import BackendEntry


@pytest.fixture
def exportable_simulator():
    """The target "stored": a simulator whose images are the numbers of binaries that stay in this process."""
    binaries = []

    class Stored(pytest.importorskip("tl_sim.backend").Simulator):
        name = "stored"

        def toolchain(self):
            return "g++"

        def build(self, kernels, options):
            binaries.append(built := super().build(kernels, options))
            return Binary(built.source, built.names, bytes([len(binaries) - 1]))

        def load(self, binary):
            return super().load(binaries[binary.image[0]])

    class Plugin:
        @tl_core.hookimpl
        def tl_backends(self):
            return [BackendEntry("stored", lambda _: Stored("sm_80"))]

    with plugins.registered(Plugin()):
        yield


def test_every_class_of_call_runs_from_a_file(programs, numbers, tmp_path, lowerings, exportable_simulator):
    path = tmp_path / "größe 1.tlk"
    tl_core.compile(programs.accumulate(), out_idx=-1, target="cpu").export(path, ["stored"])
    lowerings.clear()
    kernel, whole = tl_core.load(path), numbers(6, 8)
    for x, total in [(whole, numbers(6, 8)), (whole[1:, ::3], numbers(5, 3)), (whole[:0], numbers(0, 8))]:
        before = total.copy()
        np.testing.assert_array_equal(kernel(x, total, 2), x.T)
        np.testing.assert_array_equal(total, before + 2 * x)
    for shared in (numbers(6, 8), numbers(49)[1:].reshape(6, 8)):
        before = shared.copy()
        np.testing.assert_array_equal(kernel(shared, shared, 2), before.T)
        np.testing.assert_array_equal(shared, 3 * before)
    far = np.lib.stride_tricks.as_strided(whole, (1, 8), (2**40, 4))
    np.testing.assert_array_equal(kernel(far, numbers(1, 8), 1), whole[:1].T)
    with pytest.raises(tl_core.ArgumentError, match="'total' has shape"):
        kernel(whole, numbers(6, 7), 1)
    assert not lowerings and kernel.prim_func is None and "accumulate on stored" in kernel.explain()


def test_one_file_holds_several_architectures(programs, tmp_path):
    kernel, path = tl_core.compile(programs.scale(), target="cuda:sm_90"), tmp_path / "scale.tlk"
    kernel.export(path, ["cuda:sm_80", "cuda:sm_90"])
    assert tl_core.load(path, "cuda:sm_90").binary == kernel.binary
    older = tl_core.load(path, "cuda:sm_80")
    assert ".target sm_80" in older.get_assembly()
    older.export(path)
    assert tl_core.load(path, "cuda:sm_90").target == "cuda:sm_80"
    with pytest.raises(tl_core.ConfigError, match="no build for cpu"):
        tl_core.load(path, "cpu")
    with pytest.raises(tl_core.ConfigError, match="cpu makes no binary"):
        kernel.export(path, "cpu")
    assert [each.name for each in tmp_path.iterdir()] == ["scale.tlk"] and tl_core.load(path).binary == older.binary


def test_damaged_and_future_files_are_refused(tmp_path, monkeypatch):
    path, good = tmp_path / "kernel.tlk", archive.dumps({})
    with monkeypatch.context() as future:
        future.setattr(archive, "VERSION", archive.VERSION + 1)
        later = archive.dumps({})
    for data, message in [
        (b"", "not a file of"),
        (good[:-1], "cut short"),
        (good + b"x", "altered"),
        (later, "format 2"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"kernel.tlk: .*{message}"):
            tl_core.load(path)


def test_an_export_that_cannot_be_written_names_the_path(programs, tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        tl_core.compile(programs.scale(8), target="cuda:sm_90").export(tmp_path / "absent" / "scale.tlk")
    assert caught.value.filename == str(tmp_path / "absent" / "scale.tlk")
