"""The quick way from a call of an eager function to its kernel."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any

from tl_core.errors import ArgumentError, CompileError
from tl_core.ir.dtypes import PACKED, split_lanes
from tl_core.jitting.memo import current, frozen, is_plain, remember
from tl_core.jitting.watch import Watched
from tl_core.language.eager import Described, Template
from tl_core.runtime.arguments import Tensor, describe
from tl_core.runtime.frameworks import untraced
from tl_core.runtime.kernel import Kernel


def as_described(value: Any, name: str) -> Any:
    tensor = describe(value, name)
    if not isinstance(tensor, Tensor):
        return value
    element, lanes = split_lanes(tensor.dtype_name)
    dtype = element if element in PACKED and lanes == 2 else tensor.dtype_name
    return Described(tuple(tensor.size), dtype, tuple(tensor.stride))


def eager_dispatcher(
    signature: inspect.Signature, template: Template, make: Callable[[dict[str, Any]], Kernel]
) -> Callable[..., Any]:
    """A function of this signature that runs the kernel for its arguments. `make` gives a kernel that it lacks.

    It is generated, because binding arguments in general costs more than a launch.
    """
    names, taken = list(signature.parameters), template.parameters
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in signature.parameters.values()):
        raise CompileError(f"the eager function {template.function.__name__} cannot take *args or **kwargs")
    quick: dict[Hashable, Watched] = {}
    exact: dict[Hashable, Watched] = {}

    @untraced
    def slowly(key: Hashable, arguments: dict[str, Any]) -> Any:
        fixed = [value for name, value in arguments.items() if name not in taken]
        described = (as_described(arguments[name], name) for name in taken)
        full = frozen(fixed), *(each if isinstance(each, Described) else each is None for each in described)
        kernel, unchanged = current(exact, full, lambda: make(arguments), template.function, fixed)
        kept = [arguments[name] is not None for name in taken]
        run = kernel if all(kept) else lambda *values: kernel(*(value for value, keep in zip(values, kept) if keep))
        if all(map(is_plain, fixed)):
            remember(quick, key, (run, unchanged))
        return run(*(arguments[name] for name in taken))

    parts = [f"_getattr({name}, 'shape', {name} is None), _getattr({name}, 'dtype', None)" for name in taken]
    parts += [f"{name}, _type({name})" for name in names if name not in taken]
    plain = [each.replace(annotation=each.empty, default=each.empty) for each in signature.parameters.values()]
    source = f"""
def call{inspect.Signature(plain)}:
    _key = ({"".join(f"{part}, " for part in parts)})
    try:
        _run, _unchanged = _quick[_key]
    except (KeyError, TypeError):
        _run = None
    if _run is not None and (_unchanged is None or _unchanged()):
        try:
            return _run({", ".join(taken)})
        except _ArgumentError:  # the key has no strides, and the program may depend on them
            pass
    return _slowly(_key, {{{", ".join(f"{name!r}: {name}" for name in names)}}})
"""
    helpers = {"getattr": getattr, "type": type, "quick": quick, "slowly": slowly, "ArgumentError": ArgumentError}
    namespace: dict[str, Any] = {f"_{name}": helper for name, helper in helpers.items()}
    exec(source, namespace)
    call = namespace["call"]
    defaults = [each for each in signature.parameters.values() if each.default is not each.empty]
    call.__defaults__ = tuple(each.default for each in defaults if each.kind is not each.KEYWORD_ONLY)
    call.__kwdefaults__ = {each.name: each.default for each in defaults if each.kind is each.KEYWORD_ONLY}
    call.__name__ = call.__qualname__ = template.function.__name__
    return call  # type: ignore[no-any-return]
