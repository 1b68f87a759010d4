"""A pipelined gemm that several cases vary."""

import numpy as np

import tl_core
import tl_core.language as T
from tl_core.conformance.harness import integers


def product(epilogue=lambda sums: None, steps=4):
    @T.prim_func
    def program(A: T.Tensor((64, 128), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            left = T.alloc_var("int32", init=steps)
            for k in T.Pipelined(left, num_stages=3):
                T.copy(A[0, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, sums)
                left -= 1
            epilogue(sums)
            T.copy(sums, C)

    return program


def multiplied(target, program, **options):
    """What a program gives for `product`'s parameters, and the product."""
    a, b, c = integers((64, 128), "float16"), integers((128, 64), "float16", seed=1), np.zeros((64, 64), "float32")
    tl_core.testing.run(tl_core.compile(program, target=target, pass_configs=options), a, b, c)
    return c, a.astype("float32") @ b.astype("float32")
