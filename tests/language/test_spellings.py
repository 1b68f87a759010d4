"""TileLang's less common names and keywords, by value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers
from tl_core.testing import run


def test_halves_round_to_even_unless_asked_otherwise(target):
    @T.prim_func
    def program(X: T.Tensor((6,), "float32"), Y: T.Tensor((5, 6), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(6):
                Y[0, i] = T.round(X[i])
                Y[1, i] = T.round(X[i], "ties-away-from-zero")
                Y[2, i] = T.ieee_add(T.fmul(X[i], 3), T.ieee_frcp(T.FloatImm("float32", 4.0)), "rn")
                Y[3, i] = T.ieee_fmaf(T.ieee_fdiv(X[i], 2), T.ieee_fsqrt(16.0), T.ieee_sub(X[i], 1, rounding_mode="rn"))
                Y[4, i] = T.Max(T.FloorDiv(T.Add(i, T.IntImm("int32", 3)), 2), 2) * T.likely(T.NE(i, 1))

    x = np.array([0.5, 1.5, 2.5, -0.5, -2.5, 2.75], "float32")
    y = run(tl_core.compile(program, out_idx=-1, target=target), x)
    assert_array_equal(y, [[0, 2, 2, 0, -2, 3], [1, 2, 3, -1, -3, 3], 3 * x + 0.25, 3 * x - 1, [2, 0, 2, 3, 3, 4]])


@pytest.mark.parametrize("call", [lambda x: T.ieee_add(x, x, "rz"), lambda x: T.cast(x, "float16", round="rz")])
def test_other_rounding_modes_are_refused(call):
    with pytest.raises(tl_core.CompileError, match="round"):

        @T.prim_func
        def program(X: T.Tensor((1,), "float32")):
            with T.Kernel(1):
                X[0] = call(X[0])


@pytest.mark.parametrize("threads", [(8, 4, 2), (3, 40, 1)])
def test_reductions_along_the_axes_of_a_block(target, threads):
    shape = threads[::-1]

    @T.prim_func
    def program(X: T.Tensor(shape, "int32"), Out: T.Tensor((6, *shape), "int32")):
        with T.Kernel(1, threads=threads):
            x, y, z = T.get_thread_bindings()
            total, own = T.alloc_local(1, "int32"), X[z, y, x]
            add, most = T.comm_reducer(lambda a, b: a + b, [0]), T.comm_reducer(T.max, [T.min_value("int32")])
            for row, (reducer, counts, along) in enumerate(
                [(add, True, [x]), (most, y != 1, [y]), (add, True, [x, y])]
            ):
                with T.attr(reducer, "reduce_scope", T.reinterpret(T.uint64(0), dtype="handle")):
                    T.evaluate(T.tvm_thread_allreduce(T.uint32(1), own, counts, total[0], *along, dtype="handle"))
                Out[row, z, y, x] = total[0]
            with T.attr("default", "async_scope", 1):
                Out[3, z, y, x] = T.syncthreads_count(own > 0)
            Out[4, z, y, x] = T.syncthreads_or(y == 2) + 2 * T.syncthreads_or(y < 0)
            Out[5, z, y, x] = T.syncthreads_and(y + 1) + 2 * T.syncthreads_and(y)

    x = integers(shape, "int32")
    expected = [
        x.sum(2, keepdims=True),
        np.delete(x, 1, 1).max(1, keepdims=True),
        x.sum((1, 2), keepdims=True),
        (x > 0).sum(),
        1,
        1,
    ]
    out = run(tl_core.compile(program, out_idx=-1, target=target), x)
    assert_array_equal(out, [np.broadcast_to(each, shape) for each in expected])


def test_lanes_find_their_equals(target):
    @T.prim_func
    def program(X: T.Tensor((64,), "int16"), Alike: T.Tensor((64,), "uint32")):
        with T.Kernel(1, threads=64):
            Alike[T.get_thread_binding()] = T.match_any_sync(X[T.get_thread_binding()])

    x = (np.arange(64) ** 2 % 7 * -4099).astype("int16").reshape(2, 32)
    expected = ((x[:, :, None] == x[:, None, :]) << np.arange(32)).sum(-1)
    assert_array_equal(run(tl_core.compile(program, out_idx=-1, target=target), x.ravel()), expected.ravel())


def test_a_prelude_may_use_cudas_warp_functions_on_the_simulator():
    prelude = "__device__ inline int least(int x) { return min(x, __shfl_xor_sync(~0u, x, 1)); }"

    @T.prim_func
    def program(Out: T.Tensor((2, 32), "int64")):
        with T.Kernel(1, threads=32, prelude=prelude):
            lane = T.get_thread_binding()
            Out[0, lane] = T.call_extern("int32", "least", lane)
            Out[1, lane] = T.call_extern("uint32", "__match_any_sync", 0xFFFFFFFF, lane // 16)

    out = run(tl_core.compile(program, out_idx=-1, target="sim:sm_90"))
    assert_array_equal(out, [np.arange(32) & ~1, [0xFFFF] * 16 + [0xFFFF0000] * 16])


def test_random_streams(target):
    @T.prim_func
    def program(Words: T.Tensor((2, 4, 9), "uint32"), Floats: T.Tensor((3, 128, 16), "float64")):
        with T.Kernel(2, threads=64) as block:
            thread = T.get_thread_binding()
            for row, offset in enumerate((0, 3)):
                T.rng_init(0, off=offset)
                for n in T.serial(9):
                    if thread < 2:
                        Words[row, 2 * block + thread, n] = T.rng_rand()
            T.rng_init(2**40 + 7)
            for n in T.serial(16):
                for row, kind in enumerate([(), (64,), (32, "normal")]):
                    Floats[row, 64 * block + thread, n] = T.rng_rand_float(*kind)

    words, floats = run(tl_core.compile(program, out_idx=[0, 1], target=target))
    # The published answer of Philox4x32-10 to a counter and a key of zeros.
    assert words[0, 0, :4].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert_array_equal(words[1, :, :6], words[0, :, 3:])
    assert len(set(words[0].flat)) == words[0].size
    assert ((floats[:2] > 0) & (floats[:2] <= 1)).all()
    assert_allclose([floats.mean((1, 2)), floats.var((1, 2))], [[0.5, 0.5, 0], [1 / 12, 1 / 12, 1]], 0.1, 0.05)


def test_barriers_by_number():
    @T.prim_func
    def program(X: T.Tensor((4, 128), "int32"), Y: T.Tensor((4, 128), "int32")):
        with T.Kernel(1, threads=256):
            slots = T.alloc_shared((2, 128), "int32")
            T.create_list_of_mbarrier(128, 128, 128, 128)
            for step in T.serial(4):
                with T.ws(1):
                    T.mbarrier_wait_parity(2 + step % 2, step // 2 ^ 1)
                    T.copy(X[step, :], slots[step % 2, :])
                    T.mbarrier_arrive(step % 2)
                with T.WarpSpecialize(0):
                    T.mbarrier_wait_parity(step % 2, step // 2)
                    T.copy(slots[step % 2, :], Y[step, :])
                    T.mbarrier_arrive(2 + step % 2)

    x = integers((4, 128), "int32")
    for target in ("cpu", "sim:sm_90"):
        assert_array_equal(run(tl_core.compile(program, out_idx=-1, target=target), x), x)


def test_a_program_carries_its_own_options():
    @T.prim_func
    def program(X: T.Tensor((32,), "float32")):
        T.annotate_pass_configs({tl_core.PassConfigKey.TL_ENABLE_FAST_MATH: True})
        T.annotate_compile_flags(["-lineinfo", "-Wno-deprecated-declarations", "--ptxas-options=-v,-O2"])
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                X[i] = T.sin(X[i])

    own = tl_core.compile(program, target="cuda:sm_90").get_assembly()
    overruled = tl_core.compile(
        program, target="cuda:sm_90", pass_configs={"tl.enable_fast_math": False}
    ).get_assembly()
    assert ("sin.approx" in own, ".loc" in own, "sin.approx" in overruled) == (True, True, False)


def test_host_names():
    from tl_core.intrinsics import make_mma_swizzle_layout

    tl_core.set_log_level("WARNING")
    assert tl_core.DataType("half").bits == 16
    assert (tl_core.Fragment, make_mma_swizzle_layout) == (T.Fragment, tl_core.layout.make_swizzled_layout)


def test_helpers_in_tvms_terms_and_a_layout_on_a_tensor():
    from tl_core import tir

    def signed_nibble(byte: tir.PrimExpr):
        return tir.reinterpret(T.int8, byte << tir.const(4, T.uint8)) >> tir.const(4, T.int8)

    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n, 16), "uint8"), Y: T.Tensor((n, 16), "int8")):
        with T.Kernel(n, threads=32) as row:
            T.annotate_layout({Y: T.Layout(Y.shape, lambda i, j: [j, i])})
            for j in T.Parallel(16):
                Y[row, j] = signed_nibble(X[row, j])

    y = run(tl_core.compile(program, out_idx=-1, target="cpu"), np.arange(32, dtype="uint8").reshape(2, 16))
    assert_array_equal(y, [[*range(8), *range(-8, 0)]] * 2)


def test_an_explicit_product_is_not_fused_into_a_sum():
    @T.prim_func
    def program(X: T.Tensor((3,), "float32")):
        with T.Kernel(1, threads=1):
            X[0] = T.fmul(X[0], X[1]) + X[2]

    text = tl_core.compile(program, target="cuda:sm_90").get_assembly()
    assert "add.f32" in text and "mul.f32" not in text  # ptxas may fuse a product that has no rounding mode
