"""The search of schedules. Its clock is made up, since the simulator's times mean nothing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.profiler.trial import Trial
from tl_core.runtime import frameworks
from tl_core.runtime.kernel import kernel_from

FAST = {"prefetch/x": False, "lower-tiles/bytes in flight": 96}


@T.prim_func
def add_rows(X: T.Tensor((4, 4096), "float32"), Y: T.Tensor((4096,), "float32")):
    with T.Kernel(1, threads=128):
        x = T.alloc_fragment((4096,), "float32")
        for row in T.Pipelined(4, num_stages=2):
            T.copy(X[row, :], x)
            for i in T.Parallel(4096):
                Y[i] += x[i]


@pytest.fixture(autouse=True)
def timed(monkeypatch, tmp_path):
    """The schedules that were timed. Each choice of `FAST` saves a quarter."""
    schedules = []

    def time(trial, **_):
        schedules.append(sites := trial.kernel.schedule["add_rows"])
        return 1 - len(FAST.items() & sites.items()) / 4

    monkeypatch.setattr(Trial, "time", time)
    monkeypatch.setenv("TL_CACHE_DIR", str(tmp_path))
    return schedules


def arguments():
    return np.random.default_rng(0).integers(-9, 9, (4, 4096)).astype("float32"), np.ones(4096, "float32")


@pytest.fixture(scope="module")
def kernel():
    return tl_core.compile(add_rows, target="sim:sm_80")


def test_it_finds_the_fastest_leaves_the_tensors_and_remembers(kernel, timed):
    x, y = arguments()
    with ThreadPoolExecutor(1) as pool:
        faster = kernel.tune(x, y, seconds=600, executor=pool)
    assert FAST.items() <= faster.schedule["add_rows"].items()
    assert (y == 1).all()
    faster(x, y)
    assert_array_equal(y, x.sum(0) + 1)
    timed.clear()
    assert kernel.tune(x, y).schedule == faster.schedule and not timed


def test_a_candidate_with_other_values_is_never_taken(kernel, monkeypatch):
    run = Trial.run
    monkeypatch.setattr(Trial, "run", lambda trial: [each + (trial.kernel is not kernel) for each in run(trial)])
    assert kernel.tune(*arguments(), seconds=600) is kernel


def test_with_no_time_it_gives_the_kernel_and_will_search_again(kernel, timed):
    for _ in range(2):
        timed.clear()
        assert kernel.tune(*arguments(), seconds=0) is kernel and timed
    with pytest.raises(tl_core.ConfigError, match="seconds"):
        kernel.tune(*arguments(), seconds=-1)


def test_the_variable_tunes_at_the_first_call_outside_a_graph(monkeypatch, timed):
    monkeypatch.setenv("TL_TUNE", "1")
    monkeypatch.setattr(tl_core.Kernel.tune.__wrapped__, "__kwdefaults__", {"seconds": 600, "executor": None})
    kernel, (x, y) = tl_core.compile(add_rows, target="sim:sm_80"), arguments()
    with monkeypatch.context() as recording:
        recording.setattr(frameworks, "is_capturing", lambda: True)
        kernel(x, y)
    assert not timed
    kernel(x, y)
    assert_array_equal(y, 2 * x.sum(0) + 1)
    assert FAST.items() <= kernel.schedule["add_rows"].items()


def test_an_export_has_the_tuned_build(tmp_path):
    usual = tl_core.compile(add_rows, target="cuda:sm_80")
    tuned = kernel_from(replace(usual.recipe, tuned={usual.recipe.rules.usual: {"add_rows": FAST}}))
    tuned.export(tmp_path / "tuned.tlk")
    assert tl_core.load(tmp_path / "tuned.tlk").binary == tuned.binary != usual.binary
