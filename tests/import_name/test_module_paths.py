"""`import tilelang`, as libraries use it."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import tvm_ffi
from numpy.testing import assert_array_equal
from tilelang import _paths, tvm
from tilelang.backend.target import determine_target
from tl_tilelang import CALLBACK

import tl_core
from tl_core.conformance.harness import integers
from tl_core.testing import run


def doubling():
    @T.prim_func
    def double(X: T.Tensor((32,), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                Y[i] = 2 * X[i]

    return double


@pytest.mark.parametrize(
    ("path", "ours"),
    [
        ("jit.kernel.JITKernel", tl_core.Kernel),
        ("transform.pass_config.PassConfigKey", tl_core.PassConfigKey),
        ("autotuner.tuner.AutoTuner", tl_core.AutoTuner),
        ("profiler.bench.do_bench", tl_core.do_bench),
        ("tileop.base.GemmWarpPolicy", T.GemmWarpPolicy),
        ("language.DataType", T.dtype),
        ("cuda.language.Kernel", T.Kernel),
        ("utils.target.determine_target", determine_target),
    ],
)
def test_a_path_leads_to_our_own_object(path, ours):
    module, _, name = f"tilelang.{path}".rpartition(".")
    assert getattr(importlib.import_module(module), name) is ours
    assert tilelang.jit is tl_core.jit  # still the decorator, and not the module


def test_every_path_imports_and_no_other():
    for name in _paths._KNOWN:
        assert importlib.import_module(f"tilelang.{name}").__name__ == f"tilelang.{name}"
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tilelang.langauge")


def test_a_refused_name_imports_and_gives_a_way_out_at_the_line_that_uses_it():
    from tilelang.carver.template import MatmulTemplate

    with pytest.raises(tl_core.CompileError, match=r"test_module_paths\.py.*MatmulTemplate[\s\S]*tilelang\.autotune"):
        MatmulTemplate(M=1)


def test_a_factory_in_the_style_of_earlier_releases(target):
    @tilelang.jit(out_idx=-1, target=target)
    @tilelang.transform.simplify_prim_func
    def halving():
        n = tvm.te.var("n")

        @T.prim_func
        def halve(X: T.Tensor((n,), "int32"), Unused: T.Tensor((1,), "int32"), Y: T.Tensor((n,), "int32")):
            with T.Kernel(T.ceildiv(n, 32), threads=32) as block:
                i = block * 32 + T.get_thread_binding()
                x = T.alloc_var("int32", X[n - 1 - i])
                with T.While(x > 9):
                    x //= 2
                Y[i] = x

        return halve

    assert_array_equal(run(halving(), np.int32([3, 10, 77])), [9, 5, 3])


def test_tvms_functions_take_and_give_device_values(target):
    tirx = tvm.tirx

    def rectified(x):
        assert isinstance(x, tvm.ir.PrimExpr)
        once = tirx.Var("once", x.dtype)
        return tirx.Let(once, x, tirx.Select(once > 0, tirx.abs(once - 3), tirx.const(-1, once.dtype)))

    @T.prim_func
    def program(X: T.Tensor((32,), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                Y[i] = rectified(X[i]) * 2

    x = integers(32, "float32")
    assert_array_equal(run(tilelang.compile(program, -1, target=target), x), 2 * np.where(x > 0, abs(x - 3), -1))


def test_a_let_may_have_a_body_large_enough_to_be_worked_out_in_parts(target):
    def mixed(x):
        for _ in range(12):
            x = T.max(x, 1) % 7 + x % 5
        return x

    def bound(x, body):
        return tvm.tirx.Let(once := tvm.tirx.Var("once", x.dtype), x, body(once))

    @T.prim_func
    def program(X: T.Tensor((32,), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                Y[i] = bound(mixed(X[i]), lambda a: bound(a + 1, mixed))

    expected = x = np.arange(32, dtype="int32")
    for step in range(24):
        expected = np.maximum(expected := expected + (step == 12), 1) % 7 + expected % 5
    assert_array_equal(run(tilelang.compile(program, -1, target=target), x), expected)


def test_the_caches_folder_and_switch_can_be_set(monkeypatch, tmp_path):
    monkeypatch.setenv("TL_CACHE_DIR", str(tmp_path / "unused"))
    monkeypatch.setattr(tilelang.env, "TILELANG_CACHE_DIR", str(tmp_path / "named"))
    for disabled in "10":
        monkeypatch.setattr(tilelang.env, "TILELANG_DISABLE_CACHE", disabled)
        tilelang.compile(doubling(), target="cuda:sm_80")
        assert [folder.name for folder in tmp_path.iterdir()] == ([] if disabled == "1" else ["named"])


def test_a_call_may_name_a_stream_under_the_launchers_that_take_one():
    x = integers(32, "float32")
    assert_array_equal(tilelang.compile(doubling(), 1, target="cpu", execution_backend="cython")(x, stream=0), 2 * x)
    on_gpu = tilelang.compile(doubling(), 1, target="cuda:sm_80", execution_backend="nvrtc")
    with pytest.raises(tl_core.ArgumentError, match="stream= is for PyTorch's tensors"):
        on_gpu(x, stream=0)


def test_threads_that_have_parted_update_their_own_rows_with_no_barrier(target):
    @T.prim_func
    def program(Rows: T.Tensor((64,), "int32"), X: T.Tensor((64, 2), "int32")):
        with T.Kernel(1, threads=64):
            row = Rows[T.get_thread_binding()]
            if row >= 0:
                first = X[row, 0]
                X[row, 0] = X[row, 1]
                X[row, 1] = first

    x = integers((64, 2), "int32")
    run(tilelang.compile(program, target=target), np.arange(-1, 63, dtype="int32"), y := x.copy())
    assert_array_equal(y, [*x[:63, ::-1], x[63]])
    assert "tl_sync" not in tilelang.compile(program, target="cuda:sm_90").get_kernel_source()


def test_targets_have_the_attributes_that_programs_read():
    amd = determine_target("hip:gfx942", return_object=True)
    assert (amd.kind.name, amd.attrs["mcpu"], amd.attrs["thread_warp_size"]) == ("hip", "gfx942", 64)
    kernel = tilelang.compile(doubling(), target=tvm.target.Target({"kind": "cuda", "arch": "sm_90a"}))
    assert (kernel.target, kernel.target.kind.name) == ("cuda:sm_90", "cuda")
    assert tilelang.contrib.nvcc.get_target_compute_version("cuda:sm_80") == "8.0"


def test_a_callback_sees_the_source_and_an_edit_is_refused(request):
    request.addfinalizer(lambda: tvm_ffi.remove_global_func(CALLBACK.format("cuda")))
    seen = []

    @tilelang.register_cuda_postproc
    def only_looks(source, target):
        seen.append(source)
        return source

    kernel = tilelang.compile(doubling(), target="cuda:sm_90")
    assert seen == [kernel.get_kernel_source()]
    tilelang.register_cuda_postproc(lambda source, target: source.replace("2", "3"))
    with pytest.raises(tl_core.CompileError, match="edits this kernel's source"):
        tilelang.jit(doubling, target="cuda:sm_90")()


def test_a_library_strips_its_own_marks_from_a_program():
    from tvm.tirx.stmt_functor import ir_transform, post_order_visit

    @T.prim_func
    def marked(Y: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1):
            for i in T.serial(4):
                T.call_extern("handle", "mark", i)
                Y[i] = i

    def is_mark(node):
        return isinstance(node, tvm.tirx.Evaluate) and getattr(node.value.args[0], "value", None) == "mark"

    found = []
    post_order_visit(marked.body, lambda node: found.append(is_mark(node)))
    body = ir_transform(marked.body, None, lambda node: tvm.tirx.Evaluate(0) if is_mark(node) else node)
    program = tvm.tirx.PrimFunc(marked.params, body, buffer_map=marked.buffer_map, attrs=marked.attrs)
    assert sum(found) == 1
    assert run(tilelang.compile(program, -1, target="cpu")).tolist() == [0, 1, 2, 3]


def test_a_toolkit_is_named_only_where_its_compiler_is(monkeypatch, tmp_path):
    from tilelang.contrib.cc import get_cplus_compiler

    for name, value in {"CUDA_HOME": tmp_path, "CUDA_PATH": "", "PATH": tmp_path, "CXX": "own++"}.items():
        monkeypatch.setenv(name, str(value))
    assert (tilelang.env.CUDA_HOME, get_cplus_compiler()) == ("", "own++")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvcc").touch(0o755)
    assert str(tmp_path) == tilelang.env.CUDA_HOME


def test_a_kernel_is_compiled_ahead_for_a_tensor_without_memory():
    @tilelang.jit(target="cpu")
    def first_column(X):
        rows, pitch = T.const("rows, pitch")
        X: T.StridedTensor((rows, 2), (pitch, 1), "int32")
        Y = T.empty((rows,), "int32")
        with T.Kernel(1):
            T.copy(X[:, 0], Y)
        return Y

    kernel = first_column.compile(SimpleNamespace(shape=(3, 2), dtype="int32", stride=lambda: (4, 1)))
    assert_array_equal(kernel(np.arange(12, dtype="int32").reshape(3, 4)[:, :2]), [0, 4, 8])
