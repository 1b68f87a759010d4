"""IR expressions as C."""

from collections.abc import Callable
from typing import Any

from tvm import tirx
from tvm.ir import Call, Expr, PointerType, TensorLoad, TensorRegion, Var

from tl_core.backend.helper import Helper
from tl_core.backend.printer.border import Border
from tl_core.backend.printer.code import PRODUCT, SUM, UNARY, Code, call, choice, infix, quoted
from tl_core.backend.printer.dialect import Spelling
from tl_core.backend.printer.scalars import RING
from tl_core.backend.printer.storage import integer, literal
from tl_core.backend.printer.vectors import Vectors
from tl_core.errors import CompileError
from tl_core.ir import ops, thread_ops
from tl_core.ir.addresses import is_address_space
from tl_core.ir.dtypes import dtype_of, split_lanes, with_lanes
from tl_core.ir.nodes import Scope, scope_of, static
from tl_core.ir.op import Op, attrs_of, op_of
from tl_core.ir.rounding import Conversion

LOAD = Helper(
    "tl_load", "template <class T, class E> TL_DEVICE T tl_load(const E* from) { return *(const T*)from; }", "load"
)
STORE = Helper(
    "tl_store", "template <class T, class E> TL_DEVICE void tl_store(E* to, T value) { *(T*)to = value; }", "store"
)
_POINTER = Helper("tl_pointer", "template <class E> TL_DEVICE E* tl_pointer(E* to) { return to; }", "pointer")
_ELEMENT_AT = Helper(
    "tl_element_at",
    "template <class E> TL_DEVICE E* tl_element_at(i64 index) { return (E*)(index * sizeof(E)); }",
    "element_at",
)

# fmt: off
_BINARY = {
    tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.Div: "div", tirx.Mod: "mod", tirx.FloorDiv: "floordiv",
    tirx.FloorMod: "floormod", tirx.Min: "min", tirx.Max: "max", tirx.LT: "lt", tirx.LE: "le", tirx.GT: "gt",
    tirx.GE: "ge", tirx.EQ: "eq", tirx.NE: "ne", tirx.And: "and", tirx.Or: "or", tirx.BitwiseAnd: "bitand",
    tirx.BitwiseOr: "bitor", tirx.BitwiseXor: "bitxor", tirx.LShift: "shl", tirx.RShift: "shr",
}
# fmt: on
_MATH_NAMES = {op: name for name, op in ops.MATH.items()}


def is_handle(var: Var) -> bool:
    return isinstance(var.ty, PointerType)


def in_memory(dtype: str) -> str:
    """The dtype that moves a value to or from memory: bools go as packed bytes, so that it takes one access."""
    scalar, lanes = split_lanes(dtype)
    return with_lanes("uint8", lanes) if scalar == "bool" and lanes > 1 else dtype


class Expressions:
    """Prints the expressions of one kernel. `variables` holds the code for each variable in scope."""

    def __init__(self, speller: Vectors, border: Border) -> None:
        self.speller, self.border = speller, border
        self.variables: dict[Var, Code] = {}
        self._rules: dict[type, Callable[[Any], Code]] = {
            **dict.fromkeys(_BINARY, self._binary),
            Var: self._variable,
            tirx.IntImm: lambda e: integer(e.value, dtype_of(e)),
            tirx.FloatImm: lambda e: literal(e.value, dtype_of(e)),
            tirx.Cast: lambda e: speller.cast(self(e.value), dtype_of(e.value), dtype_of(e)),
            tirx.Not: lambda e: speller.apply("not", dtype_of(e), self(e.a)),
            tirx.BitwiseNot: lambda e: speller.apply("bitnot", dtype_of(e), self(e.a)),
            tirx.Select: lambda e: self._select(e.condition, e.true_value, e.false_value),
            tirx.Broadcast: lambda e: speller.broadcast(self(e.value), dtype_of(e)),
            tirx.Ramp: lambda e: speller.ramp(self(e.base), self(e.stride), dtype_of(e)),
            tirx.Shuffle: self._gather,
            TensorLoad: self._load,
            TensorRegion: lambda e: self.pointer(e.source, e.region[0].min),
            Call: self._call,
        }

    def __call__(self, node: Expr) -> Code:
        rule = self._rules.get(type(node))
        if rule is None:
            raise CompileError(f"the printer cannot spell a {type(node).__name__}: {node}")
        return rule(node)

    def index(self, node: Expr) -> Code:
        """An offset into a buffer. It cannot overflow, and the toolchain folds addresses better for knowing that."""
        if symbol := RING.get(_BINARY.get(type(node), "")):
            if dtype_of(node) in ("int32", "int64"):
                return infix(self.index(node.a), symbol, self.index(node.b))
        return self(node)

    def element(self, buffer: Var, index: Expr) -> Code:
        return Code(f"{self(buffer).text}[{self.index(index).text}]")

    def pointer(self, buffer: Var, index: Expr) -> Code:
        """To an element, or to the first of a run."""
        if isinstance(index, tirx.Ramp):
            if static(index.stride) != 1:
                raise CompileError(f"the lanes of an access to {buffer.name} are not adjacent: {index}")
            index = index.base
        elif split_lanes(dtype_of(index))[1] > 1:
            raise CompileError(f"a vector access to {buffer.name} needs a Ramp for its index, not {index}")
        if scope_of(buffer) == Scope.LOCAL:
            return Code(f"&{self.element(buffer, index).text}", UNARY)
        if is_address_space(buffer):
            self.speller.use(_ELEMENT_AT)
            return call(f"tl_element_at<{self.speller.type(dtype_of(buffer))}>", self.index(index))
        if static(index) == 0:
            return self(buffer)
        return Code(f"{self(buffer).text} + {self.index(index).within(PRODUCT)}", SUM)

    def thread_op(self, node: Call) -> Helper | Spelling:
        op, dialect = op_of(node), self.speller.dialect
        if op is None or op not in dialect.ops:
            raise CompileError(f"{dialect.name} has no instruction for {node.op.name}")
        entry = dialect.ops[op]
        return entry if isinstance(entry, Helper) else entry(node)

    def _variable(self, var: Var) -> Code:
        if (code := self.variables.get(var)) is None:
            raise CompileError(f"`{var.name}` is used, but never defined")
        return code

    def _binary(self, node: Any) -> Code:
        a = node.a
        return self.speller.apply(_BINARY[type(node)], dtype_of(a), self(a), self(node.b))

    def _select(self, condition: Expr, a: Expr, b: Expr) -> Code:
        if dtype_of(condition) == "bool":
            return choice(self(condition), self(a), self(b))
        return self.speller.apply("select", dtype_of(a), self(condition), self(a), self(b))

    def _gather(self, node: tirx.Shuffle) -> Code:
        parts = list(node.vectors)
        picks = [index.value for index in node.indices]
        return self.speller.gather([self(part) for part in parts], [dtype_of(part) for part in parts], picks)

    def _load(self, node: TensorLoad) -> Code:
        buffer, dtype, (index,) = node.source, dtype_of(node), node.indices
        if scope_of(buffer) == Scope.LOCAL and split_lanes(dtype)[1] == 1:
            return self.element(buffer, index)
        self.speller.use(LOAD)
        held = in_memory(dtype)
        return self.speller.cast(call(f"tl_load<{self.speller.type(held)}>", self.pointer(buffer, index)), held, dtype)

    def _call(self, node: Call) -> Code:
        op: Op | None = op_of(node)
        args, speller = list(node.args), self.speller
        if op is ops.IF_THEN_ELSE:
            return self._select(*args)
        codes = [self(arg) for arg in args]
        if op in _MATH_NAMES:
            level = attrs_of(node).get("approximate")
            approximate = level == "always" or (level == "optional" and speller.numerics.approximate_intrinsics)
            return speller.apply("approximate_" * approximate + _MATH_NAMES[op], dtype_of(args[0]), *codes)
        if op is ops.CAST:
            return speller.convert(dtype_of(args[0]), Conversion.of(node), *codes)
        if op is ops.REINTERPRET:
            return speller.reinterpret(codes[0], dtype_of(args[0]), dtype_of(node))
        if op is thread_ops.LANE:
            return speller.lane(codes[0], dtype_of(args[0]), codes[1])
        if op is thread_ops.INSTRUCTION:
            return speller.spell(node.attrs["helper"], *codes)
        if op is ops.EXTERN:
            return self._extern(node, args, codes)
        if op is ops.ADDRESS:
            return call(speller.type("int64"), speller.spell(_POINTER, codes[0]))
        if op is ops.STORE_PART:
            parts = Code(f"({speller.type(dtype_of(args[2]))}*){codes[0].within(UNARY)}", UNARY)
            return speller.spell(STORE, infix(parts, "+", codes[1]), codes[2])
        if op is ops.SHUFFLE:
            return self._shuffle(node, *codes)
        result = speller.spell(self.thread_op(node), *codes)
        return result._replace(bound=codes[0].bound) if op is thread_ops.UNIFORM else result

    def _extern(self, node: Call, args: list[Expr], codes: list[Code]) -> Code:
        name, texts = str(node.attrs["name"]), attrs_of(node).get("texts", {})
        self.border.own.require_defined(name)

        def passed(position: int, arg: Expr, code: Code) -> Code:
            if str(position) in texts:
                return quoted(str(texts[str(position)]))
            if not isinstance(arg, TensorRegion):
                return self.border.value_out(code, dtype_of(arg))
            pointer = code if scope_of(arg.source) == Scope.LOCAL else self.speller.spell(_POINTER, code)
            return self.border.pointer_out(pointer, dtype_of(arg.source))

        result, dtype = call(name, *map(passed, range(len(args)), args, codes)), dtype_of(node)
        return result if dtype == "void" else self.border.value_in(result, dtype)

    def _shuffle(self, node: Call, value: Code, lane: Code) -> Code:
        mode, width = str(node.attrs["mode"]), int(node.attrs["width"])
        word = self.thread_op(node)
        move = Spelling(f"{word.name}({{0}}, {{1}})", (word,)) if isinstance(word, Helper) else word
        return self.speller.by_words(value, dtype_of(node), lane, move, f"shuffle_{mode}_{width}")
