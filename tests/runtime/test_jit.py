import dataclasses
import weakref

import numpy as np
import pytest

import tl_core
import tl_core.language as T


@pytest.fixture
def eager():
    @tl_core.jit(target="cpu")
    def shift(X, bias, amount: T.float32, tile=4, *, negate=False):
        rows, columns, pitch = T.const("rows, columns, pitch")
        X: T.StridedTensor((rows, columns), (pitch, 1), "float32")
        bias: T.Tensor((columns,), "float32")
        Y = T.empty((rows, columns), "float32")
        with T.Kernel(rows, T.ceildiv(columns, tile), threads=32) as (row, block):
            for i in T.Parallel(tile):
                j = block * tile + i
                value = X[row, j] + amount + (0.0 if bias is None else bias[j])
                Y[row, j] = -value if negate else value
        return Y

    return shift


def test_a_factory_compiles_once_for_each_set_of_arguments(programs, numbers, lowerings):
    factory = tl_core.jit(out_idx=[-1], target="cpu")(programs.scale)
    kernel = factory(8, factor=3.0)
    assert factory(8, factor=3.0) is factory(8, 32, 3.0) is kernel and isinstance(kernel, tl_core.JITKernel)
    assert kernel(numbers(8)).tolist() == (3 * numbers(8)).tolist()
    assert factory(T.dynamic("n")) is factory(T.dynamic("n")) is not kernel
    assert len(lowerings) == 2
    assert factory.__name__ == "scale" and factory.get_tir(8).attrs["name"] == "scale"
    assert [each(numbers(2))[1] for each in factory.par_compile([{"factor": 5.0}, (2, 32, 7.0)])] == [10, 14]


def test_arguments_that_only_look_equal_get_their_own_kernels(programs, numbers):
    @dataclasses.dataclass
    class Settings:
        factor: float

    @tl_core.jit(out_idx=-1, target="cpu")
    def factory(argument):
        seen.append(repr(argument))
        return programs.scale(1, factor=float(len(seen)))

    seen, listed, settings = [], [1], Settings(1.0)
    for argument in [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), listed, {"a": 1}, {"a": 2}, settings] * 2:
        assert (
            seen[int(factory(argument)(numbers(1))[0]) - 1] == repr(argument)
            if repr(argument) in seen
            else factory(argument)
        )
    assert len(seen) == 11
    listed.append(2)
    settings.factor = 2.0
    assert [factory(each)(numbers(1))[0] for each in (listed, settings)] == [12, 13]


def test_an_eager_function_runs_and_follows_shapes_strides_and_settings(eager, numbers, lowerings):
    x, bias = numbers(3, 8), numbers(8)
    for _ in range(2):
        np.testing.assert_array_equal(eager(x, bias, 1.5), x + bias + 1.5)
        np.testing.assert_array_equal(eager(amount=2, bias=bias, X=x), x + bias + 2)
        np.testing.assert_array_equal(eager(x, None, 1, negate=True), -(x + 1))
        np.testing.assert_array_equal(eager(numbers(3, 12)[:, :8], bias, 0), numbers(3, 12)[:, :8] + bias)
        np.testing.assert_array_equal(eager(x[:2], bias, 0, 8), x[:2] + bias)
    assert len(lowerings) == 4
    with pytest.raises(tl_core.ArgumentError, match="'bias' has shape"):
        eager(x, numbers(7), 1)
    with pytest.raises(TypeError, match=r"shift.*missing.*'amount'"):
        eager(x, bias)


def test_an_eager_function_compiles_from_constants_alone(eager, numbers):
    kernel = eager.compile(rows=2, columns=4, pitch=4, tile=2)
    np.testing.assert_array_equal(kernel(numbers(2, 4), numbers(4), 1), numbers(2, 4) + numbers(4) + 1)


def test_dynamic_sizes_share_one_kernel(numbers, lowerings):
    @tl_core.jit(target="cpu")
    def negate(X):
        n = T.dynamic("n")
        X: T.Tensor((n,), "float32")
        with T.Kernel(n, threads=1) as i:
            X[i] = -X[i]

    for size in (3, 4, 50):
        negate(x := numbers(size))
        np.testing.assert_array_equal(x, -numbers(size))
    assert lowerings == ["negate"]


def test_faulty_uses_are_explained():
    with pytest.raises(tl_core.CompileError, match="must return a program, not None"):
        tl_core.jit(lambda: None)()
    with pytest.raises(TypeError, match="out_index"):
        tl_core.jit(out_index=1)
    with pytest.raises(AttributeError, match="Did you mean 'autotune'"):
        _ = tl_core.autotunes


@pytest.mark.parametrize("style", [{"frozen": True}, {"eq": False}])
def test_a_dataclass_is_told_apart_by_its_fields(programs, style):
    settings = dataclasses.make_dataclass("Settings", ["factor"], **style)(0.0)
    scale = tl_core.jit(lambda settings: programs.scale(factor=settings.factor), out_idx=1, target="cpu")
    x = np.ones(1, "float32")
    assert not np.signbit(scale(settings)(x))
    object.__setattr__(settings, "factor", -0.0)
    assert np.signbit(scale(settings)(x))


def test_a_misspelt_keyword_of_compile_is_refused(eager, numbers):
    with pytest.raises(tl_core.ArgumentError, match=r"no parameter or T.const 'tiles'. Did you mean 'tile'"):
        eager.compile(numbers(2, 4), numbers(4), 1, tiles=2)


def test_an_eager_function_may_take_arguments_by_position_only_and_lack_all_tensors(numbers):
    def sevens(X=None, /, value=7):
        X: T.Tensor((3,), "float32")
        Y = T.empty((3,), "float32")
        with T.Kernel(3, threads=1) as i:
            Y[i] = value + (0 if X is None else X[i])
        return Y

    jitted = tl_core.jit(sevens, target="cpu")
    assert [jitted().tolist(), jitted(numbers(3), value=1).tolist()] == [[7, 7, 7], [2, 3, 4]]
    with pytest.raises(tl_core.ConfigError, match="cannot have out_idx"):
        tl_core.jit(sevens, out_idx=-1)(numbers(3))


def test_a_constant_comes_from_the_size_that_tells_it_exactly(numbers):
    @tl_core.jit(target="cpu")
    def count(Groups, Starts):
        n = T.const("n")
        Groups: T.Tensor((T.ceildiv(n, 4),), "float32")
        Starts: T.Tensor((n + 1,), "float32")
        with T.Kernel(1):
            T.fill(Groups, n)

    count(groups := numbers(3), numbers(11))
    assert groups.tolist() == [10] * 3


def test_a_tensor_that_is_not_declared_is_not_written(numbers):
    @tl_core.jit(target="cpu")
    def forgetful(X):
        with T.Kernel(1):
            X[0] = 7

    with pytest.raises(tl_core.CompileError, match=r"declare it: `X: T.Tensor"):
        forgetful(x := numbers(2))
    assert x.tolist() == [1, 2]


def test_an_eager_function_keeps_no_unrelated_local_alive(numbers):
    def make():
        weights = numbers(4)

        @tl_core.jit(target="cpu")
        def clear(X: T.Tensor((4,), "float32")):
            with T.Kernel(1):
                T.clear(X)

        return clear, weakref.ref(weights)

    clear, reference = make()
    clear(x := numbers(4))
    assert reference() is None and not x.any()
