"""Runs the code in a Markdown page, in order, as a reader would.

A block with `title="FILE"` is saved as that file. The other `python` blocks together make one script, which runs
at the end. In a `console` block, each `$` line is run, and the lines below it must appear in its output, with
`...` for any text. Other blocks, such as `py` and `sh`, are only shown.
"""

import os
import re
import subprocess
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent


def blocks(page):
    return [(token.info, token.content) for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def shell(command, programs, folder, **variables):
    """What a command prints, with the folder `programs` first on the path. It must succeed."""
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "VIRTUAL_ENV": str(Path(programs).parent), **variables}
    done = subprocess.run(
        ["bash", "-ec", command],
        cwd=folder,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert done.returncode == 0, f"$ {command}\n{done.stdout}"
    return done.stdout


def run_page(page, programs, folder):
    script = ""
    for info, text in blocks(page):
        if title := re.search(r'title="(.+)"', info):
            (folder / title[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / title[1]).write_text(text)
        elif info == "python":
            script += text + "\n"
        elif info == "console":
            for session in re.split(r"(?m)^\$ ", text)[1:]:
                command, *expected = session.splitlines()
                printed = shell(command, programs, folder)
                for line in expected:
                    pattern = ".*".join(" *".join(map(re.escape, part.split())) for part in line.split("..."))
                    assert re.search(pattern, printed), f"$ {command}\nlacks {line!r} in\n{printed}"
    if script:
        (folder / "page.py").write_text(script)
        shell("python page.py", programs, folder)
