"""Runs small kernels that are written straight against the host models, so that no compiler pass is involved."""

import numpy as np
import pytest
from tl_sim.backend import Signature, Simulator

from tl_core.backend.backend import HostLaunch
from tl_core.backend.printer import Source

PRELUDE = """\
using namespace model;
struct alignas(16) Four { u32 w[4]; };
struct alignas(64) Map { u64 opaque[16]; };
"""


class Snippet:
    """A kernel whose body sees `t` (the thread), `b` (the block) and `which`, which picks one of its cases."""

    def __init__(self, parameters, body, architecture="sm_90"):
        head = f'extern "C" __global__ void snippet(int which, {parameters}) {{'
        text = f"{head}\nconst int t = threadIdx.x, b = blockIdx.x;\n{body}\n}}\n"
        source = Source("", (), PRELUDE, text, ("snippet",), (None,) * text.count("\n"))
        names = ("which", *(parameter.split()[-1] for parameter in parameters.split(",")))
        simulator = Simulator(architecture)
        self._run = simulator.load(simulator.build_source(source, [Signature(names)]))

    def __call__(self, *arguments, which=0, threads=32, blocks=1, cluster=1, cooperative=False, shared=4096):
        self._run(HostLaunch(0, (blocks, 1, 1), threads, cluster, cooperative, shared, (np.int32(which), *arguments)))


@pytest.fixture(scope="session")
def snippet():
    return Snippet
