"""Patterns, order, scans, scatters and layout, on symbolic dims."""

from typing import Final, TypeVar, TypeVarTuple, assert_type
from typing import Literal as L

import typedtensor as tt
from typedtensor import Add, Dim, Mul, Rank1, Rank2, Rank3, ReplaceDim, Shape, Tensor, bool_, f32, i64

B = TypeVar("B", bound=Dim)
T = TypeVar("T", bound=Dim)
D = TypeVar("D", bound=Dim)
K = TypeVar("K", bound=Dim)
S = TypeVar("S", bound=Shape)
Index = TypeVar("Index", bound=Shape)
Lead = TypeVarTuple("Lead")

SCORES: Final = "btd,kd->btk"


def patterns(x: Tensor[Rank3[B, T, D], f32], w: Tensor[Rank2[K, D], f32]) -> None:
    assert_type(tt.einsum(SCORES, x, w), Tensor[Rank3[B, T, K], f32])
    assert_type(tt.einsum("... width, class width -> class ...", x, w), Tensor[Rank3[K, B, T], f32])
    tt.einsum("btd,dk->btk", x, w)  # error: the index d is both D and K
    tt.einsum("btd,ke->btk", x, w)  # error: the index d occurs once
    tt.einsum("td,kd->tk", x, w)  # error: operand 1 of 'td,kd->tk' must have rank 2
    tt.einsum(SCORES, x, w.astype(i64))  # error: never promote


def with_leading_dims(x: Tensor[tuple[*Lead, D], f32], w: Tensor[Rank2[K, D], f32], k: K) -> None:
    assert_type(tt.einsum("...d,kd->...k", x, w), Tensor[tuple[*Lead, K], f32])
    assert_type(x.topk(k)[1], Tensor[tuple[*Lead, K], i64])
    tt.einsum("...d,dk->...k", x, w)  # error: the index d is both D and K


def order(x: Tensor[Rank2[B, T], f32], k: K, descending: bool) -> None:
    assert_type(x.topk(k), tuple[Tensor[Rank2[B, K], f32], Tensor[Rank2[B, K], i64]])
    assert_type(x.topk(3, 0, descending)[1], Tensor[Rank2[L[3], T], i64])
    assert_type(x.argsort(0, descending), Tensor[Rank2[B, T], i64])
    assert_type(tt.categorical(x), Tensor[Rank1[B], i64])
    x.topk(x.shape[1] + 1)  # error: has only T to choose from


def layout(x: Tensor[Rank2[B, T], f32], ids: Tensor[Rank1[B], i64], k: K) -> None:
    assert_type((x > 0).cumsum(1), Tensor[Rank2[B, T], i64])
    assert_type(x.pad(1, 0, 1), Tensor[Rank2[B, Add[T, L[1]]], f32])
    assert_type(x.repeat_interleave(2, 0), Tensor[Rank2[Mul[L[2], B], T], f32])
    assert_type((x @ x.transpose(0, 1)).tril().diagonal(), Tensor[Rank1[B], f32])
    assert_type(ids.one_hot(k, bool_), Tensor[Rank2[B, K], bool_])
    assert_type(tt.eye(k), Tensor[Rank2[K, K], f32])
    x.one_hot(k)  # error: must have an integer dtype
    ids.triu()  # error: must have rank 2 or more


def writing(x: Tensor[Rank2[B, D], f32], rows: Tensor[Rank2[T, D], f32], ids: Tensor[Rank1[T], i64], count: K) -> None:
    assert_type(x.scatter_add(ids, rows), Tensor[Rank2[B, D], f32])
    assert_type(x.index_copy(0, ids, rows), Tensor[Rank2[B, D], f32])
    assert_type(rows.segment_max(ids, count), Tensor[Rank2[K, D], f32])
    assert_type(rows.compress(ids > 0).sum(0), Tensor[Rank1[D], f32])
    x.scatter(ids, x)  # error: the values must have shape (T, D), got (B, D)
    x.index_add(1, ids, rows)  # error: the values must have shape (B, T), got (T, D)
    x.index_add(x.shape[0], ids, rows)  # error: B is a size, not an axis
    x.segment_sum(ids, count)  # error: must have one element for each row
    x.compress(ids > 0)  # error: must have one element for each row


def in_any_rank(
    x: Tensor[S, f32], index: Tensor[Index, i64], values: Tensor[ReplaceDim[S, Index], f32], axis: int
) -> None:
    assert_type(x.scatter(index, values), Tensor[S, f32])
    assert_type(x.scatter_add(index, x.gather(index)), Tensor[S, f32])
    assert_type(x.sort(axis).flip(0).roll(1, -1).normalize(-1).triu(), Tensor[S, f32])
    assert_type(x.cumsum(-1), Tensor[S, f32])
    assert_type(x.cumprod(axis), Tensor[S, f32])
    assert_type(x.argsort(), Tensor[S, i64])
