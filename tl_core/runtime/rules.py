"""What every call must satisfy, and which class it falls in. Written once, as formulas, for all backends."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from tl_core.errors import ArgumentError
from tl_core.ir.dtypes import bits, finite_range, is_float, itemsize
from tl_core.pipeline.variant import ALIGNMENT, NARROW_LIMIT, Variant
from tl_core.runtime import arguments, symbols
from tl_core.runtime.arguments import BOOLEAN, INTEGER, NONE, REAL, TENSOR, Call, Tensor, device_name, dtype_code
from tl_core.runtime.formula import Formula, equal, every, leaf, maximum, minimum, named, select, some, spell, within
from tl_core.runtime.signature import Parameter, Signature, contiguous, names_in_any

# A class of call is a word: these two bits, then one for each tensor, of which the last serves all that remain.
_WIDE, _OVERLAPPING, _FIRST_TENSOR, _LAST_BIT = 0, 1, 2, 62
UNKNOWN_DEVICE = 2**32


class Check(NamedTuple):
    position: int
    """The argument to blame."""
    holds: Formula
    fault: Callable[[Call], str]
    """The words after the argument's name."""


class Rules:
    """The checks of a signature, in stages: those of a stage may be tried only if all earlier ones hold."""

    def __init__(self, signature: Signature, device_type: int, grid_limits: Sequence[int]) -> None:
        self.signature, self.device_type = signature, device_type
        self.symbols = symbols.Symbols(signature)
        self.definitions = self.symbols.definitions
        extents = [extent for grid in signature.grids for extent in grid]
        self.symbols.require([*extents, *signature.host_values])

        ordered = [(position, signature.parameters[position]) for position in (*signature.inputs, *signature.outputs)]
        tensors = [(position, parameter) for position, parameter in ordered if parameter.shape is not None]
        self.device: Formula = UNKNOWN_DEVICE
        """That of the first tensor that a call passes."""
        for position, parameter in reversed(tensors):
            self.device = select(symbols.is_present(position, parameter), leaf("device", position), self.device)
        self.stages = [
            [_kind(*each) for each in ordered],
            [_unless_absent(check, each[1]) for each in tensors for check in self._type(*each)],
            [
                *(_range(*each) for each in ordered if each[1].shape is None and not is_float(each[1].dtype)),
                *self._symbol_ranges(),
                *(_unless_absent(check, each[1]) for each in tensors for check in self._layout(*each)),
            ],
        ]

        # Passes learn of symbols from a tensor's being regular, so one that may be absent never is.
        required = [position for position in signature.tensors if position not in signature.optional]
        self.bit_of = {position: min(_FIRST_TENSOR + rank, _LAST_BIT) for rank, position in enumerate(required)}
        flags = [(bit, equal(_regular(at, signature.parameters[at]), 0)) for at, bit in self.bit_of.items()]
        used = [(position, parameter) for position, parameter in tensors if parameter.used]
        flags += [(_WIDE, self._wide(tensors, grid_limits)), (_OVERLAPPING, _overlapping(used))]
        self.call_class: Formula = 0
        for bit, flag in flags:
            self.call_class |= flag << bit
        self.usual = self.variant(sum({1 << bit for bit, flag in flags if flag == 1}))
        """The best class that the declared shapes allow."""

    def variant(self, call_class: int) -> Variant:
        irregular = frozenset(position for position, bit in self.bit_of.items() if call_class >> bit & 1)
        irregular |= frozenset(self.signature.optional)
        return Variant(irregular, bool(call_class >> _WIDE & 1), bool(call_class >> _OVERLAPPING & 1))

    def count(self, given: int, positions: Sequence[int]) -> None:
        if given != len(positions):
            names = ", ".join(self.signature.parameters[position].name for position in positions)
            raise ArgumentError(f"{self.signature.name} takes {len(positions)} arguments ({names}), not {given}")

    def admit(self, values: Sequence[Any], absent: Sequence[int] = ()) -> Call:
        """Check a call that has a value for each parameter, except for the outputs that are `absent` as yet."""
        parameters = self.signature.parameters
        self.count(len(values), range(len(parameters)))
        call = Call(self.definitions, [arguments.describe(value, each.name) for value, each in zip(values, parameters)])
        for stage in self.stages:
            for check in stage:
                if check.position not in absent and not call(check.holds):
                    raise self.refusal(check.position, check.fault(call))
        self.refuse_read_only(enumerate(call.arguments))
        return call

    def refuse_read_only(self, described: Iterable[tuple[int, Any]]) -> None:
        for position, argument in described:
            if self.signature.parameters[position].written and isinstance(argument, Tensor) and not argument.writable:
                raise self.refusal(position, "is read-only, but the program writes it")

    def refusal(self, position: int, fault: str) -> ArgumentError:
        return ArgumentError(f"{self.signature.name}: argument {self.signature.parameters[position].name!r} {fault}")

    def _type(self, position: int, parameter: Parameter) -> Iterator[Check]:
        rank, packed = len(parameter.shape or ()), bits(parameter.dtype) == 4
        dtypes = ["uint8", "int8", f"{parameter.dtype}x2"] if packed else [parameter.dtype]
        wanted = f"uint8, with two {parameter.dtype} in each byte" if packed else parameter.dtype
        yield Check(
            position,
            equal(leaf("device_type", position), self.device_type),
            lambda call: (
                f"is on {device_name(call.arguments[position].device_type)}, "
                f"but this kernel runs on {device_name(self.device_type)}"
            ),
        )
        if self.device != leaf("device", position) and self.device_type != arguments.HOST:
            yield Check(
                position,
                equal(leaf("device", position), self.device),
                lambda call: (
                    f"is on device {call.arguments[position].device}, "
                    f"but {self._first_tensor(call)!r} is on device {call(self.device)}"
                ),
            )
        yield Check(
            position,
            some(equal(leaf("dtype", position), dtype_code(dtype)) for dtype in dtypes),
            lambda call: f"has dtype {call.arguments[position].dtype_name}, but must have {wanted}",
        )
        yield Check(
            position,
            equal(leaf("rank", position), rank),
            lambda call: (
                f"has shape {tuple(call.arguments[position].size)}, "
                f"but must have {rank} dimensions: {_listed(parameter.shape or ())}"
            ),
        )

    def _first_tensor(self, call: Call) -> str:
        first = next(at for at in self.signature.inputs if isinstance(call.arguments[at], Tensor))
        return self.signature.parameters[first].name

    def _symbol_ranges(self) -> Iterator[Check]:
        for name, dtype in self.signature.symbols:
            if source := self.symbols.sources.get(name):
                low, high = map(int, finite_range(dtype))
                is_size = source.benign == 0
                yield _symbol_range(source.position, name, dtype, 0 if is_size else low, high)

    def _layout(self, position: int, parameter: Parameter) -> Iterator[Check]:
        shape, width = parameter.shape or (), itemsize(parameter.dtype)
        sizes, strides = symbols.sizes(position, parameter), symbols.strides(position, parameter)

        def mismatch(what: str, mentions: list[symbols.Mention], call: Call) -> str:
            declared = [mention.declared for mention in mentions]
            text = f"has {what} {tuple(call(mention.actual) for mention in mentions)}"
            text += " in 4-bit elements" * (bits(parameter.dtype) == 4) + f", but must have {_listed(declared)}"
            known = [self._origin(name, call) for name in sorted(names_in_any(declared))]
            text += f", where {' and '.join(known)}" if known else ""
            if what == "strides" and parameter.strides == contiguous(shape):
                text += ". Make it contiguous, or declare it as a T.StridedTensor"
            return text

        yield Check(
            position,
            every(equal(size.declared, size.actual) for size in sizes),
            lambda call: mismatch("shape", sizes, call),
        )
        yield Check(
            position,
            every(some([equal(step.counts, 0), equal(step.declared, step.actual)]) for step in strides),
            lambda call: mismatch("strides", strides, call),
        )
        if bits(parameter.dtype) == 4 and strides:
            adjacent = some([equal(strides[-1].counts, 0), equal(strides[-1].actual, 1)])
            yield Check(position, adjacent, lambda _: "holds 4-bit elements, so its last stride must be 1")
        yield Check(
            position,
            equal(leaf("address", position) & (width - 1), 0),
            lambda _: f"starts at an address that is not a multiple of its elements' {width} bytes",
        )

    def _origin(self, name: str, call: Call) -> str:
        source = self.symbols.sources.get(name)
        is_given = source and call.arguments[source.position] is not None
        origin = f" (from {self.signature.parameters[source.position].name!r})" if source and is_given else ""
        return f"{name} = {call(named(name))}{origin}"

    def _wide(self, tensors: list[tuple[int, Parameter]], grid_limits: Sequence[int]) -> Formula:
        magnitudes = [_magnitude(value) for value in self.signature.host_values]
        for _, parameter in tensors:
            low, high = _reach(parameter)
            magnitudes += [high - low, *(parameter.shape or ()), *map(_magnitude, parameter.strides)]
        passed = [extent > limit for grid in self.signature.grids for extent, limit in zip(grid, grid_limits)]
        return some([*passed, *(magnitude >= NARROW_LIMIT for magnitude in dict.fromkeys(magnitudes))])


def _listed(formulas: Sequence[Formula]) -> str:
    return f"({', '.join(map(spell, formulas))}{',' * (len(formulas) == 1)})"


def _kind(position: int, parameter: Parameter) -> Check:
    if parameter.shape is not None:
        low, high, wanted = TENSOR, TENSOR, "a tensor"
    elif is_float(parameter.dtype):
        low, high, wanted = INTEGER, REAL, f"a number ({parameter.dtype})"
    else:
        low, high, wanted = INTEGER, BOOLEAN, f"an integer ({parameter.dtype})"
    kind = leaf("kind", position)
    holds = equal(kind, low) if low == high else within(kind, low, high)

    def fault(call: Call) -> str:
        given = call.arguments[position]
        reason = ". Only an input that the program never uses may be None" * (given is None and low == TENSOR)
        return f"must be {wanted}, not {type(given).__name__}{reason}"

    return Check(position, some([holds, equal(kind, NONE)]) if parameter.optional else holds, fault)


def _unless_absent(check: Check, parameter: Parameter) -> Check:
    return check._replace(holds=select(symbols.is_present(check.position, parameter), check.holds, 1))


def _range(position: int, parameter: Parameter) -> Check:
    holds = within(leaf("integer", position), *map(int, finite_range(parameter.dtype)))
    return Check(position, holds, lambda call: f"is {call.arguments[position]}, which {parameter.dtype} cannot hold")


def _symbol_range(position: int, name: str, dtype: str, low: int, high: int) -> Check:
    def fault(call: Call) -> str:
        value = call(named(name))
        reason = "is negative" if value < 0 and low == 0 else f"{dtype} cannot hold. Declare it as int64"
        return f"makes {name} = {value}, which {reason}"

    return Check(position, within(named(name), low, high), fault)


def _magnitude(value: Formula) -> Formula:
    return maximum(value, 0 - value)


def _reach(parameter: Parameter) -> tuple[Formula, Formula]:
    """The lowest and highest offsets, in elements, of a tensor that is not empty."""
    shape = parameter.shape or ()
    spans = [(size - 1) * stride for size, stride in zip(shape, parameter.strides)]
    if parameter.strides == contiguous(shape):
        return 0, sum(spans)
    return sum(minimum(span, 0) for span in spans), sum(maximum(span, 0) for span in spans)


def _regular(position: int, parameter: Parameter) -> Formula:
    """See `Variant.irregular`. It is the declared strides that passes reason about, so those are tested."""
    step = ALIGNMENT * 8 // bits(parameter.dtype)
    conditions = [symbols.has_elements(position, parameter), equal(leaf("address", position) & (ALIGNMENT - 1), 0)]
    for axis, stride in enumerate(parameter.strides, 1):
        if not isinstance(stride, int):
            last = axis == len(parameter.strides)
            conditions += [equal(stride, 1)] if last else [stride > 0, equal(stride & (step - 1), 0)]
    return every(conditions)


def _overlapping(tensors: list[tuple[int, Parameter]]) -> Formula:
    def span(position: int, parameter: Parameter) -> tuple[Formula, Formula]:
        low, high = _reach(parameter)
        start, width = leaf("address", position), bits(parameter.dtype)
        if width == 4:
            return start + (low >> 1), start + (high >> 1) + 1
        return start + low * (width // 8), start + (high + 1) * (width // 8)

    spans = [(parameter.written, *span(position, parameter)) for position, parameter in tensors]
    return some(
        (a_start < b_end) & (b_start < a_end)
        for (a_written, a_start, a_end), (b_written, b_start, b_end) in combinations(spans, 2)
        if a_written or b_written
    )
