"""Each way in which work is laid over a GPU's threads, and its graphs, against NumPy or the CPU."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.testing import assert_close

pytestmark = pytest.mark.gpu
RANDOM = np.random.default_rng(0)


def whole_numbers(*shape):
    """Small ones, whose sums are exact in any order."""
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((5000, 37), (0,)),
        ((20_000, 3), (0,)),
        ((3, 17_000), (1,)),
        ((40, 5, 9, 11), (0, 2, 3)),
        ((7, 130, 40), (1,)),
        ((300, 7, 50), (0, 1, 2)),
        ((0, 40), (0,)),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_folds_over_any_axes(cuda, shape, axes, order):
    x, back = whole_numbers(*shape), tuple(reversed(range(len(shape))))
    ours = tt.tensor(x, device=cuda) if order == "C" else tt.tensor(x.T, device=cuda).permute(*back)
    np.testing.assert_array_equal(ours.sum(axes).numpy(), x.sum(axes))
    if x.size:
        np.testing.assert_array_equal((ours + 9).min(axes).numpy(), (x + 9).min(axes))


@pytest.mark.parametrize("width", [10, 128, 700, 1025, 4096, 16_500])
def test_rows_for_a_warp_and_for_a_block(cuda, width):
    def both_ways(x, g):
        y = x.trace().log_softmax(1)
        return y, y.backward(g)[x]

    x, g = tt.randn((3, width)), tt.randn((3, width))
    with tt.use_kernels("numpy"):
        expected = both_ways(x, g)
    for actual, wanted in zip(both_ways(x.to(cuda), g.to(cuda)), expected, strict=True):
        assert_close(actual.to("cpu"), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("width", [1, 3, 33, 128, 500])
def test_short_and_long_rows_that_do_not_merge(cuda, width):
    x, row, index = whole_numbers(9, 5, width), whole_numbers(width), RANDOM.integers(0, 9, 20)
    ours = tt.tensor(x, device=cuda)
    np.testing.assert_array_equal((ours[:, ::2] * tt.tensor(row, device=cuda)).numpy(), x[:, ::2] * row)
    np.testing.assert_array_equal(ours[:, 1].gather(tt.tensor(index, device=cuda)).numpy(), x[index, 1])


@pytest.mark.parametrize("dtype", [tt.f16, tt.bf16, tt.f32, tt.f64, tt.i32])
def test_products_of_every_layout(cuda, dtype):
    layouts = [
        lambda x: x[0, 0, ::2, :3],
        lambda x: x[0, 0, :3, ::2],
        lambda x: x[:, :3, :3, 3:],
        lambda x: x[:, ::2, 3:, :3],
        lambda x: x[::-1, 1:4, :3, :3],
        lambda x: x[:, :3, ::-2, :3],
    ]
    x = RANDOM.integers(-2, 3, (2, 6, 6, 6))
    ours = tt.tensor(x, device=cuda).astype(dtype)
    for left in layouts:
        for right in layouts:
            a, b = left(ours), right(ours).transpose(-1, -2)
            np.testing.assert_array_equal((a @ b).astype(tt.i64).numpy(), left(x) @ right(x).mT)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, dilation=2, groups=2),
        lambda: nn.Conv2d(4, 40, 5),
        lambda: nn.Conv2d(4, 4, 3, padding=1, groups=4),
        lambda: nn.Conv2d(4, 12, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=4),
        lambda: nn.MaxPool2d(3, stride=2, padding=1),
    ],
)
def test_windows(cuda, layer):
    def both_ways(layer, x):
        y = layer(x.trace())
        grads = y.square().sum().backward()
        return y, grads[x], *(grads[weight] for weight in layer.parameters())

    layer, x = layer(), tt.randn((3, 4, 9, 8))
    with tt.use_kernels("numpy"):
        expected = both_ways(layer, x)
    for actual, wanted in zip(both_ways(layer.to(cuda), x.to(cuda)), expected, strict=True):
        assert_close(actual.to("cpu"), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [tt.f16, tt.bf16])
def test_narrow_depthwise_convolution_sums_wide(cuda, dtype):
    def both_ways(device, dtype):
        layer = nn.Conv2d(3, 3, 3, stride=2, padding=1, groups=3, bias=False, dtype=dtype, device=device)
        layer.load_state_dict({"weight": tt.tensor(weight, device=device).astype(dtype)})
        x = tt.tensor(image, device=device).astype(dtype)
        y = layer(x.trace())
        grads = y.backward(tt.ones_like(y))
        return y.detach(), grads[x], grads[layer.weight]

    image, weight = whole_numbers(2, 3, 40, 40) + 3, whole_numbers(3, 1, 3, 3)
    for actual, wanted in zip(both_ways(cuda, dtype), both_ways("cpu", tt.f64), strict=True):
        assert actual.tolist() == wanted.astype(dtype).tolist()


@pytest.mark.parametrize(("dtype", "tolerance"), [(tt.f32, 1e-5), (tt.f16, 4e-3), (tt.bf16, 3e-2)])
def test_a_prompt_is_added_to_a_cache_whose_spare_rows_hold_nan(cuda, dtype, tolerance):
    q, k, v = (tt.randn(shape).astype(dtype) for shape in [(4, 20, 8), (2, 50, 8), (2, 50, 8)])
    k[:, 31:] = v[:, 31:] = float("nan")
    with tt.use_kernels("numpy"):
        wide = (x.astype(tt.f32) for x in (q, k, v))
        expected = nn.attention(*wide, causal=True, offset=11, grouped=True)
    at = tt.tensor(11, device=cuda)
    actual = nn.attention(q.to(cuda), k.to(cuda), v.to(cuda), causal=True, offset=at, grouped=True)
    assert_close(actual.astype(tt.f32).to("cpu"), expected, rtol=tolerance, atol=tolerance)


def test_a_graph_serves_new_addresses_and_numbers_and_stops_at_a_bad_index(cuda):
    def losses(device, wrap):
        tt.seed(0)
        model = nn.Input((nn.BATCH, 6)).then(nn.Linear(6, 8)).then(nn.Dropout(0.25)).then(nn.Linear(8, 8)).to(device)
        optimiser = tt.optim.AdamW(model.parameters(), lr=0.05, eps=1e-3)
        x, labels = tt.randn((7, 4, 6), device=device), (tt.arange(28) % 8).reshape((7, 4)).to(device)

        @wrap
        def step(x, labels):
            loss = nn.cross_entropy(model(x), labels)
            optimiser.step(loss.backward())
            return loss

        found = [step(x[0], labels[0]) for _ in range(3)]
        for at in range(7):
            optimiser.lr *= 0.8
            found.append(step(x[at], labels[at]))
        model.eval()
        for _ in range(3):
            step(x[0], labels[0])
        with pytest.raises(IndexError, match="Index out of bounds"):
            step(x[0], labels[1] + 8)
        return tt.stack([*found, step(x[0], labels[0])]).to("cpu")

    with tt.use_kernels("numpy"):
        expected = losses("cpu", lambda step: step)
    assert_close(losses(cuda, tt.jit), expected, rtol=1e-3)
