"""Checks and times the examples at their realistic sizes on a Hopper GPU, and prints a JSON line for each.

The two systems pin different versions of apache-tvm-ffi, so each needs an environment of its own.
"""

import argparse
import faulthandler
import importlib
import json
import multiprocessing
import os
import sys
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
NAMES = sorted({path.stem for path in ROOT.glob("examples/*.py")} - {"common", "demo"})
PATIENCE_S = 20
TOLERANCE = 1e-2

Row = dict[str, Any]


def start_process(system: str, **environment: str) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), adopt, (system, environment))


def adopt(system: str, environment: dict[str, str]) -> None:
    """Makes the examples' imports of tl_core name `system`, whose log goes to standard error."""
    os.dup2(2, 1)
    os.environ.update(environment)
    sys.path[:0] = [str(ROOT / "examples"), str(ROOT)]
    for part in ("", ".language"):
        sys.modules[f"tl_core{part}"] = importlib.import_module(system + part)


def example_and_sizes(options: argparse.Namespace, name: str) -> tuple[Any, dict[str, int]]:
    example = importlib.import_module(name).EXAMPLE
    return example, example.small if options.rehearse else example.realistic


def compile_example(options: argparse.Namespace, name: str) -> Any:
    example, sizes = example_and_sizes(options, name)
    ours = "cpu" if options.rehearse else "cuda:sm_90"
    return example.compile(sizes, ours if options.system == "tl_core" else {"kind": "cuda", "arch": "sm_90a"})


def try_compiling(options: argparse.Namespace, name: str) -> None:
    with suppress(Exception):  # it fails again, and is reported, when it is measured
        compile_example(options, name)


def fill_cache(options: argparse.Namespace) -> None:
    """Compiles on all cores."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for name in options.names:
            pool.submit(try_compiling, options, name)


_tensors: dict[str, Future] = {}


def make_tensors(options: argparse.Namespace, names: list[str]) -> None:
    with ThreadPoolExecutor() as pool:
        for name in names:
            example, sizes = example_and_sizes(options, name)
            _tensors[name] = pool.submit(example.tensors, np.random.default_rng(0), **sizes)


def reference_in_pytorch(example: Any, inputs: list[Any]) -> tuple[Any, ...]:
    """The example's own reference, with PyTorch in NumPy's place."""
    import torch

    with ExitStack() as stack:
        stack.enter_context(inputs[0].device)
        for name in NAMES:
            if name in sys.modules:
                stack.enter_context(mock.patch.object(sys.modules[name], "np", torch, create=True))
        return tuple(example.reference(*(x.float() if x.is_floating_point() else x for x in inputs)))


def measure(options: argparse.Namespace, name: str) -> Row:
    import torch

    from benchmarks import jobs, timing

    def to_torch(array: np.ndarray) -> torch.Tensor:
        raw = torch.from_numpy(np.ascontiguousarray(array).view("uint8"))
        return raw.to("cpu" if options.rehearse else "cuda", copy=True).view(getattr(torch, array.dtype.name))

    example, kernel = example_and_sizes(options, name)[0], compile_example(options, name)
    inputs, outputs = (list(map(to_torch, arrays)) for arrays in _tensors.pop(name).result())
    expected = reference_in_pytorch(example, inputs)
    job = jobs.Job(inputs, outputs[: len(expected)], lambda: expected, library=lambda: None, start=0)
    run = partial(kernel, *inputs, *outputs)
    error = timing.error(job, run)
    row: Row = {"error": float(f"{error:.2g}")} if error <= TOLERANCE else {"wrong": f"{error:.2g}"}
    return row if options.rehearse else {"us": round(timing.device_us(job, run), 1), **row}


def guarded_measure(options: argparse.Namespace, name: str) -> tuple[Row, bool]:
    """A row, and whether the process is still of use. It ends the process if a kernel hangs."""
    import torch

    from benchmarks.compiling import summary

    faulthandler.dump_traceback_later(PATIENCE_S, exit=True)
    try:
        return measure(options, name), True
    except Exception as failure:
        row = {"failed": summary(failure)}
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return row, options.rehearse
        return row, True
    finally:
        faulthandler.cancel_dump_traceback_later()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=["tl_core", "tilelang"])
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--rehearse", action="store_true", help="only check tl_core, on cpu at the small sizes")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no example is named {', '.join(unknown)}")

    worker = start_process(options.system)
    worker.submit(make_tensors, options, options.names)
    with start_process(options.system, CUDA_VISIBLE_DEVICES="") as compiler:  # CUDA does not survive a fork
        compiler.submit(fill_cache, options)
    for position, name in enumerate(options.names):
        try:
            row, usable = worker.submit(guarded_measure, options, name).result()
        except BrokenExecutor:
            row, usable = {"failed": "the process crashed or hung"}, False
        print(json.dumps({"system": options.system, "example": name, **row}), flush=True)
        if not usable and (rest := options.names[position + 1 :]):
            worker.shutdown()
            worker = start_process(options.system)
            worker.submit(make_tensors, options, rest)
    worker.shutdown()


if __name__ == "__main__":
    main()
