"""`Module.astype`, and `store_as`, which keeps matrices narrow behind `f32` types."""

import copy
import pickle
import tracemalloc

import pytest

import typedtensor as tt
from typedtensor import bf16, f16, f32, f64, nn
from typedtensor.runtime.pool import POOL
from typedtensor.testing import assert_close

each_way = pytest.mark.parametrize("wrap", [lambda function: function, tt.jit], ids=["eager", "jit"])


class Mixed(nn.Module):
    def __init__(self):
        self.net = nn.Input((nn.BATCH, 2, 4)).then(nn.Conv1d(2, 2, 1)).then(nn.BatchNorm1d(2)).then(nn.Linear(4, 3))
        self.offsets, self.picked = (nn.buffer(tt.ones((3,))),), tt.tensor([1, 0])

    def __call__(self, x):
        return (self.net(x) + self.offsets[0]).gather(self.picked)


@each_way
@pytest.mark.parametrize("dtype", [bf16, f64])
def test_astype_converts_every_float_and_training_goes_on(dtype, wrap):
    model, x = Mixed(), tt.randn((5, 2, 4))
    optimizer, parameters = tt.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), model.parameters()

    @wrap
    def step(x):
        loss = model(x).square().mean()
        optimizer.step(loss.backward())
        return loss

    with tt.use_kernels("numpy"):
        step(x)
        expected = copy.deepcopy(model)(x).square().mean().item()
        assert model.astype(dtype) is model and all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
        first, second = step(x.astype(dtype)), step(x.astype(dtype))
    assert first.dtype == dtype and second.item() < first.item() == pytest.approx(expected, rel=0.03)
    assert {each.dtype for each in model.state_dict().values()} == {first.dtype, model.picked.dtype}
    assert f"Linear(4, 3, dtype={dtype})" in str(model.net)
    with pytest.raises(tt.DTypeError, match=f"takes {dtype}"):
        model(x)


def test_astype_leaves_plain_tables_wide():
    model = nn.Input((2,)).using(nn.Constant(tt.ones((2,))))
    model.links[0].rates = rates = tt.tensor([0.1234567])
    assert model.astype(bf16).links[0].rates is rates
    assert model(tt.ones((2,), bf16))[1].dtype == bf16
    assert model.astype(f64).links[0].rates.dtype == f64


def test_a_dtype_that_makes_no_sense_changes_nothing():
    layer = nn.Linear(2, 2).freeze()
    for mistake in (lambda: layer.astype(tt.i8), lambda: layer.astype("half"), lambda: layer.store_as(f64)):
        with pytest.raises(tt.DTypeError, match=r"astype: |store_as: "):
            mistake()
    with pytest.warns(UserWarning, match=r"call freeze\(\) first"):
        layer.unfreeze().store_as(bf16)
    assert layer.state_dict()["weight"].dtype == f32


class Adapted(nn.Module):
    """Frozen weights, one of them read directly as the head, and an adapter that trains."""

    def __init__(self, count=37, width=24):
        self.embedding, self.dense = nn.Embedding(count, width).freeze(), nn.Linear(width, width).freeze()
        self.adapter = nn.Linear(width, width)

    def __call__(self, tokens):
        hidden = self.dense(self.adapter(self.embedding(tokens))).tanh()
        return hidden @ self.embedding.weight.transpose(0, 1)


def outcome(model, tokens):
    logits = model(tokens)
    return logits, logits.square().mean().backward()[model.adapter.weight]


@each_way
@pytest.mark.parametrize(("dtype", "shape"), [(bf16, ()), (bf16, (1, 2)), (f16, (3, 7))])
def test_stored_weights_give_what_their_rounded_values_do(device, wrap, dtype, shape):
    stored, plain = Adapted().to(device).store_as(dtype), Adapted().to(device)
    state = stored.state_dict()
    assert [name for name, each in state.items() if each.dtype == dtype] == ["embedding.weight", "dense.weight"]
    plain.load_state_dict(state)
    tokens = (37 * tt.rand(shape, device=device)).astype(tt.i64)
    for ours, expected in zip(wrap(lambda: outcome(stored, tokens))(), outcome(plain, tokens), strict=True):
        assert_close(ours, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize(
    ("kernels", "wrap", "product"),
    [
        ("numpy", lambda function: function, nn.Linear.__call__),
        ("compiled", lambda function: function, nn.Linear.__call__),
        ("compiled", tt.jit, nn.Linear.__call__),
        ("compiled", tt.jit, lambda layer, x: x @ layer.weight.transpose(0, 1)),
    ],
    ids=["arrays", "generated", "jit", "jit, reading the weight"],
    indirect=["kernels"],
)
def test_a_stored_matrix_is_never_wide_as_a_whole(kernels, wrap, product, rows):
    with nn.skip_init():
        layer = nn.Linear(1000, 8001, bias=False).freeze().store_as(bf16)
    weight, x = tt.rand((8001, 1000), bf16), tt.rand((rows, 1000))
    layer.load_state_dict({"weight": weight})

    def there_and_back(x):
        y = product(layer, x.trace())
        return y, y.backward(y.detach())[x]

    wrap(there_and_back)(x)  # Compiling may grow tables that all tests share.
    POOL.reset()
    tracemalloc.start()
    try:
        y, gradient = wrap(there_and_back)(x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * weight.size * 0.6
    wide = weight.numpy().astype(float)
    assert_close(y, x.numpy() @ wide.T)
    assert_close(gradient, y.numpy() @ wide)


def test_a_stored_weight_loads_copies_reads_as_f32_and_can_train_again():
    layer, values = nn.Linear(2, 1, bias=False).freeze().store_as(bf16), tt.tensor([[257.0, 3.0]])
    layer.load_state_dict({"weight": values})
    twin = pickle.loads(pickle.dumps(layer))
    assert (twin.weight.dtype, twin.weight.tolist(), twin(tt.ones((2,))).tolist()) == (f32, [[256, 3]], [259])
    with pytest.raises(ValueError, match="read-only"):
        layer.weight.write(values)
    (stored,) = layer.unfreeze().parameters()
    assert layer(values).sum().backward()[stored].tolist() == [[256, 3]]
    assert layer.store_as(f32).weight is stored and stored.dtype == f32


def test_a_matrix_that_other_code_holds_stays_wide():
    model = Adapted()
    model.head = model.embedding.weight
    assert [name for name, each in model.store_as(bf16).state_dict().items() if each.dtype == bf16] == ["dense.weight"]
