import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tl_core
from benchmarks import costs

INSTRUCTIONS = {
    "global_access": "ld.global",
    "scattered_access": "ld.global",
    "shared_access": "ld.shared",
    "shuffle": "shfl.sync",
    "barrier": "bar.sync",
    "spill": "ld.local",
}


@pytest.mark.parametrize("name", costs.OPERATIONS)
def test_each_step_of_a_chain_has_its_instruction(name):
    ptx = tl_core.compile(costs.chain(costs.OPERATIONS[name], 1, 8192), target="cuda:sm_90").get_assembly()
    assert INSTRUCTIONS[name] in ptx.partition("$L__BB0_1:")[2].rpartition("bra")[0]


def test_a_chain_depends_on_every_step():
    table, out = np.arange(costs.WORDS, dtype="uint32"), np.zeros((1, costs.THREADS), "uint32")
    tl_core.compile(costs.chain(costs.OPERATIONS["shared_access"], 1, 16), target="cpu")(table, out, 3)
    value = me = np.arange(costs.THREADS, dtype="uint32")
    for k in range(16):
        value = value * value + 3 + table[(k * 32 + me) % costs.WORDS]
    assert_array_equal(out[0], value)


def test_prices_are_in_instructions_beyond_the_plain_chain():
    extra = {operation: 2 * (number + 1) for number, operation in enumerate(costs.OPERATIONS.values())}
    found = costs.prices(lambda operation, multiplies: 5 + (multiplies + extra.get(operation, 0)) / 2)
    assert found == {"global_access": 2, "scattering": 2, "shared_access": 6, "shuffle": 8, "barrier": 10, "spill": 12}
