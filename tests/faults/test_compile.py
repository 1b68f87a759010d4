"""Programs that must compile, or be refused, in reasonable time."""

import os
import subprocess
import sys

import pytest

import tl_core
import tl_core.language as T
from tests.pages import ROOT

N = 1000


def index_chain():
    @T.prim_func
    def program(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(1, threads=128):
            for j in T.Parallel(N):
                i = j
                for _ in list(range(25)):
                    i = (i * 3 + i // 2) % N
                Y[j] = X[i]

    return program


def elementwise(function):
    @T.prim_func
    def program(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(N):
                Y[i] = function(X[i])

    return program


def remainder_chain():
    return elementwise(lambda x: x % 3600.0 % 60.0 % 7.0)


def quotient_chain():
    return elementwise(lambda x: x // 60.0 // 60.0 // 24.0)


@pytest.mark.parametrize("chain", [index_chain, remainder_chain, quotient_chain])
@pytest.mark.usefixtures("without_torch")
def test_a_chain_compiles_within_20_seconds(chain, tmp_path):
    """For a GPU, whatever the target: compiling needs none."""
    environment = os.environ | {"TL_CACHE_DIR": str(tmp_path)}
    try:
        subprocess.run(
            [sys.executable, "-m", "tests.faults.test_compile", chain.__name__],
            cwd=ROOT,
            env=environment,
            timeout=20,
            check=True,
        )
    except subprocess.TimeoutExpired:
        pytest.fail("still compiling after 20 s", pytrace=False)


@pytest.mark.parametrize(
    "function",
    [lambda x: x % 86400.0 % 3600.0 % 60.0 % 7.0, lambda x: x // 10.0 // 60.0 // 60.0 // 24.0],
    ids=["remainders", "quotients"],
)
def test_four_float_divisions_fit_in_one_expression(function):
    elementwise(function)


@pytest.mark.parametrize("argument", ["row_block", "column_block", "pad"])
def test_im2col_refuses_a_float(argument):
    row_block, column_block, pad = ({"row_block": 0, "column_block": 0, "pad": 1} | {argument: 1.5}).values()
    with pytest.raises(tl_core.CompileError):

        @T.prim_func
        def program(X: T.Tensor((1, 8, 8, 4), "float32"), Y: T.Tensor((16, 4), "float32")):
            with T.Kernel(1, threads=32):
                patches = T.alloc_shared((16, 4), "float32")
                T.im2col(X, patches, row_block, column_block, 3, 1, 1, pad)
                T.copy(patches, Y)

        tl_core.compile(program, target="cpu")


if __name__ == "__main__":
    tl_core.compile(globals()[sys.argv[1]](), target="cuda:sm_90")
