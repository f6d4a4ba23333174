"""Train a digit classifier with each example's gradient clipped and noise added to their sum, as DP-SGD does.

It shows the mechanism only: it samples no batches at random and keeps no account of a privacy budget.
"""

import argparse
from functools import partial
from typing import Literal as L
from typing import NewType, TypeAlias, TypeVar, TypeVarTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import typedtensor as tt
from typedtensor import BatchDim, Rank0, Rank1, Rank2, Tensor, f32, i64, nn

B = TypeVar("B", bound=BatchDim)
Dims = TypeVarTuple("Dims")
Train = NewType("Train", int)
Test = NewType("Test", int)
Pixels: TypeAlias = Tensor[Rank1[L[64]], f32]
Label: TypeAlias = Tensor[Rank0, i64]

BATCH, RATE, LONGEST, NOISE = 128, 1.0, 1.0, 1.0


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.hidden, self.output = nn.Linear(64, 64), nn.Linear(64, 10)

    def __call__(self, pixels: Pixels) -> Tensor[Rank1[L[10]], f32]:
        return self.output(self.hidden(pixels).relu())


def loss(model: Classifier, pixels: Pixels, label: Label) -> Tensor[Rank0, f32]:
    return -model(pixels).log_softmax().select(label)


def squared_length(x: Tensor[tuple[*Dims], f32]) -> Tensor[Rank0, f32]:
    return x.square().sum()


def scaled(x: Tensor[tuple[*Dims], f32], by: Tensor[Rank0, f32]) -> Tensor[tuple[*Dims], f32]:
    return x * by.broadcast_to(x.shape)


def clipped_gradient(model: Classifier, pixels: Pixels, label: Label) -> Classifier:
    """One example's gradient, no longer than `LONGEST`."""
    gradient = tt.grad(loss)(model, pixels, label)
    squares = tt.stack([squared_length(part) for part in gradient.parameters()]).sum()
    return tt.tree_map(partial(scaled, by=LONGEST / squares.sqrt().clamp(LONGEST)), gradient)


def updated(weight: Tensor[tuple[*Dims], f32], gradients: Tensor[tuple[B, *Dims], f32]) -> Tensor[tuple[*Dims], f32]:
    return weight - RATE / BATCH * (gradients.sum(0) + NOISE * LONGEST * tt.randn_like(weight))


@tt.jit
def step(model: Classifier, pixels: Tensor[Rank2[B, L[64]], f32], labels: Tensor[Rank1[B], i64]) -> Classifier:
    return tt.tree_map(updated, model, tt.vmap(clipped_gradient, in_axes=(None, 0, 0))(model, pixels, labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs: int = parser.parse_args().epochs
    tt.seed(0)
    images, digits = load_digits(return_X_y=True)
    parts = train_test_split((images / 8 - 1).astype(np.float32), digits, test_size=0.2, random_state=0)
    train, test = Train(len(parts[0])), Test(len(parts[1]))
    train_pixels, test_pixels = (
        tt.tensor(parts[0], f32).as_shape((train, 64)),
        tt.tensor(parts[1], f32).as_shape((test, 64)),
    )
    train_labels, test_labels = tt.tensor(parts[2], i64).as_shape((train,)), tt.tensor(parts[3], i64).as_shape((test,))

    model = Classifier()
    for _ in range(epochs):
        for pixels, labels in tt.batches(train_pixels, train_labels, size=BATCH):
            model = step(model, pixels, labels)

    with tt.no_grad():
        is_right = tt.vmap(model)(test_pixels).argmax(1) == test_labels
    print(f"test accuracy: {is_right.astype(f32).mean().item():.1%}")


if __name__ == "__main__":
    main()
