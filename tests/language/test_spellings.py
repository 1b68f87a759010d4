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


@pytest.mark.parametrize("threads", [(8, 4, 2), (3, 40, 1), (96, 3, 1), (4, 24, 1)])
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


def test_the_shape_of_a_launch(target):
    @T.prim_func
    def program(X: T.Tensor((8,), "int32"), Out: T.Tensor((2, 3, 8), "int32")):
        with T.Kernel(3, 2, threads=(64, 4)):
            x, y = T.get_block_bindings()
            if T.get_thread_binding(0) == 1 and T.get_thread_binding(1) == 3:
                Out[y, x, 0] = 10 * y + x
                for column, sizes in [(1, T.get_block_extents()), (2, T.get_thread_extents())]:
                    Out[y, x, column] = sum(size * 100**axis for axis, size in enumerate(sizes))
                Out[y, x, 3] = T.get_thread_extent(1)
                Out[y, x, 4] = 10 * T.get_warp_group_idx() + T.get_warp_idx_sync()
                # These indices can only be 0. They are device values all the same, so -1 is outside the tensor.
                zeros = T.get_block_binding(2), T.get_thread_binding(2), T.index_to_coordinates(x, (3, 1))[1]
                for column, zero in enumerate(zeros, 5):
                    Out[y, x, column] = X[zero - 1] + X[zero]

    out = run(tl_core.compile(program, out_idx=-1, target=target), np.arange(1, 9, dtype="int32"))
    assert_array_equal(out, [[[10 * y + x, 203, 10464, 4, 16, 1, 1, 1] for x in range(3)] for y in range(2)])


def test_other_names_for_what_a_warp_does(target):
    @T.prim_func
    def program(X: T.Tensor((32,), "int32"), Out: T.Tensor((7, 32), "int64")):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            Out[0, me] = T.tvm_warp_shuffle(0xFFFFFFFF, X[me], 5, 32, 32)
            Out[1, me] = T.tvm_warp_shuffle_up(0xFFFFFFFF, X[me], 2, 32, 32)
            Out[2, me] = T.tvm_warp_shuffle_down(0xFFFFFFFF, X[me], 2, 32, 32)
            Out[3, me] = T.warp_reduce_bitand(X[me])
            Out[4, me] = T.warp_reduce_bitor(X[me])
            Out[5, me] = T.ballot(me % 8 == 0)
            Out[6, me] = T.match_any_sync(me < 4)

    x = np.arange(32, dtype="int32") * 4 + 257
    expected = [x[5], [*x[:2], *x[:-2]], [*x[2:], *x[-2:]], 257, 381, 0x01010101, [15] * 4 + [2**32 - 16] * 28]
    out = run(tl_core.compile(program, out_idx=-1, target=target), x)
    assert_array_equal(out, [np.broadcast_to(row, 32) for row in expected])


def test_other_names_for_buffers_loops_and_macros(target):
    @T.inline
    def doubled(x: T.PrimExpr):
        return 2 * x

    @T.prim_func
    def program(X: T.Buffer((4, 8), T.DType("int32")), Y: T.Tensor[np.int64(3), np.int64(4)]):
        Totals = T.empty(np.int64(1), np.int64(4))
        with T.Kernel(1, threads=32):
            tile, total = T.alloc_buffer((4, 8), "int32", "shared.dyn"), T.alloc_buffer(4, "int32", "local.fragment")
            T.copy(X, tile)
            T.reduce(tile, total, "sum")
            T.copy(total, Totals[0, :])
            for row in T.parallel(4):
                own = T.alloc_buffer(3, "int32", "local")
                for k in T.Vectorized(3):
                    own[k] = doubled(tile[row, k])
                for k in T.Unroll(3):
                    Y[k, row] = own[k]
            for k in T.serial(4):
                if k == 1:
                    T.break_loop()
                Y[0, k] = -1
        return Totals

    assert isinstance(program, T.PrimFunc)
    x = integers((4, 8), "int32")
    y, totals = run(tl_core.compile(program, out_idx=1, target=target), x)
    assert_array_equal(y.ravel(), [-1, *(2 * x.T[:3]).ravel()[1:]])
    assert_array_equal(totals, [x.sum(1)])


def test_other_names_for_gemm_among_hints_that_do_nothing(target):
    hints = "warpgroup_fence_operand no_set_max_nreg annotate_producer_reg_dealloc annotate_consumer_reg_alloc"
    hints += " func_attr annotate_restrict_buffers annotate_l2_hit_ratio"
    timing = "warpgroup_arrive warpgroup_commit_batch tma_store_arrive tma_store_wait pdl_sync pdl_trigger"

    @T.prim_func
    def program(Image: T.Tensor((1, 4, 4, 16), "float16"), Y: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=32):
            x, total = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.c2d_im2col(Image, x, 0, 0, kernel=1, stride=1, dilation=1, pad=0)
            T.gemm_v1(x, x, total, clear_accum=True)
            for name in hints.split():
                getattr(T, name)(total)
            for name in timing.split():
                getattr(T, name)()
            T.annotate_min_blocks_per_sm(2)
            T.gemm_v2(x, x, total, transpose_B=True, wg_wait=-1)
            T.warpgroup_wait(0)
            T.copy(total, Y)

    x = integers((16, 16), "float16")
    assert_array_equal(run(tl_core.compile(program, out_idx=1, target=target), x.reshape(1, 4, 4, 16)), x @ (x + x.T))


def test_the_patches_of_part_of_an_image_are_padded_with_zeros(target):
    @T.prim_func
    def program(Image: T.Tensor((1, 4, 4, 1), "int32"), Out: T.Tensor((2, 4, 9), "int32")):
        with T.Kernel(1, threads=32):
            middle = T.alloc_shared((1, 2, 2, 1), "int32")
            T.copy(Image[0, 1, 1, 0], middle)
            for row, image in enumerate([middle, Image[:, 1:3, 1:3, :]]):
                T.im2col(image, Out[row], 0, 0, kernel=3, stride=1, dilation=1, pad=1)

    image = np.arange(16, dtype="int32").reshape(1, 4, 4, 1)
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(image[0, 1:3, 1:3, 0], 1), (3, 3)).reshape(4, 9)
    assert_array_equal(run(tl_core.compile(program, out_idx=1, target=target), image), [patches, patches])


def test_select_skips_the_effects_of_the_other_side(target):
    @T.prim_func
    def program(X: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            X[0] = T.Select(X[0] > 0, 7, T.atomic_add(X[1], 1, return_prev=True))

    run(tl_core.compile(program, target=target), x := np.ones(2, "int32"))
    assert x.tolist() == [7, 1]


def test_imported_source_serves_each_later_launch():
    @T.prim_func
    def program(Out: T.Tensor((2,), "int32")):
        T.import_source("__device__ inline int twice(int x) { return 2 * x; }")
        T.import_source("__device__ inline void put(int* at, int x) { *at = x; }")
        for launch in range(2):
            with T.Kernel(1, threads=1):
                value = T.call_pure_extern("int32", "twice", launch + 3)
                T.call_extern(T.handle, "put", T.address_of(Out[launch]), value)

    assert run(tl_core.compile(program, out_idx=0, target="sim:sm_90")).tolist() == [6, 8]


def test_elements_as_operands_and_places(target):
    @T.prim_func
    def program(X: T.Tensor((8,), "int32"), Out: T.Tensor((3,), "int32")):
        with T.Kernel(1, threads=32):
            one, grid = T.alloc_reducer(1, "int32"), T.alloc_reducer((2, 2), "int32", "max")
            T.reducer_init(one)
            T.reducer_init(grid)
            for i in T.Parallel(8):
                T.reducer_update(one, X[i])
                T.reducer_update(grid[1][0], X[i])
            T.finalize_reducer(one, Out[0])
            T.finalize_reducer(grid)
            T.copy(grid[1, 0], Out[1])
            first = X[0]
            X[0] = 99
            T.copy(first, Out[2])

    assert run(tl_core.compile(program, out_idx=1, target=target), np.arange(1, 9, dtype="int32")).tolist() == [
        36,
        8,
        1,
    ]


@pytest.mark.parametrize("dtype", ["float16", "half", np.float16, np.dtype("float16")])
def test_any_spelling_of_a_dtype_annotates_a_scalar(dtype):
    @T.prim_func
    def program(x: dtype, Out: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            Out[0] = x

    assert tl_core.compile(program, out_idx=1, target="cpu")(0.1)[0] == np.float32(np.float16(0.1))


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
        T.annotate_pass_configs({tl_core.PassConfigKey.TL_ENABLE_FAST_MATH: True, "tl.disable_passes": {"swizzle"}})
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
    assert_array_equal(y.reshape(16, 2).T, [[*range(8), *range(-8, 0)]] * 2)


def test_an_explicit_product_is_not_fused_into_a_sum():
    @T.prim_func
    def program(X: T.Tensor((3,), "float32")):
        with T.Kernel(1, threads=1):
            X[0] = T.fmul(X[0], X[1]) + X[2]

    text = tl_core.compile(program, target="cuda:sm_90").get_assembly()
    assert "add.f32" in text and "mul.f32" not in text  # ptxas may fuse a product that has no rounding mode


def test_the_places_of_set_bits(target):
    @T.prim_func
    def program(X: T.Tensor((64,), "uint32"), Y: T.Tensor((64, 3), "int32")):
        with T.Kernel(1, threads=64):
            i = T.thread_binding(64, thread="threadIdx.x")
            Y[i, 0] = T.__ffs(T.__ldg(X[i]))
            Y[i, 1] = T.__fns(X[i], i % 32, 2)
            Y[i, 2] = T.__fns(X[i], i % 32, -1)

    def expected(i, word):
        places = [place for place in range(32) if word >> place & 1]
        above, below = [p for p in places if p >= i % 32], [p for p in places if p <= i % 32]
        return [places[0] + 1 if places else 0, above[1] if len(above) > 1 else -1, below[-1] if below else -1]

    x = np.random.default_rng(0).integers(0, 2**32, (2, 64), "uint32")
    x = x[0] & x[1] & (np.arange(64) > 0) * np.uint32(2**32 - 1)
    y = run(tl_core.compile(program, out_idx=-1, target=target), x)
    assert y.tolist() == [expected(i, word) for i, word in enumerate(x.tolist())]


def test_the_spellings_of_tvms_script(target):
    @T.prim_func
    def program(x: T.handle, Y: T.Tensor((32, 4), "float32")):
        X = T.match_buffer(x, (32,), "float32")
        with T.Kernel(1, threads=32), T.sblock("body"):
            frame, shared = T.KernelLaunchFrame.Current(), T.decl_buffer((32,), "float32", scope="shared")
            i = T.bind(frame.get_thread_binding())
            T.buffer_store(shared, T.BufferLoad(X, [i]), [i])
            T.tvm_storage_sync("shared")
            Y[i, 0] = shared[frame.num_threads - 1 - i]
            Y[i, 1] = T.Div(i - 9, 4) + T.Mod(i - 9, 4)
            Y[i, 2] = T.clamp_symmetric(X[i], 2)
            Y[i, 3] = T.popcount(T.match_all_sync(X[0])) + T.popcount(T.match_all_sync(i))

    x, i = integers(32, "float32"), np.arange(32) - 9
    y = run(tl_core.compile(program, out_idx=-1, target=target), x)
    assert_array_equal(y.T, [x[::-1], np.trunc(i / 4) + np.fmod(i, 4), x.clip(-2, 2), [32] * 32])
