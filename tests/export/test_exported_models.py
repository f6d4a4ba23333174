"""Layers, open sizes, names and refusals of `tt.export_onnx`, with ONNX Runtime as the judge."""

import random
from dataclasses import dataclass
from math import inf
from typing import Literal, TypeVar

import pytest
from onnx_runs import Exported, assert_same

import typedtensor as tt
from typedtensor import Rank1, Rank2, Rank3, Tensor, f32, nn
from typedtensor.export.onnx import files

B, T = TypeVar("B", bound=tt.Dim), TypeVar("T", bound=tt.Dim)


@pytest.fixture(autouse=True)
def _array_kernels():
    with tt.use_kernels("numpy"):
        yield


def leaves(result):
    return [x for part in result for x in leaves(part)] if isinstance(result, tuple) else [result]


LAYERS = {
    "Linear": (lambda: nn.Linear(4, 3), (5, 2, 4), "MatMul"),
    "LayerNorm": (lambda: nn.LayerNorm(4), (5, 4), "LayerNormalization"),
    "RMSNorm": (lambda: nn.RMSNorm(4), (5, 4), "RMSNormalization"),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), (2, 4, 3, 3), "ReduceSum"),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(4), (2, 4, 3, 3), "Mul"),
    "Conv1d": (lambda: nn.Conv1d(4, 2, 3, padding=1), (2, 4, 7), "Conv"),
    "Conv2d": (lambda: nn.Conv2d(4, 6, (3, 2), 2, (2, 1), dilation=2, groups=2), (2, 4, 9, 8), "Conv"),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1), (2, 4, 5, 3), "ConvTranspose"),
    "MaxPool2d": (lambda: nn.MaxPool2d(3, 2, 1), (2, 4, 9, 8), "MaxPool"),
    "AvgPool2d": (lambda: nn.AvgPool2d(3, 2, 1), (2, 4, 9, 8), "Conv"),
    "Upsample": (lambda: nn.Upsample(2), (2, 4, 3, 2), None),
    "LSTM": (lambda: nn.LSTM(4, 3, 2, bidirectional=True), (2, 5, 4), "LSTM"),
    "GRU": (lambda: nn.GRU(4, 3, 2, bidirectional=True), (2, 5, 4), "GRU"),
    "Dropout": (nn.Dropout, (2, 3), None),
    "store_as": (lambda: nn.Linear(4, 3).freeze().store_as(tt.bf16), (5, 4), "MatMul"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_onnxs_own_operator_at_any_batch(name, tmp_path):
    make, shape, operator = LAYERS[name]
    layer = make().eval()
    layer.set_weights({key: tt.randn(x.shape).astype(x.dtype) for key, x in layer.named_parameters().items()})
    exported = Exported(tmp_path, layer, tt.randn(shape), dynamic=True)
    assert operator is None or operator in exported.operators
    for batch in (1, 7):
        x = tt.randn((batch, *shape[1:]))
        assert_same(exported(x), leaves(layer(x)), 1e-3)


@pytest.mark.parametrize("stack", [(), (4,), (2, 4), (3, 2, 4)])
@pytest.mark.parametrize("mask", [None, "keys", "queries", "float"])
@pytest.mark.parametrize("offset", [None, 0, 2])
def test_attention(stack, mask, offset, tmp_path):
    groups = (*stack[:-1], 2) if stack else ()
    given = [tt.randn((*stack, 3, 8)), tt.randn((*groups, 5, 8)), tt.randn((*groups, 5, 6))]
    masks = {"keys": tt.arange(5) > 0, "queries": tt.arange(3)[:, None] > 0, "float": tt.randn((*stack, 3, 5))}
    given += [masks[mask]] if mask else []
    options = {} if offset is None else {"causal": True, "offset": offset}

    def attend(q, k, v, mask=None):
        return nn.attention(q, k, v, mask=mask, grouped=bool(stack), **options)

    exported = Exported(tmp_path, attend, *given)
    assert "Attention" in exported.operators
    assert_same(exported(*given), attend(*given))


def test_a_row_that_is_all_hidden_has_no_weights(tmp_path):
    x = tt.tensor([[-inf, -inf], [0.0, -inf]])
    assert Exported(tmp_path, lambda x: x.softmax(-1), x)(x)[0].tolist() == [[0, 0], [1, 0]]


def test_minilm_has_a_named_batch_and_length(tmp_path):
    minilm = pytest.importorskip("examples.minilm")
    model = minilm.Encoder(minilm.Config(vocabulary=50, positions=20, width=8, heads=2, hidden=16, depth=2))

    def batch(rows, length):
        tokens = tt.randint(50, (minilm.Rows(rows), minilm.Time(length)))
        return tokens, tokens > 9

    exported = Exported(tmp_path, model, *batch(1, 2), dynamic=True)
    assert exported.dims() == {"tokens": ["Rows", "Time"], "real": ["Rows", "Time"]}
    assert exported.dims("output") == {"output": ["Rows", 8]}
    assert {weight.name for weight in exported.graph.initializer} == set(model.state_dict())
    for given in (batch(1, 1), batch(3, 20), batch(8, 8)):
        assert_same(exported(*given), model(*given))


def test_arithmetic_on_sizes_is_exported(tmp_path):
    def halves(x: Tensor[Rank2[B, T], f32]):
        length = x.shape[1]
        return x[:, length // 2 :].flip(1).mean(1) / length**0.5, x[::2, -1], x.flatten().cumprod(0)

    exported = Exported(tmp_path, halves, tt.randn((4, 6)), dynamic=True)
    for shape in ((1, 3), (5, 9), (6, 4)):
        x = tt.randn(shape)
        assert_same(exported(x), halves(x))


def test_sizes_that_would_take_another_branch_are_refused(tmp_path):
    def branching(x: Tensor[Rank1[T], f32]):
        return x * 2 if x.shape[0] > 4 and x.shape[0] != 9 else x

    exported = Exported(tmp_path, branching, tt.ones((6,)), dynamic=True)
    assert exported(tt.ones((5,)))[0].tolist() == [2] * 5
    for size in (4, 9):
        with pytest.raises(Exception, match="sizes_are_outside_what_was_exported"):
            exported(tt.ones((size,)))


def test_a_dim_that_python_loops_over_is_fixed(tmp_path):
    def looping(x: Tensor[Rank3[B, T, Literal[2]], f32]):
        return sum(x[:, at] for at in range(x.shape[1]))

    assert Exported(tmp_path, looping, tt.ones((4, 3, 2)), dynamic=True).dims() == {"x": ["B", 3, 2]}


def test_records_name_the_inputs_and_outputs(tmp_path):
    @dataclass
    class Pair:
        left: Tensor
        right: Tensor

    def f(pair, scale, x):
        return {"total": pair.left + pair.right * scale, "x": x}

    x, y = tt.randn((2,)), tt.randn((2,))
    exported = Exported(tmp_path, f, Pair(x, x), 3, x)
    assert list(exported.dims()) == ["pair.left", "pair.right", "x"]
    assert next(iter(exported.dims("output"))) == "total"
    assert_same(exported(x, y, y), (x + 3 * y, y))


def test_writes_to_a_local_tensor_and_gradients_are_exported(tmp_path):
    def f(x, at):
        canvas = tt.zeros((4, 3))
        canvas.transpose(0, 1)[1:, ::2].write(x[:2, :2])
        canvas.write_at(0, at, x[2:])
        x = x.trace()
        return canvas, (x[1:].sin().sum() + x.gather(at[None]).square().sum()).backward()[x]

    x, at = tt.randn((3, 3)), tt.tensor(2)
    assert_same(Exported(tmp_path, f, x, at - 1)(x, at), f(x, at))


def test_large_weights_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_INLINE", 5000)
    layer, x = nn.Sequential(nn.Linear(30, 41), nn.Linear(41, 20)), tt.randn((2, 30))
    assert_same(Exported(tmp_path, layer, x)(x), layer(x))
    assert (tmp_path / "model.onnx").stat().st_size < 5000 < (tmp_path / "model.onnx.data").stat().st_size


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (nn.Dropout(), "call eval"),
        (nn.BatchNorm1d(3), "writes to running_mean"),
        (lambda x: x.write(x * 2) or x, "writes to x"),
        (lambda x: x * random.random(), "no graph can hold"),
        (lambda x: 1, "returns no tensor"),
        (lambda x, y: x, "do not fit"),
        (lambda x: x * x.sum().item(), "no values"),
    ],
)
def test_a_refusal_changes_nothing(function, message, tmp_path):
    path, x = tmp_path / "model.onnx", tt.ones((2, 3))
    path.write_text("the old one")
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        tt.export_onnx(function, (x,), path)
    assert (list(tmp_path.iterdir()), path.read_text(), x.sum().item()) == ([path], "the old one", 6)


class Counting(nn.Module):
    def __init__(self):
        self.last = None

    def __call__(self, x):
        self.last = x * 2
        return x


def test_a_module_that_keeps_what_it_computes_is_refused_and_left_alone(tmp_path):
    module = Counting()
    with pytest.raises(ValueError, match=r"changes .*last"):
        tt.export_onnx(module, (tt.ones((2,)),), tmp_path / "model.onnx")
    assert module.last is None


def test_transforms_are_exported(tmp_path):
    cell = nn.Linear(3, 3)

    def step(state, x):
        return tt.recompute(cell)(state).tanh() + x, state.sum()

    def f(xs):
        return *tt.scan(step, xs[0], xs), tt.vmap(tt.grad(lambda x: cell(x).sin().sum()))(xs)

    xs = tt.randn((5, 3))
    exported = Exported(tmp_path, f, xs * 0)
    assert "Scan" in exported.operators
    assert_same(exported(xs), f(xs))
