"""The Python side: jit, the caches, autograd, source files, fork, pickle and torch.compile."""

import functools
import importlib.util
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tl_core
import tl_core.language as T
import tl_core.testing
from tests.faults.harness import needs_source, on_each_target, on_host, run, same
from tests.pages import ROOT

pytestmark = on_each_target


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TL_CACHE_DIR", str(tmp_path / "cache"))


def fill(value):
    @T.prim_func
    def program(Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                Y[i] = value

    return program


def output_of(kernel):
    y = np.zeros(4, "float32")
    tl_core.testing.run(kernel, y)
    return y


def imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@tl_core.jit
def double(X):
    n = T.const("n")
    X: T.Tensor((n,), "float32")
    Y = T.empty((n,), "float32")
    with T.Kernel(1, threads=32):
        for i in T.Parallel(n):
            Y[i] = 2 * X[i]
    return Y


@tl_core.jit
def filler(value):
    return fill(value)


# What a jit function depends on


class Config:
    def __init__(self):
        self.value = 2

    def scale(self):
        return 2


def test_jit_sees_a_change_to_a_config_from_a_cached_getter():
    @functools.cache
    def get_config():
        return Config()

    @tl_core.jit
    def factory():
        return fill(get_config().value)

    same(output_of(factory()), 2)
    get_config().value = 3
    same(output_of(factory()), 3)


def test_jit_sees_a_change_to_a_config_that_its_first_call_created():
    config = None

    def get_config():
        nonlocal config
        if config is None:
            config = Config()
        return config

    @tl_core.jit
    def factory():
        return fill(get_config().value)

    same(output_of(factory()), 2)
    get_config().value = 3
    same(output_of(factory()), 3)


def test_jit_sees_a_method_replaced_on_the_class_of_its_argument(monkeypatch):
    @tl_core.jit
    def factory(config):
        return fill(config.scale())

    config = Config()
    same(output_of(factory(config)), 2)
    monkeypatch.setattr(Config, "scale", lambda self: 3)
    same(output_of(factory(config)), 3)


def test_jit_sees_a_change_to_an_environment_variable(monkeypatch):
    @tl_core.jit
    def factory():
        return fill(int(os.environ["KERNEL_VALUE"]))

    monkeypatch.setenv("KERNEL_VALUE", "2")
    same(output_of(factory()), 2)
    monkeypatch.setenv("KERNEL_VALUE", "3")
    same(output_of(factory()), 3)


def test_jit_sees_a_change_to_the_elements_of_an_outer_tensor():
    scale = pytest.importorskip("torch").tensor(2.0)

    @tl_core.jit
    def factory():
        return fill(scale.item())

    same(output_of(factory()), 2)
    scale.fill_(3)
    same(output_of(factory()), 3)


# Methods


def test_jit_method_gets_its_instance_and_its_arguments():
    class Layer:
        @tl_core.jit
        def factory(self, value=2):
            return fill(value)

    same(output_of(Layer().factory(3)), 3)


@on_host
def test_eager_jit_method_reads_its_instance():
    class Layer:
        factor = 3

        @tl_core.jit
        def scaled(self, X):
            X: T.Tensor((4,), "float32")
            Y = T.empty((4,), "float32")
            with T.Kernel(1, threads=32):
                for i in T.Parallel(4):
                    Y[i] = X[i] * self.factor
            return Y

    same(Layer().scaled(np.ones(4, "float32")), 3)


def test_compile_of_a_jit_classmethod_gets_its_class_and_its_arguments():
    class Layer:
        @classmethod
        @tl_core.jit
        def factory(cls, value=2):
            return fill(value)

    same(output_of(Layer.factory.compile(3)), 3)


def test_jit_above_classmethod():
    class Layer:
        @tl_core.jit
        @classmethod
        def factory(cls, value=2):
            return fill(value)

    same(output_of(Layer.factory(3)), 3)


@on_host
def test_eager_jit_above_staticmethod():
    class Layer:
        @tl_core.jit
        @staticmethod
        def tripled(X):
            X: T.Tensor((4,), "float32")
            Y = T.empty((4,), "float32")
            with T.Kernel(1, threads=32):
                for i in T.Parallel(4):
                    Y[i] = X[i] * 3
            return Y

    same(Layer.tripled(np.ones(4, "float32")), 3)


# Preludes and flags


def with_prelude(prelude):
    @T.prim_func
    def program(Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32, prelude=prelude + "\n__device__ int answer() { return ANSWER; }\n"):
            for i in T.Parallel(4):
                Y[i] = T.call_extern("int32", "answer")

    return program


def test_editing_a_header_of_the_prelude_gives_a_new_binary(tmp_path, empty_cache):
    def binary(answer):
        (tmp_path / "answer.h").write_text(f"#define ANSWER {answer}\n")
        program = with_prelude('#include "answer.h"')
        return tl_core.compile(program, target="cuda:sm_90", compile_flags=[f"-I{tmp_path}"]).binary

    is_stale = binary(2) == binary(300)
    assert not is_stale


@needs_source
def test_a_macro_defined_in_compile_flags_reaches_the_prelude():
    program = with_prelude("#ifndef ANSWER\n#define ANSWER 2\n#endif")
    same(output_of(tl_core.compile(program, compile_flags=["-DANSWER=3"])), 3)


@needs_source
def test_a_header_is_found_through_compile_flags(tmp_path):
    (tmp_path / "answer.h").write_text("#define ANSWER 3\n")
    program = with_prelude('#include "answer.h"')
    same(output_of(tl_core.compile(program, compile_flags=[f"-I{tmp_path}"])), 3)


# The autotuner's reference


def tune_doubling(reference):
    @tl_core.autotune([{"threads": 32}, {"threads": 64}], ref_prog=reference, warmup=1, rep=1, progress=False)
    @tl_core.jit(out_idx=[-1])
    def factory(threads=32):
        @T.prim_func
        def program(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=threads):
                for i in T.Parallel(64):
                    Y[i] = 2 * X[i]

        return program

    return factory()


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor


def reading_a_global(factor):
    global FACTOR
    FACTOR = factor
    return lambda x: x * FACTOR


def reading_a_dict(factor):
    settings = {"factor": factor}
    return lambda x: x * settings["factor"]


@pytest.mark.parametrize("reference", [Scale, reading_a_global, reading_a_dict])
def test_autotuner_checks_against_a_changed_reference(reference, empty_cache):
    tune_doubling(reference(2))
    with pytest.raises(tl_core.CompileError, match="none of the 2 settings works"):
        tune_doubling(reference(5))


# Autograd


@on_host
def test_autograd_notices_that_a_kernel_overwrote_a_saved_tensor():
    torch = pytest.importorskip("torch")
    weight, x = torch.ones(4, requires_grad=True), torch.full((4,), 2.0)
    loss = (weight * x).sum()
    tl_core.compile(fill(7))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


# Source files that change after they are imported

FACTORY = """
import tl_core.language as T

def factory():
    @T.prim_func
    def program(Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                Y[i] = 2
    return program
"""

EAGER = """
import tl_core
import tl_core.language as T

def make():
    @tl_core.jit
    def fill(Y):
        Y: T.Tensor((4,), "float32")
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                Y[i] = 2
    return fill
"""


def test_a_program_never_comes_from_an_older_file_moved_over_the_imported_one(tmp_path):
    """`mv`, `cp -p`, rsync and tar all keep a file's date."""
    path, other = tmp_path / "kernels.py", tmp_path / "other.py"
    other.write_text(FACTORY.replace("= 2", "= 300"))
    os.utime(other, (time.time() - 86400,) * 2)
    module = imported(path, FACTORY)
    other.replace(path)
    try:
        program = module.factory()
    except tl_core.CompileError:
        return
    y = np.zeros(4, "float32")
    run(program, y)
    same(y, 2)


def test_a_declaration_never_comes_from_an_edit_after_the_import(tmp_path):
    path = tmp_path / "kernels.py"
    module = imported(path, EAGER)
    path.write_text(EAGER.replace('"float32"', '"int8"'))
    try:
        kernel = module.make().compile()
    except tl_core.CompileError:
        return
    same(output_of(kernel), 2)


def test_a_file_that_is_written_and_then_imported_can_declare(tmp_path):
    same(output_of(imported(tmp_path / "kernels.py", EAGER).make().compile()), 2)


# Processes


def fork_during_a_compile():
    started = threading.Event()

    class Slow:
        @tl_core.hookimpl
        def tl_compile_started(self, program, target):
            if threading.current_thread() is not threading.main_thread():
                started.set()
                time.sleep(1)

    with tl_core.plugins.registered(Slow()):
        kernel = tl_core.compile(fill(2))
        unaligned = np.zeros(5, "float32")[1:]  # needs another variant
        thread = threading.Thread(target=kernel, args=[unaligned])
        thread.start()
        assert started.wait(10)
        child = multiprocessing.get_context("fork").Process(target=kernel, args=[unaligned])
        child.start()
        thread.join()
        child.join(10)
        status = child.exitcode
        child.kill()
    assert status == 0, "the child is stuck" if status is None else "the child failed"


@on_host
@pytest.mark.usefixtures("without_torch")
def test_a_child_forked_while_another_thread_compiles_can_call_the_kernel():
    done = subprocess.run(
        [sys.executable, "-m", "tests.faults.test_host"], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr[-500:]


@pytest.mark.parametrize("function", [filler, double], ids=["factory", "eager"])
def test_a_jit_function_is_pickled_by_reference(function):
    assert pickle.loads(pickle.dumps(function)) is function


# torch.compile


@on_host
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_torch_compile_calls_a_warm_eager_function(backend):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    x = torch.arange(4.0)
    double(x)

    @torch.compile(backend=backend)
    def layer(x):
        return double(x + 1).relu()

    assert layer(x).tolist() == [2, 4, 6, 8]


if __name__ == "__main__":
    fork_during_a_compile()
