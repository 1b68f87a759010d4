"""Cuts a failing program down, statement by statement, while it fails in the same way."""

import ast
import copy


def _lists(tree):
    """Each list of statements in the kernel, the outermost first."""
    kernel = next(node for node in ast.walk(tree) if isinstance(node, ast.With))
    parts = [getattr(node, part, None) for node in ast.walk(kernel) for part in ("body", "orelse")]
    return [part for part in parts if isinstance(part, list) and part]


def _names(node):
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}


def _without_unused(tree):
    """Drops the tiles, tensors and symbols that nothing mentions."""
    program, arguments = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    kernel = program.body[0]
    for stmt in [stmt for stmt in kernel.body if isinstance(stmt, ast.Assign) and "alloc" in ast.unparse(stmt)]:
        if not any(_names(stmt.targets[0]) & _names(other) for other in kernel.body if other is not stmt):
            kernel.body.remove(stmt)
    kept = _names(kernel) | {"Grid", "Wide"}
    program.args.args = [parameter for parameter in program.args.args if parameter.arg in kept]
    *made, result = arguments.body
    result.value.elts = [name for name in result.value.elts if name.id in kept]
    kept |= {name for stmt in made if stmt.targets[0].id in kept for name in _names(stmt.value)}
    arguments.body = [*(stmt for stmt in made if stmt.targets[0].id in kept), result]
    kept = _names(program) | {"options"}
    tree.body = [stmt for stmt in tree.body if not isinstance(stmt, ast.Assign) or stmt.targets[0].id in kept]
    return ast.unparse(tree) + "\n"


def _is_needed(stmt):
    """An allocation goes with its last use, and a loop's countdown with its loop."""
    text = ast.unparse(stmt)
    return isinstance(stmt, ast.Pass) or (isinstance(stmt, ast.Assign) and "alloc_" in text) or text.startswith("left")


def _first_uses(tree):
    """For each tile in use, the line that gives it its values."""
    allocations = [node for node in ast.walk(tree) if isinstance(node, ast.Assign) and _is_needed(node)]
    made = {node.targets[0].id: node.lineno for node in allocations}
    first = {}
    for name in (node for node in ast.walk(tree) if isinstance(node, ast.Name)):
        if made.get(name.id, name.lineno) != name.lineno:
            first[name.id] = min(first.get(name.id, name.lineno), name.lineno)
    return first


def shrink(text, still_fails):
    tree, level = ast.parse(text), 0
    while level < len(_lists(tree)):
        for position in reversed(range(len(_lists(tree)[level]))):
            stmt = _lists(tree)[level][position]
            inside = [stmt.body] if isinstance(stmt, ast.If) else []
            for replacement in [] if _is_needed(stmt) else [[], *inside]:
                trial = copy.deepcopy(tree)
                body = _lists(trial)[level]
                body[position : position + 1] = copy.deepcopy(replacement) or [ast.Pass()] * (len(body) == 1)
                defined = _first_uses(trial).items() <= _first_uses(tree).items()
                if defined and still_fails(ast.unparse(trial) + "\n"):
                    tree = trial
                    break
        level += 1
    smallest = _without_unused(copy.deepcopy(tree))
    return smallest if still_fails(smallest) else ast.unparse(tree) + "\n"
