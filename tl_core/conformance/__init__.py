"""Small programs with their right answers, for any backend. They are pytest tests that take the fixture `target`.

Run them with `tlc conformance --target NAME`, or make them part of a test suite:

    from tl_core.conformance import *

    @pytest.fixture
    def target():
        return "acme"
"""

from tl_core.conformance.atomics import *  # noqa: F403
from tl_core.conformance.tiles import *  # noqa: F403
from tl_core.conformance.vectors import *  # noqa: F403

__all__ = [name for name in dir() if name.startswith("test_")]
