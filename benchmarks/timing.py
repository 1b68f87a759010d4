"""One way to check and to time a call, for every system."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import torch

from benchmarks.jobs import Job, empty

Run = Callable[[], object]


@cache
def _larger_than_l2() -> torch.Tensor:
    return empty(1 << 28, dtype="int8")


def reset(job: Job) -> None:
    for out in job.outputs:
        out.fill_(job.start)


def device_us(job: Job, run: Run) -> float:
    """The median of 30 runs between CUDA events, after 5 more. Before each, the outputs are reset and L2 is flushed.

    The GPU then rests, so that no figure pays for the power that the one before it drew.
    """
    spans, start = [], time.perf_counter()
    for _ in range(35):
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        reset(job)
        _larger_than_l2().zero_()
        begin.record()
        run()
        end.record()
        spans.append((begin, end))
    torch.cuda.synchronize()
    time.sleep(min(3 * (time.perf_counter() - start), 0.3))
    return statistics.median(begin.elapsed_time(end) for begin, end in spans[5:]) * 1e3


def host_us(job: Job, run: Run) -> float:
    """Host time per call: the median of 50 bursts, each too short to fill the launch queue."""
    bursts = []
    for _ in range(50):
        torch.cuda.synchronize()
        begin = time.perf_counter()
        for _ in range(200):
            run()
        bursts.append((time.perf_counter() - begin) / 200)
    return statistics.median(bursts) * 1e6


def error(job: Job, run: Run) -> float:
    """The largest relative error of any output. NaN if one holds a NaN."""
    reset(job)
    run()
    return torch.stack([_distance(*pair) for pair in zip(job.outputs, job.expected, strict=True)]).max().item()


def _distance(got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    got, expected = got.double(), expected.double()
    return torch.where(got == expected, 0, got - expected).norm() / expected.nan_to_num(0, 0, 0).norm()
