import contextlib
import os
import subprocess
import sys
import textwrap
import types

import pytest

from tl_core import hookimpl, plugins


@pytest.fixture
def plug():
    """Registers a plugin for this test: plug("acme", tl_passes=lambda: [...])."""
    with contextlib.ExitStack() as stack:

        def register(name, **hooks):
            plugin = types.SimpleNamespace(**{hook: hookimpl(function) for hook, function in hooks.items()})
            stack.enter_context(plugins.registered(plugin, name))

        yield register


class Site:
    """A folder of installed distributions, and fresh interpreters that see it."""

    def __init__(self, folder):
        self.folder = folder

    def install(self, distribution, source, plugin=None):
        module = distribution.replace("-", "_")
        (self.folder / f"{module}.py").write_text(textwrap.dedent(source))
        record = self.folder / f"{module}-1.0.dist-info"
        record.mkdir(exist_ok=True)
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(f"[tl_core]\n{plugin or distribution} = {module}\n")

    def python(self, code, **variables):
        path = f"{self.folder}{os.pathsep}{os.environ['PYTHONPATH']}"
        environment = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1", **variables}
        script = self.folder / "script.py"
        script.write_text(textwrap.dedent(code))
        done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def site(without_torch, tmp_path):
    folder = tmp_path / "site packagés"
    folder.mkdir()
    return Site(folder)
