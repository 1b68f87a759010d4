import pytest


@pytest.fixture
def hopper(target):
    if not target.endswith("sm_90"):
        pytest.skip("only Hopper has it")
    return target
