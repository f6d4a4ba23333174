"""Programs with no shapes in their types, which are checked with their callers' values."""

# mypy: allow-untyped-defs, allow-untyped-calls

from typing import Literal as L
from typing import TypeVar

import typedtensor as tt
from typedtensor import Dim, Rank1, Rank2, Rank3, Tensor, f32, i64, nn

B = TypeVar("B", bound=tt.BatchDim)
H = TypeVar("H", bound=Dim)
W = TypeVar("W", bound=Dim)


def squared_loss(model, x, target):
    return (model(x) - target).square().mean()


def a_plain_batch_size():
    n = 32
    squared_loss(nn.Linear(64, 1), tt.randn((n, 64)), tt.randn((n, 1)))
    squared_loss(nn.Linear(64, 1), tt.randn((n, 64)), tt.randn((n,)))  # error: in squared_loss) [shape]
    squared_loss(nn.Linear(64, 1), tt.randn((n, 64)), tt.randn((5,)))  # type: ignore[shape]


# useless-axis


class Pool(nn.Module):
    def __init__(self, width):
        self.score = nn.Linear(width, 1)

    def __call__(self, x, axis):
        return (self.score(x).softmax(axis) * x).sum(1)


def attend(q, k):
    return (q @ k.mT).softmax(-1) @ k


def useless_axes(x: Tensor[Rank3[B, H, L[8]], f32], column: Tensor[Rank2[H, L[1]], f32]) -> None:
    column.softmax()  # error: axis 1 of (H, 1) has size 1, so there is nothing along it to compare with; did you mean
    nn.LayerNorm(1)(column)  # error: [useless-axis]
    x.mean(2, keepdims=True).normalize(2)  # error: did you mean axis 1? [useless-axis]
    column.norm(axis=1)  # error: [useless-axis]
    Pool(8)(x, -1)  # error: [useless-axis]
    Pool(8)(x, 1), column.softmax(0), column.norm(), attend(x[:, :1], x[:, :1])
    for t in range(3):
        x[:, : t + 1].softmax(1)


# wrong-range


def counters(image: Tensor[Rank2[H, W], f32], row: Tensor[Rank1[W], f32], table: Tensor[Rank1[L[512]], f32]) -> None:
    height, width = image.shape
    for at in range(width):
        image[at]  # error: an index from range(W) is used on axis 0 of (H, W), which has size H; did you mean axis 1
        image[:, at], image[..., at], image[None, :, at], row[at], table[at], image[at, at]
    for at in range(height):
        row[at]  # error: did you mean range(W)? [wrong-range]
    for at in range(height - 1):
        image[at + 1] - image[at]


# The other checks of intent, across calls.


def centred(x, axis):
    return x - x.mean(axis, keepdims=True)


def shares(weights):
    return weights / weights.sum()


def row_maxima(x):
    return x.max(1)


def tokens(x):
    return x.transpose(0, 1).flatten(0, 1)


def picked(x, index):
    return x.gather(index)


def wipe(x):
    x.clear()


def across_calls(x: Tensor[Rank2[B, W], f32], square: Tensor[Rank2[H, H], f32], index: Tensor[Rank1[W], i64]) -> None:
    centred(x, 1), centred(square, 0), (shares(x.sum(1)) * x.mean(1)).sum()
    centred(x, 0)  # error: [batch-mixing]
    square - row_maxima(square)  # error: [lost-axis]
    tokens(x).reshape(x.shape)  # error: [reshape-order]
    picked(square, index).clear()  # error: [lost-write]
    wipe(square.clone())  # error: [lost-write]
    square[index][0] = 0  # error: [lost-write]
    wipe(square[0])
    kept = picked(square, index)
    wipe(kept)
    print(kept)


class Settings:
    width: int


def declared_settings(cfg: Settings) -> None:
    nn.Linear(cfg.width, 3)(tt.ones((8, 2 * cfg.width)))  # error: (8, 2*cfg.width) must be cfg.width
