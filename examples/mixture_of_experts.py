"""Classify scikit-learn's digits with a mixture of experts, in which each image goes to the best two of eight.

Every expert has a fixed number of seats. So no shape depends on the routing, and the whole step compiles.
"""

from dataclasses import dataclass
from typing import Literal as L
from typing import NewType, TypeVar

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Tensor, f32, i64, nn, optim

N = TypeVar("N", bound=Dim)
D = TypeVar("D", bound=Dim)
Train = NewType("Train", int)
Test = NewType("Test", int)


@dataclass(frozen=True)
class Config:
    width: int = 32
    hidden: int = 64
    experts: int = 8
    chosen: int = 2
    headroom: int = 2  # An expert has seats for this many times its fair share.
    batch: int = 64
    epochs: int = 20


class Mixture(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.router = nn.Linear(cfg.width, cfg.experts, bias=False)
        self.up = nn.parameter(tt.randn((cfg.experts, cfg.width, cfg.hidden)) * cfg.width**-0.5)
        self.down = nn.parameter(tt.randn((cfg.experts, cfg.hidden, cfg.width)) * cfg.hidden**-0.5)

    def __call__(self, x: Tensor[Rank2[N, D], f32]) -> tuple[Tensor[Rank2[N, D], f32], Tensor[Rank0, f32]]:
        """The experts' blended answer, and a loss that is 1 if they are all equally busy and grows otherwise."""
        cfg, rows = self.cfg, x.shape[0]
        seats = cfg.headroom * cfg.chosen * rows // cfg.experts + 1
        scores = self.router(x)
        best, chosen = scores.topk(cfg.chosen)

        # Requests queue for their expert. One that finds no seat is dropped: it adds nothing, and weighs nothing.
        expert = chosen.flatten()
        requests = expert.one_hot(cfg.experts)
        turn = requests.cumsum(0).select(expert).astype(i64) - 1
        is_seated = (turn < seats).astype(f32)
        seat = expert * seats + turn.clamp(hi=seats - 1)
        sent = x.repeat_interleave(cfg.chosen, 0) * is_seated.unsqueeze(1)
        seated = sent.segment_sum(seat, cfg.experts * seats).reshape(cfg.experts, seats, cfg.width)

        hidden = tt.einsum("expert seat width, expert width hidden -> expert seat hidden", seated, self.up).gelu()
        answers = tt.einsum("expert seat hidden, expert hidden width -> expert seat width", hidden, self.down)

        returned = answers.flatten(0, 1)[seat].reshape(rows, cfg.chosen, cfg.width)
        weights = best.softmax(1) * is_seated.reshape(rows, cfg.chosen)
        imbalance = (requests.mean(0) * scores.softmax(1).mean(0)).sum() * cfg.experts
        return tt.einsum("row choice, row choice width -> row width", weights, returned), imbalance


class Classifier(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.input = nn.Linear(64, cfg.width)
        self.mixture = Mixture(cfg)
        self.output = nn.Linear(cfg.width, 10)

    def __call__(self, pixels: Tensor[Rank2[N, L[64]], f32]) -> tuple[Tensor[Rank2[N, L[10]], f32], Tensor[Rank0, f32]]:
        mixed, imbalance = self.mixture(self.input(pixels))
        return self.output(mixed), imbalance


def main() -> None:
    tt.seed(0)
    data, target = map(np.asarray, load_digits(return_X_y=True))
    x, held_x, y, held_y = train_test_split(data / 16, target, test_size=0.2, random_state=0)
    train, test = Train(len(y)), Test(len(held_y))
    train_pixels, train_labels = tt.tensor(x, f32).as_shape((train, 64)), tt.tensor(y, i64).as_shape((train,))
    test_pixels, test_labels = tt.tensor(held_x, f32).as_shape((test, 64)), tt.tensor(held_y, i64).as_shape((test,))

    cfg = Config()
    model = Classifier(cfg)
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.cosine_schedule(1e-2, cfg.epochs)

    @tt.jit
    def step(pixels: Tensor[Rank2[N, L[64]], f32], labels: Tensor[Rank1[N], i64]) -> None:
        logits, imbalance = model(pixels)
        optimizer.step((nn.cross_entropy(logits, labels) + 0.05 * imbalance).backward())

    for epoch in range(cfg.epochs):
        optimizer.lr = schedule(epoch)
        for pixels, labels in tt.batches(train_pixels, train_labels, size=cfg.batch):
            step(pixels, labels)
    with tt.no_grad():
        logits, imbalance = model(test_pixels)
    accuracy = float((logits.argmax(1) == test_labels).astype(f32).mean())
    print(f"Accuracy on {test} held-out digits: {accuracy:.1%}, with an imbalance of {float(imbalance):.2f}")


if __name__ == "__main__":
    main()
