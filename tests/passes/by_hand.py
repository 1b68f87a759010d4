"""Runs programs that are scheduled by hand, and finds their faults in the simulator."""

import linecache

import pytest
from tl_sim import SimulationError

import tl_core

HOPPER = "sim:sm_90"


def run(program, target, *inputs):
    """The kernel, and its last tensor after a call."""
    kernel = tl_core.compile(program, [-1], target)
    if not target.startswith(("cuda", "hip")):
        return kernel, kernel(*inputs)
    import torch

    return kernel, kernel(*(torch.from_numpy(each).cuda() for each in inputs)).cpu().numpy()


def fault_of(program, *inputs):
    with pytest.raises(SimulationError) as caught:
        run(program, HOPPER, *inputs)
    return caught.value


def text_at(place):
    return linecache.getline(place.file, place.line)
