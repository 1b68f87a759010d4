"""Checks of IR. Each takes a function with one launch, and raises `InvalidIR` for the first fault that it finds.

They visit only the nodes that they judge, through TVM's native traversal, as they run in every compile.
"""

from typing import Any

import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Span, TensorLoad, TensorRegion, Var
from tvm.tirx import ForKind, PrimFunc, Stmt

from tl_core.errors import CompileError
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import Scope, find, is_buffer, scope_of, statements, static, variables
from tl_core.ir.op import Level, op_of
from tl_core.ir.text import to_text

_FOREIGN = (tirx.AssertStmt, tirx.DeclBuffer, tirx.Return, tirx.ScopeIdDefStmt, tirx.TilePrimitiveCall)
_BINARY = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max),
    *(tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor),
)
_LONGEST_QUOTE = 160


class InvalidIR(CompileError):
    """IR that breaks a rule of `tl_core.ir`, or of a phase."""


def _require(condition: object, problem: str, node: Any) -> None:
    if not condition:
        quote = to_text(node).partition("\n")[0][:_LONGEST_QUOTE]
        raise InvalidIR(f"{problem}, in `{quote}`", node.span if isinstance(node.span, Span) else None)


def well_formed(func: PrimFunc) -> None:
    """One launch, made of the statements of tile IR, in which every variable is defined where it is used."""
    try:
        launch = Launch.of(func)
    except (AttributeError, ValueError):
        raise InvalidIR("the function's body must be one launch: build it with `Launch.into`") from None
    _Scopes(func).check([*launch.host, launch.nest()])


class _Scopes:
    def __init__(self, func: PrimFunc) -> None:
        self.defined = set(func.params)
        shapes = [[*param.ty.shape, *param.ty.strides] for param in func.params if is_buffer(param)]
        self.symbols = {var.name for var in variables(shapes)}
        self.loops = 0
        self.current: Stmt | None = None

    def check(self, body: list[Stmt]) -> None:
        rules = [
            (Var, self.use),
            ((tirx.BufferStore, tirx.Evaluate), self.enter),
            (Call, self.call),
            (tirx.Bind, self.bind),
            (tirx.AllocBuffer, self.allocate),
            (tirx.For, self.loop),
            (tirx.IfThenElse, self.branch),
            (tirx.While, self.repeat),
            (tirx.AttrStmt, self.section),
            ((tirx.Break, tirx.Continue), self.jump),
            ((*_FOREIGN, tirx.Let, tirx.Reduce), self.foreign),
        ]
        tvm_ffi.structural_visit(body, rules)

    def use(self, var: Var, _: object) -> None:
        if var not in self.defined and var.name not in self.symbols:
            _require(False, f"{var.name} is used where it is not defined", self.current)

    def enter(self, stmt: Stmt, visitor: tvm_ffi.StructuralVisitor) -> None:
        self.current = stmt
        visitor.default_visit(stmt)

    def operand(self, stmt: Stmt, value: Any, visitor: tvm_ffi.StructuralVisitor) -> None:
        self.current = stmt
        visitor.visit(value)

    def call(self, call: Call, visitor: tvm_ffi.StructuralVisitor) -> None:
        _require(op_of(call), "a call of something that is not an `Op`", call)
        visitor.visit(call.args)

    def bind(self, stmt: tirx.Bind, visitor: tvm_ffi.StructuralVisitor) -> None:
        self.operand(stmt, stmt.value, visitor)
        self.defined.add(stmt.var)

    def allocate(self, stmt: tirx.AllocBuffer, _: object) -> None:
        on_chip = (
            scope_of(stmt.buffer) in (Scope.SHARED, Scope.FRAGMENT, Scope.LOCAL) or "allocator" in stmt.annotations
        )
        _require(on_chip, "only shared, fragment and local buffers can be allocated", stmt)
        _require(all(static(size) is not None for size in stmt.buffer.ty.shape), "a shape that is not constant", stmt)
        self.defined.add(stmt.buffer)

    def inside(self, body: Stmt | None, visitor: tvm_ffi.StructuralVisitor, *new: Var, loop: bool = False) -> None:
        outer, self.defined = self.defined, self.defined.union(new)
        self.loops += loop
        visitor.visit(body)
        self.loops -= loop
        self.defined = outer

    def loop(self, stmt: tirx.For, visitor: tvm_ffi.StructuralVisitor) -> None:
        plain = static(stmt.min) == 0 and (stmt.step is None or static(stmt.step) == 1)
        _require(plain, "a loop must start at 0 and step by 1", stmt)
        self.operand(stmt, stmt.extent, visitor)
        self.inside(stmt.body, visitor, stmt.loop_var, loop=stmt.thread_binding is None)

    def branch(self, stmt: tirx.IfThenElse, visitor: tvm_ffi.StructuralVisitor) -> None:
        self.operand(stmt, stmt.condition, visitor)
        self.inside(stmt.then_case, visitor)
        self.inside(stmt.else_case, visitor)

    def repeat(self, stmt: tirx.While, visitor: tvm_ffi.StructuralVisitor) -> None:
        self.operand(stmt, stmt.condition, visitor)
        self.inside(stmt.body, visitor, loop=True)

    def section(self, stmt: tirx.AttrStmt, visitor: tvm_ffi.StructuralVisitor) -> None:
        self.operand(stmt, [stmt.value, stmt.body], visitor)

    def jump(self, stmt: Stmt, _: object) -> None:
        _require(self.loops, "a jump outside any loop", stmt)

    def foreign(self, node: Any, _: Any) -> None:
        raise InvalidIR(f"tile IR has no {type(node).__name__}", node.span)


def well_typed(func: PrimFunc) -> None:
    """Dtypes and ranks agree. TVM's constructors see to that, but a substitution goes around them."""
    for node in find(func.body, (*_BINARY, tirx.Bind, tirx.BufferStore, TensorLoad, TensorRegion)):
        if isinstance(node, _BINARY):
            _require(node.a.ty == node.b.ty, "the two sides have different dtypes", node)
        elif isinstance(node, tirx.Bind):
            _require(node.var.ty == node.value.ty, "the name and its value have different dtypes", node)
        else:
            buffer = node.buffer if isinstance(node, tirx.BufferStore) else node.source
            indices = node.region if isinstance(node, TensorRegion) else node.indices
            _require(len(indices) == len(buffer.ty.shape), f"{buffer.name} has {len(buffer.ty.shape)} axes", node)
            if isinstance(node, tirx.BufferStore):
                fits = dtype_of(node.value).startswith(dtype_of(buffer))
                _require(fits, f"the stored value is not {dtype_of(buffer)}", node)


def scalar_only(func: PrimFunc) -> None:
    for node in find(func.body, (tirx.Ramp, tirx.Broadcast, tirx.Shuffle)):
        _require(False, "a vector before the last phase", node)


def _is_parallel(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and stmt.kind == int(ForKind.PARALLEL)


def laid_out(func: PrimFunc) -> None:
    """Each fragment, shared tile and nest of parallel loops has the annotation "layout"."""
    inner: set[Stmt] = set()
    for stmt in reversed(find(func.body, (tirx.AllocBuffer, tirx.For))):
        if isinstance(stmt, tirx.AllocBuffer):
            exempt = scope_of(stmt.buffer) not in (Scope.SHARED, Scope.FRAGMENT) or "arrivals" in stmt.annotations
            _require(exempt or "layout" in stmt.annotations, "a tile with no layout", stmt)
        elif _is_parallel(stmt) and stmt not in inner:
            nest = [stmt]
            while len(body := statements(nest[-1].body)) == 1 and _is_parallel(body[0]):
                nest += body
            inner.update(nest)
            _require(any("layout" in axis.annotations for axis in nest), "a parallel loop with no layout", stmt)


def thread_code(func: PrimFunc) -> None:
    """No tile op, fragment or parallel loop."""
    for stmt in find(func.body, (tirx.Evaluate, tirx.AllocBuffer, tirx.For)):
        if isinstance(stmt, tirx.AllocBuffer):
            _require(scope_of(stmt.buffer) != Scope.FRAGMENT, "a fragment in thread code", stmt)
        elif isinstance(stmt, tirx.For):
            _require(not _is_parallel(stmt), "a parallel loop in thread code", stmt)
        elif op := op_of(stmt):
            _require(op.level is not Level.TILE, "a tile op in thread code", stmt)


def flat(func: PrimFunc) -> None:
    """Every buffer has one dimension, each shared one has the annotation "offset", and no `AttrStmt` is left."""
    for section in find(func.body, tirx.AttrStmt):
        _require(False, "a section that only passes understand", section)
    for param in filter(is_buffer, func.params):
        _require(len(param.ty.shape) == 1, "a tensor that is not flat", param)
    for stmt in find(func.body, tirx.AllocBuffer):
        _require(len(stmt.buffer.ty.shape) == 1, "a buffer that is not flat", stmt)
        placed = scope_of(stmt.buffer) != Scope.SHARED or "offset" in stmt.annotations
        _require(placed, "a shared buffer with no offset", stmt)
