"""Everyday Python around tensors: sizes kept in variables, branches, loops, lists and arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, assert_type
from typing import Literal as L

import numpy as np
import numpy.typing as npt

import typedtensor as tt
from typedtensor import Add, Dim, Div, Floating, Mul, Rank1, Rank2, Rank3, Rank4, Tensor, f32, i64, nn

B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Dim)
H = TypeVar("H", bound=Dim)
T = TypeVar("T", bound=Dim)

Vector: TypeAlias = Tensor[Rank1[D], f32]
Matrix: TypeAlias = Tensor[Rank2[B, D], f32]
Cube: TypeAlias = Tensor[Rank3[B, T, D], f32]


class Heads(nn.Module, Generic[D, H]):
    def __init__(self, d: D, h: H) -> None:
        self.heads, self.head_width = h, d // h
        wide = 4 * d
        self.up = nn.Linear(d, wide)
        self.out = nn.Linear(h * self.head_width, d)
        self.calls = 2 * d

    def __call__(self, x: Cube[B, T, D]) -> Cube[B, T, D]:
        b, t, _ = x.shape
        self.calls += 1
        assert_type(tt.zeros((self.calls,)), Vector[Any])
        assert_type(self.up(x), Cube[B, T, Mul[L[4], D]])
        x.reshape((b, self.heads, t, self.head_width))  # error: [reshape-order]
        split = x.reshape((b, t, self.heads, self.head_width))
        assert_type(split, Tensor[Rank4[B, T, H, Div[D, H]], f32])
        return self.out(split.flatten(2))


def sizes_in_variables(x: Matrix[B, D]) -> None:
    plain, doubled, growing = 5, 2 * x.shape[1], x.shape[1] + 1
    shape = (len(x), 1, x.ndim)
    assert_type(tt.zeros((x.size,)) + tt.zeros((math.prod(x.shape),)), Vector[Mul[B, D]])
    x = x.transpose(0, 1)
    growing *= 2
    assert_type(tt.zeros((plain, doubled, growing)), Cube[Any, Mul[L[2], D], Any])
    assert_type(tt.zeros(shape), Cube[B, L[1], L[2]])


def compared_dims(x: Matrix[B, D], y: Vector[T]) -> Matrix[B, D]:
    b, d = x.shape
    if b == 1:
        return tt.zeros((b, d))
    assert x.shape[1] == y.shape[0]
    return tt.zeros((b, x.shape[1]))


def rebound_to_any(x: Matrix[B, L[4]], n: int, opaque: Callable[..., Tensor[Any, f32]]) -> Matrix[B, L[2]]:
    x = nn.Linear(4, n)(x)
    x = nn.Linear(8, 2)(x)
    assert_type(x, Matrix[B, L[2]])
    x = opaque(x)
    x = x.sum(2)
    return x  # noqa: RET504


def branches(x: Cube[B, T, D], layer: nn.Linear[D, H], flag: bool) -> None:
    pooled = x.mean(1) if flag else x.mean(2)
    layer(pooled)  # error: Linear: the last dimension of the input (B, T) must be D
    some = x if flag else x[:, :1]
    assert_type(x + some, Cube[B, T, D])
    _ = some * some.exp()


@dataclass
class Cache(Generic[T]):
    keys: Vector[T]


def extended(cache: Cache[T]) -> Cache[Add[T, L[1]]]:
    return Cache(tt.concat((cache.keys, tt.ones((1,)))))


def growing_in_a_loop() -> None:
    ids, cache = tt.zeros((1, 1), i64), Cache(tt.zeros((0,)))
    for _ in range(10):
        ids = tt.concat((ids, ids[:, -1:]), 1)
        cache = extended(cache)
    _ = ids + tt.zeros((1, 11), i64)
    ids.sum(2)  # error: axis 2 is out of range for shape (1, 11)


def displays(x: Matrix[B, L[3]], bias: Vector[H]) -> None:
    parts = [x, x[:, :1]]
    named = {"x": x, "bias": bias}
    layers = [nn.Linear(3, 4), nn.Linear(3, 5)]
    mixed = [nn.Linear(3, 4), nn.Linear(4, 2), nn.ReLU()]
    anything: list[object] = [x, bias]
    others = [len(anything), math.pi]
    assert_type(tt.concat(parts, 1), Matrix[B, Any])
    assert_type(named["x"], Tensor[Any, f32])
    assert_type(layers[0](x), Matrix[B, Any])
    assert_type(mixed, list[nn.Module])
    assert_type(others, list[float])
    for tensor in [x, bias]:
        tensor.clear()


def layers_in_turn(x: Matrix[B, L[3]]) -> None:
    for layer in (nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 2)):
        x = layer(x)
    nn.Linear(2, 1)(x)


class Sample(TypedDict):
    features: Vector[L[3]]
    label: Vector[L[1]]


def declared_dict() -> Sample:
    sample: Sample = {"features": tt.ones((3,)), "label": tt.ones((1,))}
    sample = {"features": sample["features"], "label": tt.zeros((1,))}
    return sample  # noqa: RET504


def some_dtype(dtype: type[Floating]) -> None:
    assert_type(nn.Linear(2, 3, dtype=dtype)(tt.zeros((2,), dtype)), Tensor[Rank1[L[3]], Any])


def iteration(x: Cube[B, T, D], labels: Vector[B]) -> None:
    assert_type(next(zip(x, labels, strict=True))[0], Matrix[T, D])
    assert_type(tt.stack([x[:, t] for t in range(x.shape[1])]), Cube[T, B, D])
    assert_type(tt.stack([row.sum(0) for row in x]), Matrix[B, D])
    assert_type(tt.stack([row.sum(0) for row in x if row.sum() > 0]), Matrix[Any, D])
    assert_type(tt.concat([labels] * 3), Vector[Mul[L[3], B]])
    assert_type(nn.Each([nn.Input((2,))]).map(tt.stack)([tt.ones((2,))]), Matrix[Any, L[2]])


def numbers(x: Vector[D], anything: Tensor[Any, f32]) -> None:
    assert_type(x * x.sum().item() * np.log(2), Vector[D])
    assert_type(x.argmax(0).item(), int)
    assert_type(anything.sum(-1), Tensor[Any, f32])
    x.item()  # error: item: needs a tensor of one element, got shape (D)
    float(x)  # error: float: needs a tensor of one element


def arrays(single: npt.NDArray[np.float32], x: Vector[D]) -> None:
    assert_type(tt.from_numpy(single), Tensor[Any, f32])
    assert_type(tt.tensor(single.astype(np.int64)), Tensor[Any, i64])
    assert_type(tt.from_numpy(single / 2), Tensor[Any, Any])
    assert_type(tt.tensor(np.zeros(3), f32), Tensor[Any, f32])
    _ = x + tt.from_numpy(np.zeros(3))  # error: dtypes f32 and f64 differ
    _ = x + single  # error: add: needs a Tensor or a number, got ndarray


def displays_in_a_loop(x: Matrix[B, L[3]], n: int) -> None:
    for _ in range(n):
        parts = [x, x[:, :1]]
        x = tt.concat(parts, 1)[:, : x.shape[1] + n]


def layers_by_a_flag(is_last: bool) -> nn.Sequential:
    layers = [nn.Conv2d(3, 4, 1)]
    layers.extend([nn.Tanh()] if is_last else [nn.BatchNorm2d(4), nn.ReLU()])
    return nn.Sequential(*layers)


def tuples_taken_for_tensors(x: Matrix[B, L[4]]) -> None:
    _ = x.shape[2]  # error
    _ = x.topk(2, 1)[:, 0]  # error
    _, _, _ = x.split(2, 1)  # error
    x.topk(2, 1).sum()  # error: take one tensor out of it
    nn.Linear(4, 2).modules()  # error: named_modules
