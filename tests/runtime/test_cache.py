"""The disk cache must end in the right kernel, whatever happens to it."""

import errno
import hashlib
import os
import pathlib
import runpy
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from tl_cuda import nvrtc

import tl_core
from tl_core import hookimpl, plugins
from tl_core.pipeline import Variant
from tl_core.runtime import archive, cache
from tl_core.runtime.kernel import recipe_for

TARGET = "cuda:sm_80"
SOURCE = """
import tl_core.language as T

@T.prim_func
def program(X: T.Tensor((T.dynamic("n"), 64), "float16"), Y: T.Tensor((64,), "float32")):
    with T.Kernel(X.shape[0], threads=64) as row:
        tile = T.alloc_fragment((64,), "float32")
        T.copy(X[row, :], tile)
        T.atomic_add(Y, tile)
"""

pytestmark = pytest.mark.usefixtures("cache_folder")


def key(program, variant=None, **arguments):
    return recipe_for(program, **{"target": TARGET} | arguments).key(variant or Variant())


def test_a_second_compile_runs_no_pass(programs, lowerings):
    first, second = (tl_core.compile(programs.scale(), target=TARGET) for _ in range(2))
    assert lowerings == ["scale"]
    assert second.launcher.usual == first.launcher.usual
    assert cache.folder().stat().st_mode & 0o777 == 0o700
    tl_core.clear_cache()
    tl_core.disable_cache()
    try:
        tl_core.compile(programs.scale(), target=TARGET)
    finally:
        tl_core.enable_cache()
    assert (len(lowerings), cache.entries()) == (2, [])


def test_all_that_shapes_a_binary_is_in_the_key(programs, monkeypatch):
    class Idle:
        @hookimpl
        def tl_passes(self):
            return []

    usual = programs.scale()
    factors = (2.5, 2.5000003, 0.0, -0.0, float("inf"), float("nan"))
    keys = [key(usual), key(programs.scale(64)), *(key(programs.scale(factor=factor)) for factor in factors)]
    keys += [key(usual, target="cuda:sm_90"), key(usual, compile_flags="-DA")]
    keys += [key(usual, pass_configs={"tl.enable_fast_math": True})]
    keys += [key(usual, each) for each in (Variant(frozenset({1})), Variant(wide=True), Variant(overlapping=True))]
    with plugins.registered(Idle()):
        keys.append(key(usual))
    assert key(programs.scale(), out_idx=1) == keys[0]
    monkeypatch.setattr(nvrtc, "fingerprint", lambda: "NVRTC 99.0")
    keys.append(key(usual))
    assert len(set(keys)) == len(keys)


def test_a_program_that_moved_is_a_hit_and_is_explained_at_its_own_lines(tmp_path, lowerings):
    kernels = []
    for name, blank_lines in (("here.py", 0), ('the "other" größe.py', 100)):
        (tmp_path / name).write_text("\n" * blank_lines + SOURCE)
        kernels.append(tl_core.compile(runpy.run_path(str(tmp_path / name))["program"], target=TARGET))
    assert len(lowerings) == 1
    assert "größe.py:109: T.atomic_add(Y, tile)" in kernels[1].explain() and "here.py" not in kernels[1].explain()


def test_damaged_entries_are_built_again(programs, lowerings):
    expected = tl_core.compile(programs.scale(), target=TARGET).binary
    (entry,) = cache.entries()
    good = entry.read_bytes()
    tl_core.compile(programs.scale(factor=3.0), target=TARGET)
    (other,) = set(cache.entries()) - {entry}
    for damaged in (b"", good[:45], good[:-1], good[:-50] + bytes([good[-50] ^ 1]) + good[-49:], other.read_bytes()):
        entry.write_bytes(damaged)
        assert tl_core.compile(programs.scale(), target=TARGET).binary == expected
        assert entry.read_bytes() == good
    assert len(lowerings) == 7


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_time(programs, monkeypatch, code):
    def fail(path, data):
        path.write_text("half")
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pathlib.Path, "write_bytes", fail)
    assert tl_core.compile(programs.scale(), target=TARGET).binary.startswith(b"\x7fELF")
    assert cache.entries() == []


def test_a_folder_that_is_a_file_or_open_to_others_is_not_used(cache_folder):
    name = cache.key_of("x")
    cache_folder.write_text("in the way")
    cache.write(name, "value")
    assert cache.read(name) is None
    cache_folder.unlink()
    cache.write(name, "value")
    assert cache.read(name) == "value"
    cache.folder().chmod(0o777)
    assert cache.read(name) is None


def test_the_size_is_bounded_and_what_is_in_use_stays(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 16 * 5000)
    names = ["0" + cache.key_of(number)[1:] for number in range(12)]
    cache.write(names[0], bytes(1000))
    foreign, abandoned = (cache.folder() / "0" / name for name in ("notes.txt", f"{names[0]}.{'0' * 32}"))
    for path in (foreign, abandoned):
        path.write_text("left")
        os.utime(path, (0, 0))
    for age, name in enumerate(names[1:]):
        cache.write(name, bytes(1000))
        os.utime(cache.folder() / "0" / name, (age, age))
        assert cache.read(names[0]) == bytes(1000)
    assert sum(path.stat().st_size for path in cache.entries()) <= 5000
    assert foreign.exists() and not abandoned.exists()


def test_threads_compile_at_once(programs):
    with ThreadPoolExecutor(6) as pool:
        kernels = list(pool.map(lambda k: tl_core.compile(programs.scale(factor=k), target=TARGET), [3.0, 5.0] * 3))
    assert [("0f40400000" in each.get_assembly()) for each in kernels] == [True, False] * 3
    assert len({each.binary for each in kernels}) == len(cache.entries()) == 2


@pytest.mark.usefixtures("without_torch")
def test_sixteen_processes_share_a_cold_folder_after_one_died_writing(tmp_path, programs):
    (tmp_path / "ranks.py").write_text(
        SOURCE
        + f"""
import hashlib, os, pathlib, signal, tl_core
from tl_core.runtime.kernel import recipe_for
recipe = recipe_for(program, target={TARGET!r})
recipe.key(recipe.rules.usual), recipe.lower(recipe.rules.usual)  # so that the ranks need not import again

def rank(dies):
    if os.fork() == 0:
        if dies:
            pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        kernel = tl_core.compile(program, target={TARGET!r})
        os.write(1, hashlib.sha256(kernel.get_kernel_source().encode() + kernel.binary).hexdigest().encode() + b" ")
        os._exit(0)

rank(True)
assert os.wait()[1] == signal.SIGKILL
for _ in range(16):
    rank(False)
assert [os.wait()[1] for _ in range(16)] == [0] * 16
"""
    )
    environment = os.environ | {"PYTHONHASHSEED": "7", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "ranks.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.split()) == 16 and len(set(done.stdout.split())) == 1

    (tmp_path / "again.py").write_text(SOURCE)
    recipe = recipe_for(runpy.run_path(str(tmp_path / "again.py"))["program"], target=TARGET)
    stored = cache.read(recipe.key(Variant()))
    assert stored.binary == recipe.backend.build(recipe.lower(Variant()).functions, recipe.options)


def sealed(version, length, body):
    rest = struct.pack("<IQ", version, length) + body
    return b"tl-core\0" + hashlib.sha256(rest).digest() + rest


def foreign_entries(name):
    """Files whose checksums hold, as those of another format or another program would."""
    texts = [b"{", b'{"record":"Other"}', b'{"record":"Build"}', b'{"a":1,"b":2}', b'{"formula":[]}', b"[" * 5000]
    yield sealed(1, 2, b"[]")
    yield from (sealed(1, len(text), zlib.compress(text)) for text in texts)
    yield from map(archive.dumps, (None, (name,), (name, "text"), (name, 1, 2)))


def test_a_foreign_entry_is_a_miss(programs, lowerings):
    usual = tl_core.compile(programs.scale(), target=TARGET).launcher.usual
    (entry,) = cache.entries()
    for count, data in enumerate(foreign_entries(entry.name), 2):
        entry.write_bytes(data)
        assert tl_core.compile(programs.scale(), target=TARGET).launcher.usual == usual
        assert len(lowerings) == count


def test_a_foreign_entry_is_a_miss_for_the_simulators_library(tmp_path, monkeypatch):
    toolchain = pytest.importorskip("tl_sim.toolchain")

    def build(*arguments):
        raise TimeoutError

    monkeypatch.setattr(toolchain, "_compile", build)
    read, cache_keys = cache.read, []
    monkeypatch.setattr(cache, "read", lambda name, *kind: cache_keys.append(name) or read(name, *kind))
    with pytest.raises(TimeoutError):
        toolchain.Library(tmp_path)
    cache.write(cache_keys[0], b"")
    (entry,) = cache.entries()
    for data in foreign_entries(entry.name):
        entry.write_bytes(data)
        with pytest.raises(TimeoutError):
            toolchain.Library(tmp_path)


@pytest.mark.usefixtures("without_torch")
def test_a_hit_loads_no_toolchain(tmp_path):
    (tmp_path / "hit.py").write_text(
        f"{SOURCE}\nimport tl_core\ntl_core.compile(program, target={TARGET!r})\n"
        "print('libnvrtc' in open('/proc/self/maps').read())"
    )
    assert [subprocess.check_output([sys.executable, tmp_path / "hit.py"]) for _ in range(2)] == [b"True\n", b"False\n"]
