"""The tile language: `import tl_core.language as T`. docs/language.md is its reference.

`@T.prim_func` runs a function's statements once (`tracer`). Python settles whatever it knows, and each `T.` function
adds tile IR to the program (`builder`). Conveniences become a few plain forms here, so passes never see them.
"""

# Type checkers take a name for public if it is imported as itself.
# ruff: noqa: I001

import operator as _operator
from typing import Any as _Any

from tvm.tirx import PrimFunc as PrimFunc

from tl_core.importers import note_importers_of as _note_importers_of
from tl_core.language import bits, dtypes, escapes, fp8 as fp8, kernel, lanewise, missing, scalars, values
from tl_core.language.associative import associative_reduce as associative_reduce, associative_scan as associative_scan
from tl_core.language.atomics import (
    atomic_add as atomic_add,
    atomic_addx2 as atomic_addx2,
    atomic_addx4 as atomic_addx4,
    atomic_and as atomic_and,
    atomic_cas as atomic_cas,
    atomic_exch as atomic_exch,
    atomic_load as atomic_load,
    atomic_max as atomic_max,
    atomic_min as atomic_min,
    atomic_or as atomic_or,
    atomic_store as atomic_store,
    atomic_xor as atomic_xor,
)
from tl_core.language.barriers import (
    alloc_barrier as alloc_barrier,
    barrier_arrive as barrier_arrive,
    barrier_wait as barrier_wait,
    cp_async_barrier_noinc as cp_async_barrier_noinc,
    create_list_of_mbarrier as create_list_of_mbarrier,
    dec_max_nreg as dec_max_nreg,
    inc_max_nreg as inc_max_nreg,
    named_barrier_arrive as named_barrier_arrive,
    set_max_nreg as set_max_nreg,
    sync_grid as sync_grid,
    sync_threads as sync_threads,
    tma_copy as tma_copy,
)
from tl_core.language.collectives import (
    attr as attr,
    comm_reducer as comm_reducer,
    syncthreads_and as syncthreads_and,
    syncthreads_count as syncthreads_count,
    syncthreads_or as syncthreads_or,
    tvm_thread_allreduce as tvm_thread_allreduce,
)
from tl_core.language.control import (
    Else as Else,
    If as If,
    While as While,
    Then as Then,
    assume as assume,
    continue_loop as continue_loop,
    device_assert as device_assert,
    evaluate as evaluate,
    loop_break as loop_break,
    thread_return as thread_return,
)
from tl_core.language.copies import (
    async_copy as async_copy,
    clear as clear,
    copy as copy,
    fill as fill,
    im2col as im2col,
    transpose as transpose,
)
from tl_core.language.dtypes import DType as DType
from tl_core.language.escapes import call_extern as call_extern, dp4a as dp4a, print as print
from tl_core.language.functions import macro as macro, prim_func as prim_func
from tl_core.language.hints import (
    fence_proxy_async as fence_proxy_async,
    pdl_sync as pdl_sync,
    pdl_trigger as pdl_trigger,
    prefetch_l1 as prefetch_l1,
    prefetch_l2 as prefetch_l2,
    prefetchu_l1 as prefetchu_l1,
    ptx_commit_group as ptx_commit_group,
    ptx_wait_group as ptx_wait_group,
    tma_store_arrive as tma_store_arrive,
    tma_store_wait as tma_store_wait,
    warpgroup_arrive as warpgroup_arrive,
    warpgroup_commit_batch as warpgroup_commit_batch,
    warpgroup_fence_operand as warpgroup_fence_operand,
)
from tl_core.language.kernel import (
    Kernel as Kernel,
    KernelLaunchFrame as KernelLaunchFrame,
    annotate_compile_flags as annotate_compile_flags,
    annotate_min_blocks_per_sm as annotate_min_blocks_per_sm,
    annotate_pass_configs as annotate_pass_configs,
    annotate_safe_value as annotate_safe_value,
    get_block_binding as get_block_binding,
    get_block_bindings as get_block_bindings,
    get_block_extent as get_block_extent,
    get_block_extents as get_block_extents,
    get_thread_binding as get_thread_binding,
    get_thread_bindings as get_thread_bindings,
    get_thread_extent as get_thread_extent,
    get_thread_extents as get_thread_extents,
    import_source as import_source,
    thread_binding as thread_binding,
    use_swizzle as use_swizzle,
    ws as ws,
)
from tl_core.language.lanewise import (
    Cast as Cast,
    abs2 as abs2,
    add2 as add2,
    cast as cast,
    clamp_symmetric as clamp_symmetric,
    fma2 as fma2,
    max2 as max2,
    min2 as min2,
    mul2 as mul2,
    reinterpret as reinterpret,
    sub2 as sub2,
)
from tl_core.language.placements import annotate_layout as annotate_layout
from tl_core.language.layouts import Fragment as Fragment, Layout as Layout
from tl_core.language.loops import (
    Parallel as Parallel,
    Persistent as Persistent,
    Pipelined as Pipelined,
    grid as grid,
    parallel as parallel,
    serial as serial,
    unroll as unroll,
    vectorized as vectorized,
)
from tl_core.language.matrices import (
    GemmWarpPolicy as GemmWarpPolicy,
    gemm as gemm,
    wait_wgmma as wait_wgmma,
    warpgroup_wait as warpgroup_wait,
    wgmma_gemm as wgmma_gemm,
)
from tl_core.language.memory import (
    alloc_buffer as alloc_buffer,
    alloc_fragment as alloc_fragment,
    alloc_global as alloc_global,
    alloc_local as alloc_local,
    alloc_shared as alloc_shared,
    alloc_var as alloc_var,
    empty as empty,
)
from tl_core.language.parameters import const as const, dynamic as dynamic, ptr as ptr
from tl_core.language.pointers import (
    access_ptr as access_ptr,
    address_of as address_of,
    make_tensor as make_tensor,
    make_tensor_from_addr as make_tensor_from_addr,
    tvm_access_ptr as tvm_access_ptr,
)
from tl_core.language.random import rng_init as rng_init, rng_rand as rng_rand, rng_rand_float as rng_rand_float
from tl_core.language.reducers import (
    alloc_reducer as alloc_reducer,
    finalize_reducer as finalize_reducer,
    reducer_init as reducer_init,
    reducer_update as reducer_update,
)
from tl_core.language.reductions import (
    all_of as all_of,
    any_of as any_of,
    cummax as cummax,
    cummin as cummin,
    cumsum as cumsum,
    reduce as reduce,
    reduce_absmax as reduce_absmax,
    reduce_abssum as reduce_abssum,
    reduce_bitand as reduce_bitand,
    reduce_bitor as reduce_bitor,
    reduce_bitxor as reduce_bitxor,
    reduce_max as reduce_max,
    reduce_min as reduce_min,
    reduce_sum as reduce_sum,
)
from tl_core.language.scalars import (
    And as And,
    Or as Or,
    abs as abs,
    acos as acos,
    acosh as acosh,
    align_up as align_up,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    ceil as ceil,
    ceildiv as ceildiv,
    clamp as clamp,
    clz as clz,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    erf as erf,
    exp as exp,
    exp2 as exp2,
    exp10 as exp10,
    expm1 as expm1,
    fast_rcp as fast_rcp,
    floor as floor,
    floordiv as floordiv,
    floormod as floormod,
    fma as fma,
    fmod as fmod,
    fmul as fmul,
    hypot as hypot,
    ieee_add as ieee_add,
    ieee_fdiv as ieee_fdiv,
    ieee_fmaf as ieee_fmaf,
    ieee_frcp as ieee_frcp,
    ieee_frsqrt as ieee_frsqrt,
    ieee_fsqrt as ieee_fsqrt,
    ieee_mul as ieee_mul,
    ieee_sub as ieee_sub,
    index_to_coordinates as index_to_coordinates,
    infinity as infinity,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    ldexp as ldexp,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    max as max,
    max_value as max_value,
    min as min,
    min_value as min_value,
    nearbyint as nearbyint,
    nextafter as nextafter,
    popcount as popcount,
    pow as pow,
    round as round,
    rsqrt as rsqrt,
    shift_left as shift_left,
    shift_right as shift_right,
    sigmoid as sigmoid,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    truncdiv as truncdiv,
    truncmod as truncmod,
)
from tl_core.language.sorting import (
    reduce_argmax as reduce_argmax,
    reduce_argmin as reduce_argmin,
    sort as sort,
    topk as topk,
)
from tl_core.language.tvm_script import (
    Assert as Assert,
    BufferLoad as BufferLoad,
    Div as Div,
    Var as Var,
    bind as bind,
    buffer_store as buffer_store,
    decl_buffer as decl_buffer,
    match_buffer as match_buffer,
    sblock as sblock,
    sblock_attr as sblock_attr,
    tvm_storage_sync as tvm_storage_sync,
    var as var,
)
from tl_core.language.type_names import *  # noqa: F403
from tl_core.language.vectors import (
    Broadcast as Broadcast,
    Ramp as Ramp,
    Shuffle as Shuffle,
    extract_lane as extract_lane,
)
from tl_core.language.views import reshape as reshape, view as view
from tl_core.language.warps import (
    activemask as activemask,
    all_sync as all_sync,
    any_sync as any_sync,
    ballot_sync as ballot_sync,
    get_lane_idx as get_lane_idx,
    get_warp_group_idx as get_warp_group_idx,
    get_warp_idx as get_warp_idx,
    match_all_sync as match_all_sync,
    match_any_sync as match_any_sync,
    pack_b16 as pack_b16,
    ptx_cp_async as ptx_cp_async,
    ptx_ldmatrix as ptx_ldmatrix,
    ptx_stmatrix as ptx_stmatrix,
    shfl_down as shfl_down,
    shfl_sync as shfl_sync,
    shfl_up as shfl_up,
    shfl_xor as shfl_xor,
    shuffle_elect as shuffle_elect,
    sync_warp as sync_warp,
    tvm_warp_shuffle as tvm_warp_shuffle,
    tvm_warp_shuffle_down as tvm_warp_shuffle_down,
    tvm_warp_shuffle_up as tvm_warp_shuffle_up,
    warp_reduce_bitand as warp_reduce_bitand,
    warp_reduce_bitor as warp_reduce_bitor,
    warp_reduce_max as warp_reduce_max,
    warp_reduce_min as warp_reduce_min,
    warp_reduce_sum as warp_reduce_sum,
)
from tl_core.pipeline import tile_ops as _plugin_ops
from tl_core.pipeline.names import added_names as _added_names

dtype = DType
if_then_else = Select = lanewise.lanewise(values.select)
Not = lanewise.lanewise(values.logical_not)
for _name, _function in vars(scalars).items():
    if globals().get(_name) is _function and callable(_function) and _name not in lanewise.NOT_LANEWISE:
        globals()[_name] = lanewise.lanewise(_function)

# Other spellings that TileLang has.
dyn = symbolic = dynamic
Serial, Unroll, Vectorized = serial, unroll, vectorized
ramp, broadcast, let, SizeVar, Mod, StringImm = Ramp, Broadcast, bind, Var, truncmod, str
allocate = sblock_alloc_buffer = alloc_buffer
__ffs, __fns, __ldg, tvm_warp_activemask = bits.ffs, bits.fns, lanewise.ldg, activemask
cdiv, power, fabs, rint = ceildiv, pow, abs, nearbyint
gemm_v1 = gemm_v2 = gemm
type_annotation = DType
c2d_im2col, call_pure_extern = im2col, call_extern
ballot, get_warp_idx_sync = ballot_sync, get_warp_idx
mbarrier_arrive, mbarrier_wait_parity = barrier_arrive, barrier_wait
WarpSpecialize, break_loop, inline = ws, loop_break, macro
PrimExpr = values.Value
Add, Sub, Mul, FloorDiv, FloorMod, Min, Max = _operator.add, _operator.sub, _operator.mul, floordiv, floormod, min, max
EQ, NE, LT, LE, GT, GE = _operator.eq, _operator.ne, _operator.lt, _operator.le, _operator.gt, _operator.ge
IntImm = FloatImm = Cast
likely = meta_var = meta_class = ignore_loop_partition = tvm_thread_invariant = kernel.unchanged
__exp, __exp2, __exp10 = map(lanewise.lanewise, (scalars.fast_exp, scalars.fast_exp2, scalars.fast_exp10))
__log, __log2, __log10 = map(lanewise.lanewise, (scalars.fast_log, scalars.fast_log2, scalars.fast_log10))
__sin, __cos, __tan = map(lanewise.lanewise, (scalars.fast_sin, scalars.fast_cos, scalars.fast_tan))
call_intrin = escapes.intrinsic_caller(globals())

# The compiler makes these choices itself.
disable_warp_group_reg_alloc = no_set_max_nreg = func_attr = annotate_l2_hit_ratio = kernel.ignored_hint
annotate_producer_reg_dealloc = annotate_consumer_reg_alloc = kernel.ignored_hint
annotate_restrict_buffers = reads = writes = func_name = kernel.ignored_hint

_note_importers_of(__name__)


def __getattr__(name: str) -> _Any:
    """An op that a plugin adds, or else an error that says what to use."""
    if name.startswith("__") and name.endswith("__"):
        raise AttributeError(name)
    if dtypes.is_dtype(name):  # a vector dtype, such as float16x2
        return DType(name)
    if name in _plugin_ops.tile_ops():
        return _plugin_ops.tile_ops()[name][1].function
    if name in _added_names():
        return _added_names()[name]
    known = [known for known, item in globals().items() if callable(item) and not known.startswith("_")]
    raise AttributeError(missing.explain(name, [*known, *_plugin_ops.tile_ops(), *_added_names()]))


_plugin_ops.LANGUAGE_NAMES.update(globals())
