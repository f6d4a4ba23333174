"""Python 3.12's syntax for type parameters and aliases."""

from typing import Literal as L
from typing import assert_type

import typedtensor as tt
from typedtensor import Add, Dim, Floating, Mul, Rank1, Rank2, RemoveDim, Shape, Tensor, f32, i64, nn

type Vector[N: Dim] = Tensor[Rank1[N], f32]
type Doubled[N: Dim] = Vector[Mul[L[2], N]]


def joined[M: Dim, N: Dim](a: Vector[M], b: Vector[N]) -> Vector[Add[M, N]]:
    return tt.concat((b, a))


def not_doubled[N: Dim](x: Vector[N]) -> Doubled[N]:
    return x  # error: [return-value]


def pick[S: Shape, Index: Shape, E: Floating](
    x: Tensor[S, E], index: Tensor[Index, i64]
) -> Tensor[RemoveDim[S, Index], E]:
    return x.exp().select(index)


class Widen[D: Dim](nn.Module):
    def __init__(self, d: D) -> None:
        self.layer = nn.Linear(d, 2 * d)

    def __call__[B: Dim](self, x: Tensor[Rank2[B, D], f32]) -> Tensor[Rank2[B, Mul[L[2], D]], f32]:
        self.layer(self.layer(x))  # error: the last dimension of the input (B, 2*D) must be D
        return self.layer(x)


def uses(v: Vector[L[3]], six: Doubled[L[3]]) -> None:
    assert_type(joined(v, six), Vector[L[9]])
    assert_type(Widen(1 + 2)(tt.zeros((5, 3))), Tensor[Rank2[L[5], L[6]], f32])
    assert_type(pick(tt.zeros((5, 6)), tt.arange(5)), Vector[L[5]])
    Widen(4)(tt.zeros((5, 3)))  # error: [arg-type]
