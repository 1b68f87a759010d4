"""A seeded slice of the programs that bring their own answers."""

from random import Random

import pytest

from tests.fuzz import meanings
from tests.fuzz.checking import UNTRACEABLE, check, has_barriers


@pytest.mark.parametrize("kind", meanings.KINDS, ids=lambda kind: kind.__name__)
def test_programs_give_what_numpy_gives(target, kind):
    if kind is meanings.roles_at_a_barrier and not has_barriers(target):
        pytest.skip("no barriers")
    for number in range(2):
        (outcome,) = check(text := meanings.generate(Random(f"{target} {number}"), kind=kind), [target])
        assert not outcome.problem, f"{outcome.problem}\n{text}"


def test_random_python_gives_what_python_gives_or_is_refused():
    refused = 0
    for number in range(300):
        (outcome,) = check(text := meanings.generate(Random(number), kind=meanings.python), ["cpu"])
        assert not outcome.problem, f"{outcome.problem}\n{text}"
        refused += UNTRACEABLE in outcome.reached
    assert refused < 200
