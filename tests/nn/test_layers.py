"""Layers' errors and edge cases. tests/parity/ compares their values and gradients with PyTorch's."""

import re

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import DTypeError, ShapeError, bool_, f16, f64, i64, nn
from typedtensor import zeros as z


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Linear(-1, 2), ShapeError, "Linear: in_features must be at least 0, got -1"),
        (lambda: nn.Linear(2, 2.0), ShapeError, "Linear: out_features must be an int, got 2.0"),
        (lambda: nn.Linear(2, 2, dtype=i64), DTypeError, "Linear: weights must be f16, bf16, f32 or f64, got i64"),
        (lambda: nn.Linear(2, 2)(z(())), ShapeError, "Linear: the last dimension of the input () must be 2"),
        (lambda: nn.Linear(2, 2)(z((2,), f64)), DTypeError, "the layer is f32 and its input f64"),
        (lambda: nn.Linear(2, 2)(np.zeros(2)), DTypeError, "Linear: needs a Tensor, got ndarray"),
        (lambda: nn.SparseLinear(4, 2, "gelu"), ValueError, "SparseLinear: activation must be None or one of"),
        (lambda: nn.SparseLinear(4, 2)(z((1, 4))), DTypeError, "SparseLinear: needs a Sparse input"),
        (lambda: nn.SparseLinear(4, 2)(tt.Sparse(z((1, 2), i64), 5)), ShapeError, "input (1, 5) must be 4"),
        (lambda: nn.Embedding(4, 2)(z((3,))), DTypeError, "Embedding: the index must have an integer dtype"),
        (lambda: nn.Embedding(4, 2)(tt.tensor([1, 4])), IndexError, "Index out of bounds"),
        (lambda: nn.Conv2d(3, 4, 3)(z((1, 8, 8, 3))), ShapeError, "3 channels at axis 1; channels come first"),
        (lambda: nn.Conv2d(3, 4, 3)(z((3, 8, 8))), ShapeError, "must be (batch, channels, height, width)"),
        (lambda: nn.Conv2d(3, 4, 5)(z((1, 3, 4, 8))), ShapeError, "a window of (5, 5) does not fit"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ShapeError, "3 channels do not divide into 2 groups"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), ShapeError, '"same" needs a stride of 1'),
        (lambda: nn.Conv2d(3, 4, 3, padding="full"), ShapeError, "padding must be a size"),
        (lambda: nn.Conv1d(3, 4, (3, 3)), ShapeError, "kernel must be an int or a tuple of 1"),
        (lambda: nn.ConvTranspose2d(1, 1, 2, 2, 0, 2), ShapeError, "output_padding 2 must be less than the stride"),
        (lambda: nn.ConvTranspose2d(1, 1, 1, 1, 2)(z((1, 1, 3, 3))), ShapeError, "is too small"),
        (lambda: nn.MaxPool2d(0), ShapeError, "MaxPool2d: kernel must be at least 1"),
        (lambda: nn.AvgPool2d(2, padding=2), ShapeError, "at most half of the kernel"),
        (lambda: nn.Upsample(1.5), ShapeError, "Upsample: factor must be an int"),
        (lambda: nn.Flatten()(z((3,))), ShapeError, "Flatten: axis 1 is out of range"),
        (lambda: nn.LayerNorm(3)(z((3, 1))), ShapeError, "LayerNorm: the last dimension"),
        (lambda: nn.LayerNorm(3, -1), ValueError, "LayerNorm: eps must be"),
        (lambda: nn.BatchNorm1d(3)(z((1, 3))), ValueError, "training needs two or more values a channel"),
        (lambda: nn.BatchNorm2d(3)(z((2, 1, 4, 4))), ShapeError, "must have 3 channels"),
        (lambda: nn.Dropout(1.5), ValueError, "Dropout: p must be a number from 0 to 1"),
        (lambda: nn.Dropout(True), ValueError, "Dropout: p must be a number from 0 to 1, got True"),
        (lambda: nn.LeakyReLU(float("nan")), ValueError, "LeakyReLU: negative_slope must be a finite number"),
        (lambda: nn.ELU("1"), ValueError, "ELU: alpha must be a finite number"),
        (lambda: nn.Linear(2, 2, f64), TypeError, "Linear: bias must be True or False"),
        (lambda: nn.ReLU().train("eval"), TypeError, "train: mode must be True or False"),
        (lambda: nn.ReLU().read_weight_gradients(z(())), DTypeError, "needs what loss.backward() returns"),
        (lambda: nn.attention(*[z((2, 3))] * 3, None, z((2, 2))), TypeError, "attention: causal must be True or"),
        (lambda: nn.GELU("fast"), ValueError, "GELU: approximate must be"),
        (lambda: nn.Tanh()(z((2,), i64)), DTypeError, "Tanh: needs a floating-point tensor"),
        (lambda: nn.MultiHeadAttention(8, 3), ShapeError, "width 8 does not divide into 3 heads"),
        (lambda: nn.MultiHeadAttention(8, 2)(z((3, 4, 8)), mask=z((3, 4, 4), bool_)), ShapeError, "(3, 2, 4, 4)"),
        (lambda: nn.attention(z((2, 3)), z((4, 5)), z((4, 3))), ShapeError, "the same width, not 3 and 5"),
        (lambda: nn.attention(z((2, 3)), z((4, 3)), z((5, 3))), ShapeError, "the same length, not 4 and 5"),
        (lambda: nn.attention(*[z((2, 3))] * 3, z((2, 2), i64)), DTypeError, "the mask must be bool_"),
        (lambda: nn.GRU(3, 4)(z((2, 5, 3)), z((2, 4))), ShapeError, "needs a state of (1, 2, 4), got (2, 4)"),
        (lambda: nn.LSTM(3, 4)(z((2, 5, 3)), z((1, 2, 4))), DTypeError, "the state must be a pair"),
        (lambda: nn.LSTM(3, 4)(z((2, 0, 3))), ShapeError, "at least one step"),
        (lambda: nn.cross_entropy(z((2, 5, 3)), z((2, 3), i64)), ShapeError, "the labels must be (2, 5), got (2, 3)"),
        (lambda: nn.cross_entropy(z((2, 3)), z((2,))), DTypeError, "the labels must have an integer dtype"),
        (lambda: nn.cross_entropy(z((2, 3)), z((2, 1))), ShapeError, "(2, 3) and (2, 1) must be the same"),
        (lambda: nn.cross_entropy(z((2, 3)), z((2, 3)), weight=z((2,))), ShapeError, "weight must be (3), one for"),
        (lambda: nn.cross_entropy(z((2, 3)), z((2, 3)), ignore_index=0), ValueError, "needs integer labels"),
        (lambda: nn.bce_with_logits(z((2, 3)), z((2, 3)), pos_weight=z((2,))), ShapeError, "bce_with_logits"),
        (lambda: nn.cross_entropy(z((2, 3)), tt.tensor([0, -1])), IndexError, "cross_entropy"),
        (lambda: nn.huber_loss(z((2,)), z((2,)), 0), ValueError, "delta must be a positive number"),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=re.escape(message)):
        mistake()


@pytest.mark.parametrize("loss", [nn.mse_loss, nn.l1_loss, nn.huber_loss, nn.bce_with_logits, nn.kl_div])
def test_losses_never_broadcast(loss):
    with pytest.raises(ShapeError, match=rf"{loss.__name__}: shapes \(4, 1\) and \(4, 4\) must be the same"):
        loss(z((4, 1)), z((4, 4)))


LAYERS = [
    (lambda **options: nn.Linear(3, 2, **options), (3,), (2,)),
    (lambda **options: nn.Conv1d(2, 3, 2, padding="same", **options), (2, 5), (3, 5)),
    (lambda **options: nn.Conv2d(2, 4, 3, 2, 1, groups=2, **options), (2, 5, 6), (4, 3, 3)),
    (lambda **options: nn.ConvTranspose2d(2, 3, 2, 2, **options), (2, 3, 4), (3, 6, 8)),
    (lambda **options: nn.LayerNorm(4, **options), (4,), (4,)),
    (lambda **options: nn.RMSNorm(4, **options), (4,), (4,)),
    (lambda **options: nn.BatchNorm2d(2, **options).eval(), (2, 3, 3), (2, 3, 3)),
    (lambda **options: nn.MultiHeadAttention(4, 2, **options), (3, 4), (3, 4)),
    (lambda **_: nn.MaxPool2d(2), (2, 5, 4), (2, 2, 2)),
    (lambda **_: nn.AvgPool2d(2), (2, 5, 4), (2, 2, 2)),
    (lambda **_: nn.AvgPool2d(3, 1), (2, 5, 4), (2, 3, 2)),
    (lambda **_: nn.Upsample(2), (2, 1, 2), (2, 2, 4)),
    (lambda **_: nn.Flatten(), (2, 3), (6,)),
    (lambda **_: nn.ELU(), (3,), (3,)),
]


@pytest.mark.parametrize(("make", "given", "expected"), LAYERS)
@pytest.mark.parametrize(("batch", "dtype", "device"), [(0, f64, "cpu"), (2, f16, "cpu"), (10**9, f64, "meta")])
def test_empty_batches_half_precision_and_the_meta_device(make, given, expected, batch, dtype, device):
    layer, x = make(dtype=dtype, device=device), tt.randn((batch, *given), dtype, device=device).trace()
    y = layer(x)
    assert (y.shape, y.dtype, y.device) == ((batch, *expected), dtype, device)
    assert layer.check(x) == y.shape
    grads = y.sum().backward()
    assert all((grads[each].shape, grads[each].dtype) == (each.shape, dtype) for each in (x, *layer.parameters()))


def test_convolution_against_a_plain_loop():
    layer, x = nn.Conv2d(2, 3, (2, 3), stride=(2, 1), padding=1, dtype=f64), tt.randn((2, 2, 5, 4), f64)
    padded, y = np.pad(x.numpy(), [(0, 0), (0, 0), (1, 1), (1, 1)]), layer(x).numpy()
    for image, channel, row, column in np.ndindex(2, 3, 3, 4):
        patch = padded[image, :, 2 * row : 2 * row + 2, column : column + 3]
        expected = (patch * layer.weight.numpy()[channel]).sum() + layer.bias.numpy()[channel]
        assert y[image, channel, row, column] == pytest.approx(expected)


@pytest.mark.parametrize("mask", [tt.tensor([[False, True], [True, True]]), tt.tensor([[-np.inf, 0.0], [0.0, 0.0]])])
def test_a_fully_masked_row_gives_zeros_and_finite_gradients(mask):
    x = tt.randn((2, 3)).trace()
    y = nn.attention(x, x, x, mask, causal=True)
    assert y[0].tolist() == [0, 0, 0]
    assert np.isfinite(y.sum().backward()[x].numpy()).all()


def test_dropout_keeps_the_mean_draws_afresh_and_stops_in_eval():
    tt.seed(0)
    layer, x = nn.Dropout(0.75), tt.ones((4000,)).trace()
    y = layer(x)
    assert set(y.tolist()) == {0, 4}
    assert y.mean().item() == pytest.approx(1, abs=0.1)
    assert y.sum().backward()[x].tolist() == y.tolist() != layer(x).tolist()
    assert set(layer.eval()(x).tolist()) == {1}
    assert set(nn.Dropout(1)(x).tolist()) == {0}


def test_losses_where_a_term_is_zero_times_infinity():
    log_probabilities = tt.tensor([0.0, -np.inf]).trace()
    loss = nn.kl_div(log_probabilities, tt.tensor([1.0, 0.0]))
    assert (loss.item(), loss.backward()[log_probabilities].tolist()) == (0, [-0.5, 0])
    assert nn.cross_entropy(tt.tensor([[0.0, -np.inf]]), tt.tensor([0])).item() == 0
    assert nn.cross_entropy(z((2, 3)), tt.tensor([-100, -100]), ignore_index=-100).item() == 0


def test_a_subclass_keeps_its_layers_rule():
    class Doubled(nn.Linear):
        def __call__(self, x):
            return 2 * super().__call__(x)

    assert repr(Doubled(3, 2, dtype=f64)) == "Doubled(3, 2, dtype=f64)"
    with pytest.raises(ShapeError, match="Linear: the last dimension"):
        Doubled(3, 2)(z((2,)))


@pytest.mark.parametrize("shape", [(), (3,), (4, 3), (2, 1, 3)])
def test_class_weights_go_with_labels_of_any_rank(shape):
    logits, labels, weight = tt.randn((*shape, 4)), tt.randint(4, shape), tt.rand((4,)) + 1
    factors, plain = weight.numpy()[labels.numpy()], nn.cross_entropy(logits, labels, reduction="none").numpy()
    for ignored in (None, -100):
        loss = nn.cross_entropy(logits, labels, weight=weight, ignore_index=ignored)
        assert loss.item() == pytest.approx(np.average(plain, weights=factors), rel=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])
def test_weighted_losses_by_hand_with_classes_and_rows_that_are_ruled_out(wrap):
    @wrap
    def losses(logits, weight):
        logits, labels = logits.trace(), tt.tensor([0, 1, -100])
        soft = nn.cross_entropy(logits[:2], tt.tensor([[0.25, 0.75, 0.0]] * 2), weight=weight)
        hard = nn.cross_entropy(logits, labels, weight=weight, ignore_index=-100)
        binary = nn.bce_with_logits(logits[0, :2], tt.tensor([1.0, 0.0]), pos_weight=weight[:2])
        return tt.stack([soft, hard, binary]), (soft + hard).backward()[logits]

    logits = tt.tensor([[0.0, 0.0, -np.inf], [0.0, 0.0, -np.inf], [np.nan, 0.0, 0.0]])
    with tt.use_kernels("numpy"):
        values, gradient = losses(logits, tt.tensor([2.0, 4.0, 8.0]))
    assert values.tolist() == pytest.approx(np.log(2) * np.array([3.5, 1, 1.5]))
    assert gradient[:, 0].tolist() == pytest.approx([0.625 - 1 / 6, 0.625 + 1 / 3, 0])


def test_a_dropped_channel_is_zero_whatever_it_held(device):
    x = tt.full((9, 7, 3, 2), np.inf, device=device).trace()
    y = nn.Dropout2d(0.25)(x)
    is_kept = y.detach().numpy()[:, :, :1, :1] != 0
    assert 30 < is_kept.sum() < 60
    np.testing.assert_array_equal(y.detach().numpy(), np.where(is_kept, x.detach().numpy(), 0))
    np.testing.assert_allclose(y.backward(tt.ones_like(y))[x].numpy(), np.broadcast_to(is_kept / 0.75, x.shape), 1e-6)
