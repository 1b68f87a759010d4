"""One lowered function as one C kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tvm import tirx
from tvm.ir import Call, Span, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.backend.helper import Helper
from tl_core.backend.printer.border import Border
from tl_core.backend.printer.code import SUM, Code, call, choice, prefix, quoted
from tl_core.backend.printer.expressions import STORE, Expressions, in_memory, is_handle
from tl_core.backend.printer.names import Names
from tl_core.backend.printer.vectors import Vectors
from tl_core.errors import CompileError
from tl_core.ir import ops, thread_ops
from tl_core.ir.dtypes import dtype_of, is_float, is_unsigned, split_lanes
from tl_core.ir.launch import Launch, kernel_parameters
from tl_core.ir.nodes import Scope, find, is_buffer, scope_of, statements, static, variables
from tl_core.ir.op import op_of

_SHARED_TILE = Helper(
    "tl_shared_tile",
    "template <class T> TL_DEVICE T* tl_shared_tile(i32 byte, i32 /*elements*/, const char* /*name*/) {\n"
    "  extern __shared__ __attribute__((aligned(1024))) u8 tl_shared_memory[];\n"
    "  return (T*)(tl_shared_memory + byte);\n}",
    "shared_tile",
)
_MAX_PRINTED_VALUES = 32
"""What a device's printf takes."""


class KernelPrinter:
    """Collects `lines`, each with the span of the user's line that it came from."""

    def __init__(self, func: PrimFunc, speller: Vectors, names: Names, border: Border) -> None:
        self.func, self.launch, self.speller, self.names = func, Launch.of(func), speller, names
        self.code = Expressions(speller, border)
        self.lines: list[tuple[str, Span | None]] = []
        self._depth = 0
        self._span: Span | None = None
        self._rules: dict[type, Callable[[Any], None]] = {
            tirx.AllocBuffer: self._allocate,
            tirx.Bind: lambda stmt: self._define(stmt.var, self.code(stmt.value)),
            tirx.BufferStore: self._store,
            tirx.Evaluate: self._evaluate,
            tirx.For: self._for,
            tirx.While: self._while,
            tirx.IfThenElse: self._if,
            tirx.Break: lambda _: self._line("break;"),
            tirx.Continue: lambda _: self._line("continue;"),
        }

    def kernel(self, name: str) -> None:
        func, launch = self.func, self.launch
        self._span = launch.span
        externs = [node for node in find(launch.body, Call) if op_of(node) is ops.EXTERN]
        if "thread_axes" in launch.settings and externs and self.code.border.own.mentions("threadIdx", "blockDim"):
            raise CompileError(
                "the program's own C++ reads threadIdx or blockDim, and a block of several axes is launched as one",
                launch.span,
                "Pass it T.get_thread_bindings(), or give T.Kernel one number of threads.",
            )
        with self._scope():
            read_only = {func.params[int(position)] for position in launch.settings.get("read_only", ())}
            parameters = ",".join(f"\n    {self._parameter(var, var in read_only)}" for var in kernel_parameters(func))
            head = f'extern "C" __global__ void {self.speller.dialect.attributes(launch)} {name}({parameters}) {{'
            for line in head.split("\n"):
                self._line(line)
            with self._indented():
                used = variables(launch.body)
                indices = [*zip(launch.blocks, launch.grid, ("blockIdx.x", "blockIdx.y", "blockIdx.z"))]
                for var, extent, index in [*indices, (launch.thread, launch.threads, "threadIdx.x")]:
                    if var in used:
                        self._define(var, Code(index, bound=(static(extent) or 2**31) - 1))
                self._statements(launch.body)
            self._line("}")

    def _parameter(self, var: Var, read_only: bool) -> str:
        name = self.names.fresh(var.name)
        self.code.variables[var] = Code(name)
        if is_handle(var):
            declaration = self.speller.dialect.handle_parameter
            assert declaration is not None, "only a target with TMA is given tensor maps"
            self.code.variables[var] = prefix("&", Code(name))
            return self.speller.spell(declaration, Code(name)).text
        element = self.speller.type(dtype_of(var))
        if not is_buffer(var):
            return f"{element} {name}"
        return f"tl_global<const {element}> __restrict__ {name}" if read_only else f"tl_global<{element}> {name}"

    def _line(self, text: str) -> None:
        self.lines.append(("  " * self._depth + text, self._span))

    @contextmanager
    def _indented(self) -> Iterator[None]:
        self._depth += 1
        with self._scope():
            yield
        self._depth -= 1

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer = self.code.variables.copy()
        with self.names.block():
            yield
        self.code.variables = outer

    def _block(self, head: str, body: Stmt) -> None:
        self._line(f"{head} {{")
        with self._indented():
            self._statements(body)

    def _statements(self, body: Stmt) -> None:
        outer = self._span
        for stmt in statements(body):
            self._span = stmt.span or outer
            try:
                rule = self._rules.get(type(stmt))
                if rule is None:
                    raise CompileError(f"the printer cannot spell a {type(stmt).__name__}")
                rule(stmt)
            except CompileError as error:
                raise error.locate(self._span) from None
        self._span = outer

    def _declare(self, var: Var, bound: float) -> str:
        name = self.names.fresh(var.name)
        self.code.variables[var] = Code(name, bound=bound)
        return name

    def _define(self, var: Var, value: Code) -> None:
        self._line(f"const {self.speller.type(dtype_of(var))} {self._declare(var, value.bound)} = {value.text};")

    def _allocate(self, stmt: tirx.AllocBuffer) -> None:
        buffer = stmt.buffer
        element, name, (size,) = self.speller.type(dtype_of(buffer)), self._declare(buffer, 0), buffer.ty.shape
        if (allocator := stmt.annotations.get("allocator")) is not None:
            self.speller.use(allocator)
            self._line(f"{element}* const {name} = ({element}*){allocator.name}();")
        elif scope_of(buffer) == Scope.SHARED:
            self.speller.use(_SHARED_TILE)
            place = f'{int(stmt.annotations["offset"])}, {size.value}, "{name}"'
            self._line(f"const tl_shared<{element}> {name} = tl_shared_tile<{element}>({place});")
        else:
            self._line(f"{'alignas(16) ' if size.value > 1 else ''}tl_local<{element}, {max(size.value, 1)}> {name};")

    def _store(self, stmt: tirx.BufferStore) -> None:
        buffer, value, dtype, (index,) = stmt.buffer, self.code(stmt.value), dtype_of(stmt.value), stmt.indices
        if scope_of(buffer) == Scope.LOCAL and split_lanes(dtype)[1] == 1:
            self._line(f"{self.code.element(buffer, index).text} = {value.text};")
        else:
            held = self.speller.cast(value, dtype, in_memory(dtype))
            self._line(f"{self.speller.spell(STORE, self.code.pointer(buffer, index), held).text};")

    def _evaluate(self, stmt: tirx.Evaluate) -> None:
        op, node = op_of(stmt), stmt.value
        if op is ops.RETURN:
            self._line("return;")
        elif op is ops.PRINT:
            self._print(node)
        elif op is ops.ASSERT:
            failure = self.speller.spell(self.code.thread_op(node), quoted(str(node.attrs["message"])))
            self._line(f"if ({prefix('!', self.code(node.args[0])).text}) {failure.text};")
        elif op is not ops.ASSUME and op is not thread_ops.TOUCH:
            self._line(f"{self.code(node).text};")

    def _print(self, node: Call) -> None:
        texts = [str(text).replace("%", "%%").replace("\0", "") for text in node.attrs["texts"]]
        if len(node.args) > _MAX_PRINTED_VALUES:
            raise CompileError(f"a line can print at most {_MAX_PRINTED_VALUES} values, not {len(node.args)}")
        pattern, values = texts[0], []
        for arg, text in zip(node.args, texts[1:]):
            dtype, value = dtype_of(arg), self.code(arg)
            if dtype == "bool":
                field, value = "%s", choice(value, quoted("True"), quoted("False"))
            else:
                kind = "float64" if is_float(dtype) else "uint64" if is_unsigned(dtype) else "int64"
                field = {"float64": "%g", "uint64": "%llu", "int64": "%lld"}[kind]
                value = self.speller.cast(value, dtype, kind)
            pattern += field + text
            values.append(value)
        self._line(call("printf", quoted(pattern + "\n"), *values).text + ";")

    def _for(self, stmt: tirx.For) -> None:
        notes, extent = stmt.annotations, self.code(stmt.extent)
        if stmt.kind in (int(ForKind.UNROLLED), int(ForKind.VECTORIZED)):
            self._line(f"#pragma unroll {int(notes['factor'])}" if "factor" in notes else "#pragma unroll")
        elif "rolled" in notes:
            self._line("#pragma unroll 1")
        with self._scope():
            name = self._declare(stmt.loop_var, max(extent.bound - 1, 0))
            start, end = f"{self.speller.type(dtype_of(stmt.loop_var))} {name} = 0", extent.within(SUM)
            if not isinstance(stmt.extent, tirx.IntImm | Var):  # it is worked out once, whatever the body writes
                end = self.names.fresh(f"{name}_end")
                start += f", {end} = {extent.text}"
            self._block(f"for ({start}; {name} < {end}; ++{name})", stmt.body)
        self._line("}")

    def _while(self, stmt: tirx.While) -> None:
        self._block(f"while ({self.code(stmt.condition).text})", stmt.body)
        self._line("}")

    def _if(self, stmt: tirx.IfThenElse) -> None:
        self._block(f"if ({self.code(stmt.condition).text})", stmt.then_case)
        if statements(stmt.else_case):
            self._block("} else", stmt.else_case)
        self._line("}")
