"""What users may have stored with release 0.1.0, and what each thing does when it is opened again.

`fixtures/release_0_1_0` was written by running this file on that release. It records the past: never write it again.
"""

import json
import pickle
import zipfile
from pathlib import Path

import typedtensor as tt
from typedtensor import nn, optim

FOLDER = Path(__file__).parents[1] / "fixtures" / "release_0_1_0"
ROWS, SEQUENCES, IMAGES = (3, 4), (2, 3, 4), (2, 2, 4, 4)


def wave(shape, dtype=tt.f32):
    """Values that do not depend on the random numbers."""
    return (tt.arange(tt.zeros(shape).size, tt.f64) * 0.7 + 0.3).sin().reshape(shape).astype(dtype)


class Own(nn.Module):
    """A user's module, with members of every kind."""

    def __init__(self):
        self.blocks = [nn.Linear(4, 4), nn.Linear(4, 4, bias=False)]
        self.blocks[1].weight = self.blocks[0].weight
        self.heads = {"frozen": nn.Linear(4, 2)}
        self.heads["frozen"].freeze()
        self.gain = nn.parameter(wave((4,)))
        self.shift = nn.buffer(wave((4,)))
        self.plain, self.scale = wave((2,)), 0.5

    def __call__(self, x):
        for block in self.blocks:
            x = block(x) * self.gain + self.shift
        return self.heads["frozen"](x) * self.scale + self.plain


def doubled(x):
    return 2 * x


def chain():
    return nn.Input((nn.BATCH, 4)).then(nn.Linear(4, 3)).then(nn.Tanh()).map(doubled).then(nn.Linear(3, 2))


def evaluating():
    layer = nn.BatchNorm1d(4)
    layer(wave(ROWS))
    layer.eval()
    return layer


def bags():
    return tt.Sparse(tt.tensor([[0, 3], [2, -1]]), 4)


PLAIN_LAYERS = "Identity ReLU CReLU SCReLU SqrReLU SiLU Sigmoid Tanh GELU LeakyReLU ELU Softplus Softmax LogSoftmax"
# How to make each module, and its input: a shape, or how to make that.
MODULES = {name: (getattr(nn, name), ROWS) for name in PLAIN_LAYERS.split()} | {
    "Dropout": (lambda: nn.Dropout(0.25), ROWS),
    "Linear": (lambda: nn.Linear(4, 2), ROWS),
    "Linear-f16": (lambda: nn.Linear(4, 2, dtype=tt.f16), lambda: wave(ROWS, tt.f16)),
    "Linear-f64": (lambda: nn.Linear(4, 2, False, dtype=tt.f64), lambda: wave(ROWS, tt.f64)),
    "SparseLinear": (lambda: nn.SparseLinear(4, 3, "screlu"), bags),
    "Embedding": (lambda: nn.Embedding(5, 3), lambda: tt.tensor([[0, 4, 4]])),
    "Conv1d": (lambda: nn.Conv1d(3, 2, 2, padding="same"), SEQUENCES),
    "Conv2d": (lambda: nn.Conv2d(2, 4, (3, 2), 2, 1, groups=2), IMAGES),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(2, 1, 2, 2, 1, 1), IMAGES),
    "MaxPool2d": (lambda: nn.MaxPool2d(3, 2, 1), IMAGES),
    "AvgPool2d": (lambda: nn.AvgPool2d(2), IMAGES),
    "Upsample": (lambda: nn.Upsample((1, 2)), IMAGES),
    "Flatten": (nn.Flatten, SEQUENCES),
    "LayerNorm": (lambda: nn.LayerNorm(4), ROWS),
    "RMSNorm": (lambda: nn.RMSNorm(4), ROWS),
    "BatchNorm1d": (lambda: nn.BatchNorm1d(4), ROWS),
    "BatchNorm1d-eval": (evaluating, ROWS),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(2), IMAGES),
    "LSTM": (lambda: nn.LSTM(4, 2, 2, bidirectional=True), SEQUENCES),
    "GRU": (lambda: nn.GRU(4, 2), SEQUENCES),
    "MultiHeadAttention": (lambda: nn.MultiHeadAttention(4, 2), SEQUENCES),
    "Module": (Own, ROWS),
    "chain": (chain, ROWS),
    "using": (lambda: chain().using(nn.Weight(wave((2,)))).using(nn.Constant(wave((3,)))), ROWS),
    "Parallel": (lambda: nn.Parallel(chain(), chain().and_(chain())), lambda: (wave(ROWS), (wave(ROWS), wave(ROWS)))),
    "Each": (lambda: nn.Each([chain(), chain()]), lambda: [wave(ROWS), wave((1, 4))]),
    "square-loss": (lambda: chain().add_square_loss(), lambda: (wave(ROWS), wave((3, 2)))),
}
VALUES = {
    "every-dtype": lambda: [
        tt.arange(3).astype(dtype) for dtype in (tt.f16, tt.f32, tt.f64, tt.i8, tt.i16, tt.i32, tt.i64, tt.u8, tt.bool_)
    ],
    "layouts": lambda: [wave(()), tt.zeros((0, 2)), wave(ROWS).transpose(0, 1)[::-1], wave((2,)).broadcast_to((3, 2))],
    "meta": lambda: tt.zeros((2, 3), tt.i16, "meta"),
    "recording": lambda: [wave((2,)).trace() * 2, nn.parameter(wave((2,))), nn.buffer(wave((2,)))],
    "Sparse": lambda: [bags(), tt.Sparse(tt.tensor([[1, 1]], tt.i16), 4, wave((1, 2)))],
    "Weights": lambda: chain().get_weights(),
    "state": lambda: Own().state_dict(),
    "errors": lambda: [tt.ShapeError("a"), tt.DTypeError("b"), tt.DeviceError("c")],
}
_ALGORITHMS = {
    "SGD": lambda weights: optim.SGD(weights, 0.05),
    "SGD-momentum": lambda weights: optim.SGD(weights, 0.05, 0.9, 0.1, 0.01, clip=(-0.4, 0.4)),
    "Adam": lambda weights: optim.Adam(weights, 0.05, eps=1e-3),
    "AdamW": lambda weights: optim.AdamW(weights, 0.05, eps=1e-3, amsgrad=True),
    "RMSprop": lambda weights: optim.RMSprop(weights, 0.01, 0.9, 1e-3, momentum=0.5, centered=True),
}
OPTIMIZERS = {f"{name}-{dtype}": (make, dtype) for name, make in _ALGORITHMS.items() for dtype in (tt.f32, tt.f16)}


def tensors_in(value):
    return [value] if isinstance(value, tt.Tensor) else [tensor for part in value for tensor in tensors_in(part)]


def numbers(value):
    """Every number in some tensors, in order."""
    return [float(number) for tensor in tensors_in(value) for number in tensor.reshape((-1,)).tolist()]


def described(value):
    if isinstance(value, tt.Tensor):
        if value.device == "meta":
            return f"{value.shape} {value.dtype} meta"
        return [f"{value.shape} {value.dtype}", (value + value).tolist() if value.dtype != tt.bool_ else value.tolist()]
    if isinstance(value, tt.Sparse):
        return [described(value.to_dense()), described(value @ tt.ones((4, 1)))]
    if isinstance(value, list):
        return [described(part) for part in value]
    if isinstance(value, Exception):
        return repr(value)
    return [type(value).__name__, {name: described(part) for name, part in value.items()}]


def input_for(name):
    given = MODULES[name][1]
    return given() if callable(given) else wave(given)


def run_and_train(module, x, wrap=lambda step: step):
    """A module's output, its output after a step of training, and its state after another."""
    tt.seed(1)
    weights = list(module.parameters())
    optimizer = optim.SGD(weights, 0.1) if weights else None

    @wrap
    def step(x):
        outputs = tensors_in(module(x))
        if optimizer:
            optimizer.step(sum((output * wave(output.shape, output.dtype)).mean() for output in outputs).backward())
        return [output.detach().clone() for output in outputs]

    return numbers([step(x), step(x), module.state_dict().values()])


def train(model, optimizer, wrap=lambda step: step):
    """The weights after three more steps."""
    x = wave(ROWS, model.weight.dtype)
    step = wrap(lambda: optimizer.step(((model(x) - 1) ** 2).mean().backward()))
    for _ in range(3):
        step()
    return numbers(model.parameters())


def untrained(name):
    make, dtype = OPTIMIZERS[name]
    model = nn.Linear(4, 2, dtype=dtype)
    return model, make(model.parameters())


def record():
    FOLDER.mkdir()
    tt.seed(0)
    pickles, expected = {}, {}
    for name, make in VALUES.items():
        value = make()
        pickles[name], expected[name] = pickle.dumps(value), described(value)
    for name, (make, _) in MODULES.items():
        module = make()
        pickles[name], state = pickle.dumps(module), described(module.state_dict())
        expected[name] = {"state": state, "results": run_and_train(module, input_for(name))}
    for name in OPTIMIZERS:
        model, optimizer = untrained(name)
        train(model, optimizer)
        optimizer.lr *= 0.5
        pickles[name] = pickle.dumps((model, optimizer))
        tt.save(model.state_dict(), FOLDER / f"{name}.model.safetensors")
        tt.save(optimizer.state_dict(), FOLDER / f"{name}.optimizer.safetensors")
        state = {key: numbers(value) for key, value in optimizer.state_dict().items()}
        expected[name] = {"state": state, "lr": optimizer.lr, "results": train(model, optimizer)}
    with zipfile.ZipFile(FOLDER / "pickles.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in pickles.items():
            archive.writestr(f"{name}.pickle", content)
        archive.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    import released_objects  # Pickles name a class by its module, which must not be __main__.

    with tt.use_kernels("numpy"):
        released_objects.record()
