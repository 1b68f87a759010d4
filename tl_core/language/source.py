"""Finds a function's syntax tree: in a file, a notebook cell, a `python -c` command or the prompt's history."""

import __future__

import ast
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from tl_core.errors import CompileError
from tl_core.language.builder import span_at


@lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """Each function of a source text, by its name and first line."""
    found: dict[tuple[str, int], ast.FunctionDef] = {}
    try:
        pending: list[ast.AST] = list(ast.parse(text).body)
    except (SyntaxError, ValueError):
        return found
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef):
            found[node.name, min(part.lineno for part in [node, *node.decorator_list])] = node
        for part in ("body", "orelse", "handlers", "finalbody", "cases"):
            pending += getattr(node, part, ())
    return found


def _compiled(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _compiled(inner)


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


def _without_a_file(code: CodeType) -> ast.FunctionDef | None:
    """The definition among texts that may or may not be its source: it must compile to the same code."""
    commands = [text for flag, text in zip(sys.orig_argv, sys.orig_argv[1:]) if flag == "-c"]
    for text in [*commands, *_typed_at_the_prompt()]:
        node = _definitions(text).get((code.co_name, code.co_firstlineno))
        if node is not None:
            flags = code.co_flags & __future__.annotations.compiler_flag
            for other in _compiled(compile(text, code.co_filename, "exec", flags, dont_inherit=True)):
                if all(getattr(other, part) == getattr(code, part) for part in ("co_code", "co_names", "co_consts")):
                    return node
    return None


_FOUND: dict[tuple[CodeType, str], ast.FunctionDef] = {}


def definition(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    key, place = (code, code.co_filename), (code.co_name, code.co_firstlineno)
    if key not in _FOUND:
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, function.__globals__)
        if not lines and hasattr(linecache, "_getlines_from_code"):  # where Python 3.13 keeps the prompt's input
            lines = linecache._getlines_from_code(code)
        node = _definitions("".join(lines)).get(place) or _without_a_file(code)
        if node is None:
            raise CompileError(
                f"the source of {code.co_name} cannot be found, and a program is built from its source",
                span_at(code.co_filename, code.co_firstlineno),
                "Define it with `def` in a file, in a notebook or at the prompt. If its file has changed, reload it.",
            )
        if len(_FOUND) > 4096:
            _FOUND.clear()
        _FOUND[key] = node
        return node
    return _FOUND[key]
