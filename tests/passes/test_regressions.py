"""Programs that the passes once got wrong, most of them cut down from random ones."""

import numpy as np
import pytest
from tvm import tirx

import tl_core
import tl_core.language as T
from tests.fuzz.checking import has_barriers
from tl_core.conformance.harness import integers, run, same
from tl_core.ir.nodes import expr, rewrite


@pytest.fixture
def by_hand(target):
    if not has_barriers(target):
        pytest.skip("the target has no barriers that count arrivals")


def test_hashes_wrap(target):
    @T.prim_func
    def program(X: T.Tensor((128,), "int32"), Keys: T.Tensor((128,), "int32"), Y: T.Tensor((6, 128), "int32")):
        with T.Kernel(1, threads=64):
            held = T.alloc_fragment((128,), "int32")
            T.copy(X, held)
            for i in T.Parallel(128):
                Y[0, i] = (i * 1103515245 + 12345) % 7
                Y[1, i] = held[i * 1103515245 // 6 % 128]
                Y[2, i] = X[(i * 3145728 + 2147483000) // 6 % 100]
                Y[3, i] = X[Keys[i] * 3 % 3]
                Y[4, i] = X[(Keys[i] & 0xFFFF) * 1103515245 >> 25]
                Y[5, i] = X[T.cast(T.cast(i, "int64") * 747796405, "int32") % 99]

    x, keys = np.arange(1, 129, dtype="int32"), integers(128, "int32", -(2**31), 2**31)
    i, y = np.arange(128, dtype="int32"), np.zeros((6, 128), "int32")
    run(target, program, x, keys, y)
    top = (keys & 0xFFFF) * 1103515245 >> 25
    same(y[0], (i * 1103515245 + 12345) % 7)
    same(y[1], x[i * 1103515245 // 6 % 128])
    same(y[2], x[(i * 3145728 + 2147483000) // 6 % 100])
    same(y[3], x[keys * 3 % 3])
    same(y[4], np.where(top >= 0, x[top], 0))
    same(y[5], x[i * 747796405 % 99])


def test_tile_ops_under_divergence_see_the_running_threads_values(target):
    @T.prim_func
    def program(X: T.Tensor((8, 96), "int32"), Rows: T.Tensor((1,), "int32"), Y: T.Tensor((7, 96), "int32")):
        with T.Kernel(1, threads=96):
            tx = T.get_thread_binding()
            if X[0, tx] == 40:
                row = Rows[0]
                T.copy(X[row, :], Y[0, :])
                left = T.alloc_var("int32", init=2)
                while left > 0:
                    T.copy(X[left, :], Y[left, :])
                    left -= 1
            for k in T.serial(tx % 4):
                for j in T.Parallel(96):
                    Y[3 + k, j] = X[k, j] + k
            if X[0, tx] < 0:
                T.fill(Y[6, :], 1)

    x, y = np.arange(8 * 96, dtype="int32").reshape(8, 96), np.zeros((7, 96), "int32")
    run(target, program, x, np.array([5], "int32"), y)
    same(y, [x[5], x[1], x[2], x[0], x[1] + 1, x[2] + 2, x[0] * 0])


def test_a_fragment_with_an_axis_of_one_changes_layout(target):
    @T.prim_func
    def program(X: T.Tensor((16, 1, 3), "int32"), Y: T.Tensor((16,), "int32")):
        with T.Kernel(1, threads=128):
            tx, held = T.get_thread_binding(), T.alloc_fragment((16, 1, 3), "int32")
            T.copy(X, held)
            if tx < 16:
                Y[tx] = held[15 - tx, 0, tx % 3]

    x, y, at = integers((16, 1, 3), "int32"), np.zeros(16, "int32"), np.arange(16)
    run(target, program, x, y)
    same(y, x[15 - at, 0, at % 3])


def test_a_bool_tile_is_reshaped(target):
    @T.prim_func
    def program(X: T.Tensor((4, 8), "bool"), Y: T.Tensor((32,), "bool")):
        with T.Kernel(1, threads=32):
            T.copy(T.reshape(X, (32,)), Y)

    x, y = integers((4, 8), "bool", 0, 2), np.zeros(32, "bool")
    run(target, program, x, y)
    same(y, x.ravel())


def product(epilogue=lambda sums: None, steps=4):
    @T.prim_func
    def program(A: T.Tensor((64, 128), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            left = T.alloc_var("int32", init=steps)
            for k in T.Pipelined(left, num_stages=3):
                T.copy(A[0, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, sums)
                left -= 1
            epilogue(sums)
            T.copy(sums, C)

    return program


def multiplied(target, program, **options):
    """What a program gives for `product`'s parameters, and the product."""
    a, b, c = integers((64, 128), "float16"), integers((128, 64), "float16", seed=1), np.zeros((64, 64), "float32")
    tl_core.testing.run(tl_core.compile(program, target=target, pass_configs=options), a, b, c)
    return c, a.astype("float32") @ b.astype("float32")


def test_a_pipeline_works_out_its_bound_once(target):
    same(*multiplied(target, product()))


def test_instructions_get_their_swizzles_with_the_pass_off(target):
    same(*multiplied(target, product(), **{"tl.disable_passes": ["swizzle"]}))


def test_a_tile_op_under_a_data_dependent_branch_follows_a_pipeline(target):
    @T.macro
    def epilogue(sums):
        if sums[0, T.get_thread_binding() % 64] != 0:
            for i, j in T.Parallel(64, 64):
                sums[i, j] += 1

    got, wanted = multiplied(target, product(epilogue))
    same(got, wanted + 1)


def test_the_block_uses_the_fragment_of_a_warp_group(target, by_hand):
    @T.prim_func
    def program(A: T.Tensor((64, 128), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((4, 64, 32), "float16"), T.alloc_shared((4, 32, 64), "float16")
            sums, full = T.alloc_fragment((64, 64), "float32"), T.alloc_barrier([128] * 4)
            group, done = T.get_thread_binding() // 128, T.alloc_var("int32")
            T.clear(sums)
            with T.ws(0):
                for k in T.serial(4):
                    T.tma_copy(A[group * 64, k * 32], a[k, :, :], barrier=full[k])
                    T.tma_copy(B[k * 32, 0], b[k, :, :], barrier=full[k])
                    T.barrier_arrive(full[k])
            with T.ws(1):
                while done < 4:
                    T.barrier_wait(full[done], 0)
                    T.gemm(a[done, :, :], b[done, :, :], sums)
                    done += 1
            for i, j in T.Parallel(64, 64):
                sums[i, j] += A[i, j]
            T.copy(sums, C)

    got, wanted = multiplied(target, program)
    same(got, wanted + integers((64, 128), "float16")[:, :64])


def test_a_copy_of_run_time_size_reads_before_it_writes(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((2, n), "int32"), by: T.int32):
        with T.Kernel(1, threads=64):
            T.copy(X[0, 0 : n - by], X[0, by:n])
            T.copy(X[1, by:n], X[1, 0 : n - by])

    x = np.arange(2 * 9000, dtype="int32").reshape(2, 9000)
    before = x.copy()
    run(target, program, x, 3)
    same(x[0, 3:], before[0, :-3])
    same(x[1, :-3], before[1, 3:])


def test_a_tile_in_a_ring_is_folded_along_the_right_axis(target):
    @T.prim_func
    def program(X: T.Tensor((3, 32, 32), "float32"), Sums: T.Tensor((3, 32), "float32"), Y: T.Tensor((3, 32, 32))):
        with T.Kernel(1, threads=64):
            x, running = T.alloc_shared((32, 32), "float32"), T.alloc_shared((32, 32), "float32")
            sums = T.alloc_fragment((32,), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[k, :, :], x)
                T.reduce_sum(x, sums, dim=1)
                T.cumsum(x, running, dim=0)
                T.copy(sums, Sums[k, :])
                T.copy(running, Y[k, :, :])

    x, sums, y = integers((3, 32, 32), "float32"), np.zeros((3, 32), "float32"), np.zeros((3, 32, 32), "float32")
    run(target, program, x, sums, y)
    same(sums, x.sum(2))
    same(y, x.cumsum(1))


def test_many_early_returns_make_no_deep_nest(target):
    @T.macro
    def step(Stop, Y, number):
        if Stop[0] == number:
            T.thread_return()
        Y[T.get_thread_binding()] += 1

    @T.prim_func
    def program(Stop: T.Tensor((1,), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            [step(Stop, Y, number) for number in list(range(250))]

    y = np.zeros(32, "int32")
    run(target, program, np.array([233], "int32"), y)
    same(y, 233)


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_a_float8_without_negative_zero_takes_negative_constants(target, dtype):
    @T.prim_func
    def program(Y: T.Tensor((32,), dtype)):
        with T.Kernel(1, threads=32):
            T.fill(Y, -1.5)

    run(target, program, y := np.zeros(32, dtype))
    same(y, -1.5)


def test_warp_groups_are_ordered_against_the_block_and_themselves(target, by_hand):
    @T.prim_func
    def program(X: T.Tensor((3, 32, 32), "int32"), Y: T.Tensor((3, 32, 32), "int32")):
        with T.Kernel(1, threads=256):
            early, own, loaded = (T.alloc_shared((32, 32), "int32") for _ in range(3))
            started, full = T.alloc_barrier(128), T.alloc_barrier(1)
            T.copy(X[0, :, :], early)
            if T.get_thread_binding() == 37:
                T.barrier_wait(started, 0)
                T.tma_copy(X[1, :, :], loaded, barrier=full)
                T.barrier_arrive(full)
            with T.ws(1):
                T.transpose(early, Y[0, :, :])
                T.barrier_arrive(started)
                T.barrier_wait(full, 0)
                T.copy(loaded, Y[1, :, :])
                T.copy(X[2, :, :], own)
            with T.ws(1):
                T.transpose(own, Y[2, :, :])

    x, y = integers((3, 32, 32), "int32", 0, 999), np.zeros((3, 32, 32), "int32")
    run(target, program, x, y)
    same(y, [x[0].T, x[1], x[2].T])


def test_an_operand_may_read_what_its_op_writes(target):
    @T.prim_func
    def program(X: T.Tensor((64, 64), "float32"), Y: T.Tensor((2, 64, 64), "float32")):
        with T.Kernel(1, threads=64):
            tile, sums = T.alloc_shared((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.copy(X, tile)
            T.copy(X, sums)
            T.gemm(tile, tile, sums, clear_accum=sums[1, 1] < 100)
            T.copy(X[T.int32(tile[0, 0]), 0], tile[0:32, :])
            for i, j in T.Parallel(2, T.int32(tile[40, 0]) + 20):
                tile[40 + i, j] = 50
            T.copy(tile, Y[0, :, :])
            T.copy(sums, Y[1, :, :])

    x, y = integers((64, 64), "float32", 1, 5), np.zeros((2, 64, 64), "float32")
    run(target, program, x, y)
    tile = np.concatenate([x[int(x[0, 0]) :][:32], x[32:]])
    tile[40:42, : int(x[40, 0]) + 20] = 50
    same(y, [tile, x @ x])


def test_threads_that_left_a_loop_learn_its_variables(target):
    @T.prim_func
    def program(X: T.Tensor((8, 64), "int32"), Y: T.Tensor((2, 8, 64), "int32")):
        with T.Kernel(1, threads=64):
            row = T.alloc_var("int32")
            for k in T.serial(4):
                if T.get_thread_binding() < 20 * k:
                    break
                T.copy(X[row, :], Y[0, row, :])
                for j in T.Parallel(64):
                    Y[1, row, j] = row
                row += 2

    x, y = integers((8, 64), "int32", 1, 99), np.zeros((2, 8, 64), "int32")
    run(target, program, x, y)
    rows = np.arange(8)[:, None]
    same(y, [x * (rows % 2 == 0), np.broadcast_to(rows * (rows % 2 == 0), (8, 64))])


def test_blocks_that_leave_a_loop_at_different_steps_form_no_cluster(target):
    @T.prim_func
    def program(A: T.Tensor((64, 136), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(2, threads=128) as bx:
            a, b = T.alloc_shared((64, 16), "float16"), T.alloc_shared((16, 32), "float16")
            sums = T.alloc_fragment((64, 32), "float32")
            T.clear(sums)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[0, k * 16], a)
                T.copy(B[k * 16, bx * 32], b)
                T.gemm(a, b, sums)
                if bx == 0:
                    break
            T.copy(sums, C[0, bx * 32])

    a, b, c = integers((64, 136), "float16"), integers((128, 64), "float16", seed=1), np.zeros((64, 64), "float32")
    run(target, program, a, b, c)
    a, b = a.astype("float32"), b.astype("float32")
    same(c, np.hstack([a[:, :16] @ b[:16, :32], a[:, :128] @ b[:, 32:]]))


def test_a_loop_of_run_time_size_may_be_longer_than_its_fragment(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((8,), "int32"), Y: T.Tensor((2, n), "int32")):
        with T.Kernel(1, threads=64):
            table = T.alloc_fragment((8,), "int32")
            T.copy(X, table)
            for i in T.Parallel(n):
                Y[0, i] = table[i % 4 + 4]
            for i in T.Parallel(n):
                Y[1, i] = T.if_then_else(i < 8, table[i], 7)

    x, y = integers(8, "int32", 1, 99), np.zeros((2, 100), "int32")
    run(target, program, x, y)
    same(y, [np.tile(x[4:], 25), [*x, *[7] * 92]])


def test_clearing_a_reducer_drops_its_updates(target):
    @T.prim_func
    def program(X: T.Tensor((3, 64), "int32"), Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=64):
            total = T.alloc_reducer((1,), "int32")
            for k in T.serial(3):
                T.clear(total)
                for j in T.Parallel(64):
                    total[0] += X[k, j]
            T.finalize_reducer(total, Y)

    x, y = integers((3, 64), "int32", 1, 99), np.zeros(1, "int32")
    run(target, program, x, y)
    same(y, x[2].sum())


def test_a_pipeline_reads_no_tile_past_its_break(target):
    @T.prim_func
    def program(X: T.Tensor((8, 64), "int32"), Y: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, threads=64):
            pages, row = T.alloc_shared((3,), "int32"), T.alloc_shared((64,), "int32")
            T.copy(X[0, 0:3], pages)
            for k in T.Pipelined(64, num_stages=3):
                T.copy(X[pages[k], :], row)
                T.copy(row, Y[k, :])
                if k == 2:
                    break

    x, y = integers((8, 64), "int32", 0, 8), np.zeros((3, 64), "int32")
    run(target, program, x, y)
    same(y, x[x[0, :3]])


def test_a_step_that_threads_share_reads_its_own_write(target):
    @T.prim_func
    def program(X: T.Tensor((64, 16), "int32"), Y: T.Tensor((64,), "int32"), turn: T.int32):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((64, 16), "int32")
            peak, other = T.alloc_fragment((64,), "int32"), T.alloc_fragment((64,), "int32")
            T.copy(X, x)
            T.reduce_max(x, peak, dim=1)
            T.fill(other, 1)
            for i in T.Parallel(64):
                other[(i + turn) % 64] += i
                peak[i] += other[(i + turn) % 64]
            T.copy(peak, Y)

    x, y = integers((64, 16), "int32", 0, 99), np.zeros(64, "int32")
    run(target, program, x, y, 5)
    same(y, x.max(1) + 1 + np.arange(64))


@pytest.mark.parametrize("off", [[], ["specialize-warps"]])
def test_a_slot_is_stored_before_it_is_filled_again(target, off):
    @T.prim_func
    def program(A: T.Tensor((64, 640), "float16"), Seen: T.Tensor((64, 640), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, sums = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for k in T.Pipelined(10, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, sums, transpose_B=True)
                T.copy(a, Seen[0, k * 64])
            T.copy(sums, C)

    a, seen, c = integers((64, 640), "float16"), np.zeros((64, 640), "float16"), np.zeros((64, 64), "float32")
    tl_core.testing.run(tl_core.compile(program, target=target, pass_configs={"tl.disable_passes": off}), a, seen, c)
    same(seen, a)
    same(c, a.astype("float32") @ a.astype("float32").T)


def test_warp_groups_pass_on_fragments_and_atomic_sums(target, by_hand):
    @T.prim_func
    def program(X: T.Tensor((4, 64), "int32"), Y: T.Tensor((4, 4), "int32")):
        with T.Kernel(1, threads=256):
            x, sums = T.alloc_fragment((4, 64), "int32"), T.alloc_shared((4,), "int32")
            peak, ready, taken = T.alloc_reducer((4,), "int32", "max"), T.alloc_barrier(128), T.alloc_barrier(128)
            T.clear(sums)
            T.fill(peak, -9)
            with T.ws(0):
                T.copy(X, x)
                for k in T.serial(3):
                    for i, j in T.Parallel(4, 64):
                        T.atomic_add(sums[i], X[i, j])
                    T.barrier_arrive(ready)
                    T.barrier_wait(taken, k % 2)
            with T.ws(1):
                for k in T.serial(3):
                    T.barrier_wait(ready, k % 2)
                    T.copy(sums, Y[k, :])
                    T.barrier_arrive(taken)
                for i, j in T.Parallel(4, 64):
                    peak[i] = T.max(peak[i], x[i, j])
                T.finalize_reducer(peak, Y[3, :])

    x, y = integers((4, 64), "int32", 0, 999), np.zeros((4, 4), "int32")
    run(target, program, x, y)
    same(y, [x.sum(1), 2 * x.sum(1), 3 * x.sum(1), x.max(1)])


def test_a_warp_group_returns_early(target, by_hand):
    @T.prim_func
    def program(X: T.Tensor((64, 64), "int32"), Y: T.Tensor((64, 64), "int32")):
        with T.Kernel(1, threads=256):
            tile, ready = T.alloc_shared((64, 64), "int32"), T.alloc_barrier(128)
            if T.get_thread_binding() < 128:
                T.copy(X, tile)
                T.barrier_arrive(ready)
                T.thread_return()
            T.barrier_wait(ready, 0)
            T.transpose(tile, Y)

    x, y = integers((64, 64), "int32", 1, 99), np.zeros((64, 64), "int32")
    run(target, program, x, y)
    same(y, x.T)


def test_single_threads_of_a_hand_scheduled_program_use_a_fragment(target, by_hand):
    @T.prim_func
    def program(X: T.Tensor((3, 32), "int32"), Y: T.Tensor((2, 3, 32), "int32")):
        with T.Kernel(1, threads=256):
            tx, unused = T.get_thread_binding(), T.alloc_barrier(256)
            tile, own = T.alloc_fragment((3, 32), "int32"), T.alloc_fragment((3, 32), "int32")
            T.barrier_arrive(unused)
            T.copy(X, tile)
            if tx < 96:
                tile[tx % 3, tx // 3] += tx % 3
                own[tx // 32, tx % 32] = tx
                Y[1, tx % 3, tx // 3] = own[tx % 3, tx // 3]
            T.copy(tile, Y[0, :, :])

    x, y = integers((3, 32), "int32"), np.zeros((2, 3, 32), "int32")
    run(target, program, x, y)
    same(y, [x + np.arange(3)[:, None], np.arange(96).reshape(3, 32)])


def test_a_vectorized_loop_gathers_inside_a_parallel_one(target):
    @T.prim_func
    def program(X: T.Tensor((256, 4), "float32"), Y: T.Tensor((4, 256), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(256):
                for e in T.vectorized(4):
                    Y[e, i] = X[i, 3 - e] + X[255 - i, e * 3 % 4]

    x, y = integers((256, 4), "float32"), np.zeros((4, 256), "float32")
    run(target, program, x, y)
    same(y, (x[:, ::-1] + x[::-1, [0, 3, 2, 1]]).T)


def test_an_error_at_a_rebuilt_node_leaves_the_heap_alone():
    def rule(node):
        if isinstance(node, tirx.For):
            raise KeyError("mine")
        return tirx.Evaluate(expr(1))

    body = product().body
    for _ in range(200):
        with pytest.raises(KeyError, match="mine"):
            rewrite(body, (tirx.Evaluate, tirx.For), rule)


def test_a_fragment_is_set_piece_by_piece(target):
    @T.prim_func
    def program(X: T.Tensor((64, 64), "int32"), Y: T.Tensor((64, 64), "int32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((64, 64), "int32")
            tile[0, T.get_thread_binding()] = 9
            T.copy(X[1:64, :], tile[1:64, :])
            T.copy(tile, Y)

    x, y = integers((64, 64), "int32"), np.zeros((64, 64), "int32")
    run(target, program, x, y)
    same(y, [[9] * 64, *x[1:]])


def test_narrow_and_wide_integers_share_their_maximum(target):
    @T.prim_func
    def program(X: T.Tensor((32,), "int8"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                Y[i] = T.max(X[i], X[31 - i]) + T.max(i, 7)

    x, y = integers(32, "int8", -99, 99), np.zeros(32, "int32")
    run(target, program, x, y)
    same(y, np.maximum(x, x[::-1]) + np.maximum(np.arange(32), 7))


def test_no_barrier_falls_within_a_warp_groups_turn(target):
    @T.prim_func
    def program(Q: T.Tensor((128, 256), "float16"), V: T.Tensor((48, 256), "float16"), Y: T.Tensor((128, 256))):
        with T.Kernel(1, threads=256):
            q, p = T.alloc_shared((128, 256), "float16"), T.alloc_fragment((128, 16), "float16")
            keys, items = T.alloc_shared((16, 256), "float16"), T.alloc_shared((16, 256), "float16")
            scores, sums = T.alloc_fragment((128, 16), "float32"), T.alloc_fragment((128, 256), "float32")
            T.copy(Q, q)
            T.clear(sums)
            for k in T.Pipelined(3, num_stages=2):
                T.fill(keys, k)
                T.gemm(q, keys, scores, transpose_B=True, clear_accum=True)
                T.copy(scores, p)
                T.copy(V[k * 16, 0], items)
                T.gemm(p, items, sums)
            T.copy(sums, Y)

    if not has_barriers(target):
        pytest.skip("the tiles need more than 64 KB")
    q, v, y = integers((128, 256), "float16", -1, 2), integers((48, 256), "float16"), np.zeros((128, 256), "float32")
    run(target, program, q, v, y)
    same(y, np.outer(q.sum(1), np.repeat([0, 1, 2], 16)) @ v.astype("float64"))


@pytest.mark.parametrize("fold", ["absmax", "sum"])
def test_one_copy_of_a_step_updates_a_tile_that_ldmatrix_could_read(target, fold):
    @T.prim_func
    def program(X: T.Tensor((64, 12), "float32"), Y: T.Tensor((64,), "bfloat16")):
        with T.Kernel(1, threads=384) as block:
            x, total = T.alloc_fragment((64, 12), "bfloat16"), T.alloc_shared((64,), "bfloat16")
            other, spread = T.alloc_fragment((192,), "float32"), T.alloc_shared((192, 16), "float64")
            T.copy(X, x)
            for _ in T.serial(block % 3):  # only for the layout that it gives x
                T.fill(other, -4)
                for i, j in T.Parallel(192, 16):
                    spread[i, j] = x[j, i // 16] - other[(i - 3) % 192]
            T.copy(Y, total)
            getattr(T, f"reduce_{fold}")(x, total, dim=1, clear=False)
            T.copy(total, Y)

    x, y = integers((64, 12), "float32"), integers(64, "bfloat16")
    rows, start = x.astype("float32"), y.astype("float32")
    run(target, program, x, y)
    same(y, start + rows.sum(1) if fold == "sum" else np.maximum(start, abs(rows).max(1)))
