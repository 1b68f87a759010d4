"""Formulas as LLVM text, and that text as machine code, by the LLVM inside TVM. No C compiler is needed."""

import ctypes
import tempfile
from collections.abc import Mapping
from functools import cache
from typing import Any

import tvm_ffi

from tl_core.runtime.arguments import OBJECT_HEADER, REAL, DLTensor
from tl_core.runtime.formula import Evaluator, Formula

ANY_BYTES, ANY_VALUE = 16, 8
"""The size of a `TVMFFIAny`, which is one argument, and where in it the value lies."""

_COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle"}
_Value = int | str
"""A constant, or a register with its type, as in "i64 %v3". Truth is an i1 until it meets arithmetic."""


class Body(Evaluator):
    """The text of a function with the parameter `%args`. Formulas must be asked for where they dominate their uses."""

    def __init__(self, definitions: Mapping[str, Formula]) -> None:
        super().__init__(definitions)
        self.lines: list[str] = []
        self._registers: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def label(self) -> str:
        self.lines.append("")
        return f"b{len(self.lines)}"

    def do(self, kind: str, instruction: str) -> str:
        """Run an instruction that gives a value of this type."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return f"{kind} {name}"

    def pure(self, kind: str, instruction: str) -> str:
        """The same, unless it has been run already."""
        if instruction not in self._registers:
            self._registers[instruction] = self.do(kind, instruction)
        return self._registers[instruction]

    def load(self, kind: str, pointer: str, offset: int) -> str:
        return self.pure(kind, f"load {kind}, {self.offset(pointer, offset)}")

    def offset(self, pointer: str, offset: int) -> str:
        return self.pure("ptr", f"getelementptr i8, {pointer}, i64 {offset}") if offset else pointer

    def unless(self, condition: _Value, target: str) -> None:
        """Jump to a label unless the condition holds."""
        test, onward = self.truth(condition), self.label()
        self.lines.append(f"  br {test}, label %{onward}, label %{target}\n{onward}:")

    def word(self, value: _Value) -> str:
        if isinstance(value, int):
            return f"i64 {min(int(value), 2**63 - 1)}"  # only the bound of a uint64 is larger
        return value if value.startswith("i64") else self.pure("i64", f"zext {value} to i64")

    def truth(self, value: _Value) -> str:
        if isinstance(value, int):
            return f"i1 {int(bool(value))}"
        return value if value.startswith("i1 ") else self.pure("i1", f"icmp ne {value}, 0")

    def operate(self, name: str, *operands: Any) -> _Value:
        if name == "select":
            condition, a, b = operands
            return self.pure("i64", f"select {self.truth(condition)}, {self.word(a)}, {self.word(b)}")
        a, b = operands
        if name in ("and", "or", "xor") and all(str(operand).startswith("i1 ") for operand in operands):
            return self.pure("i1", f"{name} {a}, {bare(b)}")
        if name in ("min", "max"):
            return self.operate("select", self.operate("lt", a, b), *((a, b) if name == "min" else (b, a)))
        if name in ("div", "mod", "floordiv", "floormod"):
            return self._divide(name, a, b)
        if name in ("shl", "shr"):
            name, b = name.replace("shr", "ashr"), b & 63 if isinstance(b, int) else self.operate("and", b, 63)
        kind, instruction = ("i1", f"icmp {_COMPARISONS[name]}") if name in _COMPARISONS else ("i64", name)
        return self.pure(kind, f"{instruction} {self.word(a)}, {bare(self.word(b))}")

    def _divide(self, name: str, a: _Value, b: _Value) -> _Value:
        operate, positive = self.operate, isinstance(b, int) and b > 0
        if positive:
            quotient = operate("sdiv", a, b)
        else:  # the processor traps on x / 0, and on the lowest integer over -1
            small = operate("and", operate("le", -1, b), operate("le", b, 1))
            quotient = operate(
                "select", small, operate("mul", a, b), operate("sdiv", a, operate("select", small, 1, b))
            )
        if name.startswith("floor"):
            rest = operate("sub", a, operate("mul", quotient, b))
            inexact = operate("and", operate("ne", rest, 0), operate("lt", operate("xor", rest, b), 0))
            quotient = operate("sub", quotient, inexact)
        result = quotient if name.endswith("div") else operate("sub", a, operate("mul", quotient, b))
        return result if positive else operate("select", operate("ne", b, 0), result, 0)

    def tensor(self, position: int) -> str:
        """A pointer to the tvm-ffi tensor that is this argument."""
        return self.load("ptr", "ptr %args", ANY_BYTES * position + ANY_VALUE)

    def fact(self, kind: str, *where: int) -> _Value:
        argument = ANY_BYTES * where[0]
        if kind == "kind":
            return self.word(self.load("i32", "ptr %args", argument))
        if kind in ("integer", "real"):
            value = self.load("i64", "ptr %args", argument + ANY_VALUE)
            if kind == "integer":
                return value
            converted = self.pure("i64", f"bitcast {self.pure('double', f'sitofp {value} to double')} to i64")
            return self.operate("select", self.operate("eq", self.fact("kind", *where), REAL), value, converted)

        def field(kind: str, name: str) -> str:
            return self.load(kind, self.tensor(where[0]), OBJECT_HEADER + getattr(DLTensor, name).offset)

        if kind == "address":
            return self.operate("add", field("i64", "data"), field("i64", "byte_offset"))
        if kind in ("size", "stride"):
            return self.load("i64", field("ptr", kind), 8 * where[1])
        return self.word(field("i32", kind))


def bare(value: str) -> str:
    """A value without its type."""
    return value.partition(" ")[2]


def pointer_to(target: Any) -> str:
    """A ctypes function or pointer as a constant. By address, as a symbol that the JIT cannot find is fatal."""
    return f"inttoptr (i64 {ctypes.cast(target, ctypes.c_void_p).value} to ptr)"


@cache
def _prologue() -> str:
    """This machine's data layout and triple. Optimising would cost more to compile than it saves in calls."""
    empty = tvm_ffi.get_global_func("codegen.LLVMModuleCreate")('{"kind": "llvm", "opt-level": 0}', "launcher")
    return f"{empty.inspect_source('ll')}\nattributes #0 = {{ noinline nounwind optnone }}\n"


def load_module(text: str) -> tvm_ffi.Module:
    """Its functions named `__tvm_ffi_NAME` can then be called as `module[NAME]`. Give each the attributes #0."""
    with tempfile.NamedTemporaryFile("w", suffix=".ll") as file:
        file.write(_prologue() + text)
        file.flush()
        return tvm_ffi.load_module(file.name, keep_module_alive=False)
