"""`Module.quantize`: its values, its errors, and what it stores."""

import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import DTypeError, ShapeError, f32, nn, optim
from typedtensor.testing import assert_close

STORED = Path(__file__).parents[1] / "fixtures/quantized_v1.safetensors"
each_size = pytest.mark.parametrize("bits", [8, 4])


class Tied(nn.Module):
    """Frozen matrices of ragged sizes, one of them both table and head, and an adapter that trains."""

    def __init__(self, count=37, width=70):
        self.table, self.dense = nn.Embedding(count, width).freeze(), nn.Linear(width, width).freeze()
        self.adapter, self.head = nn.Linear(width, width), nn.Linear(width, count, bias=False)
        self.head.weight = self.table.weight

    def __call__(self, tokens):
        hidden = self.dense(self.adapter(self.table(tokens))).tanh()
        return self.head(hidden) + hidden @ self.table.weight.transpose(0, 1)


def as_the_manual_says(data):
    """Decodes one element at a time."""
    data = data.tobytes()
    version, bits, rows, columns = struct.unpack_from("<4I", data)
    assert version == 1

    def element(r, c):
        start = 64 * (1 + (r // 16 * -(-columns // 64) + c // 64) * (1 + 2 * bits)) + 4 * (r % 16)
        c %= 64
        (scale,) = struct.unpack("<f", bytes(2) + data[start + c // 32 * 2 :][:2])
        if bits == 8:
            return (data[start + 64 * (1 + c // 4) + c % 4] - 128) * scale
        k = (data[start + 64 * (1 + c // 8) + c % 4] >> (c & 4) & 15) - 8
        return k * (8 + abs(k)) * scale

    return np.array([[element(r, c) for c in range(columns)] for r in range(rows)], np.float32)


@each_size
def test_a_stored_file_opens_and_means_what_the_manual_says(any_device, bits):
    state = tt.load(STORED)
    layer = nn.Linear(70, 19, bias=False).freeze().quantize(bits)
    layer.load_state_dict({"weight": state[f"in_{bits}_bits"]})
    values = layer.to(any_device).weight.to("cpu").numpy()
    np.testing.assert_array_equal(values, as_the_manual_says(state[f"in_{bits}_bits"].numpy()))
    original = np.sin(np.arange(19 * 70.0)).reshape(19, 70) * np.logspace(-3, 3, 19)[:, None]
    assert (np.abs(values - original).max(1) <= np.abs(original).max(1) / (200 if bits == 8 else 4)).all()


@each_size
def test_it_rounds_no_worse_than_plain_rounding(kernels, bits):
    w = np.random.default_rng(0).standard_t(5, (64, 256)).astype(np.float32)
    w[0], w[1], w[2] = 0, w[1] * 1e-30, w[2] * 1e30
    layer = nn.Embedding(64, 256).freeze()
    layer.weight.write(tt.tensor(w))
    values = layer.quantize(bits)(tt.arange(64)).numpy().astype(float)
    blocks = w[1:].astype(float).reshape(-1, 32)
    largest = np.abs(blocks).max(1, keepdims=True)
    step = largest / (2 ** (bits - 1) - 1)
    plain, ours = (x.reshape(blocks.shape) - blocks for x in (np.rint(blocks / step) * step, values[1:]))
    assert not values[0].any()
    assert np.mean((ours / largest) ** 2) <= np.mean((plain / largest) ** 2) * (1 if bits == 8 else 0.7)


@each_size
@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])
def test_results_and_gradients_are_those_of_the_rounded_weights(device, wrap, bits):
    model = Tied().to(device).quantize(bits)
    plain, tokens = pickle.loads(pickle.dumps(model)).store_as(f32), tt.randint(37, (3, 4), device=device)
    assert [name for name, x in model.state_dict().items() if x.dtype == tt.u8] == [
        f"{name}.weight" for name in ("table", "dense", "head")
    ]

    def outcome(model):
        logits = model(tokens)
        return logits, logits.square().mean().backward()[model.adapter.weight]

    for ours, wanted in zip(wrap(lambda: outcome(model))(), outcome(plain), strict=True):
        assert_close(ours, wanted, rtol=0, atol=0.02 * wanted.abs().max().item())
    with pytest.raises(IndexError, match=r"embedding: Index out of bounds: index=\[37, 0\]"):
        wrap(model.table)(tt.tensor([37], device=device)).tolist()


def test_adapters_train_and_other_readings_work():
    model, tokens = Tied().quantize(8), tt.arange(12)
    optimizer, before = optim.AdamW(model.parameters(), lr=0.01), model.state_dict()
    losses = []
    for _ in range(10):
        losses.append(loss := nn.cross_entropy(model(tokens), tokens + 1))
        optimizer.step(loss.backward())
    assert losses[-1].item() < losses[0].item() / 2
    assert model.state_dict()["dense.weight"].tolist() == before["dense.weight"].tolist()
    assert model.check(tokens) == (12, 37) and "Embedding(37, 70)" in model.summary(tokens)
    assert_close(tt.vmap(model)(tokens), model(tokens))


@each_size
def test_its_state_loads_as_it_is_and_floats_are_quantized_as_they_load(tmp_path, bits):
    model = Tied()
    floats = model.state_dict()
    tt.save(model.quantize(bits).state_dict(), tmp_path / "model.safetensors")
    for state in (tt.load(tmp_path / "model.safetensors"), floats):
        with nn.skip_init():
            twin = Tied().quantize(bits)
        twin.load_state_dict(state)
        assert twin(tt.arange(5)).tolist() == model(tt.arange(5)).tolist()
    with pytest.raises(ShapeError, match=rf"table.weight is \(37, 70\) in {bits} bits .*, not \(38, 70\)"):
        Tied(count=38).quantize(bits).load_state_dict(model.state_dict())
    with pytest.raises(ShapeError, match=f"not .* in {12 - bits} bits"):
        Tied().quantize(12 - bits).load_state_dict(model.state_dict())


@each_size
def test_a_summary_counts_weights_and_not_bytes(bits):
    assert Tied().quantize(bits).summary(tt.arange(3)) == Tied().summary(tt.arange(3))


@pytest.mark.parametrize("narrow", [lambda m: m.quantize(4), lambda m: m.store_as(tt.bf16)], ids=["4", "bf16"])
def test_assigning_to_a_narrow_matrix_makes_and_keeps_ties(narrow):
    table, head = narrow(nn.Embedding(37, 70).freeze()), nn.Linear(70, 37, bias=False)
    head.weight = table.weight
    assert head.parameters()[0] is table.parameters()[0] and head.parameters()[0].dtype != f32
    assert_close(head(tt.eye(70)), table.weight.T, atol=0.05)
    head.weight = values = tt.randn((37, 70))
    assert table(tt.arange(37)).tolist() == values.tolist()


@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])
def test_an_optimizer_follows_a_matrix_that_is_quantized_and_widened(wrap):
    model, tokens = Tied(), tt.arange(4)
    early = optim.AdamW(model.parameters())
    late = optim.AdamW(model.quantize().parameters(), lr=0.5, weight_decay=0)
    late.load_state_dict(early.state_dict())
    assert late.state_dict()["dense.weight.exp_avg"].size == 0
    step = wrap(lambda: late.step(model(tokens).square().sum().backward()))
    step()
    before = model.store_as(f32).unfreeze().dense.weight.clone()
    step()
    assert (model.dense.weight - before).abs().mean().item() == pytest.approx(late.lr, rel=0.01)


def test_a_matrix_that_is_widened_again_has_its_axes_names():
    class Class(tt.Axis): ...

    layer = nn.Linear(40, Class(3), bias=False).freeze().quantize()
    layer.load_state_dict({"weight": tt.ones((3, 40))})
    assert isinstance(layer.store_as(f32)(tt.ones((40,))).shape[0], Class)


def test_mistakes_change_nothing():
    model = Tied()
    model.dense.weight.write(model.dense.weight.masked_fill(tt.arange(70) == 69, np.inf))
    with pytest.raises(ValueError, match=r"quantize: dense\.weight holds NaN or infinity"):
        model.quantize()
    for bits in (3, 16, 8.0, "8", None, True):
        with pytest.raises(ValueError, match="bits must be 8 or 4"):
            model.quantize(bits)
    with pytest.raises(ValueError, match="call freeze"):
        model.adapter.quantize()
    assert {x.dtype for x in model.parameters()} == {f32.dtype}
    layer = nn.Linear(3, 2).freeze().quantize(8).quantize(8)
    with pytest.raises(ValueError, match="has other bits already"):
        layer.quantize(4)
    for mistake in (layer.unfreeze, lambda: layer.astype(tt.bf16)):
        with pytest.raises(DTypeError, match="weight is quantised; widen it first"):
            mistake()
    with pytest.raises(DTypeError, match="cannot train; widen it first"):
        nn.freeze(layer.parameters()[0], False)
    with pytest.raises(DTypeError, match=r"weight is \(2, 3\) in 8 bits .* quantize the model alike"):
        nn.Linear(3, 2).load_state_dict(layer.state_dict())
    with pytest.raises(ValueError, match=r"needs astype\(f32\)"):
        nn.Linear(3, 2, dtype=tt.bf16).freeze().quantize()
    with pytest.raises(ValueError, match="read-only"):
        layer.weight.clear()


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 300])
def test_a_quantized_matrix_is_never_wide_as_a_whole(kernels, rows):
    layer, x = nn.Linear(3000, 4001, bias=False).freeze().quantize(4), tt.randn((rows, 3000))
    step = tt.jit(lambda x: layer(x.trace()).sum().backward()[x])
    tracemalloc.start()
    gradient = step(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 3000 * 4001 * (0.5 if rows == 1 else 0.9)
    assert_close(gradient[0], layer.weight.sum(0), atol=1e-3)
