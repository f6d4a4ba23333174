"""The benchmarked models on our side. Each gives a module, a batch as NumPy arrays, and a loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim

RATE = 1e-3


class Workload(NamedTuple):
    model: nn.Module  # Called with the batch, it gives the loss.
    batch: tuple[Any, ...]
    adamw: bool  # Or else plain SGD.

    def our_step(self, device: str) -> Callable[[], list[Any]]:
        model = self.model.to(device)
        opt = (optim.AdamW if self.adamw else optim.SGD)(model.parameters(), lr=RATE)
        batch = [tt.tensor(x, device=device) for x in self.batch]

        @tt.jit
        def step(*batch: Any) -> Any:
            loss = model(*batch)
            opt.step(loss.backward())
            return loss

        return lambda: [step(*batch)]


class Nnue(nn.Module):
    def __init__(self) -> None:
        self.features, self.output = nn.SparseLinear(768, 128, activation="screlu"), nn.Linear(256, 1)

    def __call__(self, mover: Any, waiter: Any, target: Any) -> Any:
        sides = [self.features(tt.Sparse(positions, 768)) for positions in (mover, waiter)]
        return nn.mse_loss(self.output(tt.concat(sides, 1)).sigmoid(), target)


class Mlp(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        self.hidden, self.output = nn.Linear(inputs, width), nn.Linear(width, 10)

    def __call__(self, x: Any, labels: Any) -> Any:
        return nn.cross_entropy(self.output(self.hidden(x).relu()), labels)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        self.norm1, self.qkv, self.merge = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x: Any) -> Any:
        b, t, d = x.shape
        q, k, v = (part.reshape((b, t, 4, d // 4)).transpose(1, 2) for part in self.qkv(self.norm1(x)).split(3, 2))
        x = x + self.merge(nn.attention(q, k, v, causal=True).transpose(1, 2).reshape((b, t, d)))
        return x + self.down(self.up(self.norm2(x)).gelu("tanh"))


class Gpt(nn.Module):
    def __init__(self, width: int = 128) -> None:
        self.tokens, self.places = nn.Embedding(256, width), nn.Embedding(128, width)
        self.blocks = [Block(width) for _ in range(4)]
        self.norm, self.output = nn.LayerNorm(width), nn.Linear(width, 256)

    def __call__(self, tokens: Any, labels: Any) -> Any:
        x = self.tokens(tokens) + self.places.weight
        for block in self.blocks:
            x = block(x)
        return nn.cross_entropy(self.output(self.norm(x)), labels)


class Cnn(nn.Module):
    def __init__(self) -> None:
        self.first, self.second = nn.Conv2d(1, 16, 5), nn.Conv2d(16, 32, 5)
        self.pool, self.output = nn.MaxPool2d(2), nn.Linear(512, 10)

    def __call__(self, images: Any, labels: Any) -> Any:
        x = self.pool(self.second(self.pool(self.first(images).relu())).relu())
        return nn.cross_entropy(self.output(x.flatten(1)), labels)


def workload(name: str, scale: int = 1) -> Workload:
    """`scale` multiplies the batch size."""
    tt.seed(0)
    random = np.random.default_rng(0)

    def classified(rows: int, *shape: int) -> tuple[Any, ...]:
        return random.standard_normal((rows * scale, *shape), np.float32), random.integers(0, 10, rows * scale)

    match name:
        case "nnue":
            positions = random.integers(0, 768, (2, 16_384 * scale, 32))
            return Workload(Nnue(), (*positions, random.random((16_384 * scale, 1), np.float32)), True)
        case "small_mlp":
            return Workload(Mlp(64, 64), classified(32, 64), False)
        case "mlp":
            return Workload(Mlp(784, 256), classified(256, 784), False)
        case "gpt":
            return Workload(Gpt(), tuple(random.integers(0, 256, (2, 16 * scale, 128))), True)
    return Workload(Cnn(), classified(64, 1, 28, 28), True)
