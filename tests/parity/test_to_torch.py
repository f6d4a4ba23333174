"""`tt.to_torch`: our module inside PyTorch's training, beside the same model written in PyTorch."""

import copy
import gc
import weakref

import pytest

import typedtensor as tt
from typedtensor import nn

torch = pytest.importorskip("torch")


class Body(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(4, 6), nn.BatchNorm1d(6)]

    def __call__(self, x, gain=1.0):
        hidden = self.layers[1](self.layers[0](x)).tanh() * gain
        return {"hidden": hidden, "largest": hidden.argmax(1), "unused": hidden.exp()}


class Twin(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6))

    def forward(self, x, gain=1.0):
        return {"hidden": self.layers(x).tanh() * gain}


def trained(body):
    torch.manual_seed(0)
    first, last = torch.nn.Linear(3, 4), torch.nn.Linear(6, 1)
    whole = torch.nn.ModuleList([first, body, last])
    optimizer = torch.optim.SGD(whole.parameters(), lr=0.1, momentum=0.9)
    for x in torch.randn(5, 8, 3):
        optimizer.zero_grad()
        last(body(first(x), gain=2.0)["hidden"].relu_().clone()).sub(1).square().mean().backward()
        optimizer.step()
    return whole.state_dict()


@pytest.mark.parametrize("wrap", [lambda module: module, tt.jit], ids=["eager", "jit"])
def test_it_trains_as_pytorchs_own_module_does(wrap):
    wrapped, twin = tt.to_torch(wrap(Body())), Twin()
    twin.load_state_dict(wrapped.state_dict())
    torch.testing.assert_close(trained(wrapped), trained(twin), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rows", [1, 300])
def test_a_compiled_call_sees_pytorchs_step(rows):
    layer, x = nn.Linear(256, 256), tt.randn((rows, 256))
    compiled, wrapped = tt.jit(layer), tt.to_torch(layer)
    for _ in range(3):
        compiled.evaluate(x), layer.evaluate(x)
        wrapped(torch.ones(256)).sum().backward()
        torch.optim.SGD(wrapped.parameters(), lr=0.01).step()
        wanted = torch.nn.functional.linear(torch.tensor(x.numpy()), wrapped.weight, wrapped.bias).detach()
        for found in (compiled.evaluate(x), layer.evaluate(x)):
            torch.testing.assert_close(torch.tensor(found.numpy()), wanted, atol=1e-4, rtol=1e-4)


def test_modes_ties_and_freezing_carry_over():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).freeze(), nn.Dropout())
    model[1].weight = model[0].weight
    wrapped = tt.to_torch(model).eval()
    assert not model.training
    assert {name: x.requires_grad for name, x in wrapped.named_parameters()} == {
        "0.weight": True,
        "0.bias": True,
        "1.bias": False,
    }
    wrapped.requires_grad_()(torch.ones(2)).sum().backward()
    assert wrapped.get_parameter("1.bias").grad.tolist() == [1, 1]
    with torch.no_grad():
        assert not wrapped(torch.ones(2)).requires_grad


def test_the_tape_lasts_as_long_as_pytorchs():
    kept = []

    class Keeping(nn.Module):
        def __call__(self, x):
            kept.append(weakref.ref(y := x.exp()))
            return y

    x = torch.zeros(2, requires_grad=True)
    loss = tt.to_torch(Keeping())(x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    gc.collect()
    assert (x.grad.tolist(), kept[0]()) == ([2, 2], None)


def test_a_copy_has_memory_of_its_own_and_a_conversion_is_refused():
    wrapped = tt.to_torch(nn.Linear(2, 1))
    other = copy.deepcopy(wrapped)
    other.bias.data += 1
    assert (other(torch.ones(2)) - wrapped(torch.ones(2))).item() == pytest.approx(1)
    with pytest.raises(RuntimeError, match="weight has been moved, converted or replaced"):
        wrapped.double()(torch.ones(2))


class Applying(nn.Module):
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        return self.function(x)


def test_lazy_conjugates_and_negations_cross_with_their_signs():
    doubled, z = tt.to_torch(Applying(lambda x: x * 2)), torch.tensor([1 + 2j, 3j], requires_grad=True)
    for view in (z.conj(), z.conj().imag):
        torch.testing.assert_close(doubled(view), view * 2)
    slopes = [torch.autograd.grad((y.conj() * 1j).real.sum(), z) for y in (doubled(z), z * 2)]
    torch.testing.assert_close(*slopes)
    with pytest.raises(tt.DTypeError, match="resolve_neg"):
        tt.from_dlpack(z.detach().conj().imag)


@pytest.mark.parametrize("wrapped", [lambda f: f, tt.jit])
def test_a_write_to_an_argument_is_an_op_in_place_to_pytorch(wrapped):
    def write(x):
        x[0] = x[1] * 3
        return x * x

    def slope(f):
        a = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
        b = a * 2
        return torch.autograd.grad((f(b) + b.sin()).sum(), a)

    ours = tt.to_torch(Applying(wrapped(write)))
    torch.testing.assert_close(slope(ours), slope(write))
    cache = torch.arange(6.0)
    loss = (torch.ones(6, requires_grad=True) * cache).sum()
    ours(cache[1:4])
    assert cache[1] == 6
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
