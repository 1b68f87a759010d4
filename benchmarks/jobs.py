"""What each case computes: its tensors, its right answer, and the PyTorch call that does the same."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda"
NAN, INF = float("nan"), float("inf")


@dataclass
class Job:
    inputs: list[Tensor]
    outputs: list[Tensor]
    reference: Callable[[], Tensor | tuple[Tensor, ...]]
    library: Callable[[], object]
    start: float = NAN
    """What the outputs hold before each run. NaN, where every element must be overwritten."""
    tolerance: float = 1e-2
    """On ‖out − expected‖ / ‖expected‖, for each output."""
    flops: float = 0
    scratch: Sequence[Tensor] = ()
    """Arguments after the outputs, which are neither reset nor checked."""

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.inputs, *self.outputs, *self.scratch]

    @cached_property
    def expected(self) -> tuple[Tensor, ...]:
        answer = self.reference()
        return answer if isinstance(answer, tuple) else (answer,)


def random(*shape: int, dtype: str = "bfloat16") -> Tensor:
    if dtype.startswith("int"):
        return torch.randint(-100, 100, shape, device=DEVICE, dtype=getattr(torch, dtype))
    return torch.randn(shape, device=DEVICE).to(getattr(torch, dtype))


def empty(*shape: int, dtype: str = "bfloat16") -> Tensor:
    return torch.empty(shape, device=DEVICE, dtype=getattr(torch, dtype))


def indices(n: int, limit: int, skew: str) -> Tensor:
    if skew == "distinct":
        return torch.randperm(limit, device=DEVICE, dtype=torch.int32)[:n]
    drawn = torch.randint(limit, (n,), device=DEVICE, dtype=torch.int32)
    return {"uniform": lambda: drawn, "sorted": lambda: drawn.sort().values, "hot": lambda: drawn.fill_(3)}[skew]()


def _unwritten(dtype: str) -> float:
    return 127 if dtype.startswith("int") else NAN


def _identity(op: str, dtype: str) -> float:
    return 0 if op == "add" else torch.iinfo(getattr(torch, dtype)).min if dtype.startswith("int") else -INF


def add(n: int) -> Job:
    x, y, z = random(n, dtype="float32"), random(n, dtype="float32"), empty(n, dtype="float32")
    return Job([x, y], [z], lambda: x + y, lambda: torch.add(x, y, out=z), tolerance=0)


def copy(m: int, n: int) -> Job:
    x, y = random(m, n), empty(m, n)
    return Job([x], [y], lambda: x, lambda: y.copy_(x), tolerance=0)


def relu(n: int) -> Job:
    x, y = random(n), empty(n)
    return Job([x], [y], x.relu, lambda: torch.clamp_min(x, 0, out=y), tolerance=0)


def rope(rows: int, dim: int) -> Job:
    x, turns = random(rows, dim), random(2, dim // 2, dtype="float32")

    def turn() -> Tensor:
        pairs = torch.view_as_complex(x.float().view(rows, -1, 2))
        return torch.view_as_real(pairs * torch.complex(*turns)).view(rows, dim).to(x.dtype)

    return Job([x, turns], [empty(rows, dim)], turn, turn)


def max_pool(m: int, n: int) -> Job:
    x = random(2 * m, 2 * n)

    def pool() -> Tensor:
        return F.max_pool2d(x[None], 2)[0]

    return Job([x], [empty(m, n)], pool, pool, tolerance=0)


def gemm(
    m: int,
    n: int,
    k: int,
    dtype: str = "bfloat16",
    out_dtype: str = "bfloat16",
    transposed: str = "",
    tf32: bool = False,
) -> Job:
    stored_x = random(k, m, dtype=dtype) if "x" in transposed else random(m, k, dtype=dtype)
    stored_w = random(n, k, dtype=dtype) if "w" in transposed else random(k, n, dtype=dtype)
    x, w = stored_x.T if "x" in transposed else stored_x, stored_w.T if "w" in transposed else stored_w
    y, one = empty(m, n, dtype=out_dtype), torch.ones((), device=DEVICE)

    def in_tf32() -> None:
        torch.set_float32_matmul_precision("high")
        torch.mm(x, w, out=y)
        torch.set_float32_matmul_precision("highest")

    library = {
        "int8": lambda: torch._int_mm(x, w, out=y),
        "float8_e4m3fn": lambda: torch._scaled_mm(x, w, one, one, out_dtype=y.dtype, use_fast_accum=True),
    }.get(dtype, in_tf32 if tf32 else lambda: torch.mm(x, w, out=y))
    tolerance = 1e-2 if tf32 else {"int32": 0, "float32": 1e-5, "float64": 1e-12}.get(out_dtype, 1e-2)
    wide = torch.float32 if tolerance == 1e-2 else torch.float64
    start, flops = _unwritten(out_dtype), 2 * m * n * k
    return Job([stored_x, stored_w], [y], lambda: x.to(wide) @ w.to(wide), library, start, tolerance, flops)


def gemm_split_k(m: int, n: int, k: int) -> Job:
    x, w, y = random(m, k), random(k, n), empty(m, n, dtype="float32")
    flops = 2 * m * n * k
    return Job([x, w], [y], lambda: x.float() @ w.float(), lambda: torch.mm(x, w, out_dtype=y.dtype), 0, flops=flops)


def gemv(n: int, k: int) -> Job:
    w, x, y = random(n, k), random(k), empty(n)
    return Job([w, x], [y], lambda: w.float() @ x.float(), lambda: torch.mv(w, x, out=y))


def _attend(backend: SDPBackend, inputs: list[Tensor], causal: bool) -> Tensor:
    with sdpa_kernel(backend if DEVICE == "cuda" else SDPBackend.MATH):
        return F.scaled_dot_product_attention(*inputs, is_causal=causal)


def attention(batch: int, heads: int, length: int, dim: int, causal: bool) -> Job:
    inputs = [random(batch, heads, length, dim) for _ in range(3)]
    return Job(
        inputs,
        [torch.empty_like(inputs[0])],
        lambda: _attend(SDPBackend.EFFICIENT_ATTENTION, inputs, causal),
        lambda: _attend(SDPBackend.CUDNN_ATTENTION, inputs, causal),
        flops=4 * batch * heads * length**2 * dim / (2 if causal else 1),
    )


def attention_backward(batch: int, heads: int, length: int, dim: int) -> Job:
    """Causal. The outputs are the gradients of Q, K and V, and each row's dot product of Out and dOut."""
    q, k, v, d_out = (random(batch, heads, length, dim) for _ in range(4))
    future = torch.ones(length, length, dtype=torch.bool, device=DEVICE).triu(1)

    def scores(q: Tensor, k: Tensor) -> Tensor:
        return (q @ k.mT * dim**-0.5).masked_fill(future, -INF)

    def reference() -> tuple[Tensor, ...]:
        wide = [each.float().requires_grad_() for each in (q, k, v)]
        gradients = torch.autograd.grad(scores(*wide[:2]).softmax(3) @ wide[2], wide, d_out.float())
        return *gradients, (out.float() * d_out).sum(3)

    leaves = [each.clone().requires_grad_() for each in (q, k, v)]
    forward, log_sum = _attend(SDPBackend.CUDNN_ATTENTION, leaves, True), scores(q.float(), k.float()).logsumexp(3)
    out = forward.detach().contiguous()
    return Job(
        [q, k, v, out, log_sum, d_out],
        [empty(*q.shape, dtype="float32"), torch.empty_like(k), torch.empty_like(v), torch.empty_like(log_sum)],
        reference,
        lambda: torch.autograd.grad(forward, leaves, d_out, retain_graph=True),
        flops=5 * batch * heads * length**2 * dim,
    )


def rmsnorm(m: int, n: int) -> Job:
    x, gain = random(m, n), random(n)
    return Job(
        [x, gain],
        [empty(m, n)],
        lambda: F.rms_norm(x.float(), (n,), gain.float(), 1e-6),
        lambda: F.rms_norm(x, (n,), gain, 1e-6),
    )


def softmax(m: int, n: int) -> Job:
    x = random(m, n)
    return Job([x], [empty(m, n)], lambda: x.float().softmax(1), lambda: x.softmax(1))


def quantize_fp8(m: int, n: int) -> Job:
    x = random(m, n)

    def quantize() -> tuple[Tensor, Tensor]:
        groups = x.view(m, -1, 128).float()
        scale = groups.abs().amax(2, keepdim=True).clamp_min(1e-4) / 448
        return (groups / scale).clamp(-448, 448).to(torch.float8_e4m3fn).view(m, n), scale.squeeze(2)

    return Job([x], [empty(m, n, dtype="float8_e4m3fn"), empty(m, n // 128, dtype="float32")], quantize, quantize)


def transpose(m: int, n: int, dtype: str = "bfloat16") -> Job:
    x, y = random(m, n, dtype=dtype), empty(n, m, dtype=dtype)
    return Job([x], [y], lambda: x.T, lambda: y.copy_(x.T), _unwritten(dtype), tolerance=0)


def scale_view(m: int, n: int, dtype: str, padding: int, step: int) -> Job:
    x, y = random(m, n * step + padding, dtype=dtype)[:, : n * step : step], empty(m, n, dtype=dtype)
    return Job([x], [y], lambda: x * 2, lambda: torch.mul(x, 2, out=y), tolerance=0)


def scatter_rows(op: str, n: int, slots: int, dim: int, dtype: str, skew: str) -> Job:
    x, out, index = random(n, dim, dtype=dtype), empty(slots, dim, dtype=dtype), indices(n, slots, skew)
    start = _identity(op, dtype)

    def scatter(into: Tensor, rows: Tensor) -> Tensor:
        return into.index_add_(0, index, rows) if op == "add" else into.index_reduce_(0, index, rows, "amax")

    def reference() -> Tensor:
        return scatter(torch.full_like(out, start, dtype=torch.float32), x.float())

    exact = dtype.startswith("int") or op == "max"
    return Job([x, index], [out], reference, lambda: scatter(out, x), start, 0 if exact else 1e-2)


def reduce_columns(op: str, m: int, n: int, dtype: str = "float32") -> Job:
    x = random(m, n, dtype=dtype)
    reduce = (lambda: x.sum(0, dtype=x.dtype)) if op == "add" else (lambda: x.amax(0))
    return Job([x], [empty(n, dtype=dtype)], reduce, reduce, _identity(op, dtype), tolerance=1e-4)


def histogram(n: int, bins: int, skew: str) -> Job:
    x, count = indices(n, bins, skew), empty(bins, dtype="int32")
    return Job([x], [count], lambda: torch.bincount(x, minlength=bins), lambda: torch.histc(x, bins, 0, bins), 0, 0)


@cache
def example(name: str, size: str = "realistic") -> Job:
    """An example's own tensors, and its own reference with PyTorch in NumPy's place. They are slow to make."""
    from benchmarks.more_programs import example_module

    def to_torch(array: np.ndarray) -> Tensor:
        raw = torch.from_numpy(np.ascontiguousarray(array).view("uint8"))
        return raw.to(DEVICE, copy=True).view(getattr(torch, array.dtype.name))

    module = example_module(name)
    arrays = module.EXAMPLE.tensors(np.random.default_rng(0), **getattr(module.EXAMPLE, size))
    inputs, written = ([*map(to_torch, part)] for part in arrays)
    with torch.device(DEVICE), ExitStack() as patches:
        for path in Path(module.__file__).parent.glob("*.py"):
            if path.stem in sys.modules:
                patches.enter_context(mock.patch.object(sys.modules[path.stem], "np", torch, create=True))
        expected = tuple(module.EXAMPLE.reference(*(x.float() if x.is_floating_point() else x for x in inputs)))
    outputs, scratch = written[: len(expected)], written[len(expected) :]
    return Job(inputs, outputs, lambda: expected, library=lambda: None, start=0, scratch=scratch)
