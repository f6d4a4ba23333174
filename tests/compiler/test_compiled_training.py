"""Layers, nets, optimisers and weight methods give under `tt.jit` what they give eagerly."""

import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.testing import assert_close


@pytest.fixture(autouse=True)
def _array_kernels():
    """These tests are about what a trace captures. The generated kernels have tests of their own."""
    with tt.use_kernels("numpy"):
        yield


def agree(run):
    """`run` takes what to wrap its step in, and returns named tensors."""
    results = []
    for wrap in (lambda step: step, tt.jit):
        tt.seed(0)
        results.append(run(wrap))
    eager, compiled = results
    assert list(eager) == list(compiled)
    for name in eager:
        assert_close(compiled[name], eager[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv1d(2, 4, 3, padding="same", groups=2), (3, 2, 5)),
        (lambda: nn.Conv2d(2, 3, 2, stride=2, padding=1), (3, 2, 5, 4)),
        (lambda: nn.ConvTranspose2d(2, 3, 3, stride=2), (3, 2, 3, 4)),
        (lambda: nn.MaxPool2d(3, 2, 1), (3, 2, 5, 4)),
        (lambda: nn.AvgPool2d(3, 2, 1), (3, 2, 5, 4)),
        (lambda: nn.Upsample(2), (3, 2, 2, 2)),
        (lambda: nn.BatchNorm2d(2), (3, 2, 2, 2)),
        (lambda: nn.LayerNorm(4), (3, 4)),
        (lambda: nn.RMSNorm(4), (3, 4)),
        (lambda: nn.MultiHeadAttention(4, 2, dropout=0.2), (3, 5, 4)),
        (lambda: nn.LSTM(2, 3, 2, dropout=0.2, bidirectional=True), (2, 3, 2)),
        (lambda: nn.GRU(2, 3), (2, 3, 2)),
        (nn.ELU, (3, 4)),
    ],
)
def test_a_layer_trains_and_then_evaluates(make, shape):
    def run(wrap):
        layer, gain = make(), nn.parameter(tt.ones(shape[-1:]))
        optimizer = optim.SGD([gain, *layer.parameters()], lr=0.1)

        def forward(x):
            output = layer(x * gain)
            return output[0] if isinstance(output, tuple) else output

        step, infer = wrap(lambda x: optimizer.step(forward(x).cos().mean().backward())), wrap(forward)
        for _ in range(3):
            step(tt.randn(shape))
        layer.eval()
        return {**layer.state_dict(), "gain": gain, "output": infer(tt.randn(shape))}

    agree(run)


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: optim.SGD(weights, 0.1, momentum=0.9, dampening=0.3, clip=(-0.5, 0.5), allow_unused=True),
        lambda weights: optim.Adam(weights, 0.1, amsgrad=True, maximize=True, allow_unused=True),
        lambda weights: optim.AdamW(weights, 0.1, allow_unused=True),
        lambda weights: optim.RMSprop(weights, 0.1, momentum=0.5, centered=True, allow_unused=True),
    ],
)
def test_a_step_follows_loading_freezing_and_new_settings(make):
    def run(wrap):
        model = nn.Input((nn.BATCH, 3)).then(nn.Linear(3, 3)).then(nn.Tanh()).then(last := nn.Linear(3, 2))
        optimizer = make([*model.parameters(), nn.parameter(tt.ones((2,)))])
        early = model.state_dict(), optimizer.state_dict()

        @wrap
        def step(x):
            optimizer.step(optim.clip_gradient_norm(model(x).square().mean().backward(), model.parameters(), 0.1))

        changes = [
            lambda: model.load_state_dict(early[0]),
            lambda: optimizer.load_state_dict(early[1]),
            last.freeze,
            lambda: setattr(optimizer, "weight_decay", 0.5),
            last.unfreeze,
            lambda: setattr(optimizer, "lr", 0.01),
            lambda: model.update_weights(model.get_weights().scale(0.1)),
        ]
        for change in changes:
            step(tt.randn((4, 3)))
            change()
            step(tt.randn((4, 3)))
        return model.state_dict() | optimizer.state_dict()

    agree(run)


def tied_pair():
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    second.weight = first.weight
    return nn.Input((nn.BATCH, 3)).then(first).then(nn.Tanh()).then(second)


def test_weight_methods_inside_a_step_with_a_tied_parameter():
    def run(wrap):
        model, follower = tied_pair(), tied_pair()

        @wrap
        def step(x):
            model.update_weights(model.read_weight_gradients(model(x).square().mean().backward()).scale(-0.1))
            average = follower.get_weights().scale(0.5)
            average += model.get_weights().scale(0.5)
            follower.set_weights(average)
            return model.get_weights()

        for _ in range(3):
            weights = step(tt.randn((4, 3)))
        return {**follower.state_dict(), **{f"returned {name}": value for name, value in weights.items()}}

    agree(run)


def test_combinators_check_and_evaluate_inside_a_step():
    def run(wrap):
        weight = nn.Weight(tt.randn((3, 3)))
        product = nn.Input((3, 3)).using(weight).map(lambda pair: pair[0] @ pair[1])
        net = nn.Each([product, product]).and_(nn.Constant(tt.ones((3, 3)))).map(lambda parts: sum(*parts))
        loss, optimizer = net.add_square_loss(), optim.SGD(net.parameters(), lr=0.01)

        @wrap
        def step(x):
            given = [x, 2 * x], ()
            optimizer.step(loss((given, tt.zeros(net.check(given)))).backward())
            return net.evaluate(given)

        return {str(count): step(tt.randn((3, 3))) for count in range(3)}

    agree(run)


def test_shuffled_batches_and_a_shared_backward_for_two_optimisers():
    def run(wrap):
        table, head = nn.Embedding(5, 3), nn.Linear(3, 5)
        optimizers = optim.SGD(table.parameters(), lr=0.1), optim.RMSprop(head.parameters())

        @wrap
        def epoch(tokens):
            for (batch,) in tt.batches(tokens, size=2):
                grads = nn.cross_entropy(head(table(batch)), batch, ignore_index=0, label_smoothing=0.1).backward()
                for optimizer in optimizers:
                    optimizer.step(grads)

        for _ in range(3):
            epoch(tt.arange(5))
        return {"table": table.weight, **head.state_dict()}

    agree(run)
