"""Fresh environments, and the distributions that go into them."""

import subprocess
import sys
from pathlib import Path

from tests.pages import ROOT, shell

UV = Path(sys.executable).with_name("uv")
PROJECTS = {"tl_core": ROOT, **{path.parent.name: path.parent for path in ROOT.glob("plugins/*/pyproject.toml")}}


def built(dist, name, suffix):
    (path,) = dist.glob(f"{'tilelang' if name == 'tl_tilelang' else name}-*{suffix}")
    return path


class Environment:
    def __init__(self, folder, dist, python, *options):
        self.folder, self.dist, self.programs = folder, dist, folder / "venv" / "bin"
        subprocess.run([UV, "venv", "--quiet", "--seed", *options, "--python", python, folder / "venv"], check=True)

    def run(self, command, **variables):
        return shell(command, self.programs, self.folder, **variables)

    def install(self, *wanted, ours=("tl_core", "tl_passes_std")):
        """`ours` are pinned to the built wheels but not asked for, so only a declared dependency brings them in."""
        pins = "".join(f"{name} @ {self.wheel(name).as_uri()}\n" for name in ours)
        (self.folder / "pins.txt").write_text(pins)
        self.run(f"'{UV}' pip install --quiet --constraint pins.txt " + " ".join(f"'{each}'" for each in wanted))

    def wheel(self, name):
        return built(self.dist, name, ".whl")

    def failure(self, command):
        return self.run(f"if {command}; then exit 1; fi")
