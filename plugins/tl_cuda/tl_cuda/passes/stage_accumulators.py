"""Sends an accumulator to global memory through a shared tile of the size that the pipeline leaves room for.

From there TMA takes it, behind the next tile's work. If the whole does not fit, it goes in runs
of columns. A tile that the program set aside for just this purpose is resized in the same way.

Where warp groups stand side by side, each part has a run from every group, so that no value changes threads:

    accumulator  | group 0     | group 1     |
    part         | 0    | 1    | 0    | 1    |
"""

from tl_passes_std.analysis.resources import spare_bytes
from tl_passes_std.common.choices import SHARED_MEMORY, SLIGHT, whether
from tl_passes_std.common.elementwise import plus, span_of
from tl_passes_std.common.gemm_plan import runs_in_background
from tl_passes_std.common.tree import Parallel, allocate, counted, footprint, map_lists, without
from tvm import tirx
from tvm.ir import Call, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.ir import nodes, ops
from tl_core.ir.dtypes import dtype_of
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.nodes import (
    Index,
    Scope,
    buffer,
    cast,
    extents_of,
    find,
    is_whole,
    load,
    region,
    scope_of,
    sequence,
    shape_of,
    starts_of,
    static,
    whole,
)
from tl_core.ir.op import with_args
from tl_core.pipeline import Context
from tl_cuda import cuda_ops
from tl_cuda.passes.tma_copies import Stores, stored

_PARTS = (1, 2, 4)


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    if not ctx.target.has(cuda_ops.BULK_STORE):
        return func
    gemms = [call for call in find(launch.body, Call) if runs_in_background(call)]
    if not gemms:
        return func
    plans = {gemm.args[2].source: gemm.attrs["plan"] for gemm in gemms}
    accumulators = {tile: plan.groups[0 if plan.swapped else 1] for tile, plan in plans.items()}
    stores, accesses = Stores(func, ctx), effects_of(launch.body).accesses
    spare, replaced = spare_bytes(launch.body, ctx), set[Var]()
    loops = [loop for loop in find(launch.body, tirx.For) if "stages" in loop.annotations]
    stage_bytes = sum(
        footprint(tile) for loop in loops for tile in effects_of(loop).writes if scope_of(tile) == Scope.SHARED
    )
    asked = max((max(loop.annotations["stages"], 1) for loop in loops), default=1)
    enough = ctx.target.costs.enough_stages
    depths = [enough] * (len(gemms) == 1) + [min(max(asked, 2), enough), min(asked, enough)]

    def own_tile(previous: Stmt | None, part: TensorRegion, tensor: TensorRegion) -> TensorRegion | None:
        """The accumulator, if `part` is a tile that does nothing but carry it from the previous statement."""
        copy, tile = ops.COPY.match(previous), part.source
        if copy is None or not (copy.args[1].source.same_as(tile) and is_whole(copy.args[1]) and is_whole(part)):
            return None
        private = sum(access.buffer.same_as(tile) for access in accesses) == 2
        return (
            copy.args[0]
            if private and scope_of(tile) == Scope.SHARED and dtype_of(tile) == dtype_of(tensor.source)
            else None
        )

    def change(body: list[Stmt]) -> list[Stmt]:
        nonlocal spare
        for position, stmt in enumerate(body):
            if (found := stored(stmt)) is None or "asynchronous" in stmt.value.attrs:
                continue
            tensor, part, op = found
            carried = own_tile(body[position - 1] if position else None, part, tensor)
            source, freed = (part, 0) if carried is None else (carried, footprint(part.source))
            # Atomics leave the registers as fast as TMA would make them.
            if (
                source.source not in accumulators
                or op != "store"
                or any(static(size) is None for size in span_of(source))
            ):
                continue
            choices = ((depth, parts) for depth in depths for parts in _PARTS if span_of(source)[-1] % parts == 0)
            for depth, parts in choices:
                *rows, columns = span_of(source)
                staged = buffer(
                    f"{source.source.name}_staged", [*rows, columns // parts], dtype_of(tensor.source), Scope.SHARED
                )
                fits = footprint(staged) <= spare + freed - (depth - 1) * stage_bytes
                runs = accumulators[source.source] if parts > 1 and is_whole(source) else 1
                first = _columns(tensor, 0, parts * runs), _columns(whole(staged), runs - 1, runs)
                if fits and columns % (parts * runs) == 0 and not isinstance(stores.plan(*first, op), str):
                    if carried is not None and parts == 1:
                        break
                    name, uses = f"stage {source.source.name}", {SHARED_MEMORY: footprint(staged) - freed}
                    if not whether(ctx, name, stmt.span, "its stores would be narrow", worth=SLIGHT, uses=uses):
                        break
                    spare += freed - footprint(staged)
                    body[position] = _in_parts(stmt.value, source, staged, tensor, parts, runs)
                    if carried is not None:
                        body[position - 1] = sequence([])
                        replaced.add(part.source)
                    break
        return body

    body = map_lists(launch.body, change)
    return launch.into(func, body=without(body, lambda s: isinstance(s, tirx.AllocBuffer) and s.buffer in replaced))


def _columns(part: TensorRegion, number: Index, parts: int) -> TensorRegion:
    (*starts, start), (*extents, width) = starts_of(part), extents_of(part)
    return region(part.source, [*starts, plus(start, number * (width // parts))], [*extents, width // parts])


def _in_parts(store: Call, source: TensorRegion, staged: Var, tensor: TensorRegion, parts: int, runs: int) -> Stmt:
    span, (*rows, columns) = store.span, shape_of(staged)
    width = columns // runs

    def one(part: Index) -> Stmt:
        def move(step: list[Var]) -> Stmt:
            row, run, column = step
            value = load(source.source, [row, (run * parts + part) * width + column])
            return nodes.store(staged, [row, run * width + column], cast(value, dtype_of(staged)), span)

        def send(run: Index) -> Stmt:
            ends = [_columns(whole(staged), run, runs), _columns(tensor, run * parts + part, parts * runs)]
            return tirx.Evaluate(with_args(store, ends), span)

        if runs == 1:
            filling = ops.COPY.stmt(_columns(source, part, parts), whole(staged), span=span)
        else:
            filling = Parallel.over([*rows, runs, width], move, span, label="copy")
        return sequence([filling, counted("run", runs, send, span=span, disjoint=True)])

    return sequence([allocate(staged, span), counted("part", parts, one, span=span, disjoint=True)])
