"""Complex tensors through every op of the table, and through training. Their gradients' convention is in parity/."""

import numpy as np
import pytest
from op_table import OPS, members

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.testing import assert_close, check_gradients

NEEDED = (
    "add sub mul truediv pow neg abs exp log sqrt sum mean cumsum matmul gemm einsum outer where eq reshape concat "
    "pad getitem gather scatter_add windows"
)
REFUSED = "lt mod floor relu clamp max argmax sort prod var softmax astype segment_max unary_ew complex rfft"


def complex_arrays(op, dtype=np.complex128):
    pairs = zip(op.arrays(), op.arrays(seed=1), strict=True)
    return [(a + 0.5j * b).astype(dtype) if a.dtype.kind == "f" else a for a, b in pairs]


def takes_complex(op):
    try:
        with tt.use_kernels("numpy"):
            op.ours(*map(tt.tensor, complex_arrays(op)))
    except tt.DTypeError:
        return False
    return True


ROWS = [op for op in OPS if tt.f64 in op.dtypes]


def test_which_ops_take_complex_numbers():
    taken = {op.op_name for op in ROWS if takes_complex(op)}
    assert taken >= set(NEEDED.split()) and taken.isdisjoint(REFUSED.split())


@pytest.mark.parametrize("op", [pytest.param(op, id=op.name, marks=[pytest.mark.slow] * op.variant) for op in ROWS])
def test_an_op_refuses_them_or_has_their_values_and_gradients(op, any_device):
    if not takes_complex(op):
        return
    arrays = complex_arrays(op)
    inputs = [tt.tensor(x, device=any_device) for x in arrays]
    results = members(op.ours(*inputs))
    for result, expected in zip(results, members(op.expected(arrays)), strict=True):
        assert result.dtype == result.numpy().dtype
        assert_close(result, expected)
    if op.recorded and results[0].dtype.kind in "fc":
        check_gradients(op.ours, *inputs, order=2, samples=1)


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in ROWS if not op.variant], ids=lambda op: op.name)
def test_under_jit(op):
    def with_gradients(*inputs):
        traced = [x.trace() if x.dtype == tt.c64 else x for x in inputs]
        result = members(op.ours(*traced))[0]
        gradients = result.backward(result.detach()) if result.dtype.kind in "fc" else ()
        return [result, *(gradients[x] for x in traced if x in gradients)]

    if takes_complex(op):
        inputs = list(map(tt.tensor, complex_arrays(op, np.complex64)))
        for result, expected in zip(tt.jit(with_gradients)(*inputs), with_gradients(*inputs), strict=True):
            assert_close(result, expected, rtol=1e-4, atol=1e-4)


def test_python_numbers(device):
    z = tt.tensor([1 + 2j, -1j], device=device)
    assert z.dtype == tt.c64 and complex(z[0]) == 1 + 2j

    def mixed(z):
        return (2j * z + 0.5) / np.complex64(1j), z == -1j, tt.where(z.imag > 0, z, 3j)

    for function in (mixed, tt.jit(mixed)):
        assert [x.tolist() for x in function(z)] == [[2 + 3.5j, -2.5j], [False, True], [1 + 2j, 3j]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda z: z.real.astype(tt.i32) * 1j, "a complex number needs a complex tensor beside it"),
        (lambda z: z * z.real, "never promote"),
        (lambda z: z.astype(tt.f32), "would drop the imaginary part"),
        (lambda z: tt.tensor([1j], tt.f64), "would drop the imaginary part"),
        (lambda z: z.real.clone().write([1j]), "would drop the imaginary part"),
        (lambda z: z.trace().sum().backward(), "backward: needs real numbers"),
        (lambda z: tt.fft.fft(z.real.astype(tt.bf16)), "made of f32 or f64"),
        (lambda z: nn.Linear(2, 2, dtype=tt.c64), "weights must be"),
    ],
)
def test_no_part_is_dropped_or_made_up(mistake, message):
    with pytest.raises(tt.DTypeError, match=message):
        mistake(tt.tensor([1 + 2j]))


@pytest.mark.parametrize("compile", [lambda f: f, tt.jit])
def test_a_write_to_a_part_is_refused_and_not_lost(compile, any_device):
    with pytest.raises(ValueError, match="read-only"):
        compile(lambda z: z.real.write([5.0]))(tt.tensor([1 + 2j], device=any_device))


def test_edges():
    z = tt.complex(tt.tensor([0, 1, np.nan]), tt.tensor([0, np.inf, 1])).trace()
    assert z.real[1].item() == 1
    assert [z.isinf().tolist(), z.isnan().tolist(), z.isfinite().tolist()] == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    assert (z[0].abs() + z[0].angle()).backward()[z][0].item() == 0
    assert tt.randn((20_000,), tt.c64).abs().square().mean().item() == pytest.approx(1, abs=0.03)


class Filter(nn.Module):
    def __init__(self):
        self.gains = nn.parameter(tt.zeros((5,), tt.c64))

    def __call__(self, x):
        return tt.fft.irfft(tt.fft.rfft(x) * self.gains, 8)


@pytest.mark.parametrize("compile", [lambda step: step, tt.jit])
def test_a_complex_parameter_trains_and_is_saved(compile, tmp_path):
    model, x = Filter(), tt.randn((16, 8))
    optimizer = optim.Adam(model.parameters(), lr=0.05)

    @compile
    def step(x):
        loss = nn.mse_loss(model(x), x.roll(1, 1))
        optimizer.step(optim.clip_gradient_norm(loss.backward(), model.parameters(), 1.0))
        return loss

    assert [step(x).item() for _ in range(120)][-1] < 1e-4
    tt.save(model.state_dict(), tmp_path / "filter")
    assert_close(tt.load(tmp_path / "filter")["gains"], model.gains)
    wide = {"matrix": tt.randn((2, 3), tt.c128).T, "number": tt.randn((), tt.c128), "real": tt.randn((3, 2), tt.f64)}
    tt.save(wide, tmp_path / "filter")
    loaded = tt.load(tmp_path / "filter")
    assert all(loaded[name].dtype == x.dtype and loaded[name].tolist() == x.tolist() for name, x in wide.items())


def test_transforms():
    z = tt.randn((3, 4), tt.c128)

    def energy(row):
        return tt.fft.fft(row, norm="ortho").abs().square().sum()

    assert_close(tt.jit(tt.vmap(tt.grad(energy)))(z), 2 * z)
    assert_close(tt.jvp(tt.exp, (z,), (z * 1j,))[1], z.exp() * z * 1j)
    turned = tt.jit(lambda z: tt.scan(lambda carry, row: (carry * row, carry.abs()), z[0], z[1:])[0])(z)
    assert_close(turned, z.numpy().prod(0))


@pytest.mark.parametrize(("real", "made"), [(tt.f32, tt.c64), (tt.f64, tt.c128)])
def test_arithmetic_with_a_complex_number_makes_a_real_tensor_complex(real, made):
    def f(x):
        return (2j * x + (x - 1j) / (3j / x) + x**0.5j) * (1 + 1j) ** x

    x = tt.tensor([0.5, 2.0], real)
    for result in (f(x), tt.jit(f)(x)):
        assert result.dtype == made
        np.testing.assert_allclose(result.numpy(), f(x.numpy()), rtol=1e-5)
    np.testing.assert_allclose(tt.grad(lambda x: (1j * x).exp().imag.sum())(x).numpy(), np.cos(x.numpy()), rtol=1e-5)
    with pytest.raises(tt.DTypeError, match="needs real numbers"):
        x // 1j


def test_no_norm_is_the_default_one():
    x = tt.randn((2, 4))
    assert_close(tt.fft.ifft2(x, norm=None), np.fft.ifft2(x.numpy(), norm=None).astype("complex64"))
