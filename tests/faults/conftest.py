import pytest


@pytest.fixture
def default_target(target, monkeypatch):
    monkeypatch.setenv("TL_TARGET", target)


@pytest.fixture
def host_memory(target):
    if target.startswith(("cuda", "hip")):
        pytest.skip("passes arrays or addresses on the host")


@pytest.fixture
def emitted_source(target):
    if target == "cpu":
        pytest.skip("the interpreter runs no C++")
