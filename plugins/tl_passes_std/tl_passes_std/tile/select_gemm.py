"""Chooses each gemm's instruction, and pins the layouts that it needs.

An operand that cannot be used where it is goes through a temporary. With no fitting instruction the gemm
keeps no plan, and becomes ordinary multiply-adds. One with too few rows for the instruction that reads shared tiles may
take it with a and b swapped, which gives the accumulator the layout of its transpose.
"""

from dataclasses import replace

from tvm.ir import Call, TensorRegion, Var
from tvm.tirx import PrimFunc, Stmt

from tl_core.backend.instructions import Mma, SharedMma
from tl_core.ir import ops
from tl_core.ir.dtypes import bits, dtype_of, is_float, itemsize
from tl_core.ir.effects import effects_of
from tl_core.ir.launch import Launch
from tl_core.ir.layouts import Layout, SharedLayout
from tl_core.ir.nodes import (
    Scope,
    buffer,
    cast,
    extents_of,
    find,
    is_whole,
    load,
    scope_of,
    sequence,
    starts_of,
    static,
    store,
    whole,
)
from tl_core.ir.op import attrs_of
from tl_core.pipeline import Alternative, Context
from tl_passes_std.analysis.facts import Facts
from tl_passes_std.analysis.resources import BESIDES_ACCUMULATOR
from tl_passes_std.analysis.tables import divisors
from tl_passes_std.common.choices import MODERATE, SEVERE, whether
from tl_passes_std.common.gemm_plan import GemmPlan, Operand, k_digits, operands
from tl_passes_std.common.marks import MOST_CONSUMER_GROUPS, WARP_GROUP, ThreadGroup
from tl_passes_std.common.panels import exposed_tiles, panel_layouts, row_group
from tl_passes_std.common.spread import spread
from tl_passes_std.common.tree import Parallel, allocate, annotate, layouts_in, map_groupwise


def run(func: PrimFunc, ctx: Context) -> PrimFunc:
    launch = Launch.of(func)
    gemms = [call for call in find(launch.body, Call) if ops.GEMM.matches(call)]
    if not gemms:
        return func
    chained = any(scope_of(gemm.args[0].source) == Scope.FRAGMENT for gemm in gemms)
    selector = _Selector(ctx, Facts(func), chained, launch)
    body = map_groupwise(
        launch, lambda stmt, group: selector.select(stmt.value, group) if ops.GEMM.matches(stmt) else None
    )
    return launch.into(func, body=annotate(body, "layout", selector.pinned))


def _accumulator(dtype: str) -> str:
    return dtype if bits(dtype) >= 32 else "float32" if is_float(dtype) else "int32"


def _holds_exactly(wide: str, narrow: str) -> bool:
    if bits(narrow) <= 8 and is_float(narrow):
        return wide in (narrow, "bfloat16", "float32") or (wide == "float16" and "e8m0" not in narrow)
    return wide == narrow or (bits(narrow) == 4 and wide == "int8")


class _Selector:
    def __init__(self, ctx: Context, facts: Facts, chained: bool, launch: Launch) -> None:
        self.ctx, self.facts, self.block_threads = ctx, facts, launch.threads
        self.exposed, self.kept = exposed_tiles(launch.body), layouts_in(launch.body)
        self.chained = chained
        """Whether some gemm feeds another, which is free only when each group owns whole rows."""
        self.reduces = ops.REDUCE in effects_of(launch.body).ops
        self.pinned: dict[Var, Layout | SharedLayout] = {}
        self.options = ctx.options

    def select(self, gemm: Call, group: ThreadGroup) -> Stmt:
        a, b = operands(gemm)
        c, clear, span = gemm.args[2], gemm.args[3], gemm.span
        shape, accumulator = (a.size[0], b.size[0]), _accumulator(dtype_of(c.source))
        self.options = {**self.ctx.options, "tl.allow_tf32": True} if "tf32" in attrs_of(gemm) else self.ctx.options
        plans, why_not = self._from_shared(a, b, accumulator, group.size)
        gain = "the operands would pass through registers"
        if not plans and (plans := self._swapped(a, b, accumulator, group.size)):
            doubt = self._doubt_of_swapping(gemm, plans[0])
            is_shared = whether(self.ctx, f"{c.source.name} with operands swapped", span, gain, doubt)
            why_not = "" if is_shared else why_not
        else:
            is_shared = bool(plans) and whether(
                self.ctx, f"{c.source.name} from shared memory", span, gain, worth=SEVERE
            )
        if not is_shared:
            plans = self._from_registers(gemm, a, b, accumulator, group.size)
        plan = self._chosen(plans, gemm) if plans else None
        became = str(plan) if plan else f"multiply-adds, as {self._why_plain(a, b, accumulator, group.size)}"
        self.ctx.note(span, "gemm", became + (f"; {why_not}" if why_not and plan else ""))

        before, after = [], []
        aliased = any(c.source.same_as(side.region.source) for side in (a, b))
        if aliased or not self._pin(c, accumulator, plan.c if plan else None):
            sum_tile = buffer(f"{c.source.name}_sum", shape, accumulator, Scope.FRAGMENT)
            before.append(allocate(sum_tile, span, **({"layout": plan.c} if plan else {})))
            if static(clear) != 1:
                before.append(ops.COPY.stmt(c, whole(sum_tile), span=span))
            after.append(ops.COPY.stmt(whole(sum_tile), c, span=span))
            c = whole(sum_tile)
        if plan and plan.swapped:
            self._pin_panels(b, plan, 0)
            self._pin_panels(a, plan, 1)
        elif plan and isinstance(plan.instruction, SharedMma):
            self._pin_panels(b, plan, 1)
            if self._panels(a, plan, 0):
                self._pin_panels(a, plan, 0)
            elif not (a.k_major and self._pin(a.region, plan.instruction.a_dtype, plan.operand(0, a.size[1]))):
                a = _in_registers(a, plan, before, gemm)
        elif plan and a.k_major:
            self._pin(a.region, dtype_of(a.region.source), plan.operand(0, a.size[1]))
        elif not plan:
            # A square of threads reads the least of a and b.
            side = 1 << (group.size.bit_length() // 2)
            self._pin(
                c,
                accumulator,
                spread(shape, group.size, 1, self.ctx.target.vector_bytes // itemsize(accumulator), side),
            )
        attrs = attrs_of(gemm) | {"transpose_a": not a.k_major, "wait": bool(gemm.attrs["wait"] or after)}
        attrs |= {"plan": plan} if plan else {}
        return sequence([*before, ops.GEMM.stmt(a.region, b.region, c, clear, span=span, **attrs), *after])

    def _chosen(self, plans: list[GemmPlan], gemm: Call) -> GemmPlan:
        """`plans` has the best first. The first gemm onto an accumulator chooses for all."""
        tile = gemm.args[2].source
        if tile in self.pinned:
            return next((plan for plan in plans if plan.c == self.pinned[tile]), plans[0])
        by_name = {"{}×{}".format(*plan.groups): plan for plan in plans}
        why = "its operands would be read more often, or change threads"
        options = [Alternative(name, MODERATE * rank, why) for rank, name in enumerate(by_name)]
        return by_name[str(self.ctx.choose(f"warps of {tile.name}", options, gemm.span))]

    def _pin(self, part: TensorRegion, dtype: str, layout: Layout | None) -> bool:
        """Whether `part` is a whole fragment that has, or can be given, this dtype and layout."""
        tile = part.source
        fits = scope_of(tile) == Scope.FRAGMENT and is_whole(part) and len(part.region) == 2 and dtype_of(tile) == dtype
        return fits and (layout is None or self.pinned.setdefault(tile, layout) == layout)

    def _usable(self, record: Mma | SharedMma, accumulator: str) -> bool:
        if record.disabled_by and self.ctx.options[record.disabled_by]:
            return False
        return record.c_dtype == accumulator and (record.option is None or self.options[record.option])

    def _from_shared(self, a: Operand, b: Operand, accumulator: str, threads: int) -> tuple[list[GemmPlan], str]:
        (m, k), n = a.size, b.size[0]
        for record in self.ctx.target.records(SharedMma):
            matches = dtype_of(b.region.source) == record.b_dtype and dtype_of(a.region.source) == record.a_dtype
            if not (matches and self._usable(record, accumulator)):
                continue
            (height, depth), warp_group = record.a.shape, record.a.thread_count
            if threads % warp_group or m % height or k % depth:
                return [], f"{record.name} needs multiples of {warp_group} threads, {height} rows and {depth} along k"
            plans = []
            for down in reversed(divisors(threads // warp_group)):
                across = threads // warp_group // down
                widths = [width for width in record.widths if n % (across * width) == 0]
                widths = [
                    w for w in widths if height * w // warp_group + BESIDES_ACCUMULATOR <= self._registers(threads)
                ]
                if m % (down * height) == 0 and widths:
                    plan = GemmPlan(record, record.c(max(widths)), (m, n), (down, across), threads)
                    plans += [plan] if self._panels(b, plan, 1) else []
            order = "" if record.transposes else ", with k along its rows (transpose_B)"
            return plans, "" if plans else f"{record.name} needs b to be an aligned part of a shared tile{order}"
        return [], ""

    def _swapped(self, a: Operand, b: Operand, accumulator: str, threads: int) -> list[GemmPlan]:
        plans = self._from_shared(b, a, accumulator, threads)[0]
        return [replace(plan, swapped=True) for plan in plans if self._panels(b, plan, 0)]

    def _doubt_of_swapping(self, gemm: Call, plan: GemmPlan) -> str | None:
        if any(record.a_dtype == plan.instruction.a_dtype for record in self.ctx.target.records(Mma)):
            return "a warp's own instruction takes these operands as they are, and reads no more shared memory"
        if self.chained or self.reduces:
            return "a row of the result would lie across warps"
        if plan.instruction.disabled_by and static(gemm.args[3]) != 1:
            return f"{plan.instruction.name} would keep a long sum with fewer bits"
        return None

    def _registers(self, threads: int) -> int:
        """What a thread starts with, if a block that could be joined by a producer is."""
        warp_group = WARP_GROUP * self.ctx.target.lanes
        joined = threads == self.block_threads <= MOST_CONSUMER_GROUPS * warp_group
        return self.ctx.target.registers_each(self.block_threads + joined * warp_group)

    def _panels(self, operand: Operand, plan: GemmPlan, side: int) -> list[SharedLayout]:
        """The layouts in which the instruction could read an operand where it is."""
        tile, record = operand.region.source, plan.instruction
        assert isinstance(record, SharedMma)
        if scope_of(tile) != Scope.SHARED or not (operand.k_major or record.transposes):
            return []
        row, column = (self.facts.divisor(start) for start in starts_of(operand.region)[-2:])
        if row % row_group(self.ctx.target):
            return []
        layouts = panel_layouts(tile, self.ctx.target)
        layouts = [each for each in layouts if tile not in self.exposed or each == self.kept.get(tile)]
        if operand.k_major:
            return layouts if column % plan.depth == 0 else []
        # An instruction starts at the edge of a panel, or stays inside one.
        width, alone = plan.piece.shape[side], plan.piece.shape[side] == operand.size[0]
        return [
            layout
            for layout in layouts
            if (column % layout.panel == 0 and (alone or width % layout.panel == 0))
            or (column % width == 0 and layout.panel % width == 0)
        ]

    def _pin_panels(self, operand: Operand, plan: GemmPlan, side: int) -> None:
        tile, widest = operand.region.source, self._panels(operand, plan, side)[0]
        earlier = self.pinned.get(tile, widest)
        assert isinstance(earlier, SharedLayout)
        self.pinned[tile] = min(earlier, widest, key=lambda layout: layout.panel)

    def _records(self, a: Operand, b: Operand, accumulator: str) -> list[Mma]:
        return [
            record
            for record in self.ctx.target.records(Mma)
            if record.c_dtype == accumulator
            and _holds_exactly(record.a_dtype, dtype_of(a.region.source))
            and _holds_exactly(record.b_dtype, dtype_of(b.region.source))
        ]

    def _from_registers(self, gemm: Call, a: Operand, b: Operand, accumulator: str, threads: int) -> list[GemmPlan]:
        lanes, (m, k), n = self.ctx.target.lanes, a.size, b.size[0]
        policy = "rows" if self.chained and gemm.attrs["policy"] == "square" else gemm.attrs["policy"]

        earlier = self.pinned.get(gemm.args[2].source)

        def cost(plan: GemmPlan) -> tuple[float, bool, int, int, int]:
            assert isinstance(plan.instruction, Mma)
            rows, columns = plan.block
            work = rows * columns * -(-k // plan.depth) * plan.depth / plan.instruction.rate
            # Among equals: one that takes an earlier product as it lies, or else the deepest, for its wider loads.
            held = scope_of(a.region.source) == Scope.FRAGMENT
            fit = plan.instruction.a != plan.instruction.c if held else -plan.depth
            # A policy gives way to an earlier gemm's, or the accumulator would change threads between the two.
            moves = earlier is not None and plan.c != earlier
            return work, moves, {"rows": rows, "columns": columns}.get(policy, 0), rows + columns, fit

        plans = [
            GemmPlan(record, record.c, (m, n), (down, across), threads, gathered=_gains_from_runs(record, a, b))
            for record in self._records(a, b, accumulator)
            if self._usable(record, accumulator) and threads % lanes == 0
            for down in divisors(threads // lanes)
            for across in divisors(threads // lanes // down)
        ]
        plans.sort(key=cost)
        return [
            plan for plan in plans if plan.instruction is plans[0].instruction and cost(plan)[0] == cost(plans[0])[0]
        ]

    def _why_plain(self, a: Operand, b: Operand, accumulator: str, threads: int) -> str:
        if not (records := self._records(a, b, accumulator)):
            dtypes = f"{dtype_of(a.region.source)} × {dtype_of(b.region.source)}"
            return f"no matrix instruction takes {dtypes} to {accumulator}"
        if threads % self.ctx.target.lanes:
            return f"{threads} threads are not a whole number of warps"
        return f"{records[0].name} would lose precision; the option {records[0].option} allows it"


def _gains_from_runs(record: Mma, a: Operand, b: Operand) -> bool:
    """Whether the operands are widened on their way from shared memory, so that the instruction's runs are short."""
    is_shared = all(scope_of(side.region.source) == Scope.SHARED for side in (a, b))
    is_widened = itemsize(dtype_of(a.region.source)) < itemsize(record.a_dtype)
    return is_shared and is_widened and k_digits(record.a) == k_digits(record.b)


def _in_registers(a: Operand, plan: GemmPlan, before: list[Stmt], gemm: Call) -> Operand:
    source, dtype = a.region.source, plan.instruction.a_dtype
    held = buffer(f"{source.name}_held", a.size, dtype, Scope.FRAGMENT)
    before.append(allocate(held, gemm.span, layout=plan.operand(0, a.size[1])))
    before.append(
        Parallel.over(
            extents_of(whole(held)), lambda at: store(held, at, cast(load(source, a.element(*at)), dtype)), gemm.span
        )
    )
    return replace(a, region=whole(held), k_major=True)
