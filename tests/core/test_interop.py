"""Making tensors, and trading them with Python and NumPy."""

import copy
import operator
import pickle

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.testing import assert_close


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, tt.f32),
        ([[1, 2]], tt.i64),
        ([1, 2.5], tt.f32),
        ([True], tt.bool_),
        ([], tt.f32),
        (range(3), tt.i64),
        (np.ones(2), tt.f64),
        (np.ones(2, ">i2"), tt.i16),
        (np.arange(3, dtype="u1")[::-1], tt.u8),
        ([tt.ones((2,), tt.f64)], tt.f64),
    ],
)
def test_tensor_infers_the_dtype(any_device, data, dtype):
    x = tt.tensor(data, device=any_device)
    assert (x.dtype, x.device, x.tolist()) == (dtype, any_device, np.asarray(data).tolist())


def test_makers(any_device):
    x = tt.full((2, 1), 7, tt.i8, any_device)
    assert [t.tolist() for t in (x, tt.zeros_like(x), tt.ones_like(x))] == [[[7], [7]], [[0], [0]], [[1], [1]]]
    assert tt.arange(3, x.dtype, any_device).dtype == tt.i8
    assert tt.zeros((2**40, 8), device="meta").sum(0).shape == (8,)


@pytest.mark.parametrize("dtype", [tt.f16, tt.f32, tt.f64])
def test_random_numbers_have_the_right_moments(dtype):
    uniform, normal = (maker((200, 200), dtype).numpy().astype(float) for maker in (tt.rand, tt.randn))
    assert 0 <= uniform.min() < uniform.max() < 1
    assert np.allclose([uniform.mean(), uniform.var(), normal.mean(), normal.var()], [0.5, 1 / 12, 0, 1], atol=0.02)
    assert abs(np.corrcoef(normal[1:].ravel(), normal[:-1].ravel())[0, 1]) < 0.02


def test_a_seed_gives_the_same_numbers_on_every_device(device):
    def draws(place):
        tt.seed(5)
        return tt.rand((3, 41), device=place), tt.randn((41,), device=place), tt.randperm(9, device=place)

    with tt.use_kernels("numpy"):
        expected = draws("cpu")
    for drawn, wanted in zip(draws(device), expected, strict=True):
        assert_close(drawn, wanted, atol=1e-5)
    assert tt.rand((3, 41)).tolist() != expected[0].tolist()


def test_tensor_copies_and_the_others_share():
    array = np.zeros((2, 3))
    copied, *shared = tt.tensor(array), tt.from_numpy(array), tt.from_dlpack(array), tt.from_numpy(array[::-1])[::-1]
    views = [shared[0].numpy(), np.asarray(shared[0]), np.from_dlpack(shared[0])]
    array[0, 1] = 5
    assert [x.tolist()[0][1] for x in (copied, *shared, *views)] == [0, 5, 5, 5, 0, 5, 5]
    assert views[0].flags.writeable and not views[1].flags.writeable
    assert np.array(copied).flags.writeable and np.asarray(copied, "float32").dtype == "float32"


def test_awkward_arrays_work_or_are_refused(device):
    frozen = np.arange(6.0).reshape(2, 3)[::-1, ::-2]
    frozen.flags.writeable = False
    assert (tt.from_numpy(frozen).to(device) * 2).tolist() == (frozen * 2).tolist()
    with pytest.raises(tt.DTypeError, match="byte order"):
        tt.from_numpy(np.ones(2, ">f4"))
    with pytest.raises(ValueError, match="aligned"):
        tt.from_numpy(np.zeros(2, "u1,f4")["f1"])
    with pytest.raises(tt.DTypeError, match="mask"):
        tt.tensor(np.ma.array([1.0], mask=[True]))


def test_dlpack_round_trip(any_device):
    x = tt.arange(6, device=any_device).reshape((2, 3))

    class Foreign:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    shared = tt.from_dlpack(Foreign())
    x[0].clear()
    assert (shared.device, shared.tolist()) == (any_device, [[0, 0, 0], [3, 4, 5]])


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.matmul, operator.lt, operator.eq])
def test_an_ndarray_operand_is_refused_on_either_side(function):
    x, array = tt.ones((2, 2)).trace(), np.ones((2, 2), "float32")
    for operands in ((x, array), (array, x)):
        with pytest.raises(tt.DTypeError, match="ndarray"):
            function(*operands)


def test_numpy_scalars_are_numbers():
    x = tt.ones((2, 3)).trace()
    y = (np.float64(2) * x).sum(np.int64(0), np.True_).reshape((np.int32(3),))
    assert (y.dtype, y.sum().backward()[x].tolist()) == (tt.f32, [[2, 2, 2]] * 2)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq"]
)
def test_a_numpy_scalar_on_the_left_is_a_number(name):
    x, function = tt.tensor([1.0, 2.0, 3.0]), getattr(operator, name)
    assert_close(function(np.float64(2), x), function(2.0, x))


@pytest.mark.parametrize(
    "call",
    [
        *(np.sum, np.mean, np.var, np.std, np.max, np.min, np.prod, np.any, np.all, np.ptp, np.argmax, np.cumsum),
        *(np.squeeze, np.nonzero, np.argsort, np.round, np.median, np.linalg.norm, np.diff),
        lambda x: np.mean(a=x, axis=(0, 2), dtype=np.float64, keepdims=True),
        lambda x: np.sum(x, where=x > 0),
        lambda x: np.moveaxis(x, 0, -1),
        lambda x: np.tile(x, 2),
        lambda x: np.block([[x], [x]]),
    ],
)
def test_numpy_functions_see_the_values(any_device, call):
    x = tt.randn((2, 1, 3), device=any_device)
    found, expected = call(x), call(x.numpy())
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected, strict=True)


def test_numpy_functions_that_need_no_values_take_none():
    x = tt.zeros((2, 1), device="meta")
    assert (np.shape(x), np.size(x), np.result_type(x)) == ((2, 1), 2, np.float32)
    assert (np.squeeze(x, axis=1).device, np.flip(x, 0).device) == ("meta", "meta")
    with pytest.raises(tt.DeviceError, match="no values"):
        np.sum(x)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (np.exp, r"np.exp: .*t\.exp\(.*t\.numpy\(\)"),
        (np.add.reduce, "np.add.reduce: .*use t.numpy"),
        (lambda x: np.add(x, 1), "np.add: "),
        (lambda x: operator.iadd(np.ones(2), x), "np.add: "),
    ],
)
def test_a_ufunc_says_what_to_use(call, words):
    with pytest.raises(TypeError, match=words):
        call(tt.ones((2,)))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_have_their_own_memory_and_identity(any_device, duplicate):
    weight = tt.nn.parameter(tt.ones((2,), tt.f16, any_device))
    twin, product = duplicate(weight), duplicate(weight * 2)
    weight.clear()
    gradients = (twin * product).sum().backward()
    assert (twin.device, twin.dtype, gradients[twin].tolist(), len(gradients)) == (any_device, tt.f16, [2, 2], 1)
    assert duplicate(tt.zeros((3,), device="meta")).shape == (3,)
    assert duplicate(tt.Sparse(tt.tensor([[1]]), 2)).to_dense().tolist() == [[0, 1]]


def test_python_protocols(any_device):
    x = tt.tensor([[1.5], [2.5]], device=any_device)
    assert (len(x), [float(row) for row in x], int(x[1]), bool(x[0]), f"{x[0]:.2f}") == (2, [1.5, 2.5], 2, True, "1.50")
    for read in (float, bool, tt.Tensor.item):
        with pytest.raises(tt.ShapeError, match="one element"):
            read(x)
    for measure in (len, iter):
        with pytest.raises(TypeError, match="rank 0"):
            measure(x.sum())


def test_repr_is_short_and_complete(any_device):
    text = repr(tt.zeros((1000, 1000), tt.i8, any_device))
    assert len(text) < 400 and text.endswith(f"shape=(1000, 1000), dtype=i8, device='{any_device}')")
    assert len(repr(tt.zeros((6,) * 6, device=any_device))) < 3000
    assert repr(tt.zeros((2,), device="meta")) == "Tensor(shape=(2,), dtype=f32, device='meta')"
