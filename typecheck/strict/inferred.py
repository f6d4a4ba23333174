"""Sizes that nobody declared, in strict mode: facts, branches, loops, lists, leading dims and wrappers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple, assert_type
from typing import Literal as L

import numpy as np

import typedtensor as tt
from typedtensor import Dim, Rank1, Rank2, Rank3, Tensor, bf16, f16, f32, i64, nn

B = TypeVar("B", bound=Dim)
C = TypeVar("C", bound=Dim)
D = TypeVar("D", bound=Dim)
T = TypeVar("T", bound=Dim)
X = TypeVar("X")
Y = TypeVar("Y")
Z = TypeVar("Z")
Lead = TypeVarTuple("Lead")


@dataclass
class Config:
    width: int
    heads: int
    groups: int


def meetings(cfg: Config, other: Config, x: Tensor[Rank2[B, D], f32]) -> None:
    width, n = cfg.width, 32
    _ = tt.ones((width,)) + tt.ones((cfg.width,))
    _ = tt.ones((width,)) + tt.ones((2 * cfg.width,))  # error: (cfg.width) and (2*cfg.width) do not broadcast
    _ = tt.ones((n,)) + tt.ones((n // 2,))  # error: [shape]
    _ = tt.ones((width,)) + tt.ones((other.width,))  # error: assert cfg.width == other.width [assumed-equal]
    _ = tt.ones((2 * (width // 2),)) + tt.ones((width,))  # error: assert cfg.width % 2 == 0 [assumed-equal]
    nn.Linear(width, 3)(x)
    nn.Linear(other.width, 3)(x)
    nn.Linear(width + 1, 3)(x)  # error: [shape]


def requirements(cfg: Config) -> None:
    _ = tt.ones((cfg.width,)) + tt.ones((7,))  # error: assert cfg.width == 7 [assumed-equal]
    _ = tt.ones((cfg.width,)) + tt.ones((8,))  # error: [shape]


def facts(cfg: Config, a: int, b: int, x: Tensor[Rank1[C], f32], y: Tensor[Rank1[D], f32]) -> Tensor[Rank1[D], f32]:
    if a == b:
        tt.maximum(tt.ones((a,)), tt.ones((b,)))
    else:
        _ = tt.ones((a,)) + tt.ones((b,))  # error: [assumed-equal]
    if cfg.width % cfg.heads:
        raise ValueError
    _ = tt.ones((cfg.heads * (cfg.width // cfg.heads),)) + tt.ones((cfg.width,))
    _ = x + y  # error: C meets D
    _ = x + y if len(x) == len(y) else y
    if x.shape != y.shape:
        raise ValueError
    return x


class Block(nn.Module):
    def __init__(self, width: int, cfg: Config) -> None:
        assert cfg.heads == cfg.groups
        self.cfg = cfg
        self.up = nn.Linear(width, 4 * width)

    def __call__(self, x: Tensor[Rank2[B, Any], f32]) -> Tensor[Rank2[B, Any], f32]:
        _ = tt.ones((self.cfg.heads,)) + tt.ones((self.cfg.groups,))
        return self.up(x) * x.shape[1] ** -0.5


class Wider(Block):
    def __init__(self, width: int, cfg: Config) -> None:
        super().__init__(2 * width, cfg)


def instances(c: int, cfg: Config) -> None:
    narrow, wide, x = Block(c, cfg), Block(4 * c, cfg), tt.ones((5, c))
    wide(narrow(x))
    wide.up(narrow.up(x))
    wide(x)  # error: Linear: the last dimension of the input (5, c) must be 4*c (at
    _ = narrow(x) + x  # error: (5, 4*c) and (5, c)
    Wider(2 * c, cfg)(narrow(x))
    Wider(c, cfg).up(x)  # error: must be 2*c


def labels_are_never_swapped(d: int, flag: bool, layers: list[Block]) -> None:
    small, large = tt.ones((d,)), tt.ones((2 * d,))
    x = small
    x = tt.concat((x, x))
    _ = x + large
    _ = x + small  # error: [shape]
    if flag:
        x = small
    _ = x + large  # error: shapes (d) and (2*d) do not broadcast
    chosen = small if flag else large
    _ = chosen + large  # error: [shape]
    both, named = [small, large], {"small": small, "large": large}
    _ = both[1] + large, named["large"] + large, max(small, large, key=len) + large
    for each, same in zip((small, large), (small, large), strict=True):
        _ = each + same
        _ = each + large  # error: [shape]
    grown = [small]
    grown.append(large)
    _ = grown[-1] + large
    for _turn in range(3):
        small = tt.concat((small, small))
    _ = small + large  # error: shapes (8*d) and (2*d)
    small.sum(1)  # error: axis 1 is out of range


def cached(
    k: Tensor[Rank2[T, D], f32],
    v: Tensor[Rank2[T, D], f32],
    past: tuple[Tensor[Rank2[C, D], f32], Tensor[Rank2[C, D], f32]] | None,
) -> Tensor[Rank2[T, D], f32]:
    q = k
    if past is not None:
        k, v = tt.concat((past[0], k)), tt.concat((past[1], v))
    _ = k @ tt.ones((q.shape[0], 3))  # error: the inner dimensions D and T
    return (q @ k.transpose(0, 1)) @ v


class History:
    def __init__(self, width: int) -> None:
        self.width, self.count = width, 0
        self.rows = tt.zeros((0, width))

    def add(self, x: Tensor[Rank2[B, Any], f32]) -> None:
        self.rows = tt.concat((self.rows, x))
        self.count += 1
        _ = self.rows[self.count : self.count + 2] + tt.ones((3, self.width))  # error: 2 meets 3
        _ = self.rows + tt.ones((2 * self.width,))  # error: [shape]


def stacked(x: Tensor[Rank2[B, D], f32], n: int) -> None:
    rows = []
    for i in range(n):
        rows.append(x[i])
    _ = tt.stack(rows) + tt.stack([x[i] for i in range(n + 1)])  # error: n meets n+1
    wanted = x.sum(1) > 0
    _ = x.compress(wanted) + x.exp().compress(wanted)
    x.topk(min(n, x.shape[1]))
    found = (x > 0).nonzero()
    _ = found + found[1:]  # error: [shape]


class Levels(nn.Module):
    def __init__(self, base: int, factors: list[int], stride: int = 2) -> None:
        self.layers: list[nn.Conv1d] = []
        channels = base
        for factor in factors:
            self.layers.append(nn.Conv1d(channels, base * factor, 3, padding=1))
            channels = base * factor
        self.pool: nn.Conv1d = nn.Conv1d(channels, base, stride, stride=stride)

    def __call__(self, x: Tensor[Rank3[B, Any, Any], f32]) -> Tensor[Rank3[B, Any, Any], f32]:
        for layer in self.layers:
            x = layer(x)
        return self.pool(x)


def levels(base: int, length: int) -> None:
    x = tt.ones((5, base, 2 * length))
    _ = Levels(base, [2, 4])(x) + x  # error: (5, base, length) and (5, base, 2*length)


def leading(x: Tensor[tuple[*Lead, D], f32], layer: nn.Linear[D, C], h: T) -> Tensor[tuple[*Lead, C], f32]:
    assert_type(x.mean(-1), Tensor[tuple[*Lead], f32])
    assert_type(x.reshape((*x.shape[:-1], h, -1)).flatten(-2), Tensor[tuple[*Lead, D], f32])
    assert_type(x @ layer.weight.transpose(0, 1), Tensor[tuple[*Lead, C], f32])
    _ = x @ layer.weight  # error: the inner dimensions D and C
    _ = x + layer(x)  # error: shapes (*Lead, D) and (*Lead, C)
    return layer(x - x.mean(-1, keepdims=True))


class Skip(nn.Module, Generic[X]):
    def __init__(self, inner: Callable[[X], X]) -> None:
        self.inner = inner

    def __call__(self, x: X) -> X:
        return self.inner(x)


class Pair(nn.Module, Generic[X, Y, Z]):
    def __init__(self, first: Callable[[X], Y], second: Callable[[Y], Z]) -> None:
        self.first, self.second = first, second

    def __call__(self, x: X) -> Z:
        return self.second(self.first(x))


class Chain(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        self.layers = list(layers)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class SameWidth(Protocol[D]):
    def __call__(self, x: Tensor[Rank2[B, D], f32], /) -> Tensor[Rank2[B, D], f32]: ...


def twice(layer: SameWidth[D], x: Tensor[Rank2[B, D], f32]) -> Tensor[Rank2[B, D], f32]:
    return layer(layer(x))


def wrappers(x: Tensor[Rank2[B, L[4]], f32], d: int) -> None:
    mlp = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Residual(nn.Linear(5, 5)))
    assert_type(mlp(x), Tensor[Rank2[B, L[5]], f32])
    mlp(mlp(x))  # error: (B, 5) must be 4
    nn.Sequential(nn.Linear(d, 2 * d), nn.Linear(d, 3))  # error: (..., 2*d) must be d
    nn.Residual(nn.Linear(4, 5))(x)  # error: Residual: shapes (B, 4) and (B, 5) must be the same
    assert_type(Pair(nn.Linear(4, 5), nn.Linear(5, 6))(x), Tensor[Rank2[B, L[6]], f32])
    Pair(nn.Linear(4, 5), nn.Linear(6, 6))(x)  # error: (B, 5) must be 6
    Skip(nn.Linear(4, 4))(x)
    Skip(nn.Linear(4, 5))(x)  # error: the result is f32(B, 5), where f32(B, 4) is needed
    assert_type(Chain(nn.Linear(4, 5), nn.Linear(5, 6))(x), Tensor[Rank2[B, L[6]], f32])
    Chain(nn.Linear(3, 5), nn.ReLU())(x)  # error: (B, 4) must be 3
    twice(nn.Linear(4, 4), x)
    twice(nn.Linear(4, 5), x)  # error: (B, 5)
    unbiased = functools.partial(nn.Linear, bias=False)
    unbiased(5, 6)(x)  # error: (B, 4) must be 5
    functools.partial(nn.Linear(5, 6))(x)  # error: (B, 4) must be 5
    assert_type(nn.Linear(4, 2).astype(bf16)(x.astype(bf16)), Tensor[Rank2[B, L[2]], bf16])


class Adapter(nn.Module, Generic[C, D]):
    def __init__(self, base: nn.Linear[C, D], rank: int) -> None:
        outputs, inputs = base.weight.shape
        self.base, self.down, self.up = base, nn.Linear(inputs, rank), nn.Linear(rank, outputs)

    def __call__(self, x: Tensor[tuple[*Lead, C], f32]) -> Tensor[tuple[*Lead, D], f32]:
        return self.base(x) + self.up(self.down(x))


class Doubled(nn.Linear[C, D]):
    def __call__(self, x: Tensor[tuple[*Lead, C], f32]) -> Tensor[tuple[*Lead, D], f32]:
        _ = super().__call__(x) + x  # error: shapes (*Lead, D) and (*Lead, C)
        return 2 * super().__call__(x)


def patches(side: int, patch: int) -> None:
    cells = nn.Conv2d(3, 8, patch, stride=patch)(tt.ones((1, 3, side, side))).flatten(2)
    _ = cells + tt.ones(((side // patch) ** 2,))


def swap(block: Block, cfg: Config) -> None:
    block.up = Adapter(block.up, 2)
    made = Block(cfg.width, cfg)
    made.up = Adapter(nn.Linear(cfg.width, cfg.width), 2)  # error: to stand in for the Linear


@dataclass
class Examples(Generic[B, D]):
    inputs: Tensor[Rank2[B, D], f32]
    labels: Tensor[Rank1[B], i64]


def batches(data: Examples[B, D], size: int) -> None:
    for batch in tt.batches(data, size=8):
        assert_type(batch, Examples[L[8], D])
    for x, y in tt.batches(data.inputs, data.labels, size=size):
        nn.cross_entropy(x, y[1:])  # error: [shape]


def losses(array: np.ndarray[Any, Any], x: Tensor[Rank3[B, T, D], f32], number: Any, n: int) -> None:
    raw = tt.from_numpy(array)  # error: This loses the rank; say what it is with .as_shape
    raw.relu().sum(0)
    tt.tensor(array, f32).as_shape((n, 3))
    _ = x * number  # error: an operand is Any
    _ = tt.zeros((hash(x), 3))  # error: This loses a dim, and leaves (Any, 3)
    tt.from_numpy(np.zeros((2, 3), np.float32)).sum(2)  # error: axis 2 is out of range
    assert_type(tt.tensor(np.float32(2)), Tensor[tuple[()], f32])
    assert_type(np.float32(2) * x, Tensor[Rank3[B, T, D], f32])


def positions(n: int, m: int) -> None:
    tt.arange(2048, f16)
    tt.arange(300, bf16)  # error: bf16 holds whole numbers exactly only up to 256
    tt.arange(n, f16)  # error: [precision]
    assert m <= 256
    tt.arange(m, bf16)


def scaled(width: int, ratio: float) -> None:
    hidden = int(width * ratio)
    x = nn.Linear(width, hidden)(tt.ones((3, width)))
    nn.Linear(hidden, width)(x)
    nn.Linear(width, width)(x)  # error: assert hidden == width [assumed-equal]
    nn.Linear(int(width * ratio), width)(x)
