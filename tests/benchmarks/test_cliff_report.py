import json

from click.testing import CliRunner
from tvm_ffi.serialization import to_json_graph_str

import tl_core
import tl_core.language as T
from benchmarks.field import cliffs


@T.prim_func
def smooth(X: T.Tensor((4096,), "float32"), Y: T.Tensor((4096,), "float32")):
    with T.Kernel(1):
        T.copy(X, Y)


@T.prim_func
def steep(X: T.Tensor((128, 64, 9), "int32"), Y: T.Tensor((128,), "int32")):
    with T.Kernel(1, threads=128):
        me, table = T.get_thread_binding(), T.alloc_local((64,), "int32")
        for k in T.unroll(64):
            table[k] = X[me, k, 0]
        Y[me] = table[Y[me] % 64]


def test_explain_names_each_cliff_at_its_line():
    text = tl_core.compile(steep, target="cuda:sm_90").explain()
    assert "table[k] = X[me, k, 0]\n    narrow: 64 accesses to X of 4 bytes each" in text
    assert "Y[me] = table[Y[me] % 64]\n    stack: table has a run-time index" in text


def test_the_report_lists_only_the_programs_with_a_cliff(tmp_path):
    for name, program in {"smooth": smooth, "steep": steep}.items():
        saved = {"program": json.loads(to_json_graph_str(program)), "out_idx": None, "pass_configs": {}}
        (tmp_path / f"{name}.json").write_text(json.dumps(saved))
    report = CliRunner().invoke(cliffs.main, [str(tmp_path), "-n", "1"], catch_exceptions=False).output
    assert f"narrow accesses: 1 of 2 programs\n        64  {tmp_path / 'steep.json'}" in report
    assert "smooth" not in report
