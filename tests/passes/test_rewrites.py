"""What each standard pass does to the IR. The patterns are loose: they name the rewrite, and not its tuning."""

import pytest

import tl_core.language as T
from benchmarks import more_programs, programs
from tests.passes import samples
from tl_core.ir.text import to_text
from tl_core.testing.passes import assert_ir, run_pass

HOPPER, AMPERE, CDNA = "cuda:sm_90", "cuda:sm_80", "hip:gfx942"


def jumping():
    @T.prim_func
    def kernel(X: T.Tensor((64, 8), "int32")):
        with T.Kernel(1, threads=64):
            me = T.get_thread_binding()
            for i in T.serial(8):
                if X[me, i] < 0:
                    continue
                X[me, i] = 7

    return kernel


def diverging():
    @T.prim_func
    def kernel(Flags: T.Tensor((64,), "int32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64):
            if Flags[T.get_thread_binding()] > 0:
                T.fill(Y, 1)

    return kernel


def trading(most):
    @T.prim_func
    def kernel(Y: T.Tensor((384,), "int32")):
        with T.Kernel(1, threads=384):
            me = T.get_thread_binding()
            if me < 128:
                T.dec_max_nreg(24)
            else:
                T.inc_max_nreg(most)
            Y[me] = me

    return kernel


def lone_nibbles():
    @T.prim_func
    def kernel(Y: T.Tensor((128,), "int4")):
        with T.Kernel(1, threads=64):
            Y[T.get_thread_binding() * 2] = 1

    return kernel


def direct_store():
    return more_programs.gemm(256, 256, 512, "float16", "float32", tile=(128, 128, 64))


def transpose():
    return programs.transpose(128, 128)


def columns():
    return programs.reduce_columns("add", 256, 256)


# The pass, the program, the target, and patterns for before and after. A `|` separates lines.
REWRITES = [
    ("bind-strides", programs.scale_view, HOPPER, "def ...strides [row_stride, col_stride]...",
     "def ...strides [row_stride, 1]..., m: int32, n: int32... | ... | assume(row_stride % ...8... == ...0...)"),
    ("bind-strides", lambda: samples.doubling(2**32), HOPPER, "at: int32 = block * 1024 + i",
     "launch ...wide=True... | ... | ...: int64 = int64(block) * int64(1024) + int64(i)"),
    ("fit-registers", lambda: trading(240), HOPPER, "launch ...tx in 384...",
     "launch ...min_blocks=1... | ... | set_registers(count=240, grow=True)"),
    ("fit-registers", lambda: trading(256), HOPPER, "set_registers(count=256, grow=True)", "not set_registers"),
    ("fit-registers", lambda: trading(240), AMPERE, "set_registers(count=24, grow=False)", "not set_registers"),
    ("tidy", lambda: samples.doubling(3000), HOPPER, "at: int32 = ... | Y[at] = ...", "Y[block * 1024 + i] = ..."),
    ("tidy", jumping, HOPPER, "continue", "skipped[0] = True | if not skipped[0]: | X[tx, i] = 7"),
    ("converge-tiles", diverging, HOPPER, "if Flags[tx] > 0: | fill(Y, 1.0)", "...sync_any(... | ... | fill(Y, 1.0)"),
    ("skip-masks", samples.attention, HOPPER, "score[i, j] = if_then_else(... | gemm(q, keys, score, False...",
     "if step ...: | ... | score[i, j] = if_then_else(... | gemm(q, keys, score, step ..."),
    ("select-gemm", samples.gemm, HOPPER, "alloc x: shared float16[128, 64] | ... | gemm(x, w, acc, False, policy...",
     "alloc x: ...swizzled... | ... | gemm(x, w, acc, False, plan=<wgmma.f16 ..."),
    ("select-gemm", samples.gemm, AMPERE, "alloc acc: fragment float32[128, 128]",
     "alloc acc: ...{layout=... | ... | gemm(...plan=<mma.sync...m16n8k16..."),
    ("select-gemm", samples.gemm, CDNA, "gemm(x, w, acc, False, policy...", "gemm(...plan=<...mfma..."),
    ("find-pipelines", lambda: programs.gemm(256, 256, 512, stages=0), HOPPER, "for step in ...(8)...",
     "for step in ...stages=1..."),
    ("stage-accumulators", direct_store, HOPPER, "copy(acc, Y[...])",
     "alloc ...: shared float32[... | ... | copy(acc..., ...) | copy(..., Y[...])"),
    ("specialize-warps", samples.gemm, HOPPER, "launch ...tx in 256... | ... | copy(X[...], x)",
     "X_map: handle = tensor_map(... | ... | launch ...tx in 384... | ... | bulk_load(&x[... | ... | gemm(x[..."),
    ("order-blocks", samples.gemm, AMPERE, "launch col in 2, row in 2;...",
     "launch block in 4;... | col: ... | row: ..."),
    ("pipeline", samples.gemm, AMPERE, "copy(W[...], w) | gemm(x, w, ...",
     "async_wait(pending=1) | ... | copy(X[...], x...[(step + 2) % 3... | ... | gemm(x...[step % 3..."),
    ("pipeline", samples.gemm, CDNA, "copy(X[...], x) | copy(W[...], w) | gemm(...",
     "copy(X[...(step + 1) * 64... | ... | gemm(..."),
    ("bulk-copies", samples.gemm, HOPPER, "copy(y, Y[...])",
     'bulk_store(&y[...], Y_map, ...op="store") | bulk_commit() | ... | bulk_wait(pending=0...'),
    ("overlap-gemms", samples.gemm, HOPPER, "gemm(...wait=True) | cuda.release(...",
     "gemm(...wait=False) | gemm_wait(...pending=1) | if step > 0: | cuda.release(..."),
    ("overlap-gemms", samples.attention, HOPPER, "for step in ... | ... | gemm(q[... | ... | gemm(weight...",
     "gemm(q[... | ... | for step in ... | ... | reduce(score, peak... | ... | gemm(q[... | ... | gemm(weight..."),
    ("expand-rings", samples.gemm, HOPPER, "cuda.acquire(... | ... | cuda.release(...",
     "barrier_wait(&x_w_full[... | ... | gemm(... | ... | barrier_arrive(&x_w_empty[..."),
    ("expand-tile-ops", samples.reversal, HOPPER, "copy(X, first)", "for i in parallel(1024)...: | first[i] = X[i]"),
    ("expand-tile-ops", lambda: programs.softmax(4, 1024), HOPPER, "reduce(x, ...", 'std.combine(...op="max")'),
    ("atomic-reduce", columns, HOPPER, "atomic(&Out[col * 128 + j], X[...",
     'Out_partial[j] = Out_partial[j] + X[... | std.combine(Out_partial, op="add") | ... | atomic(&Out[...'),
    ("atomic-reduce", lambda: programs.histogram(16384, 256), HOPPER, "atomic(&Count[X[...",
     "alloc Count_gathered: shared ... | ... | atomic(&Count_gathered[... | ... | atomic(&Count[i], ..."),
    ("infer-layouts", lambda: samples.doubling(3000), HOPPER, "for i in parallel(1024):",
     "for i in parallel(1024) {layout=<1024 threads(128:4@0) ..."),
    ("infer-layouts", samples.reversal, HOPPER, "alloc held: fragment float32[1024]", "alloc held: ... {layout=..."),
    ("lower-tiles", samples.reversal, HOPPER, "alloc held: fragment float32[1024]...", "alloc held: local float32[8]"),
    ("lower-tiles", samples.gemm, AMPERE, "std.multiply(...", "...tl_ldmatrix_x4(... | ... | ...instruction tl_mma..."),
    ("init-barriers", samples.gemm, HOPPER, "not barrier_init",
     "barrier_init(&x_w_full[... | ... | barrier_publish() | sync_threads() | ... | barrier_wait(..."),
    ("allocate-shared", samples.reversal, HOPPER, "not offset=",
     "launch ...shared_bytes=4096... | alloc first: ...offset=0} | alloc second: ...offset=0}"),
    ("place-barriers", transpose, HOPPER, "not sync_threads", "x[...] = ... | sync_threads() | ... | Y[...] = ..."),
    ("guard-bounds", lambda: samples.doubling(3000), HOPPER, "not < 3000",
     "... = if_then_else(... < 3000, X[...], 0.0) | ... | if ... < 3000: | Y[...] = ..."),
    ("flatten", transpose, HOPPER, "alloc x: shared bfloat16[64, 64]...", "alloc x: shared bfloat16[4096]..."),
    ("vectorize", lambda: samples.doubling(4096, "float16"), HOPPER, "for v in vectorized(8)...",
     "Y[ramp(..., 1, 8)] = ...broadcast(..., 8)..."),
    ("pack-nibbles", lone_nibbles, HOPPER, "def kernel(Y: int4[1]): | ... | Y[tx * 2] = ...",
     'def kernel(Y: uint8[1]): | ... | atomic(&Y[...op="and"... | atomic(&Y[...op="or"...'),
    ("async-copies", samples.gemm, AMPERE, "x[ramp(...)] = ...X[ramp(...", "async_copy(x[...:+8], X[...:+8], ...)"),
    ("swizzle", transpose, HOPPER, "alloc x: ...row-major>...", "alloc x: ...swizzled by..."),
    ("apply-swizzles", transpose, HOPPER, "not ^", "x[ramp(... ^ ...)] = ... | ... | ...x[... ^ ...]..."),
    ("lower-atomics", lambda: programs.scatter_rows("add", 64, 8, 256), HOPPER, "atomic(Out[...:+4], ...",
     "instruction tl_atomic_add_global_f32x4(..."),
    ("hoist-broadcast", lambda: samples.doubling(4096), HOPPER, "... * broadcast(2.0, 4)",
     "constant_0: float32 = 2.0 | ... | ... * broadcast(constant_0, 4)"),
    ("finish", transpose, HOPPER, "with steps(...", "not with "),
]  # fmt: skip


def check(func, pattern):
    if pattern.startswith("not "):
        assert pattern.removeprefix("not ") not in to_text(func)
    else:
        assert_ir(func, pattern.replace(" | ", "\n"))


@pytest.mark.parametrize(("name", "program", "target", "before", "after"), REWRITES, ids=[each[0] for each in REWRITES])
def test_a_pass_rewrites(name, program, target, before, after):
    step = run_pass(program(), name, target)
    check(step.before, before)
    check(step.after, after)
    with pytest.raises(AssertionError):  # or the pattern would say nothing of this pass
        check(step.before, after)


@pytest.mark.parametrize(
    ("name", "program", "target"),
    [
        ("specialize-warps", samples.gemm, AMPERE),
        ("bulk-copies", samples.gemm, AMPERE),
        ("pipeline", samples.gemm, HOPPER),
        ("async-copies", samples.gemm, CDNA),
        ("skip-masks", samples.gemm, HOPPER),
        ("guard-bounds", lambda: samples.doubling(4096), HOPPER),
        ("place-barriers", lambda: samples.doubling(4096), HOPPER),
        ("atomic-reduce", lambda: programs.scatter_rows("add", 64, 4096, 256), HOPPER),
        ("pack-nibbles", transpose, HOPPER),
    ],
)
def test_a_pass_leaves_alone_what_is_not_its_work(name, program, target):
    step = run_pass(program(), name, target)
    assert to_text(step.after) == to_text(step.before)
