"""The ops of TMA and its barriers, which only this backend's passes write.

Each comment gives (arguments; attributes) and the meaning.
"""

from tl_core.ir.op import Level, Op

ASYNC_HOLD = Op("tl.async_hold", Level.THREAD, "-")
"""(barrier): the barrier's current phase also waits for the `ASYNC_COPY`s that this thread has started."""

BARRIER_EXPECT = Op("tl.barrier_expect", Level.THREAD, "-")
"""(barrier, bytes; arrive): the current phase also waits for `bytes` of `BULK_LOAD`. If `arrive`, then arrives."""

PROXY_FENCE = Op("tl.proxy_fence", Level.THREAD)
"""(): orders this thread's ordinary shared accesses before later ones by TMA and by `SharedMma`."""

TENSOR_MAP_PREFETCH = Op("tl.tensor_map_prefetch", Level.THREAD)
"""(map): only a matter of speed."""

BULK_LOAD = Op("tl.bulk_load", Level.THREAD, "--")
"""(shared, barrier, map, coordinates...; multicast): starts to load one box, with 0 for what lies outside the tensor.
A `multicast` other than 0 is a mask of the cluster's blocks: each gets the box, and the bytes on its own barrier."""

BULK_STORE = Op("tl.bulk_store", Level.THREAD, "r")
"""(shared, map, coordinates...; op): starts to "store" one box, or to "add", "max" or "min" it atomically."""

BULK_COMMIT = Op("tl.bulk_commit", Level.THREAD)
"""(): closes a group of this thread's `BULK_STORE`s."""

BULK_WAIT = Op("tl.bulk_wait", Level.THREAD)
"""(; pending, reads_only): waits until at most `pending` groups are under way, or are still reading shared memory."""
