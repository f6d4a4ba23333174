"""A GPT and a CNN. Each line of the model is followed by the ways in which people get it wrong."""

from typing import (
    Generic,
    TypeVar,
)
from typing import Literal as L

import typedtensor as tt
from typedtensor import (
    Dim,
    Rank0,
    Rank1,
    Rank2,
    Rank3,
    Tensor,
    bool_,
    f32,
    i64,
    nn,
    u8,
)

B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Dim)
H = TypeVar("H", bound=Dim)
T = TypeVar("T", bound=Dim)
V = TypeVar("V", bound=Dim)


class Attention(nn.Module, Generic[D, H]):
    def __init__(self, d: D, heads: H) -> None:
        self.heads = heads
        self.qkv = nn.Linear(d, 3 * d)
        self.out = nn.Linear(d, d)

    def __call__(
        self, x: Tensor[Rank3[B, T, D], f32], padding: Tensor[Rank2[B, T], bool_]
    ) -> Tensor[Rank3[B, T, D], f32]:
        b, t, d = x.shape
        h = self.heads
        q, k, v = self.qkv(x).split(3, -1)
        self.qkv(x).split(2, -1)[0].reshape((b, t, h, d // h))  # error: elements, which do not fill
        q.reshape((b, h, t, d // h))  # error: did you mean permute?
        qs, ks, vs = (part.reshape((b, t, h, d // h)).transpose(1, 2) for part in (q, k, v))
        scores = qs @ ks.transpose(-1, -2) * (d // h) ** -0.5
        _ = qs @ ks  # error: the inner dimensions D/H and T must be the same
        weights = scores.masked_fill(padding[:, None, None], -1e9).softmax(-1)
        scores.masked_fill(padding, -1e9)  # error: shape (B, T) does not broadcast to (B, H, T, T)
        scores.masked_fill(tt.ones((t, t)), -1e9)  # error: the mask must be bool_
        mixed = (weights @ vs).transpose(1, 2).reshape((b, t, d))
        (weights @ vs).reshape((b, t, d))  # error: did you mean permute?
        self.out(weights @ vs)  # error: the last dimension of the input (B, H, T, D/H) must be D
        return self.out(mixed)


class Gpt(nn.Module, Generic[V, D, H]):
    def __init__(self, vocabulary: V, d: D, heads: H) -> None:
        self.tokens = nn.Embedding(vocabulary, d)
        self.positions = nn.Embedding(1024, d)
        self.attention = Attention(d, heads)
        self.norm = nn.LayerNorm(d)
        self.up = nn.Linear(d, 4 * d)
        self.down = nn.Linear(4 * d, d)

    def __call__(self, tokens: Tensor[Rank2[B, T], i64]) -> Tensor[Rank3[B, T, V], f32]:
        b, t = tokens.shape
        x = self.tokens(tokens) + self.positions(tt.arange(t))
        _ = self.tokens(tokens) + self.positions(tt.arange(b))  # error: shapes (B, T, D) and (B, D) do not broadcast
        x = x + self.attention(self.norm(x), tokens == 0)
        self.attention(x, tokens[:, 1:] == 0)  # error: expected "Tensor[tuple[B, T], bool_]"
        x = x + self.down(self.up(x).gelu())
        _ = x + self.up(x).gelu()  # error: shapes (B, T, D) and (B, T, 4*D) do not broadcast
        _ = x @ self.tokens.weight  # error: the inner dimensions D and V must be the same
        return x @ self.tokens.weight.transpose(0, 1)


def language_loss(tokens: Tensor[Rank2[B, T], i64]) -> Tensor[Rank0, f32]:
    logits = Gpt(256, 64, 4)(tokens)
    nn.cross_entropy(logits, tokens[:, 1:])  # error: the labels must be (B, T), got (B, T-1)
    nn.cross_entropy(logits.flatten(0, 1), tokens)  # error: the labels must be (B*T), got (B, T)
    return nn.cross_entropy(logits[:, :-1], tokens[:, 1:])


class Cnn(nn.Module):
    def __init__(self) -> None:
        self.first = nn.Conv2d(1, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.second = nn.Conv2d(16, 32, 3)
        self.shortcut = nn.Conv2d(16, 32, 1)
        self.pool = nn.MaxPool2d(2)
        self.head = nn.Linear(32 * 6 * 6, 10)

    def __call__(self, images: Tensor[Rank3[B, L[28], L[28]], u8]) -> Tensor[Rank2[B, L[10]], f32]:
        x = images.astype(f32).unsqueeze(1) / 255
        _ = images / 255  # error: needs a floating-point tensor, got u8
        self.first(images.astype(f32))  # error: the input must be (batch, channels, height, width)
        self.first(images.astype(f32).unsqueeze(-1))  # error: channels come first, so use permute
        early = self.pool(self.norm(self.first(x)).relu())
        late = self.second(early) + self.shortcut(early)[:, :, 1:-1, 1:-1]
        _ = self.second(early) + self.shortcut(early)  # error: shapes (B, 32, 12, 12) and (B, 32, 14, 14)
        self.norm(late)  # error: must have 16 channels at axis 1
        self.head(late.flatten(1))  # error: the last dimension of the input (B, 4608) must be 1152
        return self.head(self.pool(late).flatten(1))


def accuracy(images: Tensor[Rank3[B, L[28], L[28]], u8], labels: Tensor[Rank1[B], i64]) -> Tensor[Rank0, i64]:
    logits = Cnn()(images)
    _ = logits.argmax(0) == labels  # error: eq: shapes (10) and (B) do not broadcast
    _ = logits.argmax(1, keepdims=True) == labels  # error: line them up with squeeze or unsqueeze
    return (logits.argmax(1) == labels).sum()
