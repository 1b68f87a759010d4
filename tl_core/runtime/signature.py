"""What a program takes, as plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from tvm.ir import Var
from tvm.tirx import PrimFunc

from tl_core.errors import CompileError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import buffer, find, is_buffer, scope_of, substitute, variables
from tl_core.runtime.formula import Formula, from_ir, names_in


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: str
    shape: tuple[Formula, ...] | None = None
    """None for a scalar."""
    strides: tuple[Formula, ...] = ()
    """In elements."""
    used: bool = True
    written: bool = False
    optional: bool = False
    """Whether a call may pass None for it: an input tensor that the program never mentions."""


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    symbols: tuple[tuple[str, str], ...]
    """Each name in a size or a stride, with each dtype that it is declared with."""
    outputs: tuple[int, ...]
    """The parameters that a call allocates."""
    returned: tuple[int, ...]
    """Those of them that it returns, in order. The others are workspace."""
    grids: tuple[tuple[Formula, ...], ...]
    """As the program writes them."""
    host_values: tuple[Formula, ...]
    observed_strides: tuple[str, ...] = ()
    """The symbols in declared strides that the program also reads as numbers."""

    @property
    def tensors(self) -> list[int]:
        return [index for index, parameter in enumerate(self.parameters) if parameter.shape is not None]

    @property
    def inputs(self) -> list[int]:
        return [index for index in range(len(self.parameters)) if index not in self.outputs]

    @property
    def optional(self) -> list[int]:
        return [index for index, parameter in enumerate(self.parameters) if parameter.optional]

    @property
    def mutated(self) -> list[int]:
        """The inputs that the program writes."""
        return [index for index in self.inputs if self.parameters[index].written]


def signature_of(program: PrimFunc, out_idx: int | Sequence[int] | None) -> Signature:
    effects = effects_of(program.body)
    used, written = effects.buffers, effects.writes
    parameters, symbols = [], set()
    for param in program.params:
        if not is_buffer(param):
            parameters.append(Parameter(str(param.name), dtype_of(param)))
            continue
        shape = tuple(from_ir(size, {}, program.span) for size in param.ty.shape)
        strides = tuple(from_ir(stride, {}, program.span) for stride in param.ty.strides) or contiguous(shape)
        parameters.append(Parameter(str(param.name), dtype_of(param), shape, strides, param in used, param in written))
        if names_in_any(shape + strides):
            symbols |= {(str(var.name), dtype_of(var)) for var in find([param.ty.shape, param.ty.strides], Var)}

    grids, values = [], dict[Var, Formula]()
    for launch in Launch.all_in(program):
        for bind in launch.host:
            values[bind.var] = from_ir(bind.value, values, bind.span)
        grids.append(tuple(from_ir(extent, values, launch.span) for extent in launch.grid))
    # Tensors that the program itself makes come after the parameters that its author wrote.
    made, workspace = (tuple(map(int, program.attrs.get(key, ()))) for key in ("out_idx", "workspace"))
    returned = _outputs(parameters[: len(parameters) - len({*made, *workspace})], out_idx, program) + made
    outputs = tuple(sorted({*returned, *workspace}))
    untouched = [at for at, parameter in enumerate(parameters) if not parameter.used and at not in outputs]
    mentioned = variables(program.body) if untouched else set()
    for at in untouched:
        parameters[at] = replace(parameters[at], optional=program.params[at] not in mentioned)
    return Signature(
        name=str(program.attrs.get("name", "kernel")),
        parameters=tuple(parameters),
        symbols=tuple(sorted(symbols)),
        outputs=outputs,
        returned=returned,
        grids=tuple(grids),
        host_values=tuple(values.values()),
        observed_strides=_observed_strides(program),
    )


def _observed_strides(program: PrimFunc) -> tuple[str, ...]:
    strided = [param for param in program.params if is_buffer(param) and variables(list(param.ty.strides))]
    if not strided:
        return ()
    # A walk enters the type of each buffer that it meets, so the declarations must be out of its way.
    bare = {each: buffer(each.name, list(each.ty.shape), dtype_of(each), scope_of(each)) for each in strided}
    shapes = [list(param.ty.shape) for param in program.params if is_buffer(param)]
    read = {str(var.name) for var in variables([substitute(program.body, bare), shapes])}
    return tuple(sorted(read & {str(var.name) for var in variables([list(each.ty.strides) for each in strided])}))


def contiguous(shape: Sequence[Formula]) -> tuple[Formula, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def names_in_any(formulas: Sequence[Formula]) -> set[str]:
    return {name for formula in formulas for name in names_in(formula)}


def _never_contiguous(parameter: Parameter) -> bool:
    shape = parameter.shape or ()
    axes = zip(shape, parameter.strides, contiguous(shape))
    return 0 not in shape and any(
        all(isinstance(number, int) for number in (size, stride, wanted)) and size > 1 and stride != wanted
        for size, stride, wanted in axes
    )


def _outputs(parameters: list[Parameter], out_idx: object, program: PrimFunc) -> tuple[int, ...]:
    count = len(parameters)
    hint = f"The parameters are: {', '.join(parameter.name for parameter in parameters)}."
    outputs: list[int] = []
    for index in [] if out_idx is None else out_idx if isinstance(out_idx, list | tuple | range) else [out_idx]:
        if not isinstance(index, Integral) or not -count <= int(index) < count:
            raise CompileError(f"out_idx holds {index!r}, but the program has {count} parameters", program.span, hint)
        position = int(index) % count
        if parameters[position].shape is None or position in outputs:
            fault = " twice" if position in outputs else ", which is a scalar"
            raise CompileError(f"out_idx names {parameters[position].name!r}{fault}", program.span, hint)
        if _never_contiguous(parameters[position]):
            problem = f"a call allocates contiguous tensors, and {parameters[position].name!r} has other strides"
            raise CompileError(problem, program.span, "Pass that tensor yourself: leave it out of out_idx.")
        outputs.append(position)
    return tuple(outputs)
