"""Finds a function's syntax tree: in a file, a notebook cell, a `python -c` command or the prompt's history."""

import __future__

import ast
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from tl_core import importers
from tl_core.errors import CompileError
from tl_core.language.builder import span_at

_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


def _functions_in(body: list[ast.stmt]) -> dict[tuple[str, int], ast.FunctionDef]:
    """Each function, by its name and first line."""
    found, pending = {}, list(body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef):
            found[node.name, (node.decorator_list[0] if node.decorator_list else node).lineno] = node
        for part in ("body", "orelse", "handlers", "finalbody", "cases"):
            pending += getattr(node, part, ())
    return found


@lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    try:
        return _functions_in(ast.parse(text).body)
    except (SyntaxError, ValueError):
        return {}


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from code_objects(inner)


def _typed_at_the_prompt() -> Iterator[str]:
    """Each definition in the history, the latest first. The prompt counts lines from the start of each."""
    readline = sys.modules.get("readline")
    if readline is None:
        return
    history = [readline.get_history_item(n + 1) or "" for n in range(readline.get_current_history_length())]
    for start in reversed(range(len(history))):
        if history[start].startswith(("@", "def ", "class ", "if ", "for ", "with ")):
            end = start + 1
            while end < len(history) and (history[end][:1] in " \t)]}#" or history[end - 1].startswith("@")):
                end += 1
            yield "\n".join(history[start:end]) + "\n"


def _essence(code: CodeType) -> tuple[object, ...]:
    constants = [_essence(item) if isinstance(item, CodeType) else repr(item) for item in code.co_consts]
    return code.co_code, code.co_names, code.co_freevars, constants


def _compiles_to(text: str, code: CodeType) -> bool:
    flags = code.co_flags & _LAZY_ANNOTATIONS
    others = code_objects(compile(text, code.co_filename, "exec", flags, dont_inherit=True))
    return _essence(code) in map(_essence, others)


def _may_be_stale(code: CodeType) -> bool:
    """Code that pytest has rewritten matches no text."""
    return not any(name.startswith("@") for name in code.co_names) and importers.is_recent(code.co_filename)


def _declares(node: ast.FunctionDef) -> bool:
    """Annotations of local names leave no trace in code, so code cannot vouch for their text."""
    return any(isinstance(part, ast.AnnAssign) for part in ast.walk(node))


def _search(function: FunctionType) -> ast.FunctionDef | None:
    code = function.__code__
    place = (code.co_name, code.co_firstlineno)
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines and hasattr(linecache, "_getlines_from_code"):  # where Python 3.13 keeps the prompt's input
        lines = linecache._getlines_from_code(code)
    if lines and not _may_be_stale(code):
        return _definitions("".join(lines)).get(place)
    commands = [text for flag, text in zip(sys.orig_argv, sys.orig_argv[1:]) if flag == "-c"]
    for text in ["".join(lines)] if lines else [*commands, *_typed_at_the_prompt()]:
        if place in _definitions(text) and _compiles_to(text, code):
            node = _definitions(text)[place]
            return None if _declares(node) and not importers.is_as_imported(code.co_filename) else node
    return None


_FOUND: dict[int, tuple[CodeType, ast.FunctionDef]] = {}
"""By the code's identity: equal code may come of different annotations. Keeping it alive keeps the key its own."""


def definition(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    if (kept := _FOUND.get(id(code))) is not None:
        return kept[1]
    node = _search(function)
    if node is None:
        raise CompileError(
            f"the source of {code.co_name} cannot be found, and a program is built from its source",
            span_at(code.co_filename, code.co_firstlineno),
            "Define it with `def` in a file, in a notebook or at the prompt. If its file has changed, reload it.",
        )
    if len(_FOUND) > 4096:
        _FOUND.clear()
    _FOUND[id(code)] = code, node
    return node


def compiled_statement(node: ast.stmt, file: str) -> CodeType:
    """The code for a `def` or an `import` inside a program. The functions that it makes keep their source."""
    if (kept := vars(node).setdefault("_compiled", {})).get(file) is None:
        kept[file] = compile(ast.Module([node], []), file, "exec", _LAZY_ANNOTATIONS, dont_inherit=True)
    functions = _functions_in([node])
    for code in code_objects(kept[file]):
        if (place := (code.co_name, code.co_firstlineno)) in functions:
            _FOUND[id(code)] = code, functions[place]
    return kept[file]
