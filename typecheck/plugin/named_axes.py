"""Axes by name."""

from math import inf
from typing import Any, TypeVar, assert_type
from typing import Literal as L

import typedtensor as tt
from typedtensor import Add, Dim, Mul, Rank0, Rank1, Rank2, Rank3, Rank4, Sub, Tensor, bool_, f32, i64, nn


class Rows(tt.BatchAxis): ...


class Time(tt.Axis): ...


class Keys(tt.Axis): ...


class Width(tt.Axis): ...


class Heads(tt.Axis): ...


class Part(tt.Axis): ...


B = TypeVar("B", bound=tt.BatchDim)
K = TypeVar("K", bound=Dim)
N = TypeVar("N", bound=Dim)
Steps = TypeVar("Steps", bound=Time)
Stream = Tensor[Rank3[Rows, Time, Width], f32]
Pooled = Tensor[Rank2[Rows, Width], f32]


def attend(x: Stream, real: Tensor[Rank2[Rows, Time], bool_]) -> Stream:
    keys = x.rename(Time, Keys)
    scores = x @ keys.transpose(Keys, Width)
    hidden = ~real.rename(Time, Keys).align_to(scores)
    assert_type(hidden, Tensor[Rank3[Rows, L[1], Keys], bool_])
    return scores.masked_fill(hidden, -inf).softmax(Keys) @ keys


def made() -> None:
    x = tt.randn((Rows(4), Time(7), Width(16)))
    assert_type(x, Stream)
    assert_type(x.shape[1], Time)
    assert_type(x.mean(Time), Pooled)
    assert_type(x.sum((Width, 0), keepdims=True), Tensor[Rank3[L[1], Time, L[1]], f32])
    assert_type(x.permute(Width, 0, Time), Tensor[Rank3[Width, Rows, Time], f32])
    assert_type(x.flatten(Rows, Time), Tensor[Rank2[Mul[Rows, Time], Width], f32])
    assert_type(tt.stack([x, x], Time), Tensor[Rank4[Rows, L[2], Time, Width], f32])
    assert_type(nn.Linear(Width(16), Keys(3))(x), Tensor[Rank3[Rows, Time, Keys], f32])
    assert_type(nn.Softmax(Time)(x), Stream)
    assert_type(nn.Flatten(Time)(x), Tensor[Rank2[Rows, Mul[Time, Width]], f32])
    assert_type(tt.zeros((4, 3)).as_shape((Rows(4), Width(3))), Pooled)
    x + x.rename(Time, Keys)  # error: Time=7 meets Keys=7 at axis -2, and two names never match
    x.mean(Keys)  # error: mean: (Rows=4, Time=7, Width=16) has no axis named Keys [shape]
    x.rename(Width, Time).sum(Time)  # error: has 2 axes named Time
    x.flatten(0, 1).sum(Time)  # error: has no axis named Time
    x.sum(x.shape[1])  # error: Time=7 is a size, not an axis
    x.align_to(x[0])  # error: has no axis named Rows
    nn.Softmax(Keys)(x)  # error: has no axis named Keys
    nn.Linear(Keys(16), Width(3))(x)  # error: must be Keys
    tt.zeros((4, 7)).mean(Time)  # error: (4, 7) has no axis named Time
    tt.zeros((4, 7)).align_to(x)  # error: axis 0 of (4, 7) has no name


def parts_answer_to_the_name(x: Stream, k: K, count: int, table: Tensor[Rank2[Keys, Width], f32]) -> None:
    assert_type(x[:, 1:], Tensor[Rank3[Rows, Sub[Time, L[1]], Width], f32])
    assert_type(x.pad(Time, 1, 1), Tensor[Rank3[Rows, Add[Time, L[2]], Width], f32])
    assert_type(x[:, 1:].mean(Time), Pooled)
    assert_type(x[:, ::2].mean(Time), Pooled)
    assert_type(x[:, -3:].mean(Time), Pooled)
    assert_type(x[:, :count].mean(Time), Pooled)
    assert_type(x[:, :k].mean(Time), Pooled)
    assert_type(x.pad(Time, count, 0).mean(Time), Pooled)
    assert_type(x.tile(count, Time).mean(Time), Pooled)
    assert_type(x.topk(k, Time)[0].mean(Time), Pooled)
    assert_type(x.split(2, Time)[0].mean(Time), Pooled)
    assert_type(tt.concat([x, x, x[:, :1]], Time).mean(Time), Pooled)
    assert_type(tt.concat([x, x], Time).rename(Time, Keys), Tensor[Rank3[Rows, Keys, Width], f32])
    assert_type(x + table[: x.shape[1]], Stream)
    first = x.narrow(Time, 0, 3).relu()
    assert_type(first, Tensor[Rank3[Rows, L[3], Width], f32])
    assert_type((first * 2).transpose(Time, Rows).mean(Time), Pooled)
    assert_type(tt.zeros(first.shape).mean(Time), Pooled)
    assert_type(nn.Linear(x.shape[2], first.shape[1])(x[:, 0]).mean(Time), Tensor[Rank1[Rows], f32])
    assert_type(x - x[:, :1], Stream)
    assert_type(x[:, -1:].squeeze(Time), Pooled)
    first.mean(Keys)  # error: (Rows, Time=3, Width) has no axis named Keys
    tt.concat([x, x.rename(Time, Keys)], 1).mean(Time)  # error: has no axis named Time


def images(x: Tensor[Rank4[Rows, Width, Time, Keys], f32]) -> Tensor[Rank2[Rows, Part], f32]:
    return nn.MaxPool2d(2)(nn.Conv2d(x.shape[1], Part(8), 3, stride=2)(x)).mean((Time, Keys))


def heads(x: Stream, count: Heads, part: Part) -> Stream:
    rows, time, width = x.shape
    split = x.reshape((rows, time, count, part))
    assert_type(split, Tensor[Rank4[Rows, Time, Heads, Part], f32])
    assert_type(x.reshape((Keys(rows * time), width)), Tensor[Rank2[Keys, Width], f32])
    assert_type(x.reshape((rows, time, count, Part(-1))), Tensor[Rank4[Rows, Time, Heads, Part], f32])
    assert_type(x.reshape((rows, time, 4, -1)).mean(Width), Tensor[Rank3[Rows, Time, L[4]], f32])
    x.reshape((rows, count, time, part))  # error: (Rows, Time, Width) to (Rows, Heads, Time, Part) does not just
    split.transpose(Time, Heads).reshape(x.shape)  # error: [reshape-order]
    x.reshape((time, rows, width))  # error: [reshape-order]
    x.reshape((rows, Keys(time), width))  # error: Time meets Keys
    x.reshape((rows, width))  # error: do not fill
    return split.reshape(x.shape)


def generic(x: Tensor[Rank3[B, Time, N], f32], y: Tensor[Rank2[Steps, Width], f32], z: Tensor[Any, f32]) -> None:
    assert_type(x.mean(Time), Tensor[Rank2[B, N], f32])
    assert_type(y.mean(Time), Tensor[Rank1[Width], f32])
    z.mean(Time).rename(Width, Keys).align_to(x)
    x.mean(Width)  # error: (B, Time, N) has no axis named Width


def partly_known(x: Tensor[Rank2[Rows, Any], f32], axis: type[tt.Axis]) -> None:
    assert_type(x.mean(Time), Tensor[Rank1[Rows], f32])
    x.mean(axis)
    x.rename(Rows, axis)


def each(x: Tensor[Rank2[B, N], f32]) -> Tensor[Rank1[B], f32]:
    return x.sum(1)


def any_size_is_a_batch(x: Tensor[Rank2[K, N], f32], count: int) -> Tensor[Rank0, f32]:
    assert_type(each(x), Tensor[Rank1[K], f32])
    assert_type(each(tt.ones((3, 2))), Tensor[Rank1[L[3]], f32])
    assert_type(each(tt.ones((Time(3), 2))), Tensor[Rank1[Time], f32])
    return each(tt.ones((count, 2))).sum()


def sizes_as_axes(x: Tensor[Rank2[K, N], f32], index: Tensor[Rank1[B], i64], axis: int) -> None:
    x.sum(axis)
    x.sum(x.ndim - 1)
    x.sum(x.shape[1])  # error: sum: N is a size, not an axis
    x.softmax(len(index))  # error: softmax: B is a size, not an axis
