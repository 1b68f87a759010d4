"""Which targets take a program that is scheduled by hand."""

import pytest

import tl_core
from tests.passes.test_hand_grids import exchange
from tests.passes.test_hand_mma import raw_gemm
from tests.passes.test_hand_scheduling import double_buffered, stored_behind


@pytest.mark.parametrize("target", ["cpu", "sim:sm_80", "sim:gfx942"])
@pytest.mark.parametrize(("program", "name"), [(exchange, "T.copy_cluster"), (raw_gemm, "T.tma_load")])
def test_other_targets_refuse_by_name(target, program, name):
    with pytest.raises(tl_core.CompileError, match=f"{name} needs Hopper's"):
        tl_core.compile(program(), target=target)


@pytest.mark.parametrize("program", [double_buffered, stored_behind, raw_gemm, exchange])
def test_the_toolchain_takes_the_instructions(program):
    assert "spilled bytes: 0" in tl_core.compile(program(), target="cuda:sm_90").explain()
