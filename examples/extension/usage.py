"""A program that uses the package. mypy rejects the marked lines."""

from typing import Literal as L
from typing import TypeVar

from signals import differences, pad

import typedtensor as tt
from typedtensor import Dim, Rank2, Tensor, f32

B = TypeVar("B", bound=Dim)
T = TypeVar("T", bound=Dim)


def slope(x: Tensor[Rank2[B, T], f32]) -> Tensor[Rank2[B, T], f32]:
    return pad(differences(x), 1, 0)


def mistakes(x: Tensor[Rank2[B, T], f32], empty: Tensor[Rank2[B, L[0]], f32]) -> None:
    _ = x + pad(x, 1, 1)  # error: add: shapes (B, T) and (B, T+2) do not broadcast
    _ = x + differences(x)  # error: add: shapes (B, T) and (B, T-1) do not broadcast
    pad(x, -1, 0)  # error: pad: before must be at least 0, got -1
    differences(empty)  # error: Shortened: (B, 0) does not have 1 elements on its last axis


if __name__ == "__main__":
    print(slope(tt.tensor([[1.0, 4.0, 9.0]])).tolist())
