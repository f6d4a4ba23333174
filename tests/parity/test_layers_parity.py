"""Every layer and loss beside PyTorch's: names, initial distributions, values and gradients."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import f64, nn

torch = pytest.importorskip("torch")
functional = torch.nn.functional

# Name, arguments, keywords and input shape: each is made by the same call in both libraries.
WEIGHTED = [
    ("Linear", (5, 3), {}, (5,)),
    ("Linear", (5, 3), {"bias": False}, (2, 4, 5)),
    ("Conv1d", (4, 6, 3), {}, (2, 4, 9)),
    ("Conv1d", (4, 6, (3,), 2, 1, 2, 2), {}, (2, 4, 11)),
    ("Conv1d", (2, 3, 4), {"padding": "same"}, (2, 2, 7)),
    ("Conv2d", (3, 4, 3), {"padding": "valid"}, (2, 3, 6, 7)),
    ("Conv2d", (4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2), {"bias": False}, (2, 4, 8, 7)),
    ("Conv2d", (3, 3, (2, 3)), {"padding": "same", "dilation": (1, 2), "groups": 3}, (1, 3, 5, 6)),
    ("Conv2d", (3, 5, 1, 2), {}, (2, 3, 6, 5)),
    ("Conv3d", (2, 3, 2), {"padding": "same"}, (2, 2, 4, 5, 3)),
    ("Conv3d", (4, 6, (3, 2, 1), (2, 1, 2), (1, 0, 1), (2, 1, 1), 2), {}, (2, 4, 8, 4, 5)),
    ("ConvTranspose1d", (4, 6, 3, 2, 1, 1, 2), {"dilation": 2}, (2, 4, 5)),
    ("LSTMCell", (3, 4), {}, (5, 3)),
    ("GRUCell", (3, 4, False), {}, (3,)),
    ("ConvTranspose2d", (3, 4, 2, 2), {}, (2, 3, 4, 5)),
    ("ConvTranspose2d", (4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2), {"dilation": (2, 1)}, (2, 4, 4, 3)),
    ("LayerNorm", (6,), {}, (2, 3, 6)),
    ("LayerNorm", (6, 1e-2), {"bias": False}, (4, 6)),
    ("LayerNorm", (6,), {"elementwise_affine": False}, (6,)),
    ("RMSNorm", (6,), {}, (2, 3, 6)),
    ("RMSNorm", (6, 1e-2, False), {}, (3, 6)),
    ("GroupNorm", (2, 6), {}, (3, 6, 4, 5)),
    ("GroupNorm", (1, 4, 1e-2), {}, (3, 4)),
    ("GroupNorm", (3, 3, 1e-2, False), {}, (2, 3, 5)),
    ("BatchNorm1d", (4,), {}, (5, 4)),
    ("BatchNorm1d", (4, 1e-2, 0.3, False), {}, (3, 4, 5)),
    ("BatchNorm2d", (3,), {}, (2, 3, 4, 5)),
]
PLAIN = [
    ("MaxPool2d", (2,), {}, (2, 3, 7, 6)),
    ("MaxPool2d", ((3, 2), (2, 1), 1), {}, (2, 3, 7, 6)),
    *[("MaxPool2d", each, {"ceil_mode": True}, (2, 3, 7, 6)) for each in [(2,), (3, 2), (3, 1, 1), (2, 3, 1), (1, 4)]],
    *[(name, (), {}, (30, 40)) for name in ["ReLU6", "Hardswish", "Mish"]],
    ("AvgPool2d", ((2, 3),), {}, (2, 3, 7, 8)),
    ("AvgPool2d", (3, 2, 1), {}, (2, 3, 7, 6)),
    *[("AdaptiveAvgPool2d", (size,), {}, (2, 3, 7, 6)) for size in (1, (3, 2), (9, 6))],
    ("Flatten", (), {}, (2, 3, 4)),
    ("Flatten", (0, 1), {}, (2, 3, 4)),
    ("GELU", ("tanh",), {}, (3, 4)),
    ("LeakyReLU", (0.2,), {}, (3, 4)),
    ("ELU", (0.7,), {}, (3, 4)),
    ("Softmax", (0,), {}, (3, 4)),
    ("LogSoftmax", (-1,), {}, (3, 4)),
    ("Dropout", (0.0,), {}, (3, 4)),
    *[(name, (), {}, (3, 4)) for name in ["ReLU", "GELU", "SiLU", "Sigmoid", "Tanh", "Softplus", "Identity"]],
]

# PyTorch warns that it copies the input for an uneven "same".
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    tt.seed(0)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def ours_of(value):
    return tt.tensor(value.detach().numpy())


def close(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), rtol=1e-8, atol=1e-10, strict=True)


def flat(value):
    return [leaf for each in value for leaf in flat(each)] if isinstance(value, tuple) else [value]


def compare(ours, theirs, *inputs, our_module=None, their_module=None):
    """Every output, and the gradients of the inputs and the parameters for a random seed."""
    our_inputs = [ours_of(x).trace() if x.is_floating_point() else ours_of(x) for x in inputs]
    their_inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    our_loss = their_loss = 0
    for our_output, their_output in zip(flat(ours(*our_inputs)), flat(theirs(*their_inputs)), strict=True):
        close(our_output, their_output)
        seed = normal(*their_output.shape)
        our_loss += (our_output * ours_of(seed)).sum()
        their_loss += (their_output * seed).sum()
    pairs = [pair for pair in zip(our_inputs, their_inputs, strict=True) if pair[1].requires_grad]
    if our_module is not None:
        pairs += [(our_module.named_parameters()[name], each) for name, each in their_module.named_parameters()]
    grads = our_loss.backward()
    for (our, _), expected in zip(pairs, torch.autograd.grad(their_loss, [pair[1] for pair in pairs]), strict=True):
        close(grads[our], expected)


def share_random_weights(ours, theirs):
    for weight in theirs.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: ours_of(value) for name, value in theirs.state_dict().items()})
    return {"our_module": ours, "their_module": theirs}


@pytest.mark.parametrize(("name", "args", "keywords", "shape"), WEIGHTED)
def test_layers_with_weights(name, args, keywords, shape):
    ours, theirs = getattr(nn, name)(*args, **keywords, dtype=f64), getattr(torch.nn, name)(*args, **keywords).double()
    modules = share_random_weights(ours, theirs)
    for training in (True, True, False):
        compare(ours.train(training), theirs.train(training), normal(*shape), **modules)
    for key, value in theirs.state_dict().items():
        close(ours.state_dict()[key], value)


@pytest.mark.parametrize(("name", "args", "keywords", "shape"), PLAIN)
def test_layers_without_weights(name, args, keywords, shape):
    compare(getattr(nn, name)(*args, **keywords), getattr(torch.nn, name)(*args, **keywords), normal(*shape))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nn.CReLU(), lambda x: x.clamp(0, 1)),
        (nn.SCReLU(), lambda x: x.clamp(0, 1) ** 2),
        (nn.SqrReLU(), lambda x: x.relu() ** 2),
        (nn.Upsample(2), torch.nn.Upsample(scale_factor=2)),
        (nn.Upsample((3, 1)), torch.nn.Upsample(scale_factor=(3, 1))),
    ],
)
def test_layers_that_pytorch_spells_differently(ours, theirs):
    compare(ours, theirs, normal(2, 3, 4, 5))


def test_embedding():
    ours, theirs = nn.Embedding(5, 3, dtype=f64), torch.nn.Embedding(5, 3).double()
    compare(ours, theirs, torch.randint(5, (2, 3, 4)), **share_random_weights(ours, theirs))


def test_the_padding_row_of_an_embedding():
    ours, theirs = nn.Embedding(5, 3, -2, dtype=f64), torch.nn.Embedding(5, 3, -2).double()
    assert ours.padding_idx == theirs.padding_idx and not ours.weight[3].any()
    compare(ours, theirs, torch.randint(5, (2, 3, 4)), **share_random_weights(ours, theirs))


@pytest.mark.parametrize("name", ["LSTMCell", "GRUCell"])
def test_cells_with_a_state(name):
    ours, theirs = getattr(nn, name)(3, 4, dtype=f64), getattr(torch.nn, name)(3, 4).double()
    modules = share_random_weights(ours, theirs)
    twice = [lambda x, y, cell=cell: cell(y, cell(x)) for cell in (ours, theirs)]
    compare(*twice, normal(2, 3), normal(2, 3), **modules)


@pytest.mark.parametrize("size", [(13, 20), (3, 4), (1, 35), (9, 2), (9, 17)])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("nearest", {}),
        *[
            (mode, {"align_corners": corners, "antialias": antialias})
            for mode, corners, antialias in product(("linear", "cubic"), (False, True), (False, True))
        ],
    ],
)
def test_interpolate(size, mode, options, kernels):
    theirs = partial(functional.interpolate, size=size, mode=mode if mode == "nearest" else f"bi{mode}", **options)
    compare(lambda x: nn.interpolate(x, size, mode, **options), theirs, normal(2, 3, 9, 17))


def test_interpolate_of_lines_and_volumes(kernels):
    for size, mode in [(11, "linear"), ((3, 7, 2), "trilinear")]:
        theirs = partial(functional.interpolate, size=size, mode=mode)
        compare(partial(nn.interpolate, size=size, mode="linear"), theirs, normal(2, 3, *[4] * np.size(size)))


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "shape"),
    [
        *product(("nearest", "linear", "cubic"), [(2, 3, 5, 6), (2, 19, 1, 4)]),
        *product(("nearest", "linear"), [(2, 2, 3, 4, 5)]),
    ],
)
def test_grid_sample(mode, shape, padding, corners, kernels):
    rank, options = len(shape) - 2, {"padding_mode": padding, "align_corners": corners}
    theirs = partial(functional.grid_sample, mode=mode if mode == "nearest" else f"bi{mode}", **options)
    compare(partial(nn.grid_sample, mode=mode, **options), theirs, normal(*shape), 1.5 * normal(2, *[5] * rank, rank))


def test_sparse_linear_is_a_linear_layer_on_the_dense_matrix():
    ours = nn.SparseLinear(6, 4, "screlu", dtype=f64)
    theirs = torch.nn.ParameterDict({"weight": normal(6, 4)})
    theirs["bias"] = normal(4)
    positions = torch.randint(-1, 6, (5, 3))
    compare(
        lambda index: ours(tt.Sparse(index, 6)),
        lambda index: (
            (functional.one_hot(index + 1, 7).sum(1)[:, 1:].double() @ theirs.weight + theirs.bias).clamp(0, 1) ** 2
        ),
        positions,
        **share_random_weights(ours, theirs),
    )


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize(("layers", "bias", "both_ways"), [(1, True, False), (2, True, True), (2, False, False)])
def test_recurrent_layers(name, layers, bias, both_ways):
    ours = getattr(nn, name)(3, 4, layers, bias, bidirectional=both_ways, dtype=f64)
    theirs = getattr(torch.nn, name)(3, 4, layers, bias, batch_first=True, bidirectional=both_ways).double()
    modules = share_random_weights(ours, theirs)
    compare(ours, theirs, normal(2, 5, 3), **modules)
    state = [normal(layers * (1 + both_ways), 2, 4) for _ in range(2 if name == "LSTM" else 1)]

    def with_state(layer):
        return lambda x, *parts: layer(x, parts if name == "LSTM" else parts[0])

    compare(with_state(ours), with_state(theirs), normal(2, 5, 3), *state, **modules)


@pytest.mark.parametrize("bias", [True, False])
def test_multi_head_attention(bias):
    ours = nn.MultiHeadAttention(8, 2, bias=bias, dtype=f64)
    theirs = torch.nn.MultiheadAttention(8, 2, bias=bias, batch_first=True).double()
    modules = share_random_weights(ours, theirs)
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    compare(ours, lambda x: theirs(x, x, x)[0], normal(5, 8), **modules)
    compare(lambda x: ours(x, causal=True), lambda x: theirs(x, x, x, attn_mask=future)[0], normal(3, 5, 8), **modules)
    compare(ours, lambda x, y: theirs(x, y, y)[0], normal(3, 5, 8), normal(3, 4, 8), **modules)
    inputs = normal(3, 5, 8), normal(3, 5, 8), normal(3, 5, 8), ~future
    compare(ours, lambda q, k, v, mask: theirs(q, k, v, attn_mask=~mask)[0], *inputs, **modules)


def test_attention():
    reference = functional.scaled_dot_product_attention
    q, k, v = normal(2, 3, 4, 5), normal(2, 3, 6, 5), normal(2, 3, 6, 7)
    mask = normal(2, 1, 4, 6) > 0
    mask[0, 0, 1] = False
    compare(nn.attention, reference, q, k, v)
    compare(nn.attention, reference, q, k, v, mask)
    compare(nn.attention, reference, q, k, v, normal(4, 6))
    compare(
        lambda *x: nn.attention(*x, causal=True, scale=0.3, offset=0),
        lambda *x: reference(*x, is_causal=True, scale=0.3),
        q,
        k,
        v,
    )


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
def test_regression_losses(name):
    compare(getattr(nn, name), getattr(functional, name), 2 * normal(4, 5), normal(4, 5))


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_every_loss_under_each_reduction(reduction):
    def both(ours, theirs, *inputs, **options):
        options["reduction"] = reduction
        compare(lambda *x: ours(*x, **options), lambda *x: theirs(*x, **options), *inputs)

    for name in ("mse_loss", "l1_loss", "huber_loss", "kl_div"):
        both(getattr(nn, name), getattr(functional, name), normal(4, 5), normal(4, 5).sigmoid())
    both(nn.bce_with_logits, functional.binary_cross_entropy_with_logits, normal(4, 5), normal(4, 5).sigmoid())
    for options in ({}, {"ignore_index": 2, "label_smoothing": 0.1}):
        both(nn.cross_entropy, functional.cross_entropy, normal(5, 4), torch.tensor([0, 2, 3, 2, 1]), **options)


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy_with_weights_and_probabilities(reduction, smoothing):
    weight, labels = normal(4).exp(), torch.tensor([0, 2, 3, 2, 1])
    for target, options in [(labels, {}), (labels, {"ignore_index": 2}), (normal(5, 4).softmax(1), {})]:
        options |= {"reduction": reduction, "label_smoothing": smoothing}
        for theirs, ours in [(None, None), (weight, tt.tensor(weight.numpy()))]:
            compare(
                partial(nn.cross_entropy, weight=ours, **options),
                partial(functional.cross_entropy, weight=theirs, **options),
                normal(5, 4),
                target,
            )


@pytest.mark.parametrize("shape", [(), (5,), (4, 1), (4, 5)])
def test_bce_with_a_weight_for_positives(shape):
    weight = normal(4, 5).exp().flatten()[: int(np.prod(shape))].reshape(shape)
    ours = partial(nn.bce_with_logits, pos_weight=tt.tensor(weight.numpy()) if shape else weight.item())
    theirs = partial(functional.binary_cross_entropy_with_logits, pos_weight=weight)
    compare(ours, theirs, 30 * normal(4, 5), normal(4, 5).sigmoid())


def test_huber_delta():
    compare(lambda *x: nn.huber_loss(*x, 0.4), lambda *x: functional.huber_loss(*x, delta=0.4), normal(9), normal(9))


def test_bce_at_zero_and_at_extremes():
    logits = torch.cat([normal(5), torch.tensor([0.0, 900.0, -900.0])])
    compare(nn.bce_with_logits, functional.binary_cross_entropy_with_logits, logits, normal(8).sigmoid())


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
def test_kl_div():
    compare(nn.kl_div, functional.kl_div, normal(4, 5).log_softmax(1), normal(4, 5).softmax(1))


@pytest.mark.parametrize("options", [{}, {"ignore_index": 2}, {"label_smoothing": 0.2, "ignore_index": 0}])
@pytest.mark.parametrize("shape", [(), (6,), (3, 4)])
def test_cross_entropy(shape, options):
    compare(
        lambda logits, labels: nn.cross_entropy(logits, labels, **options),
        lambda logits, labels: functional.cross_entropy(logits.reshape(-1, 5), labels.reshape(-1), **options),
        10 * normal(*shape, 5),
        torch.randint(5, shape) if shape else torch.tensor(3),
    )


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (50, 2000)),
        ("Embedding", (100, 50)),
        ("Conv1d", (10, 2000, 3)),
        ("Conv2d", (4, 2000, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (4, 2000, 2)),
        ("LayerNorm", (8,)),
        ("BatchNorm2d", (8,)),
        ("LSTM", (10, 400)),
        ("GRU", (10, 400)),
        ("MultiHeadAttention", (64, 4)),
    ],
)
def test_initial_distributions(name, args):
    ours = getattr(nn, name)(*args).state_dict()
    quantiles = np.linspace(0.05, 0.95, 7)
    for key, value in getattr(torch.nn, name.replace("Head", "head"))(*args).state_dict().items():
        expected = np.quantile(value.numpy(), quantiles)
        np.testing.assert_allclose(np.quantile(ours[key].numpy(), quantiles), expected, atol=0.06 * np.ptp(expected))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("normal", {"mean": 3, "std": 0.5}),
        ("uniform", {"a": -2, "b": 5}),
        ("xavier_uniform", {"gain": 2}),
        ("kaiming_normal", {}),
        ("kaiming_normal", {"a": 0.7, "mode": "fan_out"}),
        *[("kaiming_normal", {"nonlinearity": name}) for name in ("relu", "tanh", "selu", "sigmoid", "linear")],
        ("xavier_normal", {"gain": 2}),
        ("kaiming_uniform", {"a": 5**0.5}),
        ("trunc_normal", {"mean": 1, "std": 2, "a": 0}),
        ("trunc_normal", {"std": 0.02}),
        ("orthogonal", {"gain": 2}),
    ],
)
@pytest.mark.parametrize("shape", [(400, 100), (50, 90, 3, 3)])
def test_init(name, options, shape):
    ours = getattr(nn.init, name)(tt.zeros(shape), **options)
    quantiles = np.linspace(0.05, 0.95, 7)
    expected = np.quantile(getattr(torch.nn.init, f"{name}_")(torch.zeros(shape), **options).numpy(), quantiles)
    np.testing.assert_allclose(np.quantile(ours.numpy(), quantiles), expected, atol=0.02 * np.ptp(expected))


def test_hardsigmoid():
    # PyTorch's own has a float32 sixth in its gradient, even in float64.
    compare(nn.Hardsigmoid(), lambda x: functional.relu6(x + 3) / 6, 3 * normal(3, 4))
