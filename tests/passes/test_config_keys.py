"""Each of TileLang's keys that can change a result is built or refused."""

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from benchmarks import more_programs
from tl_core import PassConfigKey
from tl_core.pipeline.config_keys import options_from
from tl_core.testing import run


def test_without_safe_access_an_index_runs_on_into_the_next_row(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((2, 3, n), "int32"), Y: T.Tensor((5, 8), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(40):
                Y[0, i] = X[0, 0, i]
            T.atomic_add(Y[0, 9], 1)

    x = np.arange(1, 31, dtype="int32").reshape(2, 3, 5)
    configs = {PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True}
    y = run(tl_core.compile(program, out_idx=-1, target=target, pass_configs=configs), x)
    np.testing.assert_array_equal(y.ravel(), np.pad(x.ravel(), (0, 10)) + 32 * (np.arange(40) == 9))


@pytest.mark.parametrize(("dtype", "stays"), [("float8_e4m3fn", False), ("float16", True)])
def test_wgmma_is_given_up_where_it_sums_with_fewer_bits(dtype, stays):
    program = more_programs.gemm(128, 128, 128, dtype, "float32", "", tile=(64, 64, 64), threads=128)
    kernel = tl_core.compile(program, target="cuda:sm_90", pass_configs={PassConfigKey.TL_DISABLE_WGMMA: True})
    assert ("wgmma.mma_async" in kernel.get_assembly()) == stays


def test_the_older_key_turns_fast_maths_off():
    both = {PassConfigKey.TL_ENABLE_FAST_MATH: True, PassConfigKey.TL_DISABLE_FAST_MATH: True}
    assert not options_from(both)["tl.enable_fast_math"]


@pytest.mark.parametrize("key", [PassConfigKey.TIR_ADD_LOWER_PASS, "tir.add_lower_pass"])
def test_passes_for_another_pipeline_are_refused(key):
    with pytest.raises(tl_core.ConfigError, match="tl_passes"):
        options_from({key: [(1, print)]})


def test_hints_in_either_spelling_change_no_option():
    hints = {"tir.disable_vectorize": True, "tirx.disable_vectorize": True, "tl.UnrollLoop": {"auto_max_step": 4}}
    assert options_from(hints) == options_from(None)
