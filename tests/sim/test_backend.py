"""The simulator as a user meets it."""

import itertools
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tl_sim import SimulationError

import tl_core
import tl_core.language as T
from benchmarks import programs

LOOKUP = """\
import tl_core.language as T

@T.prim_func
def lookup(Index: T.Tensor((32,), "int32"), Out: T.Tensor((32,), "int32")):
    with T.Kernel(1, threads=32):
        table = T.alloc_shared((32,), "int32")
        T.copy(Index, table)
        for i in T.Parallel(32):
            Out[i] = table[Index[i]]
"""


def test_equal_programs_each_get_their_own_line_and_a_kernel_outlives_its_fault(tmp_path):
    for blank_lines, name in enumerate(["one.py", 'déjà "vu".py']):
        (tmp_path / name).write_text("\n" * blank_lines + LOOKUP, encoding="utf-8")
        kernel = tl_core.compile(runpy.run_path(str(tmp_path / name))["lookup"], target="sim:gfx942")
        index, out = np.arange(32, dtype=np.int32)[::-1].copy(), np.zeros(32, np.int32)
        with pytest.raises(SimulationError, match=r"out of bounds.*element 32 of table") as caught:
            kernel(index + 1, out)
        assert (caught.value.file, caught.value.line) == (str(tmp_path / name), 9 + blank_lines)
        assert "Out[i] = table[Index[i]]" in str(caught.value)
        kernel(index, out)
        assert out.tolist() == list(range(32))


@pytest.fixture(scope="module")
def reader(snippet):
    return snippet("const u8* view, u8* out", "store(out, load<u8>(view + which));")


@given(axes=st.lists(st.tuples(st.integers(1, 3), st.integers(-9, 9)), max_size=3))
def test_all_of_a_view_is_in_bounds_and_nothing_beyond_its_ends(reader, axes):
    memory, out = np.arange(200, dtype=np.uint8), np.zeros(1, np.uint8)
    view = np.lib.stride_tricks.as_strided(memory[100:], [size for size, _ in axes], [step for _, step in axes])
    offsets = {sum(parts) for parts in itertools.product(*([i * step for i in range(size)] for size, step in axes))}
    for offset in offsets:
        reader(view, out, which=offset, threads=1)
        assert out[0] == 100 + offset
    for offset in (min(offsets) - 1, max(offsets) + 1):
        with pytest.raises(SimulationError, match="out of bounds"):
            reader(view, out, which=offset, threads=1)


def test_python_threads_may_launch_at_once():
    kernels = [tl_core.compile(programs.add(5000), target=target) for target in ("sim:sm_90", "sim:gfx90a")]

    def doubled(number):
        x, z = np.full(5000, number, np.float32), np.zeros(5000, np.float32)
        kernels[number % 2](x, x, z)
        return set(z.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(doubled, range(24))) == [{2 * number} for number in range(24)]


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(tl_core.CompileError, match=r"(?s)no-such-compiler.*Install g\+\+"):
        tl_core.compile(programs.add(8), target="sim")


def test_a_prelude_runs_and_a_broken_one_is_a_compile_error():
    def program(prelude):
        @T.prim_func
        def kernel(X: T.Tensor((32,), "float32")):
            with T.Kernel(1, threads=32, prelude=prelude):
                staged = T.alloc_shared((32,), "float32")
                t = T.get_thread_binding()
                T.call_extern("void", "put", T.address_of(staged[t]), t)
                X[t] = staged[31 - t]

        return kernel

    x = np.zeros(32, np.float32)
    tl_core.compile(program("__device__ void put(float* p, int t) { *p = sqrtf(t * t); }"), target="sim")(x)
    assert x.tolist() == list(range(31, -1, -1))
    with pytest.raises(tl_core.CompileError, match="undeclared_name"):
        tl_core.compile(program("__device__ void put(float* p, int t) { *p = undeclared_name; }"), target="sim")
