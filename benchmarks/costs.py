"""The command `python -m benchmarks.costs`, which measures the prices in `Target.costs` on a GPU.

Each program repeats one operation in a chain, on enough warps to fill the GPU. What that adds to a chain of plain
multiply-adds, over the time of one of them, is the operation's price.
"""

from collections.abc import Callable
from typing import Any

import click
import numpy as np

import tl_core
import tl_core.language as T
from tl_core.profiler import do_bench

THREADS, BLOCKS_EACH, WORDS = 256, 4, 1024
"""The table of `WORDS` stays in the cache, so an access is priced without the latency that other warps hide."""

Step = Callable[..., Any]
"""Takes the chain's value, the step, the thread, the table in global and in shared memory, and a thread's array."""


def _barrier(value: Any, *_: Any) -> Any:
    T.sync_threads()
    return value


OPERATIONS: dict[str, Step] = {
    "global_access": lambda value, k, me, table, *_: value + table[(k * 32 + me) % WORDS],
    "scattered_access": lambda value, k, me, table, *_: value + table[(k + me * 8) % WORDS],
    "shared_access": lambda value, k, me, _, tile, __: value + tile[(k * 32 + me) % WORDS],
    "shuffle": lambda value, *_: T.shfl_xor(value, 1),
    "barrier": _barrier,
    "spill": lambda value, k, me, _, __, own: value + own[(k + me // 64) % 64],
}


def chain(operation: Step, blocks: int, steps: int, multiplies: int = 1) -> Any:
    @T.prim_func
    def main(Table: T.Tensor((WORDS,), "uint32"), Out: T.Tensor((blocks, THREADS), "uint32"), factor: T.uint32):
        with T.Kernel(blocks, threads=THREADS) as block:
            me, tile, own = T.get_thread_binding(), T.alloc_shared((WORDS,), "uint32"), T.alloc_local((64,), "uint32")
            T.copy(Table, tile)
            for k in T.unroll(64):
                own[k] = tile[k]
            value = T.alloc_var("uint32", init=me)
            for k in T.serial(steps):
                for _ in T.unroll(multiplies):
                    value = value * value + factor
                value = operation(value, k, me, Table, tile, own)
            Out[block, me] = value

    return main


def prices(milliseconds: Callable[[Step, int], float]) -> dict[str, float]:
    """From the time of a chain with an operation, and that many multiply-adds in each step."""
    plain = milliseconds(lambda value, *_: value, 1)
    instruction = (milliseconds(lambda value, *_: value, 9) - plain) / 8
    found = {name: (milliseconds(operation, 1) - plain) / instruction for name, operation in OPERATIONS.items()}
    found["scattering"] = found.pop("scattered_access") / found["global_access"]
    return found


@click.command()
@click.option("-t", "--target", default="cuda", show_default=True)
@click.option("--steps", type=click.IntRange(16), default=8192, show_default=True)
def main(target: str, steps: int) -> None:
    """Print each price beside the one that the target has."""
    import torch

    facts = tl_core.targets.resolve(target).target
    blocks = facts.sms * BLOCKS_EACH
    table = torch.from_numpy(np.arange(WORDS, dtype="uint32")).cuda()
    out = torch.empty(blocks, THREADS, dtype=torch.uint32, device="cuda")

    def milliseconds(operation: Step, multiplies: int) -> float:
        kernel = tl_core.compile(chain(operation, blocks, steps, multiplies), target=target)
        return float(do_bench(lambda: kernel(table, out, 3), return_mode="min"))

    for name, price in prices(milliseconds).items():
        click.echo(f"{name:14} measured {price:6.1f}, in use {getattr(facts.costs, name):6.1f}")


if __name__ == "__main__":
    main()
