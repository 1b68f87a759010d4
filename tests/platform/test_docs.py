import re
import sys
from pathlib import Path

import pytest

from tests.pages import ROOT, run_page
from tl_core.cli import main
from tl_core.plugins import hookspec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "plugins.md"  # it installs a package, so tests/installs runs it


@pytest.mark.parametrize("page", [page for page in PAGES if page != TUTORIAL], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, request):
    if "import torch" in page.read_text():
        pytest.importorskip("torch")
    else:
        request.getfixturevalue("without_torch")
    run_page(page, Path(sys.executable).parent, tmp_path)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    links = {
        page: re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+|[^)#\s]+/[^)#\s]*)[)#]", page.read_text()) for page in PAGES
    }
    assert [(page.name, link) for page in PAGES for link in links[page] if not (page.parent / link).exists()] == []
    assert {ROOT / link for link in links[PAGES[0]]} >= set(PAGES[1:])


def test_the_references_are_complete():
    hooks = [name for name in (*vars(hookspec.Hooks), *vars(hookspec.Observers)) if name.startswith("tl_")]
    assert [name for name in hooks if f"`{name}(" not in (ROOT / "docs/hooks.md").read_text()] == []
    assert [name for name in main.commands if f"`tlc {name}" not in (ROOT / "docs/cli.md").read_text()] == []
