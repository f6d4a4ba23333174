"""Recording and the backward pass."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.core.autograd import backward
from typedtensor.core.dispatch import apply
from typedtensor.primitives.base import Primitive
from typedtensor.testing import assert_close, check_gradients


def test_trace_shares_storage_and_identity(any_device):
    x = tt.tensor([1.0, 2.0], device=any_device)
    handle = x.trace()
    gradients = (handle * x.trace() + x).sum().backward()
    assert gradients[x].tolist() == gradients[handle].tolist() == [2, 4]
    assert x not in (x * x).sum().backward()
    x.clear()
    assert handle.tolist() == [0, 0]


def test_tracing_an_intermediate_keeps_its_gradient_and_the_graph():
    x = tt.tensor(3.0).trace()
    hidden, unkept = x * 2, x * 5
    gradients = (hidden.trace().square() + unkept).backward()
    assert (gradients[hidden].item(), gradients[x].item(), len(gradients)) == (12, 29, 2)
    with pytest.raises(tt.MissingGradientError, match="did not reach"):
        gradients[unkept]


def test_detach_and_no_grad_stop_the_gradient():
    weight = tt.nn.parameter(tt.tensor(3.0))
    with tt.no_grad():
        frozen = weight * 2
    gradients = (weight * frozen * weight.detach()).backward()
    assert gradients[weight].item() == 18
    assert weight.detach() not in gradients


def test_a_non_scalar_needs_a_seed_of_its_own_shape():
    x = tt.ones((2,)).trace()
    with pytest.raises(tt.ShapeError, match="needs a seed"):
        (x * 2).backward()
    with pytest.raises(tt.ShapeError, match="backward"):
        (x * 2).backward(tt.ones((1,)))
    assert (x * 2).backward(tt.tensor([1.0, 5.0]))[x].tolist() == [2, 10]


def test_backward_frees_the_graph_unless_asked():
    x = tt.tensor(2.0).trace()
    y = x * x
    assert y.backward(keep_graph=True)[x].item() == y.backward()[x].item() == 4
    with pytest.raises(RuntimeError, match="keep_graph=True"):
        y.backward()


def test_gradients_of_any_order(any_device):
    x, y = (tt.tensor(value, device=any_device).trace() for value in (1.0, 0.4))
    second = (x * y**2).backward(create_graph=True)[x].backward(create_graph=True)[y]
    assert_close(second, 0.8)
    assert_close(second.backward()[y], 2.0)


def test_each_gradient_has_its_own_memory(any_device):
    x, y, seed = (tt.ones((2,), device=any_device) for _ in range(3))
    gradients = (x.trace() + y.trace()).backward(seed)
    gradients[x].clear()
    assert gradients[y].tolist() == seed.tolist() == [1, 1]
    x.trace().sum().backward()[x].clear()


def test_gradients_pass_through_casts_but_not_through_integers():
    x = tt.tensor([1.5]).trace()
    gradient = (x.astype(tt.f64) * 3 + x.astype(tt.i64).astype(tt.f64)).sum().backward()[x]
    assert (gradient.dtype, gradient.tolist()) == (tt.f32, [3])
    with pytest.raises(tt.DTypeError, match="trace"):
        tt.arange(2).trace()


@pytest.mark.parametrize("finish", ["backward", "dropped"])
def test_a_chain_of_100_000_ops(finish):
    x = y = tt.tensor(1.0).trace()
    for _ in range(100_000):
        y = -y
    assert (y.backward()[x] if finish == "backward" else y).item() == 1
    del y


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_memory_is_freed_without_the_cycle_collector(no_collector):
    x = tt.ones((8,)).trace()
    hidden = x.exp()
    needed, unneeded = weakref.ref(hidden._data), weakref.ref((shifted := hidden + 1)._data)
    loss = shifted.sum()
    del hidden, shifted
    assert needed() is not None and unneeded() is None
    gradient = weakref.ref(loss.backward()[x]._data)
    assert needed() is None and gradient() is None

    second_order = x.exp().sum().backward(create_graph=True)[x]
    kept = weakref.ref(second_order._data)
    del second_order
    assert kept() is None


def test_recording_is_per_thread():
    x = tt.tensor(2.0).trace()
    both = threading.Barrier(2, timeout=30)

    def quiet():
        with tt.no_grad():
            both.wait()
            y = x * x
            both.wait()
        return y

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(quiet)
        both.wait()
        mine = x * x
        both.wait()
        assert x not in other.result().backward()
    assert mine.backward()[x].item() == 4


def test_no_grad_ends_with_its_block_even_after_an_error():
    x = tt.tensor(2.0).trace()
    with pytest.raises(ZeroDivisionError), tt.no_grad():
        raise ZeroDivisionError
    assert x in (x * x).backward()


READS = {
    "rows": lambda x, t: x[t],
    "columns": lambda x, t: x[:, t, None],
    "windows that overlap": lambda x, t: x[t // 2 :, ::-2],
    "gathers": lambda x, t: x.gather(tt.tensor([t, 0, t], tt.i32 if t % 2 else tt.i64)),
    "selects": lambda x, t: x.select(tt.full((x.shape[0],), t, tt.i64)),
    "a mixture": lambda x, t: x[t] + x.select(tt.tensor(t)) + x.sum(0),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_many_reads_of_one_tensor_add_up(read, kernels):
    def total(x):
        return sum((read(x, t) ** 3).sum() * (t + 1) for t in range(5))

    def slope(x):
        return total(x := x.trace()).backward(create_graph=True)[x]

    x = tt.randn((5, 6), tt.f64)
    check_gradients(total, x)
    with tt.use_kernels("numpy"):
        check_gradients(slope, x)
        assert_close(tt.jit(slope)(x), slope(x))


@pytest.mark.parametrize("name", ["rows", "columns", "gathers", "selects"])
def test_backward_through_n_reads_makes_a_few_whole_tensors(name, monkeypatch):
    x, wholes = tt.ones((64, 64)), []
    loss = sum(READS[name](x.trace(), t).sum() for t in range(64))
    monkeypatch.setattr(backward, "apply", lambda *given, **params: wholes.append(y := apply(*given, **params)) or y)
    loss.backward()
    assert 1 <= sum(each.shape == x.shape for each in wholes) <= 3


def test_a_primitive_with_no_gradient_raises():
    class Double(Primitive):
        def kernel(self, call):
            return lambda x: 2 * x

    with pytest.raises(NotImplementedError, match="double: it has no gradient"):
        apply(Double("double", lambda x: x), tt.ones(()).trace()).backward()


@pytest.mark.parametrize("wrap", [lambda function: function, tt.jit])
def test_accumulated_gradients_are_those_of_the_whole_batch(wrap):
    layer, x = tt.nn.Linear(3, 2), tt.randn((6, 3))

    def accumulated():
        return (sum(layer(part).square().mean().backward() for part in x.split(3, 0)) / 3)[layer.weight]

    with tt.use_kernels("numpy"):
        tt.testing.assert_close(wrap(accumulated)(), layer(x).square().mean().backward()[layer.weight])


def test_gradients_add_where_only_one_side_has_one_and_share_no_memory():
    a, b = tt.ones(()), tt.ones(())
    first, second = (2 * a.trace()).backward(), (a.trace() + 5 * b.trace()).backward()
    total = first + second
    assert (total[a].item(), total[b].item(), (np.float32(0.5) * total)[b].item()) == (3, 5, 2.5)
    total[b].clear()
    assert second[b].item() == 5
    for mistake in (lambda: first + 1, lambda: 1 + first, lambda: first * second, lambda: first * "2"):
        with pytest.raises(TypeError):
            mistake()
