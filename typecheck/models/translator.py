"""An encoder-decoder transformer with grouped queries and a cache. Its methods name their dims with type variables."""

import math
from dataclasses import dataclass
from typing import TypeVar

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank2, Rank3, Rank4, Tensor, f32, i64, nn

B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Dim)
H = TypeVar("H", bound=Dim)
K = TypeVar("K", bound=Dim)
S = TypeVar("S", bound=Dim)
T = TypeVar("T", bound=Dim)


@dataclass
class Config:
    source_words: int = 23
    target_words: int = 29
    width: int = 24
    heads: int = 4
    hidden: int = 40
    depth: int = 2
    longest: int = 11

    def __post_init__(self) -> None:
        assert self.width % self.heads == 0

    @property
    def head_width(self) -> int:
        return self.width // self.heads


class Attention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.query = nn.Linear(cfg.width, cfg.width)
        self.key_value = nn.Linear(cfg.width, 2 * cfg.width)
        self.out = nn.Linear(cfg.width, cfg.width)

    def __call__(
        self, x: Tensor[Rank3[B, T, D], f32], memory: Tensor[Rank3[B, S, D], f32], causal: bool = False
    ) -> Tensor[Rank3[B, T, D], f32]:
        b, t, _ = x.shape
        s = memory.shape[1]
        q = self.query(x).reshape((b, t, self.cfg.heads, self.cfg.head_width)).transpose(1, 2)
        k, v = self.key_value(memory).split(2, -1)
        k = k.reshape((b, s, self.cfg.heads, self.cfg.head_width)).transpose(1, 2)
        v = v.reshape((b, s, self.cfg.heads, self.cfg.head_width)).transpose(1, 2)
        scores = q @ k.transpose(2, 3) / math.sqrt(self.cfg.head_width)
        if causal:
            scores = scores.masked_fill(tt.arange(t)[:, None] < tt.arange(s)[None, :], -1e9)
        mixed = (scores.softmax(-1) @ v).transpose(1, 2)
        return self.out(mixed.reshape((b, t, self.cfg.width)))


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        self.up = nn.Linear(width, 2 * hidden)
        self.down = nn.Linear(hidden, width)

    def __call__(self, x: Tensor[Rank3[B, T, D], f32]) -> Tensor[Rank3[B, T, D], f32]:
        gate, value = self.up(x).split(2, -1)
        return self.down(gate.silu() * value)


class Block(nn.Module):
    def __init__(self, cfg: Config, crosses: bool) -> None:
        self.first = nn.LayerNorm(cfg.width)
        self.attend = Attention(cfg)
        self.cross = Attention(cfg) if crosses else None
        self.last = nn.RMSNorm(cfg.width)
        self.feed = FeedForward(cfg.width, cfg.hidden)

    def __call__(
        self, x: Tensor[Rank3[B, T, D], f32], memory: Tensor[Rank3[B, S, D], f32] | None = None
    ) -> Tensor[Rank3[B, T, D], f32]:
        normal = self.first(x)
        x = x + self.attend(normal, normal, causal=memory is not None)
        if self.cross is not None and memory is not None:
            x = x + self.cross(x, memory)
        return x + self.feed(self.last(x))


class Translator(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.source = nn.Embedding(cfg.source_words, cfg.width)
        self.target = nn.Embedding(cfg.target_words, cfg.width)
        self.positions = nn.parameter(tt.randn((cfg.longest, cfg.width)) * 0.02)
        self.encoder = [Block(cfg, crosses=False) for _ in range(cfg.depth)]
        self.decoder = [Block(cfg, crosses=True) for _ in range(cfg.depth)]
        self.head = nn.Linear(cfg.width, cfg.target_words)

    def loss(self, source: Tensor[Rank2[B, S], i64], target: Tensor[Rank2[B, T], i64]) -> Tensor[Rank0, f32]:
        memory = self.source(source) + self.positions[: source.shape[1]]
        for block in self.encoder:
            memory = block(memory)
        x = self.target(target[:, :-1]) + self.positions[: target.shape[1] - 1]
        for block in self.decoder:
            x = block(x, memory)
        logits = self.head(x).reshape((-1, self.cfg.target_words))
        return nn.cross_entropy(logits, target[:, 1:].reshape((-1,)))


def with_past(keys: Tensor[Rank4[B, H, T, K], f32], past: Tensor[Rank4[B, H, S, K], f32] | None) -> Tensor[Rank0, f32]:
    queries = keys
    if past is not None:
        keys = tt.concat((past, keys), 2)
    return ((queries @ keys.transpose(2, 3)).softmax(-1) @ keys).mean()


def main() -> None:
    cfg = Config()
    model = Translator(cfg)
    model.loss(tt.zeros((3, 7), i64), tt.zeros((3, 9), i64)).backward()
    keys = tt.randn((3, cfg.heads, 1, cfg.head_width))
    with_past(keys, tt.zeros((3, cfg.heads, 5, cfg.head_width)))


if __name__ == "__main__":
    main()
