"""What the examples share: random tensors, and checking a program against its reference."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes  # noqa: F401  (teaches NumPy the names of bfloat16 and float8)
import numpy as np

import tl_core

LOG2_E = 1.4426950408889634


def normal(random, *shape, dtype="bfloat16", scale=1.0):
    return (random.standard_normal(shape, "float32") * np.float32(scale)).astype(dtype)


def zeros(*shape, dtype="bfloat16"):
    return np.zeros(shape, dtype)


def partition(random, total, parts):
    """Where each of `parts` runs of random length starts, and then `total`."""
    return np.array([0, *np.sort(random.integers(0, total, parts - 1)), total], "int32")


@dataclass(frozen=True)
class Example:
    program: Callable
    """Sizes -> a program."""
    tensors: Callable
    """A random generator and sizes -> the program's inputs, and then its outputs and scratch space, as two lists."""
    reference: Callable
    """Inputs, with floats as float32 -> a list of outputs. It keeps to the part of NumPy that PyTorch shares."""
    small: dict
    realistic: dict
    tolerance: float = 0.01
    """The largest error in any float, as a share of its own size plus the mean sizes in its row and its tensor."""
    fast_math: bool = False

    def compile(self, sizes, target="auto"):
        options = {"tl.enable_fast_math": self.fast_math}
        return tl_core.compile(self.program(**sizes), target=target, pass_configs=options)

    def check(self, kernel, sizes):
        from tl_core.testing import run

        inputs, outputs = self.tensors(np.random.default_rng(0), **sizes)
        run(kernel, *inputs, *outputs)
        wanted = self.reference(*(x if x.dtype.kind in "iu" else x.astype("float32") for x in inputs))
        for got, want in zip(outputs, wanted):
            if got.dtype.kind in "iu":
                np.testing.assert_array_equal(got, want)
            else:
                size = abs(want) + abs(want).mean(-1, keepdims=True) + abs(want).mean()
                np.testing.assert_allclose((got.astype("float32") - want) / size, 0, atol=self.tolerance)

    def main(self):
        parser = argparse.ArgumentParser(description=f"Runs {self.program.__name__} and checks it against NumPy.")
        parser.add_argument("--target", default="auto", help="such as cpu, cuda or sim:sm_90")
        parser.add_argument("--realistic", action="store_true", help="use the realistic size, which wants a GPU")
        parser.add_argument("--explain", action="store_true", help="only compile, and say what each statement became")
        options = parser.parse_args()
        sizes = self.realistic if options.realistic else self.small
        kernel = self.compile(sizes, options.target)
        if options.explain:
            print(kernel.explain())
        else:
            self.check(kernel, sizes)
            print(f"{self.program.__name__} {sizes} on {kernel.target} agrees with NumPy.")
