import ast

from tests.pages import ROOT


def test_plugins_import_only_public_names_of_the_core():
    imported = [
        f"{path.name}: {node.module}.{alias.name}"
        for path in [*ROOT.glob("plugins/*/tl_*/**/*.py"), *ROOT.glob("examples/plugins/*/*.py")]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tl_core")
        for alias in node.names
    ]
    assert imported
    assert [name for name in imported if "._" in name] == []
