"""What must hold from one process to the next, and over the life of one."""

import gc
import os
import shutil
import subprocess
import sys

import pytest

from benchmarks import programs
from tests.pages import ROOT
from tl_core.backend.printer import print_source
from tl_core.runtime.kernel import recipe_for

pytestmark = pytest.mark.usefixtures("without_torch")

SOURCES = """
import programs
from tl_core.backend.printer import print_source
from tl_core.runtime.kernel import recipe_for

for program in (
    programs.gemm(1000, 1000, 1000, tile=(128, 128, 32)),
    programs.attention(2, 4, 1000, 64, True, tile=(64, 64)),
    programs.softmax(100, 1000),
    programs.scale_view(),
    programs.scatter_rows("max", 1024, 64, 256),
    programs.histogram(100_000, 256),
):
    for target in ("cuda:sm_90", "cuda:sm_80", "hip:gfx942"):
        recipe = recipe_for(program, target=target)
        print(recipe.key(recipe.rules.usual))
        print(print_source(recipe.lower(recipe.rules.usual).functions, recipe.backend.dialect, recipe.options).text)
"""

ON_A_FULL_DISK = """
import resource
import programs, tl_core
from tl_core.runtime import cache

resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
print(tl_core.compile(programs.add(64), target="cuda:sm_80").binary[1:4].decode(), cache.entries())
"""


def output_of(code, folder, **variables):
    """Runs code beside its own copy of the benchmarks' programs."""
    folder.mkdir()
    shutil.copy(ROOT / "benchmarks" / "programs.py", folder)
    environment = os.environ | {"TL_CACHE_DIR": str(folder), "TL_VERIFY_PASSES": "0", **variables}
    return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=folder, env=environment, text=True)


def test_source_and_keys_are_the_same_in_any_process_and_folder(tmp_path):
    first, second = (output_of(SOURCES, tmp_path / f"földer {seed}", PYTHONHASHSEED=seed) for seed in "12")
    assert first.count('extern "C" __global__') == 18
    assert first == second


def test_a_write_that_the_system_cuts_short_leaves_no_entry(tmp_path):
    assert output_of(ON_A_FULL_DISK, tmp_path / "full") == "ELF []\n"


def test_the_passes_and_the_printer_keep_no_program():
    def objects_after(sizes):
        for size in sizes:
            recipe = recipe_for(programs.add(size), target="cuda:sm_90")
            print_source(recipe.lower(recipe.rules.usual).functions, recipe.backend.dialect, recipe.options)
        gc.collect()
        return len(gc.get_objects())

    filled = objects_after(range(1100, 1200))  # the bounded memos
    assert objects_after(range(1200, 1300)) - filled < 300
