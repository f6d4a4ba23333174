"""Train a small classifier on scikit-learn's 8 × 8 handwritten digits. mypy checks every shape in this file."""

from typing import Literal as L
from typing import NewType, TypeVar

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Tensor, f32, i64, nn, optim

B = TypeVar("B", bound=Dim)
# Sizes that only the data knows get names, so that mypy can tell them apart.
Train = NewType("Train", int)
Test = NewType("Test", int)

EPOCHS = 30


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.hidden = nn.Linear(64, 128)
        self.output = nn.Linear(128, 10)

    def __call__(self, pixels: Tensor[Rank2[B, L[64]], f32]) -> Tensor[Rank2[B, L[10]], f32]:
        return self.output(self.hidden(pixels).relu())


def surprise(logits: Tensor[Rank2[B, L[10]], f32], labels: Tensor[Rank1[B], i64]) -> Tensor[Rank0, f32]:
    """The cross-entropy: how unlikely the model found each image's true label."""
    return -logits.log_softmax(1).select(labels).mean()


def accuracy(logits: Tensor[Rank2[B, L[10]], f32], labels: Tensor[Rank1[B], i64]) -> float:
    return float((logits.argmax(1) == labels).astype(f32).mean())


def main() -> None:
    tt.seed(0)
    data, target = map(np.asarray, load_digits(return_X_y=True))
    x, held_x, y, held_y = train_test_split(data / 16, target, test_size=0.2, random_state=0)
    train, test = Train(len(y)), Test(len(held_y))
    train_pixels, train_labels = tt.tensor(x, f32).as_shape((train, 64)), tt.tensor(y, i64).as_shape((train,))
    test_pixels, test_labels = tt.tensor(held_x, f32).as_shape((test, 64)), tt.tensor(held_y, i64).as_shape((test,))

    model = Classifier()
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.cosine_schedule(1e-2, EPOCHS)

    @tt.jit
    def step(pixels: Tensor[Rank2[B, L[64]], f32], labels: Tensor[Rank1[B], i64]) -> Tensor[Rank0, f32]:
        loss = surprise(model(pixels), labels)
        optimizer.step(loss.backward())
        return loss

    progress = trange(EPOCHS, desc="Training", unit="epoch")
    for epoch in progress:
        optimizer.lr = schedule(epoch)
        losses = [float(step(pixels, labels)) for pixels, labels in tt.batches(train_pixels, train_labels, size=32)]
        progress.set_postfix(loss=f"{sum(losses) / len(losses):.4f}")
    print(f"Accuracy on {test} held-out digits: {accuracy(model.evaluate(test_pixels), test_labels):.1%}")


if __name__ == "__main__":
    main()
