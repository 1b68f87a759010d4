"""Where and how programs may be defined."""

from __future__ import annotations

import os
import pty
import subprocess
import sys
import time

import numpy as np
import pytest
import tvm_ffi
from numpy.testing import assert_array_equal

import tl_core
import tl_core.language as T
from tl_core.language.eager import Described, Template
from tl_core.testing import run

IOTA = """\
import numpy, tl_core, tl_core.language as T
def iota(n):
    @T.prim_func
    def program(Out: T.Tensor((n,), "int32")):
        with T.Kernel(1, threads=32):
            @T.macro
            def put(i):
                if i > 0:
                    Out[i] = i * 7
            for i in T.Parallel(n):
                put(i)
    return program

out = numpy.zeros(3, "int32")
tl_core.compile(iota(3), target="cpu")(out)
print("result", out.tolist())
"""


def test_at_the_prompt(tmp_path):
    leader, follower = pty.openpty()
    environment = {**os.environ, "HOME": str(tmp_path), "TERM": "dumb"}
    with subprocess.Popen([sys.executable, "-qi"], stdin=follower, stdout=follower, stderr=follower, env=environment):
        os.write(leader, (IOTA + "exit()\n").encode())
    assert "result [0, 7, 14]" in os.read(leader, 1 << 16).decode()
    os.close(leader), os.close(follower)


def test_on_the_command_line():
    assert subprocess.check_output([sys.executable, "-c", IOTA], text=True) == "result [0, 7, 14]\n"


def test_in_an_odd_file(tmp_path, capsys):
    path = tmp_path / "größe mit Lücken.py"
    path.write_bytes(("\ufeff" + IOTA).replace("\n", "\r\n").encode())
    exec(compile(path.read_bytes(), str(path), "exec"), {})
    assert capsys.readouterr().out == "result [0, 7, 14]\n"


def test_a_file_that_changed_since_it_was_loaded_is_refused(tmp_path):
    path = tmp_path / "edited.py"
    code = compile(IOTA, str(path), "exec", dont_inherit=True)
    path.write_text(IOTA.replace("i * 7", "i * 8"))
    with pytest.raises(tl_core.CompileError, match="has changed"):
        exec(code, {})


def test_without_source():
    with pytest.raises(tl_core.CompileError, match="source of program cannot be found"):
        exec(IOTA, {})


def fill(value, dtype):
    def sized(n):
        @T.prim_func
        def program(Out: T.Tensor((n,), dtype)):  # only this annotation, which is text, uses n and dtype
            with T.Kernel(1):
                T.fill(Out, value)

        return program

    return sized(4)


def test_postponed_annotations_see_the_enclosing_functions():
    out = np.zeros(4, "int8")
    run(tl_core.compile(fill(5, np.int8), target="cpu"), out)
    assert_array_equal(out, 5)


def test_building_again_is_quick_and_gives_the_same_ir():
    first, started = fill(5, "int8"), time.process_time()
    again = [fill(5, "int8") for _ in range(20)]
    assert time.process_time() - started < 0.1
    assert tvm_ffi.structural_equal(first, again[-1])
    assert not tvm_ffi.structural_equal(first, fill(6, "int8"))


def affine(X, Bias, scale: T.float32, tile: int = 32):
    m, n = T.const("m, n")
    X: T.Tensor[[m, 2 * n], X.dtype]
    Bias: T.Tensor((n + 1,), "float32")
    Sum, Copy = T.empty((m, n), "float32"), T.empty(m, 2 * n, dtype=X.dtype)
    assert isinstance(n, int)
    with T.Kernel(m, threads=tile) as row:
        T.copy(X[row, :], Copy[row, :])
        for j in T.Parallel(n):
            Sum[row, j] = (X[row, j] + X[row, n + j]) * scale + (0 if Bias is None else Bias[j + 1])
    return Copy, Sum


def test_the_eager_style(target):
    x, bias = np.arange(24, dtype="float16").reshape(3, 8), np.arange(5, dtype="float32")
    copy, total = run(tl_core.jit(affine, target=target).compile(x, bias, 0.0), x, bias, 2.0)
    assert_array_equal(copy, x)
    assert_array_equal(total, (x[:, :4] + x[:, 4:]) * 2 + bias[1:])


def test_what_a_template_tells_and_takes():
    assert Template.of(fill) is None
    template = Template.of(affine)
    assert (template.parameters, template.scalars) == (("X", "Bias", "scale"), {"scale"})
    program = template.build({"X": Described((3, 8), "int8"), "Bias": None, "tile": 64})
    assert list(program.attrs["parameters"]) == ["X", "scale"]
    assert [int(size) for size in program.params[2].ty.shape] == [3, 4]
    with pytest.raises(tl_core.ArgumentError, match=r"'X' must have the shape \(m, 2 \* n\), not \(3,\)"):
        template.build({"X": Described((3,), "int8"), "Bias": None, "tile": 64})
    with pytest.raises(tl_core.ArgumentError, match="'Bias' must be a tensor, not list"):
        template.build({"X": Described((3, 8), "int8"), "Bias": [1], "tile": 64})


def test_constants_come_from_strides_packed_sizes_or_by_name():
    def unpack(X, Y: T.Tensor[[int, T.dyn], T.float32]):
        n, pitch, threads = T.const("n pitch threads")
        X: T.StridedTensor((2, n), (pitch, 1), "int4")
        with T.Kernel(1, threads=threads):
            T.copy(X, Y[0, 0])

    given = {"X": Described((2, 3), "uint8", (5, 1)), "Y": Described((2, 6), "float32")}
    with pytest.raises(tl_core.CompileError, match=r"nothing gives T.const\('threads'\)"):
        Template.of(unpack).build(given)
    x, y = np.full((2, 5), 0xF2, "uint8")[:, :3], np.zeros((2, 7), "float32")
    run(tl_core.compile(Template.of(unpack).build(given, {"threads": 32}), target="cpu"), x, y)
    assert_array_equal(y, [[2, -1, 2, -1, 2, -1, 0]] * 2)
