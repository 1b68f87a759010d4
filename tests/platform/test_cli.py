import sys

import click
import pytest
from click.testing import CliRunner

from tl_core import DeviceError
from tl_core.cli import main
from tl_core.pipeline import Pass, Phase
from tl_core.targets import BackendEntry, Finding

KERNELS = """\
import tl_core
import tl_core.language as T

print("loading")

def scale(n, dtype="float32", factor=2):
    @T.prim_func
    def scale(X: T.Tensor((n,), dtype)):
        with T.Kernel(1, threads=32):
            x = T.alloc_fragment((n,), dtype)
            T.copy(X, x)
            for i in T.Parallel(n):
                X[i] = x[i] * factor
    return scale

ready = scale(64)
jitted = tl_core.jit(pass_configs={"tl.disable_passes": ["no-such-pass"]})(scale)

@tl_core.jit(target="cuda:sm_80")
def eager(X, factor):
    n = T.const("n")
    X: T.Tensor((n,), "float32")
    with T.Kernel(1):
        X[n - 1] = factor

@T.prim_func
def hasty(X: T.Tensor((64,), "float32")):
    T.annotate_pass_configs({"tl.enable_fast_math": True, "tl.disable_passes": ["vectorize"]})
    with T.Kernel(1, threads=16):
        for i in T.Parallel(64):
            X[i] = T.exp(X[i])

def faulty():
    @T.prim_func
    def faulty(X: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            X[0, 0] = 1
    return faulty

def crashing():
    return 1 / 0
"""


@pytest.fixture
def tlc(tmp_path, monkeypatch):
    """Runs a command line, in which @ stands for a file of kernels with an awkward path and CRLF line ends."""
    file = tmp_path / "mes noyaux: é" / "kernels.py"
    file.parent.mkdir()
    file.write_bytes(KERNELS.replace("\n", "\r\n").encode())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, code=0):
        result = CliRunner().invoke(
            main, [word.replace("@", str(file)) for word in line.split()], catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    return run


def test_a_factorys_arguments_reach_the_program(tlc):
    text = tlc("compile @:scale 48 dtype=int8 factor=-3 -t cpu -e ir --after tracing").stdout
    assert text.startswith("def scale(X: int8[48]):")
    assert "-3" in text


def test_a_jit_function_brings_its_target_and_takes_sizes_for_tensors(tlc):
    assert "X[11] = 2.5" in tlc("compile @:eager n=12 factor=2.5 -e ir --after tracing").stdout
    assert ".target sm_80" in tlc("compile @:eager n=12 factor=2.5 -e assembly").stdout
    assert "Did you mean 'factor'" in tlc("compile @:eager n=12 factor=2.5 factors=3", 2).stderr
    assert "too many positional arguments" in tlc("compile @:eager 1 2 3", 2).stderr


def test_a_program_brings_its_own_options(tlc):
    assert "fast_exp" in tlc("compile @:hasty -t cuda:sm_80").stdout
    assert "fast_exp" not in tlc("compile @:hasty -t cuda:sm_80 -c tl.enable_fast_math=false").stdout
    assert "no pass 'vectorize' ran" in tlc("trace @:hasty -t cuda:sm_80 -p vectorize", 2).stderr


def test_each_form_of_output(tlc, tmp_path):
    assert "__global__" in tlc("compile @:ready -t cuda:sm_80").stdout
    assert ".target sm_80" in tlc("compile @:ready -t cuda:sm_80 -e assembly").stdout
    assert "fragment" not in tlc("compile @:ready -t cuda:sm_80 -e ir").stdout
    piped = tlc("compile @:ready -t cuda:sm_80 -e binary").stdout_bytes
    tlc("compile @:ready -t cuda:sm_80 -e binary -o out.cubin")
    assert piped.startswith(b"\x7fELF")
    assert (tmp_path / "out.cubin").read_bytes() == piped
    assert "T.copy(X, x)" in tlc("explain @:ready -t cuda:sm_80").stdout


def test_a_terminal_gets_the_same_text_in_colour(tlc, monkeypatch):
    plain = tlc("compile @:ready -t cuda:sm_80").stdout
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    coloured = tlc("compile @:ready -t cuda:sm_80").stdout
    assert "\x1b[" in coloured
    assert click.unstyle(coloured) == plain


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("compile @:faulty -t cpu", 1, "X[0, 0] = 1"),
        ("compile @:crashing", 1, "return 1 / 0"),
        ("compile @:ready -t cpu -o missing/out", 1, "No such file"),
        ("compile kernels.py", 2, "FILE:NAME"),
        ("compile absent.py:scale", 2, "there is no file 'absent.py'"),
        ("compile @:scael", 2, "Did you mean 'scale'"),
        ("compile @:scale", 2, "missing a required argument: 'n'"),
        ("compile @:ready 4", 2, "takes no arguments"),
        ("compile @:T", 2, "gives module, not a program"),
        ("compile @:ready -t cuda:sm90", 2, "Did you mean 'sm_90'"),
        ("compile @:ready -c tl.allow_tf23", 2, "Did you mean 'tl.allow_tf32'"),
        ("compile @:jitted 8 -t cpu", 2, "no-such-pass"),
        ("compile @:ready -t cpu -e binary", 2, "has no binary"),
        ("trace @:ready -t cpu -p bind-stride", 2, "Did you mean 'bind-strides'"),
        ("layouts @:ready -t cpu", 2, "chooses no layouts"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(tlc, line, code, message):
    result = tlc(line, code)
    assert message in result.stderr
    assert result.stdout == ""


def test_a_missing_toolchain_is_a_message(tlc, plug):
    def create(architecture):
        raise DeviceError("Install acmecc.")

    plug("acme", tl_backends=lambda: [BackendEntry("npu", create)])
    assert tlc("compile @:ready -t npu", 1).stderr.endswith("error: Install acmecc.\n")


def rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_listings_say_who_gave_what(tlc, plug):
    def diagnose():
        yield Finding("toolchain", False, "Install [acme]cc.")

    plug(
        "acme",
        tl_passes=lambda: [Pass("bind-strides", Phase.NORMALIZE, None, replaces=True), Pass("x", Phase.TILE, None)],
        tl_backends=lambda: [BackendEntry("npu", None, ("v1",), diagnose=diagnose)],
    )
    passes = rows(tlc("passes -t cuda -c tl.disable_passes=['x']"))
    assert ["NORMALIZE", "bind-strides", "acme", "replaces", "tl-passes-std's"] in passes
    assert ["TILE", "x", "acme", "disabled", "by", "tl.disable_passes"] in passes
    assert "acme registered in-process tl_backends, tl_passes target npu (v1)" in map(" ".join, rows(tlc("plugins")))
    assert ["npu", "toolchain", "missing", "Install", "[acme]cc."] in rows(tlc("doctor"))
    assert ["tl.allow_tf32", "False", "tl-core"] in [row[:3] for row in rows(tlc("options"))]
    assert "plugin 'acme': its pass 'bind-strides' raised TypeError" in tlc("compile @:ready -t cpu", 3).stderr


def test_the_cache_is_counted_and_cleared(tlc, tmp_path, monkeypatch):
    monkeypatch.setenv("TL_CACHE_DIR", str(tmp_path))
    assert "0 entries" in tlc("cache info").stdout
    tlc("compile @:scale 77 -t cuda:sm_80")
    assert "0 entries" not in tlc("cache info").stdout
    tlc("cache clear")
    assert "0 entries" in tlc("cache info").stdout
    assert list(tmp_path.glob("*/kernels.py"))
