"""Ops that only lowering writes. A backend spells those that its hardware has: see `Target.has`.

Each comment gives (arguments; attributes) and the meaning. By the time source is printed every buffer
has one dimension, and a region stands for a pointer to its first element.
"""

from tl_core.ir.op import Level, Op

INSTRUCTION = Op("tl.instruction", Level.THREAD)
"""(arguments...; helper, access): calls the `Helper` of an instruction record."""

TOUCH = Op("tl.touch", Level.THREAD)
"""(regions...; access): does nothing. It tells analyses that work under way still reaches these regions here."""

LANE = Op("tl.lane", Level.PURE)
"""(vector, index): one lane. The index is a constant once loops are unrolled."""

UNIFORM = Op("tl.uniform", Level.THREAD)
"""(value): an int32 that is the same in all lanes of the warp, marked so for the toolchain."""

SYNC_ANY = Op("tl.sync_any", Level.THREAD)
"""(condition): `SYNC_THREADS`, which also tells whether the condition holds in any thread."""

SYNC_CLUSTER = Op("tl.sync_cluster", Level.THREAD)
"""(): waits for all threads of the cluster. It orders nothing but what `BARRIER_PUBLISH` has published."""

ASYNC_COPY = Op("tl.async_copy", Level.THREAD, "wr")
"""(shared, global, valid): starts to copy 4, 8 or 16 aligned bytes. Unless `valid`, reads nothing and writes 0."""

ASYNC_COMMIT = Op("tl.async_commit", Level.THREAD)
"""(): closes a group, which may be empty, of this thread's `ASYNC_COPY`s."""

ASYNC_WAIT = Op("tl.async_wait", Level.THREAD)
"""(; pending): waits until at most `pending` of this thread's latest groups are under way."""

ASYNC_HOLD = Op("tl.async_hold", Level.THREAD, "-")
"""(barrier): the barrier's current phase also waits for the `ASYNC_COPY`s that this thread has started."""

BARRIER_INIT = Op("tl.barrier_init", Level.THREAD, "-")
"""(barrier, arrivals): one thread does this, then `BARRIER_PUBLISH`, then all threads synchronise."""

BARRIER_PUBLISH = Op("tl.barrier_publish", Level.THREAD)
"""(): makes this thread's `BARRIER_INIT`s visible to TMA and the cluster."""

BARRIER_EXPECT = Op("tl.barrier_expect", Level.THREAD, "-")
"""(barrier, bytes; arrive): the current phase also waits for `bytes` of `BULK_LOAD`. If `arrive`, then arrives."""

PROXY_FENCE = Op("tl.proxy_fence", Level.THREAD)
"""(): orders this thread's ordinary shared accesses before later ones by TMA and by `SharedMma`."""

TENSOR_MAP = Op("tl.tensor_map", Level.HOST, "-")
"""(first element, sizes..., strides...; box, swizzle): describes a global tensor to TMA, as a "handle".
Axes come innermost first. Strides are in elements, and leave out the innermost, which is 1. `box` has the
extents of one transfer, and `swizzle` is 0, 32, 64 or 128 bytes."""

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

MMA_BEGIN = Op("tl.mma_begin", Level.THREAD)
"""(): orders register accesses before the `SharedMma` instructions that follow."""

MMA_COMMIT = Op("tl.mma_commit", Level.THREAD)
"""(): closes a group of `SharedMma` instructions."""

MMA_WAIT = Op("tl.mma_wait", Level.THREAD)
"""(; pending): waits until at most `pending` of the latest groups are under way."""

PIN = Op("tl.pin", Level.THREAD, "u")
"""(one 32-bit word of a local buffer; kept): keeps the toolchain from moving accesses to it across this point. `kept`,
if given, marks an operand that may stay the same from one step of a loop to the next."""

RESIDENT_BLOCKS = Op("tl.resident_blocks", Level.HOST)
"""(): how many blocks of this kernel the device runs at once; a whole number of clusters."""
