"""More that users may have stored with release 0.1.0: narrow weights, named axes, adapters and compiled functions.

`fixtures/release_0_1_0/extras.zip` was written by running this file on that release. Never write it again.
"""

import json
import pickle
import tempfile
import types
import zipfile
from pathlib import Path

from released_objects import (
    FOLDER,
    IMAGES,
    ROWS,
    SEQUENCES,
    Own,
    described,
    numbers,
    run_and_train,
    train,
    wave,
)

import typedtensor as tt
from typedtensor import distributed, nn, optim

ARCHIVE = FOLDER / "extras.zip"


class Rows(tt.BatchAxis): ...


class Width(tt.Axis): ...


class Adapted(nn.Module):
    """A frozen, narrow base with an adapter beside it."""

    def __init__(self):
        self.base = nn.Linear(4, 3).freeze().store_as(tt.bf16)
        self.down, self.up = nn.Linear(4, 1, bias=False), nn.Linear(1, 3, bias=False)

    def __call__(self, x):
        return self.base(x) + self.up(self.down(x))


class Tables(nn.Module):
    """Plain tensors, in every kind of place."""

    def __init__(self):
        self.basis, self.pair = wave((4, 4)), (wave((4,)), {"shift": wave((4,))})
        self.helper = types.SimpleNamespace(scale=wave(()), layer=nn.Linear(4, 2))
        self.compiled, self.activation = tt.jit(nn.Linear(2, 2)), tt.Tensor.gelu

    def __call__(self, x):
        mixed = x @ self.basis * self.pair[0] + self.pair[1]["shift"]
        return self.compiled(self.activation(self.helper.layer(mixed))) * self.helper.scale


class Lion(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, 0.05, ["average"], counts_steps=True)
        self.beta, self.weight_decay = 0.9, 0.5

    def update(self, weight, gradient, slots, lr, factors):
        slots["average"] = self.beta * slots["average"] + gradient / factors[0]
        return weight - lr * (slots["average"] + self.weight_decay * weight)


def narrow_norm():
    layer = nn.BatchNorm2d(2, dtype=tt.bf16)
    layer(wave(IMAGES, tt.bf16))
    return layer


def stored_table():
    table, head = nn.Embedding(5, 4), nn.Linear(4, 5)
    head.weight = table.weight
    return nn.Sequential(table, head).freeze().store_as(tt.f16)


def rows():
    return wave(ROWS)


MODULES = {
    "Linear-bf16": (lambda: nn.Linear(4, 2).astype(tt.bf16), lambda: wave(ROWS, tt.bf16)),
    "BatchNorm2d-bf16": (narrow_norm, lambda: wave(IMAGES, tt.bf16)),
    "GroupNorm": (lambda: nn.GroupNorm(1, 3), lambda: wave(SEQUENCES)),
    "Sequential": (
        lambda: nn.Sequential(nn.Linear(4, 4), tt.Tensor.relu, nn.Residual(nn.Linear(4, 4)), tt.Tensor.gelu),
        rows,
    ),
    "stored-table": (stored_table, lambda: tt.tensor([[0, 4]])),
    "adapter": (Adapted, rows),
    "tables": (Tables, rows),
    "named": (lambda: nn.Linear(Width(4), 2), lambda: wave((Rows(3), Width(4)))),
    "named-net": (lambda: nn.Input((nn.BATCH, Width(4))).then(nn.LayerNorm(Width(4))), rows),
    "compiled": (lambda: tt.jit(Own()), rows),
    "compiled-dynamic": (lambda: tt.jit(nn.Linear(4, 2), dynamic=True), rows),
}
VALUES = {
    "bf16": lambda: wave(ROWS, tt.bf16),
    "named": lambda: [wave((Rows(3), Width(4))), tt.Sparse(tt.tensor([[0, 3]]), 4)],
}
OPTIMIZERS = {
    "SGD-bf16": (lambda weights: optim.SGD(weights, 0.05), tt.bf16),
    "AdamW-bf16": (lambda weights: optim.AdamW(weights, 0.05, (0.8, 0.9), 1e-3, 0.1), tt.bf16),
    "SGD-nesterov": (lambda weights: optim.SGD(weights, 0.01, 0.9, nesterov=True, maximize=True), tt.f32),
    "Lion": (Lion, tt.f32),
    "DataParallel": (lambda weights: distributed.DataParallel(optim.Adam(weights, 0.05, eps=1e-3)), tt.f32),
}


def untrained(name):
    make, dtype = OPTIMIZERS[name]
    model = nn.Linear(4, 2, dtype=dtype)
    return model, make(model.parameters())


def unloaded():
    with nn.skip_init():
        return nn.Linear(4, 2)


def checkpoint_of(owner):
    with tempfile.TemporaryDirectory() as folder:
        tt.save(owner.state_dict(), Path(folder, "file"))
        return Path(folder, "file").read_bytes()


def record():
    tt.seed(0)
    files, expected = {}, {}
    for name, make in VALUES.items():
        files[f"value-{name}.pickle"], expected[f"value-{name}"] = pickle.dumps(make()), described(make())
    for name, (make, given) in MODULES.items():
        module = make()
        files[f"{name}.pickle"], files[f"{name}.model"] = pickle.dumps(module), checkpoint_of(module)
        expected[name] = {"state": described(module.state_dict()), "results": run_and_train(module, given())}
    for name in OPTIMIZERS:
        model, optimizer = untrained(name)
        train(model, optimizer)
        files[f"{name}.pickle"] = pickle.dumps((model, optimizer))
        files[f"{name}.model"], files[f"{name}.optimizer"] = checkpoint_of(model), checkpoint_of(optimizer)
        expected[name] = {"results": train(model, optimizer)}
    files["unloaded.pickle"] = pickle.dumps(unloaded())
    files["functions.pickle"] = pickle.dumps([tt.jit, tt.ones_like, tt.Tensor.sum, tt.maximum])
    files["random.pickle"], expected["random"] = pickle.dumps(tt.random_state()), numbers(tt.rand((3,)))
    with zipfile.ZipFile(ARCHIVE, "x", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (files | {"expected.json": json.dumps(expected)}).items():
            archive.writestr(name, content)


if __name__ == "__main__":
    import released_extras  # Pickles name a class by its module, which must not be __main__.

    with tt.use_kernels("numpy"):
        released_extras.record()
