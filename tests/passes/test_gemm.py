"""T.gemm in every dtype, with either operand transposed or in registers; and the limit on shared memory."""

import numpy as np
import pytest

import tl_core
import tl_core.language as T
from benchmarks import programs
from tl_core.conformance.harness import integers, run, same

M, N, K = 64, 32, 64
# Whether each operand is transposed, and whether it is in registers.
FORMS = [
    (False, False, False, False),
    (False, True, False, False),
    (True, False, False, False),
    (True, True, False, False),
    (False, True, True, False),
    (True, False, True, False),
    (False, False, False, True),
    (False, True, True, True),
]
SUMS = {"int8": "int32", "float64": "float64"}


def operand(shape, dtype, transposed, in_registers):
    return (T.alloc_fragment if in_registers else T.alloc_shared)(shape[::-1] if transposed else shape, dtype)


@T.macro
def multiply(Square, C, number, turn_a, turn_b, hold_a, hold_b):
    a, b = operand((M, K), Square.dtype, turn_a, hold_a), operand((K, N), Square.dtype, turn_b, hold_b)
    c = T.alloc_fragment((M, N), C.dtype)
    T.copy(Square[0, 0, 0], a)
    T.copy(Square[1, 0, 0], b)
    T.copy(C[number, :, :], c)
    T.gemm(a, b, c, transpose_A=turn_a, transpose_B=turn_b)
    T.copy(c, C[number, :, :])


def products(dtype, forms=FORMS):
    @T.prim_func
    def kernel(Square: T.Tensor((2, 64, 64), dtype), C: T.Tensor((len(forms), M, N), SUMS.get(dtype, "float32"))):
        with T.Kernel(len(forms), threads=128) as block:
            for number, form in enumerate(forms):
                if block == number:
                    multiply(Square, C, number, *form)

    return kernel


def expected(square, forms=FORMS):
    a, b = square.astype("float64")
    return np.stack([(a.T if turn_a else a) @ (b.T if turn_b else b)[:, :N] for turn_a, turn_b, _, _ in forms])


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float8_e4m3fn", "int8", "float32", "tf32", "float64"])
def test_every_form(target, kind):
    dtype = kind.replace("tf32", "float32")
    square = integers((2, 64, 64), dtype, *((-128, 128) if dtype == "int8" else (-4, 5)))
    c = np.ones((len(FORMS), M, N), SUMS.get(dtype, "float32"))
    kernel = tl_core.compile(products(dtype), target=target, pass_configs={"tl.allow_tf32": kind == "tf32"})
    tl_core.testing.run(kernel, square, c)
    same(c, expected(square) + 1)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
def test_wide_floats_keep_their_precision_by_default(target, dtype, tolerance):
    square, c = np.random.default_rng(0).random((2, 64, 64)).astype(dtype), np.zeros((1, M, N), dtype)
    tl_core.testing.run(tl_core.compile(products(dtype, FORMS[1:2]), target=target), square, c)
    np.testing.assert_allclose(c, expected(square, FORMS[1:2]), rtol=tolerance)


@pytest.mark.parametrize(
    ("dtype", "hopper", "ampere"),
    [
        ("float16", "wgmma.f16", "m16n8k16.row.col.f32.f16"),
        ("bfloat16", "wgmma.bf16", "m16n8k16.row.col.f32.bf16"),
        ("float8_e4m3fn", "wgmma.e4m3", "m16n8k16"),
        ("int8", "wgmma.s8", "m16n8k32"),
        ("float32", "wgmma.tf32", "f32.tf32"),
        ("float64", ".f64", ".f64"),
    ],
)
def test_tensor_cores_take_every_dtype(dtype, hopper, ampere):
    for target, name in (("cuda:sm_90", hopper), ("cuda:sm_80", ampere)):
        kernel = tl_core.compile(products(dtype, FORMS[1:2]), target=target, pass_configs={"tl.allow_tf32": True})
        assert name in kernel.explain()


@pytest.mark.parametrize(("target", "limit"), [("cuda:sm_90", "232,448"), ("cuda:sm_80", "166,912"), ("hip", "65,536")])
def test_too_much_shared_memory_lists_each_tile_beside_the_limit(target, limit):
    @T.prim_func
    def kernel(X: T.Tensor((256, 256), "float32")):
        with T.Kernel(1, threads=128):
            large = T.alloc_shared((256, 224), "float32")
            small = T.alloc_shared((256, 32), "float16")
            T.copy(X[0, 0], large)
            T.copy(X[0, 224], small)
            T.copy(large, X[0, 32])
            T.copy(small, X[0, 0])

    with pytest.raises(tl_core.CompileError) as caught:
        tl_core.compile(kernel, target=target)
    parts = ["needs 245,760 bytes", f"has {limit}", "large: 256×224 float32, 229,376", "small: 256×32 float16, 16,384"]
    for part in [*parts, __file__, "large = T.alloc_shared", "Use smaller tiles"]:
        assert part in str(caught.value)


def test_stages_that_do_not_fit_are_dropped(target):
    x, w, y = integers((64, 640), "float16"), integers((640, 64), "float16", seed=1), np.zeros((64, 64), "float16")
    program = programs.gemm(64, 64, 640, "float16", tile=(64, 64, 128), stages=20, threads=128)
    tl_core.testing.run(tl_core.compile(program, target=target), x, w, y)
    same(y, x.astype("float32") @ w)


@pytest.mark.parametrize(("n", "k"), [(4100, 4100), (4100, 4096), (4098, 4098)])
def test_rows_that_start_between_vectors_are_loaded_without_spills(n, k):
    report = tl_core.compile(programs.gemm(4096, n, k, tile=(128, 128, 64)), target="cuda:sm_90").explain()
    assert "no producer warp: a tile's rows do not start on 16 bytes" in report
    assert "spilled bytes: 0" in report


def test_gemms_with_different_policies_share_one_accumulator(target):
    """Moving these sums between threads would take all of an AMD GPU's shared memory."""

    @T.prim_func
    def program(X: T.Tensor((128, 16), "float16"), Out: T.Tensor((128, 128), "float32")):
        with T.Kernel(1, threads=256):
            x, sums = T.alloc_shared((128, 16), "float16"), T.alloc_fragment((128, 128), "float32")
            T.copy(X, x)
            T.gemm(x, x, sums, transpose_B=True, policy=T.GemmWarpPolicy.FullRow, clear_accum=True)
            T.gemm(x, x, sums, transpose_B=True, policy=T.GemmWarpPolicy.FullCol)
            T.copy(sums, Out)

    x, out = integers((128, 16), "float16"), np.zeros((128, 128), "float32")
    tl_core.testing.run(kernel := tl_core.compile(program, target=target), x, out)
    same(out, 2 * x.astype("float32") @ x.T)
    assert "goes through shared memory" not in kernel.explain()


@pytest.mark.parametrize("target", ["sim:sm_90"])
@pytest.mark.parametrize("first_row", [8, -8])
def test_an_accumulator_of_192_columns_leaves_in_parts_from_a_row_that_is_loaded(target, first_row):
    @T.prim_func
    def program(
        A: T.Tensor((128, 64), "float16"),
        B: T.Tensor((192, 256), "float16"),
        Row: T.Tensor((1,), "int32"),
        C: T.Tensor((128, 192), "float32"),
    ):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((192, 64), "float16")
            c = T.alloc_fragment((128, 192), "float32")
            T.clear(c)
            for k in T.Pipelined(4, num_stages=4):
                T.copy(A, a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[Row[0], 0])

    a, b, c = integers((128, 64), "float16"), integers((192, 256), "float16"), np.zeros((128, 192), "float32")
    run(target, program, a, b, np.array([first_row], "int32"), c)
    product = a.astype("float32") @ b.reshape(192, 4, 64).sum(1).T
    same(c, np.pad(product, [(8, 8), (0, 0)])[8 - first_row :][:128])
    explained = tl_core.compile(program, target="cuda:sm_90").explain()
    assert "by TMA, in 3 boxes" in explained
    assert "goes through shared memory" not in explained


def test_a_bias_for_each_row_leaves_the_accumulator_in_its_registers(target):
    @T.prim_func
    def program(A: T.Tensor((64, 64), "float16"), Bias: T.Tensor((64,), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                C[i, j] = c[i, j] + Bias[i]

    a, bias, c = integers((64, 64), "float16"), integers(64, "float16"), np.zeros((64, 64), "float32")
    run(target, program, a, bias, c)
    same(c, a.astype("float32") @ a + bias[:, None])
    assert "goes through shared memory" not in tl_core.compile(program, target="cuda:sm_90").explain()


def test_an_accumulator_that_two_groups_hold_side_by_side_leaves_in_parts():
    @T.prim_func
    def program(
        A: T.Tensor((64, 64), "float16"), B: T.Tensor((512, 192), "float16"), C: T.Tensor((64, 512), "float32")
    ):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((512, 64), "float16")
            c = T.alloc_fragment((64, 512), "float32")
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A, a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    a, b = integers((64, 64), "float16"), integers((512, 192), "float16")
    kernel = tl_core.compile(program, out_idx=2, target="sim:sm_90")
    same(tl_core.testing.run(kernel, a, b), a.astype("float32") @ b.reshape(512, 3, 64).sum(1).T)
    stored = kernel.explain().partition("T.copy(c, C)")[2]
    assert "copy: by TMA" in stored
    assert "goes through shared memory" not in stored


def test_a_column_of_scales_does_not_rule_out_a_producer():
    @T.prim_func
    def program(A: T.Tensor((64, 192), "float16"), S: T.Tensor((64, 3), "float32"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, s = T.alloc_shared((64, 64), "float16"), T.alloc_shared(64, "float32")
            c, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(S[:, k], s)
                T.gemm(a, a, c, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += c[i, j] * s[i]
            T.copy(total, C)

    a, s = integers((64, 3, 64), "float16"), integers((64, 3), "float32")
    kernel = tl_core.compile(program, out_idx=2, target="sim:sm_90")
    same(tl_core.testing.run(kernel, a.reshape(64, 192), s), np.einsum("ikd,jkd,ik->ij", a, a, s))
    assert "a producer warp does the loads" in kernel.explain()


def flat_product(dtype, rows, turn_a, turn_b, threads=128):
    @T.prim_func
    def kernel(Square: T.Tensor((2, 128, 128), dtype), C: T.Tensor((rows, 128), SUMS.get(dtype, "float32"))):
        with T.Kernel(1, threads=threads):
            a, b = operand((rows, 64), dtype, turn_a, False), operand((64, 128), dtype, turn_b, False)
            c = T.alloc_fragment((rows, 128), C.dtype)
            T.copy(Square[0, 0, 0], a)
            T.copy(Square[1, 0, 0], b)
            T.gemm(a, b, c, transpose_A=turn_a, transpose_B=turn_b, clear_accum=True)
            T.copy(c, C)

    return kernel


@pytest.mark.parametrize(
    ("dtype", "rows", "turn_a", "turn_b", "threads"),
    [
        ("float16", 16, False, False, 128),
        ("bfloat16", 32, True, True, 256),
        ("int8", 24, False, True, 128),
        ("float8_e4m3fn", 32, False, True, 128),
    ],
)
def test_a_gemm_of_few_rows_with_its_operands_swapped(target, dtype, rows, turn_a, turn_b, threads):
    kernel, square = flat_product(dtype, rows, turn_a, turn_b, threads), integers((2, 128, 128), dtype)
    site, c = "select-gemm/c with operands swapped", np.ones((rows, 128), SUMS.get(dtype, "float32"))
    schedule = {"kernel": {site: True}} if target.endswith("sm_90") else None
    tl_core.testing.run(tl_core.compile(kernel, target=target, schedule=schedule), square, c)
    a, b = (side.T if is_turned else side for side, is_turned in zip(square.astype("float32"), (turn_a, turn_b)))
    same(c, a[:rows, :64] @ b[:64])
    assert tl_core.compile(kernel, target="cuda:sm_90").schedule["kernel"][site] == dtype.startswith("float8")


def test_float8_that_is_widened_comes_by_ldmatrix():
    text = tl_core.compile(flat_product("float8_e4m3fn", 32, False, True), target="cuda:sm_80").explain()
    assert "a is moved by ldmatrix" in text and "b is moved by ldmatrix" in text
