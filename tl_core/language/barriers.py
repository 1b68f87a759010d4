"""Synchronisation by hand."""

import math
from typing import Any

from tvm.ir import TensorRegion

from tl_core.ir import ops
from tl_core.ir.nodes import Scope
from tl_core.ir.op import Op
from tl_core.language.annotations import arguments_in
from tl_core.language.builder import fault, in_block
from tl_core.language.control import only_if
from tl_core.language.copies import emit_copy
from tl_core.language.kernel import get_thread_extents, thread_number
from tl_core.language.pointers import pointer_to
from tl_core.language.tiles import Buffer, Element, Tile, allocate, as_tile
from tl_core.language.values import Value, convert, integer, static_int


class Barriers(Buffer):
    """An array of barriers that count arrivals in phases."""


def _emit(what: str, op: Op, *arguments: object, **attrs: object) -> None:
    builder = in_block(what)
    builder.emit(op.stmt(*arguments, span=builder.span, **attrs))


def _int32(given: object, what: str) -> Any:
    return convert(integer(given, what), "int32").expr


def _named(what: str, op: Op, number: object, threads: object) -> None:
    launch = in_block(what).launch
    assert launch is not None
    count = launch.threads if threads is None else static_int(threads, "the number of threads", 1, launch.threads)
    if count % 32:
        raise fault(f"a numbered barrier counts whole warps, and {count} is not a multiple of 32")
    if isinstance(number, int):
        static_int(number, "a barrier's number", 0, 15)
    _emit(what, op, _int32(number, "a barrier's number"), count)


def sync_threads(barrier_id: object = None, arrive_count: object = None) -> None:
    """Waits for the whole block, or at a numbered barrier for `arrive_count` threads."""
    if barrier_id is None:
        _emit("T.sync_threads", ops.SYNC_THREADS)
    else:
        _named("T.sync_threads", ops.NAMED_SYNC, barrier_id, arrive_count)


def named_barrier_arrive(barrier_id: object, thread_count: object) -> None:
    """Arrives at a numbered barrier without waiting."""
    _named("T.named_barrier_arrive", ops.NAMED_ARRIVE, barrier_id, thread_count)


def sync_grid() -> None:
    """Waits for all threads of all blocks, which must fit on the device together."""
    _emit("T.sync_grid", ops.SYNC_GRID)


def alloc_barrier(arrive_count: object) -> Barriers:
    """One barrier, or one for each count in a list. A phase ends when that many threads have arrived."""
    listed = arrive_count if isinstance(arrive_count, list | tuple) else [arrive_count]
    counts = [static_int(count, "a barrier's count", 1, 2**20 - 1) for count in listed]
    name = in_block("T.alloc_barrier").take_name("barrier")
    return allocate(name, len(counts), "uint64", Scope.SHARED, Barriers, arrivals=counts)


def create_list_of_mbarrier(*counts: object) -> None:
    """Barriers that are then named by their numbers, as in earlier releases of TileLang."""
    launch = in_block("T.create_list_of_mbarrier").launch
    assert launch is not None
    launch.barriers = alloc_barrier(counts[0] if len(counts) == 1 else counts)


def _barrier(given: object, what: str) -> TensorRegion:
    launch = in_block(what).launch
    is_barrier = isinstance(given, Element) and isinstance(given.tile.base, Barriers)
    if launch and launch.barriers is not None and isinstance(given, int | Value) and not is_barrier:
        given = launch.barriers[given]
    if not isinstance(given, Element | Tile) or not isinstance(as_tile(given, what).base, Barriers):
        raise fault(f"{what} needs a barrier, not {given!r}", "Make one with T.alloc_barrier.")
    if isinstance(given, Tile) and given.shape != (1,):
        raise fault(f"{what} needs one barrier, not {given!r}", "Index the array.")
    return pointer_to(given, what).region()


def _within_the_block(name: str, given: object) -> None:
    if given is not None:
        raise fault(f"{name} is for clusters by hand, which are not supported", "Leave it out, and use T.Kernel.")


def barrier_arrive(mbarrier: object, cta_id: object = None) -> None:
    """One arrival for each thread that gets here."""
    _within_the_block("cta_id", cta_id)
    _emit("T.barrier_arrive", ops.BARRIER_ARRIVE, _barrier(mbarrier, "T.barrier_arrive"))


def barrier_wait(mbarrier: object, parity: object) -> None:
    """Waits while the barrier's current phase has this parity."""
    _emit("T.barrier_wait", ops.BARRIER_WAIT, _barrier(mbarrier, "T.barrier_wait"), _int32(parity, "a parity"))


def tma_copy(
    src: object,
    dst: object,
    *,
    barrier: Any = None,
    cluster_mask: Any = None,
    leader_scope_threads: object = None,
    eviction_policy: object = None,
    annotations: Any = None,
) -> None:
    """A copy that may finish late, but before the barrier's current phase ends. It arrives only if told to.

    With `leader_scope_threads`, each group of that many threads makes a copy of its own.
    """
    keywords = {"barrier": barrier, "cluster_mask": cluster_mask, "leader_scope_threads": leader_scope_threads}
    barrier, cluster_mask, group, arrives = arguments_in(annotations, "T.tma_copy", **keywords, emit_arrive=False)
    _within_the_block("cluster_mask", cluster_mask)
    named = [] if barrier is None else [_barrier(barrier, "T.tma_copy")]
    threads = math.prod(get_thread_extents())
    size = threads if group is None else static_int(group, "leader_scope_threads", 1)
    for first in range(0, threads, size):
        with only_if(*([thread_number() // size == first // size] if size < threads else [])):
            emit_copy("T.tma_copy", src, dst, named)
            if named and arrives:
                _emit("T.tma_copy", ops.BARRIER_ARRIVE, *named, once=True)


def set_max_nreg(reg_count: int, is_inc: object) -> None:
    """`setmaxnreg`: moves registers between the block's warp groups. It changes only speed."""
    count = static_int(reg_count, "the number of registers", 24, 256)
    if count % 8:
        raise fault(f"the number of registers must be a multiple of 8, not {count}")
    _emit("T.set_max_nreg", ops.SET_REGISTERS, count=count, grow=bool(is_inc))


def inc_max_nreg(reg_count: int) -> None:
    set_max_nreg(reg_count, True)


def dec_max_nreg(reg_count: int) -> None:
    set_max_nreg(reg_count, False)
