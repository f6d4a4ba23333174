"""check_independent, check_causal and check_ignores find real leaks, and pass correct models."""

import zlib
from math import inf

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.shapes.dtypes import DTYPES
from typedtensor.testing import check_causal, check_ignores, check_independent

SHAPE = (5, 6, 4)
REAL = [[True] * length + [False] * (6 - length) for length in (6, 4, 1, 5, 3)]


@pytest.fixture(autouse=True)
def _array_kernels():
    with tt.use_kernels("numpy"):
        yield


def reordered_sum(x, axis):
    """The sum over an axis, in an order that depends on every element of `x`."""
    values = x.numpy()
    order = np.random.default_rng(zlib.crc32(values.tobytes())).permutation(values.shape[axis])
    return tt.from_numpy(values.take(order, axis).cumsum(axis).take([-1], axis))


def stabilised_over_everything(x):
    weights = (x - x.max()).exp()
    return weights / weights.sum(-1, keepdims=True)


def attention_hiding(x, hidden, by):
    return (x @ x.transpose(1, 2) + hidden.astype(x.dtype) * by).softmax(-1) @ x


def future(count, seen=0):
    return tt.arange(count).unsqueeze(0) > tt.arange(count).unsqueeze(1) + seen


def only_at(x, axis, target, source):
    """`x`, with one position added to one other."""
    spread = (slice(None),) * axis
    values = x.numpy().copy()
    values[(*spread, target)] += values[(*spread, source)]
    return tt.from_numpy(values)


MIXING = {
    "softmax": lambda x: x.softmax(0),
    "batch norm": lambda x: nn.BatchNorm1d(6)(x),
    "scaled by the largest": lambda x: x / x.abs().max(),
    "clipped to the smallest": lambda x: x - x.min(),
    "scrambling reshape": lambda x: x.reshape((6, 5, 4)).transpose(0, 1),
    "faint": lambda x: x + 1e-4 * x.mean(0),
    "beside masked logits": lambda x: (x + 0.01 * x.mean(0)).masked_fill(tt.arange(4) == 0, -1e9),
    "tiny": lambda x: 1e-12 * x.softmax(0),
    "a decision": lambda x: x > x.mean(),
    "in the second result": lambda x: {"fine": x, "both": (None, x - x.mean(0))},
}
INDEPENDENT = {
    "layers": lambda: nn.Input((nn.BATCH, 6, 4)).then(nn.Conv1d(6, 3, 2)).then(nn.LayerNorm(3)).then(nn.Linear(3, 2)),
    "attention": lambda: nn.MultiHeadAttention(4, 2),
    "compiled": lambda: tt.jit(lambda x: x.softmax(-1)),
    "batch norm in eval": lambda: nn.BatchNorm1d(6).eval(),
    "dropout": lambda: nn.Dropout(0.5),
    "stabilised": lambda: stabilised_over_everything,
    "reordered": lambda: lambda x: reordered_sum(x, 1),
    "cancelling": lambda: lambda x: reordered_sum(tt.concat([1000 * x, x, -1000 * x], 1), 1),
    "NaN in places": lambda: lambda x: x.log(),
    "writes its input": lambda: lambda x: (x * 2, x.clear()),
    "per-example gradients": lambda: lambda x: x.trace().sin().sum().backward()[x],
}


@pytest.mark.parametrize("name", MIXING)
def test_mixed_examples_are_found(name):
    with pytest.raises(AssertionError, match=r"check_independent: example \d.* reaches example \d"):
        check_independent(MIXING[name], tt.randn(SHAPE))


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_examples_pass_and_nothing_is_disturbed(name):
    f, x = INDEPENDENT[name](), tt.randn(SHAPE)
    before = x.tolist(), tt.random_state().tolist()
    check_independent(f, x)
    assert (x.tolist(), tt.random_state().tolist()) == before


def test_long_reordered_sums_pass_in_every_float():
    for dtype in (tt.f16, tt.f32, tt.f64):
        wide = tt.f64 if dtype is tt.f64 else tt.f32
        check_independent(lambda x: reordered_sum(x.astype(wide), 1).astype(x.dtype), tt.randn((3, 3000), dtype))  # noqa: B023


def test_a_sharp_softmax_of_sums_that_are_ordered_by_place_passes():
    table, weights = tt.randn((9, 512)), tt.randn((20, 512))

    def model(x):
        terms = (x.unsqueeze(1) * weights.unsqueeze(0)).numpy()
        logits = [np.roll(row, 37 * place, 1).cumsum(1)[:, -1] for place, row in enumerate(terms)]
        return tt.from_numpy(np.stack(logits)).softmax(1)

    check_independent(model, table)
    check_independent(lambda ids: model(table.gather(ids)), tt.arange(9))


def test_the_one_pair_that_leaks_is_named():
    with pytest.raises(AssertionError, match=r"example 77 reaches example 13: .*output\[1, 13\] went from"):
        check_independent(lambda x: only_at(x, 1, 13, 77) * tt.tensor([[0.0], [1.0]]), tt.randn((2, 100)), axis=-1)
    with pytest.raises(AssertionError, match="position 42 reaches position 41"):
        check_causal(lambda x: only_at(x, 0, 41, 42), tt.randn((100, 2)), axis=0)
    with pytest.raises(AssertionError, match=r"masked position \[3, 5\] reaches the output.*output\[\] went"):
        check_ignores(lambda x, real: x[3].sum(), tt.randn(SHAPE), tt.tensor(REAL))


def test_dependence_on_the_place_is_found():
    positions = tt.randn((5, 1, 4))
    with pytest.raises(AssertionError, match=r"example \d depends on its place"):
        check_independent(lambda x: x + positions, tt.randn(SHAPE))


def test_every_input_is_changed_within_what_it_can_take():
    table, x, ids = nn.Embedding(3, 4), tt.randn((3, 4)), tt.tensor([2, 0, 1])
    check_independent(lambda x, ids: x + table(ids), x, ids)
    for leaky in (lambda x, ids: x + table(ids).sum(0), lambda x, ids: x.sum(0) + table(ids)):
        with pytest.raises(AssertionError, match="reaches"):
            check_independent(leaky, x, ids)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("make", [tt.zeros, tt.ones, lambda shape: (tt.rand(shape) * 4 - 1).relu()])
def test_inputs_of_every_dtype_are_changed_even_if_constant(dtype, make):
    x, real = make(SHAPE).astype(dtype), tt.tensor(REAL)

    def centred(axis):
        wide = dtype if issubclass(dtype, tt.Complex) else tt.f32
        return lambda x, *_: x.astype(wide) - x.astype(wide).mean(axis, keepdims=True)

    for check, leaky, fine, more in [
        (check_independent, 0, 1, ()),
        (check_causal, 1, 0, ()),
        (check_ignores, 1, 2, (real,)),
    ]:
        check(centred(fine), x, *more)
        with pytest.raises(AssertionError, match="reaches"):
            check(centred(leaky), x, *more)


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda x: nn.attention(x, x, x),
        lambda: lambda x: attention_hiding(x, future(6, seen=1), -1e9),
        lambda: lambda x: attention_hiding(x, future(6).transpose(0, 1), -1e9),
        lambda: lambda x: attention_hiding(x, future(6), -1),
        lambda: lambda x: (x @ x.transpose(1, 2)).softmax(-1).masked_fill(future(6), 0) @ x,
        lambda: nn.Input((nn.BATCH, 6, 4)).then(nn.GRU(4, 3, bidirectional=True)).map(lambda both: both[0]),
    ],
)
def test_a_look_at_the_future_is_found(make):
    with pytest.raises(AssertionError, match=r"check_causal: position \d.* reaches position \d"):
        check_causal(make(), tt.randn(SHAPE))


def test_causal_models_pass():
    x, table, recurrent = tt.randn(SHAPE), nn.Embedding(7, 4), nn.LSTM(4, 3)
    check_causal(lambda x: attention_hiding(x, future(6), -1e4), x)
    check_causal(lambda x: attention_hiding(x.log(), future(6), -1e9), x.exp())  # 0 · NaN would spread.
    check_causal(lambda x: recurrent(x)[0], x)
    check_causal(lambda ids: nn.attention(table(ids), table(ids), table(ids), causal=True), tt.tensor([[6, 0, 3, 3]]))


def masked_mean(x, real):
    weights = real.astype(x.dtype).unsqueeze(2)
    return (x * weights).sum(1) / weights.sum(1)


@pytest.mark.parametrize(
    ("f", "leaks"),
    [
        (masked_mean, False),
        (lambda x, real: attention_hiding(x, ~real.unsqueeze(1), -1e4), False),
        (lambda x, real: x.masked_fill(~real.unsqueeze(2), -inf).max(1), False),
        (lambda x, real: x.mean(1), True),
        (lambda x, real: (x - 100).max(1), True),
        (lambda x, real: attention_hiding(x, ~real.unsqueeze(2), -1e9), True),
        (lambda x, real: masked_mean(x - x.mean((0, 1)), real), True),
    ],
)
def test_padding(f, leaks):
    real = tt.tensor(REAL)
    x = tt.randn(SHAPE).masked_fill(~real.unsqueeze(2), 0)
    if leaks:
        with pytest.raises(AssertionError, match=r"check_ignores: the masked position \[\d, \d\]"):
            check_ignores(f, x, real)
    else:
        check_ignores(f, x, real)


def test_rtol_says_what_counts_as_rounding():
    x = tt.randn(SHAPE)
    check_independent(MIXING["faint"], x, rtol=1e-2)
    with pytest.raises(AssertionError, match="reaches"):
        check_independent(INDEPENDENT["reordered"](), x, rtol=0)


def refusing_changes(x, real):
    assert x.tolist() == [1, 1]
    return x


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: check_independent(abs, x[:1]), ValueError, "needs at least 2"),
        (lambda x: check_independent(abs), TypeError, "at least one input"),
        (lambda x: check_independent(max, x, x[1:]), tt.ShapeError, "differ along axis 0"),
        (lambda x: check_independent(tt.Tensor.sum, x), tt.ShapeError, r"output has shape \(\)"),
        (lambda x: check_independent(len, x), tt.DTypeError, "must give tensors"),
        (lambda x: check_independent(lambda x: x * np.nan, x), ValueError, "no finite number"),
        (lambda x: check_independent(lambda x, n=iter(range(9)): x + next(n), x), AssertionError, "keeps state"),  # noqa: B008
        (lambda x: check_causal(abs, x, axis=3), tt.ShapeError, "check_causal: axis 3"),
        (lambda x: check_causal(abs, x.numpy()), tt.DTypeError, "needs a Tensor"),
        (lambda x: check_ignores(masked_mean, x, x), tt.DTypeError, "must be bool_"),
        (lambda x: check_ignores(masked_mean, x, x[0] > 0), tt.ShapeError, "begins"),
        (lambda x: check_ignores(masked_mean, x, x < 99), ValueError, "nothing is tested"),
        (lambda x: check_ignores(refusing_changes, tt.ones((2,)), tt.arange(2) > 0), ValueError, "every change"),
    ],
)
def test_a_check_that_could_show_nothing_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(tt.randn(SHAPE))


@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])
def test_made_up_inputs_stay_out_of_running_statistics(wrap):
    norm, x = nn.BatchNorm1d(3), tt.randn((4, 3))
    before = {name: value.tolist() for name, value in norm.state_dict().items()}
    with tt.use_kernels("numpy"), pytest.raises(AssertionError, match="reaches example"):
        check_independent(wrap(norm), x)
    assert {name: value.tolist() for name, value in norm.state_dict().items()} == before
