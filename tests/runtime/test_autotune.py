"""The profiler and the autotuner."""

import functools
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.autotuner import set_autotune_inputs
from tl_core.profiler.trial import to_numpy

QUICK = {"warmup": 0, "rep": 0}

pytestmark = pytest.mark.usefixtures("cache_folder")


def repeated(n, repeats=1, covered=None, shared=1):
    """Y = 2 X, at a cost that grows with `repeats`. It is wrong unless all n elements are `covered`."""
    assert repeats > 0, "repeats must be positive"
    covered = covered or n

    @T.prim_func
    def double(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=32):
            staged = T.alloc_shared((shared, n), "float32")
            for step in T.serial(repeats):
                T.copy(X, staged[step % shared, :])
                for i in T.Parallel(covered):
                    Y[i] = staged[step % shared, i] * 2

    return double


def test_do_bench_measures_milliseconds():
    low, middle = tl_core.do_bench(lambda: time.sleep(0.004), warmup=1, rep=30, quantiles=[0, 0.5], on_host=True)
    assert 4 <= low <= middle < 400
    calls = []
    tl_core.profiler.do_bench(lambda: calls.append(1), _n_warmup=2, _n_repeat=5, return_mode="min", backend="cupti")
    assert len(calls) == 3 + 2 + 5


def test_the_profiler_checks_and_times(programs):
    profiler = tl_core.compile(repeated(64), out_idx=1, target="cpu").get_profiler(tl_core.TensorSupplyType.Normal)
    profiler.assert_allclose(lambda x: 2 * x)
    profiler.assert_consistent(2)
    with pytest.raises(AssertionError, match=r"Y differs from the reference in \d+ of 64 elements"):
        profiler.assert_allclose(lambda x: 3 * x)
    assert profiler.do_bench(**QUICK) > 0 and profiler.do_bench(lambda x: time.sleep(0.002), **QUICK) >= 2

    dynamic = tl_core.compile(programs.scale(), out_idx=1, target="cpu").get_profiler()
    with pytest.raises(tl_core.ArgumentError, match="without the size n"):
        dynamic.do_bench()
    assert dynamic.do_bench(dynamic_symbolic_constraints={"n": 9}, **QUICK) > 0


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "uint8", "int64", "bool"])
def test_made_up_inputs_suit_their_dtype(programs, dtype):
    (x,) = tl_core.compile(programs.scale(100, factor=1, dtype=dtype), 1, "cpu").get_profiler()._get_inputs()
    assert str(x.dtype).endswith(dtype) and len(set(to_numpy(x))) > 1 and abs(to_numpy(x)).max() <= 2


def test_the_fastest_right_setting_wins_and_the_rest_say_why(numbers, lowerings, capsys):
    configs = [{"repeats": 400}, {"repeats": 40}, {"covered": 32}, {"repeats": 0}, {"shared": 2**30}]

    def tuned():
        # The median of many runs, since one stall could make the fastest setting lose a single run.
        return tl_core.autotune(configs, ref_prog=lambda x: 2 * x, warmup=0, rep=100)(
            tl_core.jit(repeated, out_idx=1, target="cpu")
        )

    factory = tuned()
    kernel = factory(64)
    assert kernel.config == {"repeats": 40} and kernel.latency < kernel.candidates[0].latency
    assert kernel.ref_latency > 0 and factory(64) is kernel
    np.testing.assert_array_equal(kernel(numbers(64)), 2 * numbers(64))
    reasons = [each.skipped for each in kernel.candidates[2:]]
    assert "in 32 of 64 elements" in reasons[0] and "must be positive" in reasons[1] and reasons[2]
    assert reasons[0] in capsys.readouterr().err

    lowerings.clear()
    assert tuned()(64).candidates == kernel.candidates and len(lowerings) == 1
    assert tuned()(32).config == {"covered": 32}
    assert not hasattr(tuned()(64, 1, 64, shared=1), "config")


def test_a_search_that_finds_nothing_lists_the_reasons():
    jitted = tl_core.jit(repeated, out_idx=1, target="cpu")
    with pytest.raises(tl_core.CompileError, match=r"none of the 1 settings works:\n  \{'repeats': 0\}: .*positive"):
        tl_core.autotune(lambda n: [{"repeats": n - 8}])(jitted)(8)
    with pytest.raises(tl_core.ConfigError, match="Did you mean 'repeats'"):
        tl_core.autotune([{"repeat": 1}])(jitted)(8)


def test_tensors_updated_in_place_are_restored(numbers):
    def reference(total, x):
        total += x

    @tl_core.autotune([{"tile": 2}, {"tile": 32}], ref_prog=reference, **QUICK)
    @tl_core.jit(target="cpu")
    def add_to(total, x, tile):
        n = T.const("n")
        total: T.Tensor((n,), "float32")
        x: T.Tensor((n,), "float32")
        with T.Kernel(T.ceildiv(n, tile), threads=32) as block:
            for i in T.Parallel(tile):
                total[block * tile + i] += x[block * tile + i]

    total = numbers(64)
    for calls in (1, 2):
        add_to(total, numbers(64))
        np.testing.assert_array_equal(total, (1 + calls) * numbers(64))
    assert not any(each.skipped for each in add_to.compile(total, numbers(64)).candidates)


def test_dynamic_programs_are_tuned_on_the_inputs_given(programs, numbers):
    tuner = tl_core.AutoTuner.from_kernel(programs.scale, [{"factor": 3.0}, {"factor": 2.0}])
    tuner.set_compile_args(out_idx=[1], target="cpu").set_profile_args(ref_prog=lambda x: x + x)
    with set_autotune_inputs(numbers(50)):
        assert tuner.run(**QUICK).config == {"factor": 2.0}


@pytest.mark.parametrize("bind", [lambda k: lambda x: k * x, lambda k: functools.partial(lambda x, k: k * x, k=k)])
def test_a_reference_with_other_captured_values_is_checked_again(bind):
    def tune(factor):
        jitted = tl_core.jit(repeated, out_idx=1, target="cpu")
        return tl_core.autotune([{"repeats": 1}], ref_prog=bind(factor), **QUICK)(jitted)(8)

    assert tune(2).config == {"repeats": 1}
    with pytest.raises(tl_core.CompileError, match="differs from the reference"):
        tune(3)


def test_the_caller_compiles_for_a_worker_that_lacks_the_backend(numbers):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, function, program, target, *rest):
            return super().submit(function, program, "not-installed", *rest)

    with Elsewhere(1) as executor:
        tuned = tl_core.autotune([{"repeats": 2}], executor=executor, **QUICK)
        kernel = tuned(tl_core.jit(repeated, out_idx=1, target="cpu"))(8)
    np.testing.assert_array_equal(kernel(numbers(8)), 2 * numbers(8))


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_made_up_inputs_have_the_declared_strides(library, monkeypatch):
    pytest.importorskip(library)
    if library == "numpy":
        monkeypatch.delitem(sys.modules, "torch", raising=False)

    @T.prim_func
    def gather(X: T.StridedTensor((2, 3), (1, 4), "bfloat16"), Y: T.Tensor((2, 3), "float32")):
        with T.Kernel(1):
            T.copy(X, Y)

    profiler = tl_core.compile(gather, out_idx=1, target="cpu").get_profiler()
    (x,) = profiler._get_inputs()
    assert type(x).__module__ == library and len(set(to_numpy(x).flat)) == 6
    np.testing.assert_array_equal(to_numpy(profiler.run_once()), to_numpy(x))
    with pytest.raises(tl_core.CompileError, match="allocates contiguous tensors, and 'X' has other strides"):
        tl_core.compile(gather, out_idx=0, target="cpu")


def test_faulty_settings_for_compile_are_refused():
    tuner = tl_core.AutoTuner.from_kernel(repeated, [{"n": 8}])
    with pytest.raises(TypeError, match="out_index"):
        tuner.set_compile_args(out_index=1)
    with pytest.raises(tl_core.ConfigError, match="cannot be split"):
        tuner.set_compile_args(target="cpu", compile_flags='-DNAME="open').run()
