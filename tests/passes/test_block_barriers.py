"""Under `tl.disable_thread_storage_sync`, `T.sync_threads()` is the block's one barrier, wherever it stands."""

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from tl_core.testing import run

THREADS = 256
LANE = np.arange(THREADS)


def compiled(program, target):
    return tl_core.compile(program, out_idx=-1, target=target, pass_configs={"tl.disable_thread_storage_sync": True})


def test_a_role_publishes_to_another_that_also_signals_back(target):
    @T.prim_func
    def program(X: T.Tensor((512,), "int32"), Y: T.Tensor((128,), "int32")):
        T.annotate_pass_configs({tl_core.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True})
        with T.Kernel(1, threads=THREADS):
            total = T.alloc_shared((1,), "int32")
            done = T.alloc_barrier(128)
            tx = T.get_thread_binding()
            if tx >= 128:
                T.sync_threads()
                Y[tx - 128] = total[0]
                T.barrier_arrive(done)
            else:
                if tx == 0:
                    total[0] = 0
                    for k in T.serial(512):
                        total[0] += X[k]
                T.sync_threads()
                T.barrier_wait(done, 0)

    if "gfx" in target:
        pytest.skip("needs counting barriers")
    assert (run(tl_core.compile(program, out_idx=-1, target=target), np.ones(512, "int32")) == 512).all()


ROLES = {
    "halves": lambda tx, roles: tx < 128,
    "one warp": lambda tx, roles: tx // 64 == 0,
    "every other warp": lambda tx, roles: tx // 64 % 2 == 0,
    "part of a warp": lambda tx, roles: tx < 5,
    "by the data": lambda tx, roles: roles[tx] == 1,
}


@pytest.mark.parametrize("role", ROLES)
def test_two_roles_exchange_values(target, role):
    @T.prim_func
    def program(Roles: T.Tensor((THREADS,), "int32"), Y: T.Tensor((THREADS,), "int32")):
        with T.Kernel(1, threads=THREADS):
            board = T.alloc_shared((THREADS,), "int32")
            tx = T.get_thread_binding()
            if ROLES[role](tx, Roles):
                own = Roles[tx] + tx
                board[tx] = own
                T.sync_threads()
                Y[tx] = board[THREADS - 1 - tx] + own
            else:
                board[tx] = -tx
                T.sync_threads()
                Y[tx] = board[THREADS - 1 - tx]

    roles = (LANE % 3).astype("int32")
    first = ROLES[role](LANE, roles)
    board = np.where(first, roles + LANE, -LANE)
    np.testing.assert_array_equal(run(compiled(program, target), roles), board[::-1] + np.where(first, board, 0))


def relay(consumes, produces):
    """The consumer comes first in the text, and each role has a loop of its own."""

    @T.prim_func
    def program(X: T.Tensor((4, THREADS), "int32"), Y: T.Tensor((THREADS,), "int32")):
        with T.Kernel(1, threads=THREADS):
            board = T.alloc_shared((THREADS,), "int32")
            total = T.alloc_var("int32")
            tx = T.get_thread_binding()
            if consumes(tx, X):
                for _ in T.serial(4):
                    T.sync_threads()
                    total += board[THREADS - 1 - tx]
                    T.sync_threads()
            if produces(tx, X):
                for k in T.serial(4):
                    board[tx] = X[k, tx]
                    T.sync_threads()
                    T.sync_threads()
            Y[tx] = total

    return program


def test_roles_in_separate_statements_meet_in_loops(target):
    x = np.arange(4 * THREADS, dtype="int32").reshape(4, THREADS)
    y = run(compiled(relay(lambda tx, _: tx < 128, lambda tx, _: tx >= 128), target), x)
    np.testing.assert_array_equal(y, np.where(LANE < 128, x.sum(0)[::-1], 0))


def test_roles_that_cannot_meet_are_refused():
    with pytest.raises(tl_core.CompileError, match="not runs of whole warps"):
        compiled(relay(lambda tx, _: tx % 2 == 0, lambda tx, _: tx % 2 == 1), "sim:sm_90")


def test_roles_that_the_data_keeps_from_meeting_stop_the_kernel():
    kernel = compiled(relay(lambda tx, x: x[0, tx] < 128, lambda tx, x: x[0, tx] >= 128), "sim:sm_90")
    with pytest.raises(tl_core.DeviceError, match="not runs of whole warps"):
        run(kernel, np.arange(4 * THREADS, dtype="int32").reshape(4, THREADS))


def test_threads_that_have_ended_are_not_awaited(target):
    @T.prim_func
    def program(Y: T.Tensor((100,), "int32")):
        with T.Kernel(1, threads=THREADS):
            board = T.alloc_shared((100,), "int32")
            tx = T.get_thread_binding()
            if tx < 100:
                board[tx] = tx
                T.sync_threads()
                Y[tx] = board[99 - tx]

    np.testing.assert_array_equal(run(compiled(program, target)), np.arange(100)[::-1])
