"""Subscripts on symbolic dims."""

from typing import Literal as L
from typing import TypeVar, assert_type

import typedtensor as tt
from typedtensor import Dim, Rank1, Rank2, Rank3, Tensor, bool_, f32, i64

B = TypeVar("B", bound=Dim)
T = TypeVar("T", bound=Dim)
N = TypeVar("N", bound=Dim)


def reading(x: Tensor[Rank3[B, T, L[8]], f32], rows: Tensor[Rank1[N], i64], real: Tensor[Rank2[B, T], bool_]) -> None:
    assert_type(x[rows], Tensor[Rank3[N, T, L[8]], f32])
    assert_type(x[:, rows, 0], Tensor[Rank2[B, N], f32])
    assert_type(x[rows, :, rows], Tensor[Rank2[N, T], f32])
    assert_type(x[..., [0, -1]], Tensor[Rank3[B, T, L[2]], f32])
    assert_type(x[real].sum(0), Tensor[Rank1[L[8]], f32])
    assert_type(x[0].T, Tensor[Rank2[L[8], T], f32])
    assert_type(x.mT, Tensor[Rank3[B, L[8], T], f32])
    assert_type(x.split(sizes=(3, 5), axis=2)[1], Tensor[Rank3[B, T, L[5]], f32])
    assert_type(tt.arange(2, 9, 3), Tensor[Rank1[L[3]], i64])
    assert_type(tt.arange(4, f32), Tensor[Rank1[L[4]], f32])
    assert_type(x.reshape(x.shape[0], -1, 8), Tensor[Rank3[B, T, L[8]], f32])
    _ = x[real.T]  # error: a mask at axis 0 of (B, T, 8) must have shape (B, T), got (T, B)
    _ = x[rows, tt.arange(x.shape[1])]  # error: indices of shapes (N) and (T) do not broadcast together
    _ = x[..., [8]]  # error: index 8 for axis 2
    _ = x.T  # error: write x.mT
    x.split(sizes=(3, 4), axis=2)  # error: add up to 7


def writing(x: Tensor[Rank2[B, L[8]], f32], rows: Tensor[Rank1[N], i64], values: Tensor[Rank2[N, L[8]], f32]) -> None:
    x[rows] = values
    x[rows] += values
    x[x > 0] = 0
    x[0, :2] = [1.0, 2.0]
    assert_type(x.at[rows].add(values), Tensor[Rank2[B, L[8]], f32])
    x[rows, 1:] = values  # error: shape (N, 8) does not broadcast to (N, 7)
    x[:] = values  # error: shape (N, 8) does not broadcast to (B, 8)
    rows[0] = 0.5  # error: a float does not fit
    x.at[rows, :2].set(values)  # error: shape (N, 8) does not broadcast to (N, 2)
