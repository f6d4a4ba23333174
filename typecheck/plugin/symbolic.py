"""Arithmetic on dims, generic shapes and dtypes, and the order of a reshape."""

from typing import (
    Any,
    Final,
    NewType,
    TypeAlias,
    TypeVar,
    assert_type,
)
from typing import Literal as L

import numpy as np

import typedtensor as tt
from typedtensor import (
    Add,
    Dim,
    Div,
    DType,
    Floating,
    FloorDiv,
    Integer,
    Mul,
    Rank0,
    Rank1,
    Rank2,
    Rank3,
    Rank4,
    RemoveDim,
    ReplaceDim,
    Shape,
    Sub,
    Tensor,
    f32,
    f64,
    i64,
    nn,
)

B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Dim)
H = TypeVar("H", bound=Dim)
M = TypeVar("M", bound=Dim)
N = TypeVar("N", bound=Dim)
T = TypeVar("T", bound=Dim)
W = TypeVar("W", bound=Dim)
S = TypeVar("S", bound=Shape)
Index = TypeVar("Index", bound=Shape)
E = TypeVar("E", bound=DType)
Real = TypeVar("Real", bound=Floating)
Whole = TypeVar("Whole", bound=Integer)
Rows = NewType("Rows", int)
Columns = NewType("Columns", int)

WIDTH: Final = 16
WIDE: Final = 4 * WIDTH
IMAGE: Final = (3, WIDE // 2, 2**5)

Vector: TypeAlias = Tensor[Rank1[N], f32]


def sizes(d: D, h: H, n: int, rows: Rows, x: Tensor[Rank3[B, T, D], f32]) -> None:
    half: Final = d // 2
    pair, lead = (rows, d), x.shape[:2]
    assert_type(tt.zeros((WIDE + 1,)), Vector[L[65]])
    assert_type(tt.zeros((rows, *IMAGE)), Tensor[Rank4[Rows, L[3], L[32], L[32]], f32])
    assert_type(tt.zeros(pair), Tensor[Rank2[Rows, D], f32])
    assert_type(tt.zeros(lead + (3 * d,)), Tensor[Rank3[B, T, Mul[D, L[3]]], f32])  # noqa: RUF005
    assert_type(tt.zeros((half,)), Vector[FloorDiv[D, L[2]]])
    assert_type(tt.zeros(((d + h) * 2 - h - h,)), Vector[Add[D, D]])
    assert_type(tt.zeros(((2 * d + 1) // 2,)), Vector[D])
    assert_type(tt.zeros((d // 2 // 3,)), Vector[FloorDiv[D, L[6]]])
    assert_type(tt.zeros((n + d,)), Vector[Any])
    _ = tt.zeros((n,)) + tt.zeros((3,))
    _ = tt.zeros((n,)) + tt.zeros((n + 1,))  # error: shapes (n) and (n+1)
    _ = tt.zeros((2 * (d // 2),)) + tt.zeros((d,))  # error: shapes (2*(D//2)) and (D)
    _ = tt.zeros((rows,)) + tt.zeros((Columns(3),))  # error: shapes (Rows) and (3)


def plain_int(a: Vector[int], b: Vector[int], three: Vector[L[3]], anything: Vector[Any]) -> None:
    assert_type((a + b)[:], Vector[int])
    assert_type(tt.concat((a, b)), Vector[Any])
    assert_type(anything + three, Vector[L[3]])
    _ = a + three  # error: shapes (int) and (3)


def joined(a: Vector[M], b: Vector[N]) -> Vector[Add[N, M]]:
    both = tt.concat((a, b))
    return both  # noqa: RET504


def joined_wrongly(a: Vector[M], b: Vector[N]) -> Vector[Add[N, M]]:
    return tt.concat((a, a))  # error: [return-value]


def forgot_to_join(a: Vector[M], b: Vector[N]) -> Vector[Add[N, M]]:
    return a  # error: [return-value]


def first_half(x: Vector[Mul[L[2], N]]) -> Vector[N]:
    return x.split(2, 0)[0]


def forgot_to_halve(x: Vector[Mul[L[2], N]]) -> Vector[N]:
    return x  # error: [return-value]


def split_heads(x: Tensor[Rank3[B, T, D], f32], h: H) -> Tensor[Rank4[B, H, T, Div[D, H]], f32]:
    b, t, d = x.shape
    assert_type(x.reshape((b, t, -1, d // h)), Tensor[Rank4[B, T, H, Div[D, H]], f32])
    x.reshape((b, h, t, d // h))  # error: did you mean permute?
    return x.reshape((b, t, h, d // h)).transpose(1, 2)


def split_heads_by_floor(x: Tensor[Rank2[T, D], f32], h: H) -> Tensor[Rank3[T, H, FloorDiv[D, H]], f32]:
    t, d = x.shape
    return nn.RMSNorm(d // h)(x.reshape((t, h, d // h)))


def merge_heads(x: Tensor[Rank4[B, H, T, Div[D, H]], f32], d: D) -> Tensor[Rank3[B, T, D], f32]:
    b, _, t, _ = x.shape
    x.reshape((b, t, d))  # error: [reshape-order]
    return x.transpose(1, 2).reshape((b, t, d))


def merge_floored_heads(x: Tensor[Rank3[T, H, FloorDiv[D, H]], f32], d: D) -> Tensor[Rank2[T, D], f32]:
    return x.reshape((x.shape[0], -1)) + x.reshape((-1, d))


Halved: TypeAlias = FloorDiv[Add[N, L[1]], L[2]]


def every_fourth(x: Vector[N]) -> Vector[Halved[Halved[N]]]:
    return x[::2][::2]


def halved_again_and_again(x: Vector[N]) -> None:
    x = tt.concat((x, x[::2]))
    for _ in range(3):
        x = tt.concat((x, x[::2], x[::3]))
        x = tt.concat((x, x[::2], x[::3]))
        x = tt.concat((x, x[::2], x[::3]))
        x = tt.concat((x, x[::2], x[::3]))
        x = tt.concat((x, x[::2], x[::3]))
        x = tt.concat((x, x[::2], x[::3]))
        x = tt.concat((x, x[::2], x[::3]))
        x = tt.concat((x, x[::2], x[::3]))
    x.sum(1)  # error: axis 1 is out of range


def scaled(x: Vector[D], d: D) -> None:
    assert_type(x * d**-0.5 / np.sqrt(d) * np.float32(2), Vector[D])
    assert_type(every_fourth(tt.zeros((9,))), Vector[L[3]])


def call_sites(
    v3: Vector[L[3]], v6: Vector[L[6]], n: Vector[N], x: Tensor[Rank3[B, T, L[32]], f32], heads: int
) -> None:
    assert_type(joined(v3, v6), Vector[L[9]])
    assert_type(joined(joined(n, v3), n), Vector[Add[Mul[L[2], N], L[3]]])
    assert_type(first_half(v6), Vector[L[3]])
    assert_type(first_half(joined(n, n)), Vector[N])
    assert_type(split_heads(x, 2 * 2), Tensor[Rank4[B, L[4], T, L[8]], f32])
    assert_type(split_heads(x, heads), Tensor[Rank4[B, Any, T, Any], f32])
    assert_type(merge_heads(split_heads(x, 4), 32), Tensor[Rank3[B, T, L[32]], f32])
    first_half(v3)  # error: [arg-type]
    split_heads(x, 5)  # error: Div: 5 does not divide 32 [shape]
    merge_heads(split_heads(x, 4), 64)  # error: [arg-type]


def bad_annotations(
    a: Vector[Div[L[5], L[2]]],  # error: Div: 2 does not divide 5
    b: Vector[Sub[L[1], L[2]]],  # error: a dim cannot be negative
    c: Vector[Add[L[1]]],  # error: Add: needs 2 arguments, got 1
) -> None: ...


def reshapes(x: Tensor[Rank3[B, T, L[32]], f32], n: int, anything: Tensor[Any, f32]) -> None:
    b, t, _ = x.shape
    assert_type(x[:, 1:].reshape((-1, 32)).reshape((b, t - 1, -1)), Tensor[Rank3[B, Sub[T, L[1]], L[32]], f32])
    assert_type(x.reshape((b, t // 2, 64)), Tensor[Rank3[B, Div[T, L[2]], L[64]], f32])
    assert_type(x.flatten().reshape((t, b, 32)), Tensor[Rank3[T, B, L[32]], f32])
    assert_type(x.reshape((n, b, -1)), Tensor[Rank3[Any, B, Any], f32])
    assert_type(anything.reshape((-1, 784)), Tensor[Rank2[Any, L[784]], f32])
    x.reshape((t, b, 32))  # error: [reshape-order]
    x.reshape((b, 32, -1))  # error: [reshape-order]
    x.reshape((-1, 48))  # error: [reshape-order]
    tt.zeros((2, 3)).reshape((3, 2))  # error: [reshape-order]


def images(x: Tensor[Rank4[B, L[3], H, W], f32]) -> None:
    halved, b = nn.MaxPool2d(2)(x), x.shape[0]
    assert_type(halved, Tensor[Rank4[B, L[3], FloorDiv[H, L[2]], FloorDiv[W, L[2]]], f32])
    assert_type(
        nn.Conv2d(3, 3, 4, stride=2, padding=1)(x) + halved,
        Tensor[Rank4[B, L[3], FloorDiv[H, L[2]], FloorDiv[W, L[2]]], f32],
    )
    assert_type(nn.Conv2d(3, 8, (3, 5), padding="same")(x), Tensor[Rank4[B, L[8], H, W], f32])
    assert_type(nn.AvgPool2d(2)(nn.Upsample(2)(x)), Tensor[Rank4[B, L[3], H, W], f32])
    _ = halved.reshape((b, -1)) + halved.flatten(1)
    _ = nn.Upsample(2)(halved) + x  # error: 2*(H//2) meets H


def pick(x: Tensor[S, E], index: Tensor[Index, i64]) -> Tensor[RemoveDim[S, Index], E]:
    return x.select(index) * 2


def pick_wrongly(x: Tensor[S, E], index: Tensor[Index, i64]) -> Tensor[RemoveDim[S, Index], E]:
    return x.gather(index)  # error: [return-value]


def take(x: Tensor[S, E], index: Tensor[Index, i64]) -> Tensor[ReplaceDim[S, Index], E]:
    return x.gather(index)


def standardized(x: Tensor[S, Real], norm: nn.LayerNorm[N, Real], layer: nn.Linear[N, M, Real]) -> Tensor[S, Real]:
    assert_type(x.sum() * x.softmax(-1) + tt.zeros(x.shape, x.dtype), Tensor[S, Real])
    assert_type(x.flatten().reshape(x.shape), Tensor[S, Real])
    assert_type(norm(x), Tensor[S, Real])
    assert_type(layer(x), Tensor[Any, Real])
    _ = x + tt.ones(())  # error: dtypes Real and f32 differ
    return (x - x.mean(-1, keepdims=True)) / x.var(-1, keepdims=True).sqrt()


def counts(x: Tensor[S, Whole]) -> Tensor[Rank0, i64]:
    x.exp()  # error: exp: needs a floating-point tensor, got Whole
    return x.sum()


def generic_call_sites(
    q: Tensor[Rank2[B, L[6]], f64], action: Tensor[Rank1[B], i64], anything: Tensor[Any, i64]
) -> None:
    assert_type(pick(q, action), Tensor[Rank1[B], f64])
    assert_type(take(q, action.unsqueeze(1)), Tensor[Rank2[B, L[1]], f64])
    assert_type(pick(q, anything), Tensor[Any, f64])
    pick(q, action[1:])  # error: select: dimension 0 not the same (tensor has B, index has B-1)
