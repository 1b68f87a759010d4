"""With PyTorch's tensors on the host, and on a GPU if there is one."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import tl_core
import tl_core.language as T

torch = pytest.importorskip("torch")
_numbers = itertools.count()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def accumulate(programs, device):
    return tl_core.compile(programs.accumulate(), out_idx=-1, target=device)


def as_op(kernel):
    return kernel.as_torch_op(f"tl_test::op{next(_numbers)}")


def whole_numbers(device, *shape):
    return torch.randint(-9, 9, shape, device=device).float()


def test_tensors_go_in_and_come_out(accumulate, programs, device):
    x, total = whole_numbers(device, 40, 6).t(), torch.zeros(6, 40, device=device)
    flipped = accumulate(torch.nn.Parameter(x), total, 2)
    assert type(flipped) is torch.Tensor and torch.equal(flipped, x.t()) and torch.equal(total, 2 * x)
    narrow = tl_core.compile(programs.scale(dtype="bfloat16"), out_idx=1, target=device)
    assert torch.equal(narrow(x[0].bfloat16().contiguous()), 2 * x[0].bfloat16())
    with pytest.raises(tl_core.ArgumentError, match="'X' has dtype float32, but must have bfloat16"):
        narrow(total[0])


def test_a_lazily_negated_view_is_never_read_with_the_wrong_sign(accumulate, programs, device):
    plain = torch.complex(whole_numbers(device, 3, 4), torch.full((3, 4), 5.0, device=device))
    negated, total = plain.conj().imag, torch.zeros(3, 4, device=device)
    scale = tl_core.compile(programs.scale(), target=device)
    scale(total[0], total[1])
    for call in (lambda: accumulate(negated, total, 1), lambda: scale(total[0, :1], negated[0, :1])):
        with pytest.raises(tl_core.ArgumentError, match="is a lazily negated view"):
            call()
    accumulate(negated.resolve_neg(), total, 1)
    as_op(accumulate)(negated, total, 1)
    accumulate(plain.imag, total, 1)
    assert total.tolist() == [[-5] * 4] * 3


def test_the_op_passes_opcheck(accumulate, programs, device):
    op = as_op(accumulate)
    torch.library.opcheck(op, (whole_numbers(device, 5, 8)[:, ::2], whole_numbers(device, 5, 4), 3.0))
    in_place = as_op(tl_core.compile(programs.scale(), target=device))
    torch.library.opcheck(in_place, (whole_numbers(device, 9), whole_numbers(device, 9)))


def test_the_op_compiles_into_one_graph_for_all_sizes(accumulate, device):
    op, graphs = as_op(accumulate), []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def step(x, total):
        return op(x + 1, total, 2.0) * 3

    for shape in [(5, 8), (7, 33)]:
        x, total = whole_numbers(device, *shape), torch.ones(shape, device=device)
        assert torch.equal(step(x, total), 3 * (x + 1).t()) and torch.equal(total, 2 * x + 3)
    assert len(graphs) == 1


def test_several_outputs_scalar_sizes_and_any_names(device):
    n = T.dynamic("n")

    @T.prim_func
    def split(
        größe: T.Tensor((8,), "float32"), n: T.int32, a: T.Tensor((n,), "float32"), b: T.Tensor((2 * n,), "int32")
    ):
        with T.Kernel(2 * n, threads=1) as i:
            a[i] = größe[i]
            b[i] = i

    op, x = as_op(tl_core.compile(split, out_idx=[2, 3], target=device)), whole_numbers(device, 8)
    torch.library.opcheck(op, (x, 3))
    a, b = op(x, 3)
    assert torch.equal(a, x[:3]) and b.tolist() == list(range(6))


def test_autotuning_with_a_torch_reference(programs, device, cache_folder):
    configs = [{"tile": 32}, {"tile": 256}, {"tile": 64, "factor": 3.0}]
    jitted = tl_core.jit(programs.scale, out_idx=1, target=device)
    kernel = tl_core.autotune(configs, ref_prog=lambda x: torch.add(x, x), warmup=1, rep=2)(jitted)(
        4096, dtype="bfloat16"
    )
    assert [each.skipped is None for each in kernel.candidates] == [True, True, False] and kernel.latency > 0


@pytest.mark.gpu
def test_side_streams_threads_and_graphs(programs):
    kernel = tl_core.compile(programs.scale(), target="cuda")
    op = as_op(kernel)

    def on_a_busy_stream(call):
        with torch.cuda.stream(torch.cuda.Stream()):
            x, y = torch.zeros(2, 1024, device="cuda")
            for value in (1, 2):  # the first call of a kernel takes another path
                torch.cuda._sleep(10**7)
                x.fill_(value)
                call(x, y)
                assert y.sum().item() == 2048 * value

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(on_a_busy_stream, [kernel, op]))

    x, y, z = torch.zeros(3, 1024, device="cuda")
    with ThreadPoolExecutor(1) as fresh:  # which has no context
        fresh.submit(kernel, x + 1, y).result()
    assert y.sum().item() == 2048

    graph, unused = torch.cuda.CUDAGraph(), tl_core.compile(programs.scale(factor=5.0), target="cuda")
    with torch.cuda.graph(graph):
        op(x, y)
        unused(y, z)
    del unused
    for _ in range(40):  # enough for dropped kernels to be unloaded
        tl_core.compile(programs.scale(), target="cuda")(x, y)
    x.fill_(3)
    graph.replay()
    assert z.unique().tolist() == [30]


@pytest.mark.gpu
def test_inductor_with_cuda_graphs(programs):
    op = as_op(tl_core.compile(programs.scale(), out_idx=1, target="cuda"))
    step = torch.compile(lambda x: op(x), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = whole_numbers("cuda", 1000)
        assert torch.equal(step(x), 2 * x)


def test_tilelangs_tensor_helpers():
    tl_core.testing.set_random_seed(3)
    like = torch.randn(4, 50).to(tl_core.utils.tensor.map_torch_type("bfloat16"))
    made = tl_core.utils.tensor.get_tensor_supply(tl_core.TensorSupplyType.Integer)(like)
    assert (made.dtype, made.shape, made.unique().tolist()) == (torch.bfloat16, (4, 50), [-2, -1, 0, 1, 2])
    tl_core.testing.set_random_seed(3)
    tl_core.testing.torch_assert_close(torch.randn(4, 50), like)
    with pytest.raises(AssertionError, match="differs from the reference"):
        tl_core.testing.torch_assert_close(made, like)


def test_bare_kernels_break_the_graph_but_are_right(programs, device):
    factory = tl_core.jit(programs.scale, out_idx=1, target=device)
    in_place = tl_core.compile(programs.scale(), target=device)

    @tl_core.jit(target=device)
    def negate(X):
        n = T.const("n")
        X: T.Tensor((n,), "float32")
        with T.Kernel(n, threads=1) as i:
            X[i] = -X[i]

    @torch.compile(backend="aot_eager")
    def step(x):
        y = factory(factor=3.0)(x + 1) + 1
        in_place(y, x)
        negate(x)
        return x + 1

    for size in (9, 9, 12):
        x = whole_numbers(device, size)
        assert torch.equal(step(x.clone()), -6 * x - 7)


def test_an_eager_function_takes_pytorchs_float4():
    @tl_core.jit(target="cpu")
    def widen(X):
        n = T.const("n")
        X: T.Tensor((n,), "float4_e2m1fn")
        Y = T.empty((n,), "float32")
        with T.Kernel(1):
            T.copy(X, Y)
        return Y

    packed = torch.tensor([0x21, 0x43], dtype=T.float4_e2m1fn.as_torch())
    assert widen(packed).tolist() == widen(packed.view(torch.float4_e2m1fn_x2)).tolist() == [0.5, 1, 1.5, 2]


def test_faults_take_one_line(programs):
    kernel = tl_core.compile(programs.scale(), out_idx=1, target="cpu")
    with pytest.raises(tl_core.ArgumentError, match=r"'X' cannot be shared through DLPack: .*meta.*\Z"):
        kernel(torch.ones(2, device="meta"))
    with pytest.raises(tl_core.ConfigError, match="library::name"):
        kernel.as_torch_op("scale")
