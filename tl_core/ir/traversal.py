"""TVM's native traversals, with callbacks for only the kinds of node that a caller names.

These call what `tvm_ffi.structural_*` call. Those inspect their callbacks on every use, which takes
several times as long as a walk over a small expression.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import tvm_ffi
from tvm.ir import Expr, Var

Kinds = type | tuple[type, ...]


def _native(name: str) -> tvm_ffi.Function:
    function = tvm_ffi.get_global_func(f"ffi.Structural{name}")
    function.release_gil = False  # every callback would have to win it back
    return function


_WALK, _MAP, _MUTATE = _native("Walk"), _native("Map"), _native("Mutate")
_PRE, _POST = int(tvm_ffi.WalkOrder.PREORDER), int(tvm_ffi.WalkOrder.POSTORDER)
_NONE = tvm_ffi.Array([])


@cache
def _type_indices(kinds: Kinds) -> list[int]:
    return [kind.__tvm_ffi_type_info__.type_index for kind in (kinds if isinstance(kinds, tuple) else [kinds])]  # type: ignore[attr-defined]


def _entries(kinds: Kinds, callback: Callable[..., object], *more: object) -> list[tuple]:
    function = tvm_ffi.convert_func(callback)
    return [(index, function, *more) for index in _type_indices(kinds)]


def find(node: object, kinds: Kinds, outermost_first: bool = False) -> list[Any]:
    """Each occurrence of a node of the given classes, by default from the leaves up."""
    found: list[Any] = []
    _WALK(node, _entries(kinds, found.append), _NONE, _PRE if outermost_first else _POST)
    return found


def rewrite(node: object, kinds: Kinds, rule: Callable[[Any], Any]) -> Any:
    """`node` with `rule` applied, from the leaves up, to each node of the given classes."""
    errors: list[BaseException] = []

    # No exception may pass through the native walk: tvm-ffi 0.1.14 frees a rebuilt node and then notes it in the error.
    def guarded(part: object) -> Any:
        try:
            if (result := part if errors else rule(part)) is None:
                raise TypeError(f"the rule returned None for {type(part).__name__}. To keep a node, return it.")
            return result
        except BaseException as error:
            errors.append(error)
            return part

    result = _MAP(node, _entries(kinds, guarded), _NONE, _POST)
    if errors:
        raise errors.pop()
    return result


def mutate(node: object, kinds: Kinds, rule: Callable[[Any, tvm_ffi.StructuralMutator], Any]) -> Any:
    """`node` with `rule` applied to the outermost nodes of the given classes. The mutator lets it go deeper."""
    return _MUTATE(node, _entries(kinds, rule, False))


def substitute(node: object, values: Mapping[Var, Expr]) -> Any:
    """`node` with variables or buffers replaced."""
    if not values:
        return node
    by_address = {var.__chandle__(): value for var, value in values.items()}
    return _MAP(node, _entries(Var, lambda var: by_address.get(var.__chandle__(), var)), _NONE, _POST)


def variables(node: object) -> set[Var]:
    """The variables and buffers that `node` mentions."""
    return set({var.__chandle__(): var for var in find(node, Var)}.values())
